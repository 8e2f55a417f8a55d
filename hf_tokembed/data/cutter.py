"""Tokenizes a chunk's texts into the windows that a model takes."""

import copy
import json
import re
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from transformers import PreTrainedModel, PreTrainedTokenizerBase

from hf_tokembed import _compat, _core
from hf_tokembed.data.prompts import Prompted, with_prompt
from hf_tokembed.data.windows import Chunk, Columns, Windows
from hf_tokembed.errors import RowError, RowValueError, about, check_choice, check_whole
from hf_tokembed.grow import check_same_tags, listed
from hf_tokembed.models.config import TokEmbedConfig
from hf_tokembed.spans.names import ON_BAD_TAGS
from hf_tokembed.spans.records import Spans, read_spans
from hf_tokembed.tokenization.base import tags_in, without_tags
from hf_tokembed.tokenization.calls.call import encode_rows
from hf_tokembed.tokenization.calls.options import boundary_of
from hf_tokembed.tokenization.calls.outputs import flat
from hf_tokembed.tokenization.classes.tokenizer import Tokenizer
from hf_tokembed.tokenization.door import admit
from hf_tokembed.tokenization.engine.boundary import Boundary

# Neighbours share a quarter of a window, so a token has an eighth of one on each side, for a third more work.
OVERLAP_DIVISOR = 4
_DECLARE = (
    "This tokenizer reads the model's tags as ordinary added tokens. Declare them with load_tokenizer(tokenizer, "
    "tags=[...])."
)


class Reading(NamedTuple):
    """How a model expects its texts."""

    prompt: str = ""  # before each row's first text
    truncate: bool = False  # only a row's first window is read
    max_length: int | None = None  # in place of the tokenizer's
    special_tokens: bool = True
    token_types: bool = False  # it is given them even for a single text
    pools_prompt: bool = True  # a text's vector takes in the prompt's tokens
    unknown_id: int | None = None  # a token that no vector takes in
    chars_per_token: int | None = None  # by which it also truncates a text before tokenizing


def admit_for(model: PreTrainedModel, tokenizer: PreTrainedTokenizerBase) -> Tokenizer:
    return admit(tokenizer, model.config.tag_ids if isinstance(model.config, TokEmbedConfig) else ())


class Cutter:
    """A tokenizer, set to what `model` takes: its length, its tags and its segments."""

    def __init__(
        self,
        model: PreTrainedModel,
        tokenizer: PreTrainedTokenizerBase,
        *,
        segments: int = 0,  # how many columns give a row's several texts, if it has several
        reading: Reading = Reading(),  # noqa: B008
        max_length: int | None = None,
        window: int | None = None,  # which bounds the default `max_length`
        tag_tokens: bool | None = None,
        on_bad_tags: str | None = None,
        own_ids: int | None = None,  # the size of the tokenizer that the model came with, where that is known
    ) -> None:
        self.segments, self.reading = segments, reading
        self.tokenizer = ours = admit_for(model, tokenizer)
        if ours.truncation_side != "right" and not reading.truncate:  # or windows start from the end
            self.tokenizer = ours = copy.copy(ours)
            ours.truncation_side = "right"
        self._table_rows: int = model.get_input_embeddings().weight.shape[0]  # type: ignore[index,assignment]

        self.undeclared = _undeclared_tags(model, ours)
        if not self.undeclared:
            check_same_tags(model, ours)
        self.tag_tokens = not ours.tag_ids or _sees_tag_tokens(model, ours, self._table_rows, own_ids, tag_tokens)
        self.on_bad_tags = on_bad_tags and check_choice("on_bad_tags", on_bad_tags, ON_BAD_TAGS)
        # As after a plain call: the layer counts by itself, unless the tokenizer gives it the column.
        config = model.config
        counts = isinstance(config, TokEmbedConfig) and config.sep_token_id is not None
        counts = counts and not segments and config.segments_from != "column"
        self.boundary = Boundary(config.sep_token_id, config.sep_count) if counts else boundary_of(ours)

        self._specials = ours.num_special_tokens_to_add() * reading.special_tokens
        limit = _position_limit(model, reading.max_length)
        if max_length is None:
            usual = reading.max_length or ours.model_max_length
            max_length = int(min(usual, limit or usual, window or usual))
        self.max_length = check_whole("max_length", max_length, self._specials + 1)
        if limit is not None and max_length > limit:
            too_long = "{max_length} is too long, since the model takes {0} tokens. Lower it or leave it out."
            raise ValueError(about(too_long, limit, max_length=max_length))

        self.prompt_ids: list[int] = self._prompt_ids() if reading.prompt else []
        self.unpooled = 0  # how many of a window's first tokens a text's vector leaves out
        if reading.prompt and not reading.pools_prompt:  # as sentence-transformers counts them
            *ids, last = ours.encode(reading.prompt, verbose=False) or [None]
            self.unpooled = len(ids) + (last is not None and last not in ours.all_special_ids)

    def _prompt_ids(self) -> list[int]:
        prompt = self.reading.prompt
        if without_tags(self.tokenizer, [prompt]) != [prompt]:
            raise ValueError(about("{prompt} holds a tag. Write tags in the texts only.", prompt=prompt))
        # A space at its end belongs to the next word's token.
        ids = self.tokenizer.encode(prompt.rstrip(" "), add_special_tokens=False, verbose=False)
        if len(ids) * (1 if self.reading.truncate else 2) >= self.max_length - self._specials:
            no_room = (
                "The prompt's {0} tokens leave too little room for text in a window of {1} tokens. Shorten it, or "
                "raise {max_length}."
            )
            raise ValueError(about(no_room, len(ids), self.max_length, max_length=...))
        return ids

    def tags(self, chunk: Chunk) -> Spans:
        """The chunk's `char_spans`, or else the tags that are written in its texts."""
        if "char_spans" in chunk.spans:
            return chunk.spans["char_spans"]
        try:
            found = iter(tags_in(self.tokenizer, chunk.texts, self.on_bad_tags))
        except RowError as error:
            raise error.at(int(chunk.text_rows[error.row])) from None
        rows = [[(*span, segment) for segment in range(len(row)) for span in next(found)] for row in chunk.rows]
        return read_spans("char_spans", rows)

    def windows(self, chunk: Chunk, **options: Any) -> Windows:
        """`options` go to the tokenizer."""
        options |= {"return_segment_ids": True} | ({"return_offsets_mapping": True} if self.reading.prompt else {})
        encoded = self.encode(chunk, self.max_length, **options)
        columns: Columns = partial(flat, encoded)
        if self.prompt_ids and not self.reading.truncate and len(encoded) > len(chunk):
            shorter = self.encode(chunk, self.max_length - len(self.prompt_ids), **options)
            columns = Prompted(encoded, shorter, self.prompt_ids)
        tag_token_ids = [id for pair in self.tokenizer.tag_ids.values() for id in pair] if self.tag_tokens else []
        windows = Windows(encoded, columns, chunk, tag_token_ids, len(self.reading.prompt))
        self.check_ids(windows.ids, windows.starts, windows.rows)
        if self.undeclared and not self.reading.truncate:
            tagged = windows.rows[windows.homes[np.isin(windows.ids, self.undeclared)]]
            for row in np.intersect1d(tagged, windows.rows[~windows.is_first]).tolist():
                raise RowValueError(
                    row, f"the text needs several windows, which could separate a tag from its closing tag. {_DECLARE}"
                )
        return windows

    def encode(self, chunk: Chunk, length: int | None, **options: Any) -> _core.Encoded:
        """The core's windows of `length` tokens, or else whole rows."""
        if self.undeclared and "char_spans" in chunk.spans:
            raise ValueError(about("{char_spans} cannot reach the model. {0}", _DECLARE, char_spans=...))
        char_spans = chunk.spans.get("char_spans") if self.tokenizer.tag_ids else None
        options = {"verbose": False, "char_spans": char_spans, "tag_tokens": self.tag_tokens} | options
        options |= {"on_bad_tags": self.on_bad_tags, "add_special_tokens": self.reading.special_tokens}
        if length is not None:
            options |= {"truncation": True, "max_length": length, "return_overflowing_tokens": True, "in_step": True}
            options.setdefault("stride", self._stride(chunk, length))
        options |= {"segments": chunk.rows} if self.segments else {"text": chunk.texts}
        try:
            return encode_rows(self.tokenizer, boundary=self.boundary, **with_prompt(options, self.reading.prompt))
        except RowError:
            if self.reading.prompt:  # Without it, the fault is named by the text's own positions.
                encode_rows(self.tokenizer, boundary=self.boundary, **options)
            raise

    def check_ids(self, ids: np.ndarray, starts: np.ndarray, rows: np.ndarray) -> None:
        """`rows` has the row of each window, and `starts` where its ids start."""
        if ids.max(initial=0) >= self._table_rows:
            position = int(np.argmax(ids >= self._table_rows))
            id = int(ids[position])
            raise RowValueError(
                int(rows[starts.searchsorted(position, "right") - 1]),
                f"{self.tokenizer.convert_ids_to_tokens(id)!r} has id {id}, but the model has {self._table_rows} "
                "token embeddings. Use the model's own tokenizer, or call model.resize_token_embeddings.",
            )

    def _stride(self, chunk: Chunk, length: int) -> int:
        room = 0 if self.reading.truncate else length - self._specials
        if not self.segments:
            return room // OVERLAP_DIVISOR
        # Long texts share the window, and the overlap must be less than the smallest share that one can get.
        most = max([1, *map(len, chunk.rows)])
        between = self.tokenizer.num_special_tokens_to_add(True) * self.reading.special_tokens - self._specials
        least_share = (room - (most - 1) * between) // most
        return max(0, min(room // (OVERLAP_DIVISOR * max(2, self.segments)), least_share // 2))


def _undeclared_tags(model: PreTrainedModel, tokenizer: Tokenizer) -> list[int]:
    """The ids of the model's tags, if the tokenizer gives those for them without knowing them for tags."""
    recorded = model.config.tag_ids if isinstance(model.config, TokEmbedConfig) and not tokenizer.tag_ids else {}
    ids = [id for pair in recorded.values() for id in pair]
    written = [token for name in recorded for token in (f"<{name}>", f"</{name}>")]
    return ids if tokenizer.convert_tokens_to_ids(written) == ids else []


def _sees_tag_tokens(
    model: PreTrainedModel, tokenizer: Tokenizer, table_rows: int, own_ids: int | None, asked: bool | None
) -> bool:
    """A table may be padded past its vocabulary, so that it has a row for a tag does not show that it knows the tag."""
    highest = max(map(max, tokenizer.tag_ids.values()))
    if asked and highest >= table_rows:
        raise ValueError(
            "The model has no embeddings for the tag tokens. Leave tag_tokens unset, or call "
            "tokenizer.add_tags(names, model=model) and train it."
        )
    if asked is not None:
        return bool(asked)
    if highest >= table_rows or not tokenizer.tag_tokens:
        return False
    if listed(tokenizer.tag_ids).items() <= listed(getattr(model.config, "tag_ids", None) or {}).items():
        return True
    if own_ids is not None:
        return highest < own_ids
    saved = _compat.checkpoint_file(model, "tokenizer_config.json")  # In format 1, a stock model has no other record.
    if saved is None or json.loads(saved.read_bytes()).get("tokembed_tags") != list(tokenizer.tag_ids):
        raise ValueError(
            "The model has embeddings at the tags' ids, but does not record that it knows these tags. If it was "
            "trained with them, pass tag_tokens=True. If they only mark spans, pass tag_tokens=False."
        )
    return True


def _position_limit(model: Any, own: int | None) -> int | None:
    """How many tokens the model can take, if it has a limit. `own` is the length that its checkpoint asks for."""
    for name, module in model.named_modules():
        # RoBERTa and its kin count positions from after the pad id.
        if name.endswith("position_embeddings") and getattr(module, "padding_idx", None) is not None:
            return module.weight.shape[0] - module.padding_idx - 1
    limit = getattr(model.config.get_text_config(), "max_position_embeddings", None)
    if limit is None or limit <= 0:
        return None
    if own is None or own <= limit:
        return limit
    # Rotary and relative positions go on past the config's number. A table of positions does not.
    tensors = (*model.named_parameters(), *model.named_buffers())
    has_table = any(re.search("pos|wpe", name) and each.ndim == 2 and len(each) >= limit for name, each in tensors)
    return limit if has_table else own
