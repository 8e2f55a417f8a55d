"""Checks a call's options once, and turns them into a plan that later calls with the same options reuse."""

from collections.abc import Mapping
from dataclasses import dataclass
from math import inf
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from hf_tokembed import _core
from hf_tokembed._compat import strategies
from hf_tokembed.errors import check_choice, check_whole
from hf_tokembed.vocab_files import ID_LIMIT

if TYPE_CHECKING:
    from hf_tokembed.tokenization.tokenizer import Tokenizer

ON_BAD_TAGS = ("error", "repair", "keep")
_LARGEST = 2**62  # any larger length acts the same


class Request(NamedTuple):
    """The options of `__call__`, in its order."""

    add_special_tokens: bool = True
    padding: Any = False
    truncation: Any = None
    max_length: int | None = None
    stride: int = 0
    is_split_into_words: bool = False
    pad_to_multiple_of: int | None = None
    padding_side: str | None = None
    return_tensors: Any = None
    return_token_type_ids: bool | None = None
    return_attention_mask: bool | None = None
    return_overflowing_tokens: bool = False
    return_special_tokens_mask: bool = False
    return_offsets_mapping: bool = False
    return_length: bool = False
    verbose: bool = True
    split_special_tokens: bool | None = None
    offset_unit: str = "char"
    on_bad_tags: str | None = None
    tag_tokens: bool | None = None
    cut_segment: int | None = None
    return_segment_ids: bool | None = None
    label_all_tokens: bool = False
    on_overlap: str = "error"
    separator_id: int | None = None  # for a model that counts segments by another token than the tokenizer's

    def updated(self, options: Mapping[str, Any]) -> "Request":
        # transformers lets any call name its languages, and one vocabulary serves them all.
        options = {name: value for name, value in options.items() if name not in ("src_lang", "tgt_lang")}
        for name in options.keys() - self._fields:
            raise TypeError(f"{name}={options[name]!r:.60} is not an option of this tokenizer. Remove or correct it.")
        return self._replace(**options)


class Settings(NamedTuple):
    """What the core reads, by name."""

    add_special_tokens: bool
    split_special_tokens: bool
    truncation: str
    cut_segment: int
    max_length: int
    truncate_left: bool
    overflow: bool
    stride: int
    padding: str
    pad_multiple: int
    pad_left: bool
    pad_id: int
    pad_type: int
    tag_tokens: bool
    pad_spans: bool
    on_bad_tags: str
    counts_separators: bool
    separator_id: int
    label_all_tokens: bool
    longest_label_wins: bool
    aligned: bool
    byte_offsets: bool


@dataclass(slots=True)  # its fields are read twice as fast as a named tuple's
class Plan:
    options: _core.Options
    columns: tuple[str, ...]
    tensors: str | None
    words: bool
    unwraps: bool  # a lone text gives flat lists
    may_join_words: bool
    warn_above: float  # a longer row gets stock's warning


def check_count(name: str, value: Any) -> int:
    """A whole number from zero up, with None as zero."""
    return 0 if value is None else min(check_whole(name, value), _LARGEST)


def _canonical(value: Any) -> Any:
    """Plans are found again by equality, so values that are equal, as 4 and 4.0 are, must make the same plan."""
    return int(value) if isinstance(value, float | np.floating) and value.is_integer() else value


def pads_left(tokenizer: "Tokenizer", side: str | None) -> bool:
    return check_choice("padding_side", tokenizer.padding_side if side is None else side, ("right", "left")) == "left"


def tensor_kind(return_tensors: Any) -> str | None:
    return check_choice("return_tensors", getattr(return_tensors, "value", return_tensors), (None, "pt", "np", "mlx"))


def make_plan(tokenizer: "Tokenizer", request: Request) -> Plan:
    request = Request(*map(_canonical, request))
    padding, truncation = (bool(value) if value in (0, 1) else value for value in (request.padding, request.truncation))
    request = request._replace(padding=padding, truncation=truncation)
    if request.cut_segment is not None:
        if request.truncation not in (None, True, "longest_first"):
            raise ValueError(f"cut_segment says which text to cut, so leave out truncation={request.truncation!r}.")
        request = request._replace(truncation=True)
    check_count("max_length", request.max_length)
    multiple = check_count("pad_to_multiple_of", request.pad_to_multiple_of)
    padding, truncation, max_length = strategies(
        tokenizer,
        padding=request.padding,
        truncation=request.truncation,
        max_length=request.max_length,
        pad_to_multiple_of=multiple or None,
        verbose=request.verbose,
    )
    pads = padding != "do_not_pad"
    tensors = tensor_kind(request.return_tensors)

    def chosen(name: str) -> Any:
        value = getattr(request, name)
        return getattr(tokenizer, name) if value is None else value

    def wanted(column: str) -> bool:
        value = getattr(request, f"return_{column}")
        return column in tokenizer.model_input_names if value is None else value

    separator_id = tokenizer.sep_token_id if request.separator_id is None else request.separator_id
    settings = Settings(
        add_special_tokens=bool(request.add_special_tokens),
        split_special_tokens=bool(chosen("split_special_tokens")),
        truncation=truncation if request.cut_segment is None or truncation == "do_not_truncate" else "only_segment",
        cut_segment=check_whole("cut_segment", request.cut_segment or 0, -_LARGEST, _LARGEST),
        max_length=check_count("model_max_length", max_length),
        truncate_left=check_choice("truncation_side", tokenizer.truncation_side, ("right", "left")) == "left",
        overflow=bool(request.return_overflowing_tokens),
        stride=check_count("stride", request.stride),
        padding=padding,
        pad_multiple=multiple if pads else 0,
        pad_left=pads_left(tokenizer, request.padding_side),
        pad_id=tokenizer.pad_token_id if pads else 0,
        pad_type=tokenizer.pad_token_type_id,
        tag_tokens=bool(chosen("tag_tokens")),
        pad_spans=pads or tensors is not None,
        on_bad_tags=check_choice("on_bad_tags", chosen("on_bad_tags"), ON_BAD_TAGS),
        counts_separators=bool(request.return_segment_ids),
        separator_id=-1 if separator_id is None else check_whole("separator_id", separator_id, 0, ID_LIMIT),
        label_all_tokens=bool(request.label_all_tokens),
        longest_label_wins=check_choice("on_overlap", request.on_overlap, ("error", "longest")) == "longest",
        aligned=bool(request.return_offsets_mapping),
        byte_offsets=check_choice("offset_unit", request.offset_unit, ("char", "byte")) == "byte",
    )
    columns = {
        "input_ids": True,
        "token_type_ids": wanted("token_type_ids"),
        "attention_mask": wanted("attention_mask"),
        "special_tokens_mask": request.return_special_tokens_mask,
        "offset_mapping": request.return_offsets_mapping,
        "segment_ids": request.return_segment_ids,
        "tag_spans": not settings.tag_tokens,
        "length": request.return_length,
        "overflow_to_sample_mapping": settings.overflow,
    }
    warns = max_length is None and request.verbose and tokenizer.model_max_length != 0
    return Plan(
        options=_core.Options(settings),
        columns=tuple(name for name, present in columns.items() if present),
        tensors=tensors,
        words=bool(request.is_split_into_words),
        unwraps=tensors is None and not settings.overflow,
        may_join_words=bool(request.verbose) and tokenizer._joins_words(settings.tag_tokens),
        warn_above=tokenizer.model_max_length if warns else inf,
    )
