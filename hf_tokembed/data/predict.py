"""`predict_spans`: texts of any length to labelled spans of their characters."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pyarrow as pa
from transformers import PreTrainedTokenizerBase

from hf_tokembed.data.job import OnProgress
from hf_tokembed.data.model_job import ModelJob
from hf_tokembed.data.reader import Reader
from hf_tokembed.data.windows import Chunk, run_edges
from hf_tokembed.errors import RowValueError, about
from hf_tokembed.models.heads.decoding import Outputs
from hf_tokembed.models.heads.token_classification import decoder_of


def predict_spans(
    model: Any,
    tokenizer: PreTrainedTokenizerBase,
    texts: Any,
    *,
    target_spans: Any = None,
    batch_size: int = 32,
    max_length: int | None = None,
    column: str = "text",
    segment_columns: str | Sequence[str] | None = None,
    char_spans: Any = None,
    tag_tokens: bool | None = None,
    on_bad_tags: str | None = None,
) -> Any:
    """A `datasets.Dataset` with a row per span, in input order: `row`, `start`, `end`, `label` and `score`.

    A token classifier, ours or stock, gives the entities that it finds. A `TokEmbedForSpanClassification` labels each
    of `target_spans`, a list per row or the name of a column. The other arguments are those of `embed`.

    `B-`, `S-` and `U-` start an entity. `E-`, `L-`, `S-` and `U-` end one, and so does `O`, a change of type or the end
    of a text. `M-` and a label without a prefix count as `I-`. An entity's `score` is the mean of its words'
    probabilities. A target span that covers no token has a null `label` and `score`.
    """
    options = {"batch_size": batch_size, "max_length": max_length, "tag_tokens": tag_tokens, "on_bad_tags": on_bad_tags}
    return PredictJob(model, tokenizer, target_spans, char_spans, segment_columns, **options).run(texts, column)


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
        **options: Any,
    ) -> None:
        spans = {"char_spans": char_spans, "target_spans": target_spans}
        super().__init__(spans, segment_columns)
        self.reader = Reader(model, tokenizer, head=True, segments=len(self.segment_columns), **options)
        self.weights, self.device = self.reader.model, self.reader.device
        model, kind = self.reader.model, type(self.reader.model).__name__
        if (decoder := decoder_of(model)) is None:
            raise TypeError(
                f"{kind} labels neither tokens nor spans. Give a token classifier, as "
                "AutoModelForTokenClassification loads, or a TokEmbedForSpanClassification."
            )
        if decoder.takes_targets and target_spans is None:
            problem = "{0} labels the spans that it is asked about. Give them with {target_spans}."
            raise ValueError(about(problem, kind, target_spans=...))
        if target_spans is not None and not decoder.takes_targets:
            problem = "{0} finds its own spans. Leave out {target_spans}, or use a TokEmbedForSpanClassification."
            raise ValueError(about(problem, kind, target_spans=...))
        if char_spans is not None and not self.reader.cutter.tokenizer.tag_ids:
            problem = (
                "{char_spans} marks tags, and the tokenizer has none. Declare those that the model was trained with, "
                "or leave it out."
            )
            raise ValueError(about(problem, char_spans=...))
        self.decoder, self.names = decoder, [str(name) for _, name in sorted(model.config.id2label.items())]

    def results(self, chunk: Chunk, on_progress: OnProgress) -> tuple[np.ndarray, dict[str, pa.Array]]:
        read = self._read_targets if self.decoder.takes_targets else self._read_words
        found = self.decoder.decode(read(chunk, on_progress), self.names)
        labels = pa.array(found.labels, pa.string())
        return found.texts, {
            "start": pa.array(found.chars[:, 0]),
            "end": pa.array(found.chars[:, 1]),
            "label": labels,
            "score": pa.array(found.scores, pa.float32(), mask=labels.is_null().to_numpy(zero_copy_only=False)),
        }

    def _read_words(self, chunk: Chunk, on_progress: OnProgress) -> Outputs:
        """A word's logits are those of its first token, which has its label in training."""
        windows = self.reader.cutter.windows(chunk, return_offsets_mapping=True)
        texts, ranges, chars = windows.words(splits_unspaced=True)
        edges = run_edges(ranges[:, 0])  # words that start in one token count as one
        firsts, lasts = edges[:-1], edges[1:] - 1
        batches = self.reader.read(windows, windows.positions[ranges[firsts, 0]], on_progress)
        return Outputs(texts[firsts], np.stack([chars[firsts, 0], chars[lasts, 1]], 1), batches)

    def _read_targets(self, chunk: Chunk, on_progress: OnProgress) -> Outputs:
        spans = chunk.spans["target_spans"]
        windows = self.reader.cutter.windows(chunk, target_spans=spans.unlabelled())
        texts = chunk.texts_of(spans)
        ranges = windows.target_ranges(texts)
        covering = np.flatnonzero(ranges[:, 0] < ranges[:, 1])
        starts, ends = ranges[covering].T
        # If any window holds a span whole, so does the one that answers for one of its two middle tokens.
        middles = np.stack([starts + ends - 1, starts + ends]) // 2
        holds = (windows.before[middles] >= middles - starts) & (windows.after[middles] >= ends - 1 - middles)
        for at in covering[~holds.any(0)].tolist():
            problem = (
                "the target span {0} has {1} tokens, and no window has room for them. Shorten or remove it, or raise "
                "{max_length} if the model takes more."
            )
            span, size = tuple(spans.table[at, :2].tolist()), int(ranges[at, 1] - ranges[at, 0])
            raise RowValueError(int(chunk.text_rows[texts[at]]), about(problem, span, size, max_length=...))
        middle = np.where(holds[0], *middles)
        asked = ranges[covering] + (windows.positions[middle] - middle)[:, None]
        batches = self.reader.read(windows, asked, on_progress)
        return Outputs(texts, spans.table[:, :2], ((covering[items], logits) for items, logits in batches))
