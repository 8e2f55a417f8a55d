"""Runs a model over texts of any length: the core cuts overlapping windows, and one of them answers for each token."""

import copy
import inspect
import json
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from transformers import PreTrainedModel, PreTrainedTokenizerBase
from transformers.utils import cached_file

from hf_tokembed import _compat, _core
from hf_tokembed.errors import RowValueError, check_choice, check_whole
from hf_tokembed.layers.marks import count_separators
from hf_tokembed.layers.softmax import widen
from hf_tokembed.models.config import TokEmbedConfig
from hf_tokembed.tokenization.options import ON_BAD_TAGS
from hf_tokembed.tokenization.outputs import flat, target_ranges
from hf_tokembed.tokenization.spans import Spans
from hf_tokembed.tokenization.tagged import as_ours
from hf_tokembed.tokenization.tokenizer import Tokenizer

# Neighbours share a quarter of a window, so a token has an eighth of one on each side, for a third more work.
_OVERLAP_DIVISOR = 4
# A batch ends early when the next window would be more padding than this,
_MAX_PADDING = 0.1
# or when it holds this many tokens for each row that `batch_size` allows.
_TOKENS_PER_ROW = 512


class Chunk:
    """Neighbouring rows that are read together. Its rows count from 0, and its texts through all the rows."""

    def __init__(self, rows: list[list[str]], spans: dict[str, Spans]) -> None:
        self.rows = rows
        self.spans = spans  # by the argument that gave them
        self.texts = [text for row in rows for text in row]
        self.first_texts = np.cumsum([0, *map(len, rows)])  # of each row, and one more
        self.text_rows = np.repeat(np.arange(len(rows)), np.diff(self.first_texts))

    def texts_of(self, spans: Spans) -> np.ndarray:
        return np.repeat(self.first_texts[:-1], np.diff(spans.ends, prepend=0)) + spans.table[:, 3]


class Windows:
    """A chunk's windows, end to end. A *position* is a place in that sequence.

    `positions` has each token of the texts once, in their order: in the window where it is farthest from an edge, or
    the first such. `texts`, `plain`, `before` and `after` run beside it.
    """

    def __init__(self, encoded: _core.Encoded, chunk: Chunk, tag_token_ids: list[int]) -> None:
        self.encoded, self.has_tag_tokens = encoded, bool(tag_token_ids)
        self.ids, self.starts = flat(encoded, "input_ids")
        self.rows = self.column("overflow_to_sample_mapping")  # of each window
        self.homes = np.repeat(np.arange(len(self.rows)), np.diff(self.starts))  # the window of each position

        index = self.column("token_index")
        inside = np.flatnonzero(index >= 0)
        texts = chunk.first_texts[self.rows[self.homes[inside]]] + self.column("sequence_ids")[inside]
        keys = _key(texts, index[inside])
        edges = run_edges(texts, self.homes[inside])
        before = np.arange(len(inside)) - np.repeat(edges[:-1], np.diff(edges))
        after = np.repeat(edges[1:], np.diff(edges)) - 1 - np.arange(len(inside))
        best_first = np.lexsort((-np.minimum(before, after), keys))
        chosen = best_first[run_edges(keys[best_first])[:-1]]

        self.positions, self.texts, self._keys = inside[chosen], texts[chosen], keys[chosen]
        self.before, self.after = before[chosen], after[chosen]  # how many tokens of its text that window has there
        self.plain = ~np.isin(self.ids[self.positions], tag_token_ids)

    def column(self, name: str) -> np.ndarray:
        return flat(self.encoded, name)[0]

    def target_ranges(self, texts: np.ndarray) -> np.ndarray:
        """[spans, 2]: the range within `positions` of each of the call's `target_spans`, which lie in `texts`."""
        return self._keys.searchsorted(_key(texts[:, None], target_ranges(self.encoded)))

    def special_positions(self) -> np.ndarray:
        """Each row's special tokens once: those after all its texts from its last window, the rest from its first."""
        sequences = self.column("sequence_ids")
        special, inside = np.flatnonzero(sequences < 0), np.flatnonzero(sequences >= 0)
        homes = self.homes[special]
        trails = np.append(inside, len(sequences))[inside.searchsorted(special)] >= self.starts[homes + 1]
        edges = run_edges(self.rows)
        return special[np.where(trails, np.isin(homes + 1, edges), np.isin(homes, edges))]


class Reader:
    """A model with its tokenizer. `head` says whether the model's logits are read, or else its body's hidden states."""

    def __init__(
        self,
        model: Any,
        tokenizer: PreTrainedTokenizerBase,
        *,
        head: bool,
        segments: int = 0,  # how many columns give a row's several texts, if it has several
        batch_size: int = 32,
        max_length: int | None = None,
        tag_tokens: bool | None = None,
        on_bad_tags: str | None = None,
    ) -> None:
        model = getattr(model, "_orig_mod", model)  # torch.compile's wrapper
        if hasattr(model, "get_base_model"):  # peft's adapters live inside the model that it wraps
            if model.active_peft_config.is_prompt_learning:
                raise TypeError(
                    "peft's prompt tuning, P-tuning and prefix tuning lie outside the model, and would be left out "
                    "here. Use LoRA, or pass model.get_base_model() to do without them."
                )
            model = model.get_base_model()
        if not isinstance(model, PreTrainedModel):
            auto_class = "AutoModelForTokenClassification" if head else "AutoModel"
            raise TypeError(f"Got a {type(model).__name__}, not a transformers model. Load it with {auto_class}.")
        self.head, self.segments = head, segments
        self.model: Any = (
            model if head else model.get_encoder() if model.config.is_encoder_decoder else model.base_model
        )
        table: Any = model.get_input_embeddings()
        self._table = table
        self._our_config = ours = model.config if isinstance(model.config, TokEmbedConfig) else None
        pad_id = getattr(model.config, "pad_token_id", None) or 0
        self._pad_id = pad_id if 0 <= pad_id < table.weight.shape[0] else 0  # Some configs write -1 for none.

        self.tokenizer = as_ours(tokenizer, None if ours is None else ours.tag_ids)
        if ours is not None:
            ours._check_same_tags(tokenizer)
        if self.tokenizer.truncation_side != "right":  # or the windows would start from the end
            self.tokenizer = copy.copy(self.tokenizer)
            self.tokenizer.truncation_side = "right"
        self._tags_are_added = not isinstance(tokenizer, Tokenizer)
        self._tag_tokens = _sees_tag_tokens(model, self.tokenizer, tag_tokens)
        self.on_bad_tags = on_bad_tags and check_choice("on_bad_tags", on_bad_tags, ON_BAD_TAGS)
        if self._tags_are_added and self.tokenizer.tag_ids and (not self._tag_tokens or on_bad_tags == "repair"):
            raise ValueError(
                "A stock tokenizer cannot take tags out of a text, as tag_tokens=False and on_bad_tags='repair' "
                "would need. Give plain text with char_spans=, or use one from hf_tokembed.load_tokenizer."
            )
        # The model's own, where it has one: the windows must count segments as the model does.
        own_separator = None if ours is None else ours.sep_token_id
        self.separator_id: int | None = self.tokenizer.sep_token_id if own_separator is None else own_separator

        self._batch_size = check_whole("batch_size", batch_size, 1)
        limit = _position_limit(self.model)
        if max_length is None:
            max_length = int(min(self.tokenizer.model_max_length, limit or self.tokenizer.model_max_length))
        self._max_length = check_whole("max_length", max_length, self.tokenizer.num_special_tokens_to_add() + 1)
        if limit is not None and max_length > limit:
            raise ValueError(
                f"max_length is {max_length}, but the model takes {limit} tokens. Lower it or leave it out."
            )

    @property
    def device(self) -> torch.device:
        return torch.device(_compat.execution_device(self._table))

    def windows(self, chunk: Chunk, **options: Any) -> Windows:
        """`options` go to the tokenizer."""
        tag_ids = self.tokenizer.tag_ids
        char_spans = chunk.spans.get("char_spans") if tag_ids else None
        # A stock tokenizer would split the text at each tag token, so its spans reach the model without any.
        tag_tokens = self._tag_tokens and not (self._tags_are_added and char_spans is not None)
        encoded = self.tokenizer._encode(
            **{"segments": chunk.rows} if self.segments else {"text": chunk.texts},
            truncation=True,
            max_length=self._max_length,
            return_overflowing_tokens=True,
            stride=self._stride(chunk),
            return_segment_ids=True,
            separator_id=self.separator_id,
            char_spans=char_spans,
            tag_tokens=tag_tokens or not tag_ids,
            on_bad_tags=self.on_bad_tags,
            **{"verbose": False} | options,
        )
        windows = Windows(encoded, chunk, [id for pair in tag_ids.values() for id in pair] if tag_tokens else [])
        if windows.ids.max(initial=0) >= (rows := self._table.weight.shape[0]):
            position = int(np.argmax(windows.ids >= rows))
            id = int(windows.ids[position])
            raise RowValueError(
                int(windows.rows[windows.homes[position]]),
                f"{self.tokenizer.convert_ids_to_tokens(id)!r} has id {id}, but the model has {rows} token rows. "
                "Use the model's own tokenizer, or grow the model.",
            )
        return windows

    def _stride(self, chunk: Chunk) -> int:
        specials = self.tokenizer.num_special_tokens_to_add()
        room = self._max_length - specials
        if not self.segments:
            return room // _OVERLAP_DIVISOR
        # Long texts share the window, and the overlap must be less than the smallest share that one can get.
        most = max([1, *map(len, chunk.rows)])
        least_share = (room - (most - 1) * (self.tokenizer.num_special_tokens_to_add(True) - specials)) // most
        return max(0, min(room // (_OVERLAP_DIVISOR * max(2, self.segments)), least_share // 2))

    def read(
        self, windows: Windows, asked: np.ndarray, on_progress: Callable[[int], object]
    ) -> Iterator[tuple[np.ndarray, Tensor]]:
        """Batch by batch, some indices into `asked` and the model's output for each, so that none need be kept.

        `asked` holds positions, or for a span classifier [spans, 2] ranges of them. Only the windows that hold one are
        run. `on_progress` gets each count of rows finished.
        """
        homes = windows.homes[asked if asked.ndim == 1 else asked[:, 0]]
        order = homes.argsort(kind="stable")
        first_asked = homes[order].searchsorted(np.arange(len(windows.starts)))
        needed = np.unique(homes)
        windows_left = np.bincount(windows.rows[needed], minlength=windows.rows.max(initial=-1) + 1)
        on_progress(int((windows_left == 0).sum()))

        columns = self._columns(windows)
        for batch in _batches(needed, np.diff(windows.starts), self._batch_size):
            inputs = {name: _padded(values, starts, batch, fill) for name, (values, starts, fill) in columns.items()}
            items = _padded(order, first_asked, batch, -1)
            slots, places = np.nonzero(items >= 0)
            if asked.ndim == 1:
                places = asked[items[slots, places]] - windows.starts[batch[slots]]
            else:
                spans = asked[items] - windows.starts[batch, None, None]
                inputs["target_spans"] = np.where(items[..., None] >= 0, spans, -1)
            yield items[items >= 0], widen(self._forward(inputs)[torch.from_numpy(slots), torch.from_numpy(places)])
            np.subtract.at(windows_left, windows.rows[batch], 1)
            on_progress(int((windows_left[np.unique(windows.rows[batch])] == 0).sum()))

    def width(self) -> int:
        """The size of the output for one token. No config gives it for every family."""
        return self._forward(
            {"input_ids": np.zeros((1, 1), np.int64), "attention_mask": np.ones((1, 1), np.int64)}
        ).shape[-1]

    def _columns(self, windows: Windows) -> dict[str, tuple[np.ndarray, np.ndarray, int]]:
        """The model's inputs: the values, where each window's start, and what they are padded with."""
        fills = {"input_ids": self._pad_id, "attention_mask": 0}
        if self.segments and "token_type_ids" in self.tokenizer.model_input_names:
            fills["token_type_ids"] = 0
        if self._our_config is not None and (self.segments or self._our_config.sep_token_id is not None):
            fills["segment_ids"] = 0
        if self._our_config is not None and self._our_config.tag_ids and not windows.has_tag_tokens:
            fills["tag_spans"] = -1
        return {name: (*flat(windows.encoded, name), fill) for name, fill in fills.items()}

    def _forward(self, arrays: dict[str, np.ndarray]) -> Tensor:
        inputs: dict[str, Any] = {name: torch.from_numpy(array).to(self.device) for name, array in arrays.items()}
        if self._our_config is not None and "segment_ids" in inputs and not self.segments:
            # From the window's first segment on, the separators count as in training: the template's too.
            counts = count_separators(
                inputs["input_ids"], inputs["attention_mask"].bool(), self._our_config.sep_token_id
            )
            inputs["segment_ids"] = inputs["segment_ids"][:, :1] + counts
        if self._our_config is not None or "use_cache" in inspect.signature(self.model.forward).parameters:
            inputs["use_cache"] = False
        with torch.no_grad(), _evaluating(self.model):
            outputs = self.model(**inputs, output_hidden_states=False, return_dict=True)
        return outputs.logits if self.head else outputs.last_hidden_state


def run_edges(*columns: np.ndarray) -> np.ndarray:
    """Where each run of equal values in all the `columns` starts, and where the last ends."""
    changes = np.any([column[1:] != column[:-1] for column in columns], axis=0)
    return np.flatnonzero(np.concatenate([[True], changes, [True]])) if len(columns[0]) else np.zeros(1, np.int64)


def _key(texts: np.ndarray, token_index: np.ndarray) -> np.ndarray:
    return texts << 32 | token_index


def _sees_tag_tokens(model: PreTrainedModel, tokenizer: Tokenizer, asked: bool | None) -> bool:
    """A table may be padded past its vocabulary, so that it has a row for a tag does not show that it knows the tag."""
    tag_ids = {name: list(pair) for name, pair in tokenizer.tag_ids.items()}
    table: Any = model.get_input_embeddings()
    has_rows = all(max(pair) < table.weight.shape[0] for pair in tag_ids.values())
    if asked and not has_rows:
        raise ValueError(
            "The model has no rows for the tag tokens. Leave tag_tokens unset, or call "
            "tokenizer.add_tags(names, model=model) and train it."
        )
    if asked is not None:
        return bool(asked)
    if not (has_rows and tokenizer.tag_tokens):
        return False
    recorded = getattr(model.config, "tag_ids", None) or {}
    if all(list(recorded.get(name, ())) == pair for name, pair in tag_ids.items()) or _saved_with(model, tag_ids):
        return True
    warnings.warn(
        "The model's table has rows at the tags' ids, but the model records no such tags, so it is given the text "
        "without them. If it was trained with them, call tokenizer.add_tags(names, model=model), which records them. "
        "If not, set tokenizer.tag_tokens = False.",
        stacklevel=2,
    )
    return False


def _saved_with(model: PreTrainedModel, names: dict[str, list[int]]) -> bool:
    """Whether the tokenizer in the model's folder has these tags. In format 1, a stock model has no other record."""
    try:
        with open(cached_file(str(model.name_or_path), "tokenizer_config.json") or "", "rb") as file:
            return json.load(file).get("tokembed_tags") == list(names)
    except (OSError, ValueError):
        return False


def _position_limit(model: Any) -> int | None:
    """How many tokens the model can take, if it has a limit."""
    for name, module in model.named_modules():
        # RoBERTa and its kin count positions from after the pad id.
        if name.endswith("position_embeddings") and getattr(module, "padding_idx", None) is not None:
            return module.weight.shape[0] - module.padding_idx - 1
    limit = getattr(model.config.get_text_config(), "max_position_embeddings", None)
    return limit if limit is not None and limit > 0 else None


def _batches(windows: np.ndarray, lengths: np.ndarray, batch_size: int) -> Iterator[np.ndarray]:
    """Longest first, so that a lack of memory shows at once."""
    windows = windows[(-lengths[windows]).argsort(kind="stable")]
    while len(windows):
        longest = lengths[windows[0]]
        batch = windows[: max(1, min(batch_size, batch_size * _TOKENS_PER_ROW // int(longest)))]
        batch = batch[lengths[batch] >= (1 - _MAX_PADDING) * longest]
        yield batch
        windows = windows[len(batch) :]


def _padded(values: np.ndarray, starts: np.ndarray, batch: np.ndarray, fill: int) -> np.ndarray:
    """The `batch` of a ragged column, padded on the right."""
    index = starts[batch, None] + np.arange((starts[batch + 1] - starts[batch]).max())
    real = index < starts[batch + 1, None]
    padded = np.full((*index.shape, *values.shape[1:]), fill, np.int64)
    padded[real] = values[index[real]]
    return padded


@contextmanager
def _evaluating(model: nn.Module) -> Iterator[None]:
    """Switch dropout off, and give each module its own mode back."""
    training = [module for module in model.modules() if module.training]
    for module in training:
        module.training = False
    try:
        yield
    finally:
        for module in training:
            module.training = True
