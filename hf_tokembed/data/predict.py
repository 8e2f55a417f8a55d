"""`predict_spans`: texts of any length to labelled spans of their characters."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pyarrow as pa
from transformers import PreTrainedTokenizerBase

from hf_tokembed.data.tasks import Listener, Task
from hf_tokembed.data.windows import Chunk, Reader, Windows, run_edges
from hf_tokembed.errors import warn_about_row
from hf_tokembed.models import TokEmbedForSpanClassification

_OUTSIDE = "O"
_OPENS, _CLOSES = ("B-", "S-", "U-"), ("E-", "L-", "S-", "U-")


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
    of a text. A label without a prefix counts as `I-`. An entity's `score` is the mean of its words' probabilities. A
    target span that covers no token has a null `label` and `score`, with a warning.
    """
    options = {"batch_size": batch_size, "max_length": max_length, "tag_tokens": tag_tokens, "on_bad_tags": on_bad_tags}
    return PredictTask(model, tokenizer, target_spans, char_spans, segment_columns, **options).run(texts, column)


class PredictTask(Task):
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
        if isinstance(model, TokEmbedForSpanClassification):
            if target_spans is None:
                raise ValueError(f"{kind} labels the spans that it is asked about. Give them with target_spans=.")
        elif not any(base.__name__.endswith("ForTokenClassification") for base in type(model).__mro__):
            raise TypeError(
                f"{kind} labels neither tokens nor spans. Give a token classifier, as "
                "AutoModelForTokenClassification loads, or a TokEmbedForSpanClassification."
            )
        elif target_spans is not None:
            raise ValueError(
                f"{kind} finds its own spans. Leave out target_spans=, or use a TokEmbedForSpanClassification."
            )
        if char_spans is not None and not self.reader.tokenizer.tag_ids:
            raise ValueError(
                "char_spans= marks tags, and the tokenizer has none. Declare those that the model was trained with, "
                "or leave it out."
            )
        self.names = [str(name) for _, name in sorted(model.config.id2label.items())]

    def results(self, chunk: Chunk, listener: Listener) -> tuple[np.ndarray, dict[str, pa.Array]]:
        find = self._label_targets if "target_spans" in self.spans else self._find_entities
        texts, chars, labels, scores = find(chunk, listener)
        return texts, {
            "start": pa.array(chars[:, 0]),
            "end": pa.array(chars[:, 1]),
            "label": labels,
            "score": pa.array(scores, pa.float32(), mask=labels.is_null().to_numpy(zero_copy_only=False)),
        }

    def _classify(self, windows: Windows, asked: np.ndarray, listener: Listener) -> tuple[np.ndarray, np.ndarray]:
        """The likeliest class for each of `asked`, and its probability."""
        classes, scores = np.zeros(len(asked), np.int64), np.zeros(len(asked))
        for items, logits in self.reader.read(windows, asked, listener.on_progress):
            scores[items], classes[items] = (best.cpu().numpy() for best in logits.softmax(-1).max(-1))
        return classes, scores

    def _find_entities(self, chunk: Chunk, listener: Listener) -> tuple[np.ndarray, np.ndarray, pa.Array, np.ndarray]:
        # With no spans, the core labels just the pieces that stand for their words in training.
        no_spans: list[list[Any]] = [[] for _ in range(len(chunk))]
        windows = self.reader.windows(chunk, label_spans=no_spans, label2id={_OUTSIDE: 0}, return_offsets_mapping=True)
        in_word = windows.plain & (windows.column("word_ids")[windows.positions] >= 0)
        positions, offsets = windows.positions[in_word], windows.column("offset_mapping")
        firsts = np.flatnonzero(windows.column("labels")[positions] == 0)
        lasts = np.append(firsts, len(positions))[1:] - 1
        texts = windows.texts[in_word][firsts]
        chars = chunk.stripped(texts, offsets[positions[firsts], 0], offsets[positions[lasts], 1])
        # A run of white space is a word to byte-level tokenizers. It neither ends an entity nor belongs to one.
        firsts, texts, chars = (column[chars[:, 0] < chars[:, 1]] for column in (firsts, texts, chars))
        classes, scores = self._classify(windows, positions[firsts], listener)

        bare = [name[2:] if name.startswith(("I-", *_OPENS, *_CLOSES)) else name for name in self.names]
        kinds = np.where(np.array(self.names) == _OUTSIDE, -1, list(map(bare.index, bare)))[classes]
        opens, closes = (np.array([name.startswith(p) for name in self.names])[classes] for p in (_OPENS, _CLOSES))
        edges = run_edges(texts, kinds, opens.cumsum(), closes.cumsum() - closes)
        starts, ends = (side[kinds[edges[:-1]] >= 0] for side in (edges[:-1], edges[1:]))
        sums = np.append(0, scores.cumsum())
        found = np.stack([chars[starts, 0], chars[ends - 1, 1]], 1)
        return texts[starts], found, pa.array(bare).take(kinds[starts]), (sums[ends] - sums[starts]) / (ends - starts)

    def _label_targets(self, chunk: Chunk, listener: Listener) -> tuple[np.ndarray, np.ndarray, pa.Array, np.ndarray]:
        spans = chunk.spans["target_spans"]
        windows = self.reader.windows(chunk, target_spans=spans.unlabelled(), verbose=True)
        texts = chunk.texts_of(spans)
        listener.on_plan(chunk.text_rows[texts])
        ranges = windows.target_ranges(texts)
        covers = ranges[:, 0] < ranges[:, 1]
        starts, ends = ranges[covers].T
        # If any window holds a span whole, so does the one that answers for one of its two middle tokens.
        middles = np.stack([starts + ends - 1, starts + ends]) // 2
        before = np.minimum(middles - starts, windows.before[middles])
        after = np.minimum(ends - 1 - middles, windows.after[middles])
        held = np.stack([windows.positions[middles] - before, windows.positions[middles] + after + 1], -1)
        held = held[(before + after).argmax(0), np.arange(len(starts))]
        if len(cut := np.flatnonzero(covers)[held[:, 1] - held[:, 0] < ends - starts]):
            others = f" The same holds for {len(cut) - 1} more here." if len(cut) > 1 else ""
            warn_about_row(
                int(chunk.text_rows[texts[cut[0]]]),
                f"no window holds all of the target span {tuple(spans.table[cut[0], :2].tolist())}, so it is labelled "
                f"from the part around its middle. Raise max_length, or pass less text around it.{others}",
            )
        classes, scores = np.zeros(len(texts), np.int64), np.zeros(len(texts))
        classes[covers], scores[covers] = self._classify(windows, held, listener)
        return texts, spans.table[:, :2], pa.array(self.names).take(pa.array(classes, mask=~covers)), scores
