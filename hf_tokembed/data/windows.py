"""Runs a model over texts of any length: the core cuts overlapping windows, and one of them answers for each token."""

import copy
import inspect
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cached_property
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor, nn
from transformers import PreTrainedModel, PreTrainedTokenizerBase

from hf_tokembed import _compat, _core
from hf_tokembed.data.checkpoints import saved_tags
from hf_tokembed.errors import RowError, RowValueError, check_choice, check_whole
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

# A model's inputs: the values, where each window's start, and what they are padded with.
ModelInputs = dict[str, tuple[np.ndarray, np.ndarray, int]]


class Chunk:
    """Neighbouring rows that are read together. Its rows count from 0, and its texts through all the rows."""

    def __init__(self, texts: list[str], spans: dict[str, Spans], counts: list[int] | None = None) -> None:
        """`counts` has the number of texts in each row, where rows are lists of them."""
        self.texts, self.has_segments = texts, counts is not None
        self.spans = spans  # by the argument that gave them
        self.first_texts = np.arange(len(texts) + 1) if counts is None else np.cumsum([0, *counts])  # and one more
        self.text_rows = np.repeat(np.arange(len(self)), np.diff(self.first_texts))

    def __len__(self) -> int:
        return len(self.first_texts) - 1

    @cached_property
    def rows(self) -> list[list[str]]:
        return [self.texts[first:last] for first, last in pairwise(self.first_texts.tolist())]

    @cached_property
    def lengths(self) -> np.ndarray:
        return np.fromiter(map(len, self.texts), np.int64, len(self.texts))

    def texts_of(self, spans: Spans) -> np.ndarray:
        return np.repeat(self.first_texts[:-1], np.diff(spans.ends, prepend=0)) + spans.table[:, 3]

    def stripped(self, texts: np.ndarray, starts: np.ndarray, ends: np.ndarray) -> np.ndarray:
        """[stretches, 2]: the characters of each stretch of a text, without the white space at its ends."""
        found = []
        for text, start, end in zip(texts.tolist(), starts.tolist(), ends.tolist(), strict=True):
            rest = self.texts[text][start:end].lstrip()
            found.append((end - len(rest), end - len(rest) + len(rest.rstrip())))
        return np.array(found, np.int64).reshape(-1, 2)


class Reading(NamedTuple):
    """How a model expects its texts."""

    prompt: str = ""  # before each row's first text
    truncate: bool = False  # only a row's first window is read
    max_length: int | None = None  # in place of the tokenizer's
    special_tokens: bool = True
    token_types: bool = False  # it is given them even for a single text


class Windows:
    """A chunk's windows, end to end. A *position* is a place in that sequence.

    `positions` has each token of the texts once, in their order: in the window where it is farthest from an edge, or
    the first such. `texts`, `plain`, `before` and `after` run beside it. The `plain` are neither tags nor prompt.
    """

    def __init__(self, encoded: _core.Encoded, chunk: Chunk, tag_token_ids: list[int], prompt_chars: int) -> None:
        self.encoded, self.has_tag_tokens = encoded, bool(tag_token_ids)
        self.ids, self.starts = flat(encoded, "input_ids")
        self.rows = self.column("overflow_to_sample_mapping")  # of each window
        self.homes = np.repeat(np.arange(len(self.rows)), np.diff(self.starts))  # the window of each position
        self.is_first, self._prompt_chars = np.diff(self.rows, prepend=-1) > 0, prompt_chars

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
        if prompt_chars:
            past_prompt = (self.column("sequence_ids") > 0) | (self.column("offset_mapping")[:, 1] > 0)
            self.plain &= past_prompt[self.positions]

    def column(self, name: str) -> np.ndarray:
        """Offsets count from the end of the prompt."""
        values = flat(self.encoded, name)[0]
        if name == "offset_mapping" and self._prompt_chars:
            values = np.maximum(values - self._prompt_chars * (self.column("sequence_ids") == 0)[:, None], 0)
        return values

    def count_long_rows(self) -> int:
        return len(np.unique(self.rows[~self.is_first]))

    def prompt_gaps(self) -> np.ndarray:
        """Where the text begins, in each window that does not begin with its row's prompt."""
        sequences = self.column("sequence_ids")
        has_prompt = self.homes[(sequences == 0) & (self.column("token_index") == 0)]
        inside = np.flatnonzero(sequences >= 0)
        return inside[inside.searchsorted(np.delete(self.starts[:-1], has_prompt))]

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
        reading: Reading = Reading(),  # noqa: B008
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
        self.head, self.segments, self.reading = head, segments, reading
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
        if self.tokenizer.truncation_side != "right" and not reading.truncate:  # or windows start from the end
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
            usual = reading.max_length or self.tokenizer.model_max_length
            max_length = int(min(usual, limit or usual))
        self._specials = self.tokenizer.num_special_tokens_to_add() * reading.special_tokens
        self.max_length = check_whole("max_length", max_length, self._specials + 1)
        if limit is not None and max_length > limit:
            raise ValueError(
                f"max_length is {max_length}, but the model takes {limit} tokens. Lower it or leave it out."
            )
        self.prompt_ids: list[int] = self._prompt_ids() if reading.prompt else []
        # What each later window is given again, and so must leave room for.
        self._repeated = [] if reading.truncate else self.prompt_ids

    def _prompt_ids(self) -> list[int]:
        prompt = self.reading.prompt
        if self.tokenizer._plain([prompt]) != [prompt]:
            raise ValueError(f"prompt={prompt!r:.60} holds a tag. Write tags in the texts only.")
        # A space at its end belongs to the next word's token.
        ids = self.tokenizer.encode(prompt.rstrip(" "), add_special_tokens=False, verbose=False)
        if len(ids) * (1 if self.reading.truncate else 2) >= self.max_length - self._specials:
            raise ValueError(
                f"The prompt's {len(ids)} tokens leave too little room for text in {self.max_length}. "
                "Shorten it, or raise max_length."
            )
        return ids

    @property
    def device(self) -> torch.device:
        return torch.device(_compat.execution_device(self._table))

    def windows(self, chunk: Chunk, **options: Any) -> Windows:
        """`options` go to the tokenizer."""
        prompt = self.reading.prompt
        options |= {"return_offsets_mapping": True} if prompt else {}
        encoded, tag_tokens = self.encode(chunk, return_segment_ids=True, separator_id=self.separator_id, **options)
        tag_token_ids = [id for pair in self.tokenizer.tag_ids.values() for id in pair] if tag_tokens else []
        windows = Windows(encoded, chunk, tag_token_ids, len(prompt))
        self.check_ids(windows.ids, windows.starts, windows.rows)
        return windows

    def encode(self, chunk: Chunk, whole: bool = False, **options: Any) -> tuple[_core.Encoded, bool]:
        """The core's windows, or else `whole` rows, and whether their tags are tokens."""
        tag_ids = self.tokenizer.tag_ids
        char_spans = chunk.spans.get("char_spans") if tag_ids else None
        # A stock tokenizer would split the text at each tag token, so its spans reach the model without any.
        tag_tokens = self._tag_tokens and not (self._tags_are_added and char_spans is not None)
        options = {"verbose": False, "char_spans": char_spans, "tag_tokens": tag_tokens or not tag_ids} | options
        options |= {"on_bad_tags": self.on_bad_tags, "add_special_tokens": self.reading.special_tokens}
        if not whole:
            options |= {"truncation": True, "max_length": self.max_length - len(self._repeated)}
            options |= {
                "return_overflowing_tokens": True,
                "stride": 0 if self.reading.truncate else self._stride(chunk),
            }
        options |= {"segments": chunk.rows} if self.segments else {"text": chunk.texts}
        if not self.reading.prompt:
            return self.tokenizer._encode(**options), tag_tokens
        try:
            return self.tokenizer._encode(**_prompted(options, self.reading.prompt)), tag_tokens
        except RowError as error:
            shifted = error
        self.tokenizer._encode(**options)  # This names the fault by the text's own positions.
        raise shifted

    def check_ids(self, ids: np.ndarray, starts: np.ndarray, rows: np.ndarray) -> None:
        """`rows` has the row of each window, and `starts` where its ids start."""
        if ids.max(initial=0) >= (size := self._table.weight.shape[0]):
            position = int(np.argmax(ids >= size))
            id = int(ids[position])
            raise RowValueError(
                int(rows[starts.searchsorted(position, "right") - 1]),
                f"{self.tokenizer.convert_ids_to_tokens(id)!r} has id {id}, but the model has {size} token rows. "
                "Use the model's own tokenizer, or grow the model.",
            )

    def _stride(self, chunk: Chunk) -> int:
        room = self.max_length - self._specials - len(self._repeated)
        if not self.segments:
            return room // _OVERLAP_DIVISOR
        # Long texts share the window, and the overlap must be less than the smallest share that one can get.
        most = max([1, *map(len, chunk.rows)])
        between = self.tokenizer.num_special_tokens_to_add(True) * self.reading.special_tokens - self._specials
        least_share = (room - (most - 1) * between) // most
        return max(0, min(room // (_OVERLAP_DIVISOR * max(2, self.segments)), least_share // 2))

    def first_windows(self, windows: Windows) -> Iterator[tuple[np.ndarray, dict[str, Tensor]]]:
        """Batch by batch, some rows and the model's inputs for the first window of each."""
        columns = self._columns(windows)
        for batch in _batches(np.flatnonzero(windows.is_first), np.diff(windows.starts), self._batch_size):
            inputs = {name: _padded(values, starts, batch, fill) for name, (values, starts, fill) in columns.items()}
            yield windows.rows[batch], self._tensors(inputs)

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
        if self._repeated:
            gaps = windows.prompt_gaps()
            columns = _with_prompt(columns, self._repeated, gaps, windows.homes[gaps])
            asked = asked + len(self._repeated) * gaps.searchsorted(asked, "right")
        first_positions = columns["input_ids"][1]
        for batch in _batches(needed, np.diff(first_positions), self._batch_size):
            inputs = {name: _padded(values, starts, batch, fill) for name, (values, starts, fill) in columns.items()}
            items = _padded(order, first_asked, batch, -1)
            slots, places = np.nonzero(items >= 0)
            if asked.ndim == 1:
                places = asked[items[slots, places]] - first_positions[batch[slots]]
            else:
                spans = asked[items] - first_positions[batch, None, None]
                inputs["target_spans"] = np.where(items[..., None] >= 0, spans, -1)
            yield items[items >= 0], widen(self._forward(inputs)[torch.from_numpy(slots), torch.from_numpy(places)])
            np.subtract.at(windows_left, windows.rows[batch], 1)
            on_progress(int((windows_left[np.unique(windows.rows[batch])] == 0).sum()))

    def width(self) -> int:
        """The size of the output for one token. No config gives it for every family."""
        return self._forward(
            {"input_ids": np.zeros((1, 1), np.int64), "attention_mask": np.ones((1, 1), np.int64)}
        ).shape[-1]

    def _columns(self, windows: Windows) -> ModelInputs:
        fills = {"input_ids": self._pad_id, "attention_mask": 0}
        if (self.segments or self.reading.token_types) and "token_type_ids" in self.tokenizer.model_input_names:
            fills["token_type_ids"] = 0
        if self._our_config is not None and (self.segments or self._our_config.sep_token_id is not None):
            fills["segment_ids"] = 0
        if self._our_config is not None and self._our_config.tag_ids and not windows.has_tag_tokens:
            fills["tag_spans"] = -1
        return {name: (*flat(windows.encoded, name), fill) for name, fill in fills.items()}

    def _tensors(self, arrays: dict[str, np.ndarray]) -> dict[str, Any]:
        inputs: dict[str, Any] = {name: torch.from_numpy(array).to(self.device) for name, array in arrays.items()}
        if self._our_config is not None and "segment_ids" in inputs and not self.segments:
            # From the window's first segment on, the separators count as in training: the template's too.
            counts = count_separators(
                inputs["input_ids"], inputs["attention_mask"].bool(), self._our_config.sep_token_id
            )
            inputs["segment_ids"] = inputs["segment_ids"][:, :1] + counts
        return inputs

    def _forward(self, arrays: dict[str, np.ndarray]) -> Tensor:
        inputs = self._tensors(arrays)
        if self._our_config is not None or "use_cache" in inspect.signature(self.model.forward).parameters:
            inputs["use_cache"] = False
        with torch.no_grad(), evaluating(self.model):
            outputs = self.model(**inputs, output_hidden_states=False, return_dict=True)
        return outputs.logits if self.head else outputs.last_hidden_state


def run_edges(*columns: np.ndarray) -> np.ndarray:
    """Where each run of equal values in all the `columns` starts, and where the last ends."""
    changes = np.any([column[1:] != column[:-1] for column in columns], axis=0)
    return np.flatnonzero(np.concatenate([[True], changes, [True]])) if len(columns[0]) else np.zeros(1, np.int64)


def _key(texts: np.ndarray, token_index: np.ndarray) -> np.ndarray:
    return texts << 32 | token_index


def _prompted(arguments: dict[str, Any], prompt: str) -> dict[str, Any]:
    """The same call, with the prompt before each row's first text, and the spans in that text moved along."""
    if "segments" in arguments:
        changed = {"segments": [[prompt + row[0], *row[1:]] if row else row for row in arguments["segments"]]}
    else:
        changed = {"text": list(map(prompt.__add__, arguments["text"]))}
    for name, spans in arguments.items():
        if isinstance(spans, Spans):
            table = spans.table.copy()
            table[(table[:, 3] == 0) & (table[:, :2] >= 0).all(1), :2] += len(prompt)  # A negative one stays a fault.
            arguments = arguments | {name: spans._replace(table=table)}
    return arguments | changed


def _with_prompt(columns: ModelInputs, ids: list[int], gaps: np.ndarray, homes: np.ndarray) -> ModelInputs:
    """The columns with `ids` put before each of the positions `gaps`, which lie in the windows `homes`."""
    places, longer = np.repeat(gaps, len(ids)), {}
    for name, (values, starts, fill) in columns.items():
        if name == "tag_spans":
            moves = np.isin(np.repeat(np.arange(len(starts) - 1), np.diff(starts)), homes) & (values[:, 0] >= 0)
            longer[name] = values + np.outer(moves, [len(ids), len(ids), 0]), starts, fill
        else:
            added = np.tile(ids, len(gaps)) if name == "input_ids" else values[places]
            longer[name] = np.insert(values, places, added), starts + places.searchsorted(starts), fill
    return longer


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
    is_recorded = all(list(recorded.get(name, ())) == pair for name, pair in tag_ids.items())
    if is_recorded or saved_tags(model) == list(tag_ids):
        return True
    warnings.warn(
        "The model's table has rows at the tags' ids, but the model records no such tags, so it is given the text "
        "without them. If it was trained with them, call tokenizer.add_tags(names, model=model), which records them. "
        "If not, set tokenizer.tag_tokens = False.",
        stacklevel=2,
    )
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
        batch = windows[: max(1, min(batch_size, batch_size * _TOKENS_PER_ROW // max(1, int(longest))))]
        batch = batch[lengths[batch] >= (1 - _MAX_PADDING) * longest]
        yield batch
        windows = windows[len(batch) :]


def _padded(values: np.ndarray, starts: np.ndarray, batch: np.ndarray, fill: int) -> np.ndarray:
    """The `batch` of a ragged column, padded on the right."""
    index = starts[batch, None] + np.arange((starts[batch + 1] - starts[batch]).max(initial=1))
    real = index < starts[batch + 1, None]
    padded = np.full((*index.shape, *values.shape[1:]), fill, np.int64)
    padded[real] = values[index[real]]
    return padded


@contextmanager
def evaluating(model: nn.Module) -> Iterator[None]:
    """Switch dropout off, and give each module its own mode back."""
    training = [module for module in model.modules() if module.training]
    for module in training:
        module.training = False
    try:
        yield
    finally:
        for module in training:
            module.training = True
