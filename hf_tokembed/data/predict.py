"""`predict_spans`: texts of any length to labelled spans of their characters."""

from collections.abc import Sequence
from numbers import Real
from typing import Any

import numpy as np
import pyarrow as pa
from transformers import PreTrainedTokenizerBase

from hf_tokembed.data.job import OnProgress
from hf_tokembed.data.logits import ChunkLogits
from hf_tokembed.data.model_job import ModelJob
from hf_tokembed.data.reader import Reader, bare_model
from hf_tokembed.data.windows import Chunk
from hf_tokembed.errors import about
from hf_tokembed.models.heads.token_classification import decoder_of


def predict_spans(
    model: Any,
    tokenizer: PreTrainedTokenizerBase,
    texts: Any,
    *,
    words: Any = None,
    threshold: float | None = None,
    target_spans: Any = None,
    batch_size: int | None = None,
    max_length: int | None = None,
    column: str = "text",
    segment_columns: str | Sequence[str] | None = None,
    char_spans: Any = None,
    tag_tokens: bool | None = None,
    on_bad_tags: str | None = None,
) -> Any:
    """Run a model on texts of any length, and return the spans of characters that it finds.

    Args:
        model: A token classifier, ours or transformers' own, finds entities. A `TokEmbedForSpanFinding` also finds
            those that nest or overlap. A `TokEmbedForSpanClassification` labels the spans in `target_spans`.
        tokenizer: The model's tokenizer.
        texts: A string, a list of strings or a dataset.
        words: Your own words, as a list of `(start, end)` for each text or as the name of a column. They must not
            overlap. Spans start and end only at the edges of words, which by default the package finds itself.
        threshold: Spans that score less are left out. The default is 0.5 for a span finder, and otherwise 0.
        target_spans: The spans for a span classifier to label, as a list for each text or as the name of a column.
        batch_size: The number of windows that the model reads at once. By default it suits the device.
        max_length: The number of tokens in a window. A longer text is read in several windows that overlap.
        column: The dataset's column that holds the text.
        segment_columns: Columns that hold several texts for each row, in place of `column`.
        char_spans: Spans that the model sees as tags, given like `target_spans`. The tokenizer must have those tags.
        tag_tokens, on_bad_tags: As in a call to the tokenizer.

    Returns:
        A `Dataset` with a row for each span, in the order of the texts. Its columns are `row`, which is the number of
        the text, `start`, `end`, `label` and `score`. A token classifier's score is the mean of the probabilities of
        the entity's words. A target span that covers no token has a null `label` and `score`.
    """
    options = {"batch_size": batch_size, "max_length": max_length, "tag_tokens": tag_tokens, "on_bad_tags": on_bad_tags}
    job = PredictJob(model, tokenizer, target_spans, char_spans, segment_columns, words, threshold, **options)
    return job.run(texts, column)


class PredictJob(ModelJob):
    doing = "Predicting"
    noun = "span"

    def __init__(
        self,
        model: Any,
        tokenizer: PreTrainedTokenizerBase,
        target_spans: Any = None,
        char_spans: Any = None,
        segment_columns: str | Sequence[str] | None = None,
        words: Any = None,
        threshold: float | None = None,
        **options: Any,
    ) -> None:
        spans = {"char_spans": char_spans, "target_spans": target_spans, "words": words}
        super().__init__(spans, segment_columns)
        bare: Any = bare_model(model, "AutoModelForTokenClassification")
        kind = type(bare).__name__
        if (decoder := decoder_of(bare)) is None:
            raise TypeError(
                f"{kind} labels neither tokens nor spans. Give a token classifier, as "
                "AutoModelForTokenClassification loads, a TokEmbedForSpanFinding or a TokEmbedForSpanClassification."
            )
        options |= {"segments": len(self.segment_columns), "window": decoder.window}
        self.reader = Reader(model, tokenizer, head=True, **options)
        self.weights, self.device = self.reader.model, self.reader.device
        if decoder.takes_targets and target_spans is None:
            problem = "{0} labels the spans that it is asked about. Give them with {target_spans}."
            raise ValueError(about(problem, kind, target_spans=...))
        if target_spans is not None and not decoder.takes_targets:
            problem = "{0} finds its own spans. Leave out {target_spans}, or use a TokEmbedForSpanClassification."
            raise ValueError(about(problem, kind, target_spans=...))
        if words is not None and decoder.takes_targets:
            problem = "{0} labels {target_spans} as they are given. Leave out {words}."
            raise ValueError(about(problem, kind, target_spans=..., words=...))
        if threshold is True or (threshold is not None and not (isinstance(threshold, Real) and 0 <= threshold <= 1)):
            raise ValueError(about("{threshold} is not a probability. Give a number from 0 to 1.", threshold=threshold))
        self.threshold = float(decoder.threshold if threshold is None else threshold)
        if char_spans is not None and not self.reader.cutter.tokenizer.tag_ids:
            problem = (
                "{char_spans} marks tags, and the tokenizer has none. Declare those that the model was trained with, "
                "or leave it out."
            )
            raise ValueError(about(problem, char_spans=...))
        self.decoder, self.names = decoder, [str(name) for _, name in sorted(bare.config.id2label.items())]

    def results(self, chunk: Chunk, on_progress: OnProgress) -> tuple[np.ndarray, dict[str, pa.Array]]:
        found = self.decoder.decode(ChunkLogits(self.reader, chunk, on_progress), self.names, self.threshold)
        scores = found.scores.astype(np.float32)
        kept = ~(scores < np.float32(self.threshold))  # A broken model's NaN stays in sight.
        labels = pa.array(found.labels, pa.string()).filter(kept)
        return found.texts[kept], {
            "start": pa.array(found.chars[kept, 0]),
            "end": pa.array(found.chars[kept, 1]),
            "label": labels,
            "score": pa.array(scores[kept], mask=labels.is_null().to_numpy(zero_copy_only=False)),
        }
