"""A call's options, declared once, and the plan that they make, which later calls with the same options reuse."""

from collections.abc import Mapping
from dataclasses import dataclass
from inspect import Parameter, Signature
from math import inf
from typing import Any, NamedTuple

import numpy as np

from hf_tokembed import _core
from hf_tokembed._compat import strategies
from hf_tokembed.errors import about, check_choice, check_whole
from hf_tokembed.spans.names import ON_BAD_TAGS
from hf_tokembed.tokenization.base import BaseTokenizer, spec_of
from hf_tokembed.tokenization.engine.boundary import Boundary, boundary_in
from hf_tokembed.tokenization.engine.compiled import Compiled
from hf_tokembed.tokenization.engine.languages import in_language
from hf_tokembed.vocab_files import ID_LIMIT

_LARGEST = 2**62  # any larger length acts the same
_MOST_PLANS = 32


class Options(NamedTuple):
    """Every option of a call, in the order of its signature. `Tokenizer.__call__` describes those that we add."""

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
    # From here on they can only be given by name.
    split_special_tokens: bool | None = None
    offset_unit: str = "char"
    on_bad_tags: str | None = None
    tag_tokens: bool | None = None
    char_spans: Any = None
    segments: Any = None
    cut_segment: int | None = None
    return_segment_ids: bool | None = None
    label_spans: Any = None
    word_labels: Any = None
    target_spans: Any = None
    answer_spans: Any = None
    label2id: Mapping[Any, int] | None = None
    label_all_tokens: bool = False
    on_overlap: str = "error"
    messages: Any = None
    tools: Any = None
    add_generation_prompt: bool | None = None
    chat_template_kwargs: Mapping[str, Any] | None = None
    train_on: str | None = None

    @classmethod
    def of(cls, named: Mapping[str, Any]) -> "Options":
        # Any call may name its languages, which choose its template: see `new_plan`.
        named = {name: value for name, value in named.items() if name not in ("src_lang", "tgt_lang")}
        for name in named.keys() - _PARAMETERS.keys():
            raise TypeError(f"{name}={named[name]!r:.60} is not an option of this tokenizer. Remove or correct it.")
        return cls(**named)

    def wants(self, column: str, tokenizer: BaseTokenizer) -> bool:
        """For `attention_mask` and `token_type_ids`, which by default follow `model_input_names`."""
        value = getattr(self, f"return_{column}")
        return column in tokenizer.model_input_names if value is None else value


_PARAMETERS = Signature.from_callable(Options).parameters
LABELLED = ("char_spans", "label_spans", "word_labels", "target_spans", "answer_spans")  # the options that carry labels
FOR_CHATS = frozenset(["messages", "tools", "add_generation_prompt", "chat_template_kwargs", "train_on"])
PER_CALL = FOR_CHATS | {*LABELLED, "segments", "label2id"}  # those that bring data, and so are no part of a plan
PLANNED = frozenset(_PARAMETERS) - PER_CALL


def _call_signature() -> Signature:
    def positional(*names: str) -> list[Parameter]:
        return [Parameter(name, Parameter.POSITIONAL_OR_KEYWORD, default=None, annotation=Any) for name in names]

    options = list(_PARAMETERS.values())
    by_name = list(_PARAMETERS).index("verbose") + 1
    return Signature(
        [
            Parameter("self", Parameter.POSITIONAL_OR_KEYWORD),
            *positional("text", "text_pair", "text_target", "text_pair_target"),
            *options[:by_name],
            *positional("tokenizer_kwargs"),
            *(option.replace(kind=Parameter.KEYWORD_ONLY) for option in options[by_name:]),
            Parameter("kwargs", Parameter.VAR_KEYWORD, annotation=Any),
        ]
    )


CALL_SIGNATURE = _call_signature()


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
    separator_id: int
    separator_count: int
    label_all_tokens: bool
    longest_label_wins: bool
    aligned: bool
    byte_offsets: bool


@dataclass(slots=True)  # its fields are read twice as fast as a named tuple's
class Plan:
    asked: Options
    settings: Settings
    options: _core.Options  # the same, as the core has read them
    columns: tuple[str, ...]
    tensors: str | None
    pads_left: bool
    words: bool
    unwraps: bool  # a lone text gives flat lists
    warn_above: float  # a longer row gets stock's warning
    outlasts_new_tokens: bool  # it holds the ids of special tokens, and only one that is unknown can get another
    translated: Compiled | None = None  # the tokenizer with another language's template, if the call names one


def check_count(name: str, value: Any) -> int:
    """A whole number from zero up, with None as zero."""
    return 0 if value is None else min(check_whole(name, value), _LARGEST)


def _canonical(value: Any) -> Any:
    """Plans are found again by equality, so values that are equal, as 4 and 4.0 are, must make the same plan."""
    return int(value) if isinstance(value, float | np.floating) and value.is_integer() else value


class _One:
    """Stands for 1 in a plan's key. True is no count, and must not find that plan."""

    def __eq__(self, other: object) -> bool:
        return other is not True and other == 1


def pads_left(tokenizer: BaseTokenizer, side: str | None) -> bool:
    return check_choice("padding_side", tokenizer.padding_side if side is None else side, ("right", "left")) == "left"


def tensor_kind(return_tensors: Any) -> str | None:
    return check_choice("return_tensors", getattr(return_tensors, "value", return_tensors), (None, "pt", "np", "mlx"))


def boundary_of(tokenizer: BaseTokenizer) -> Boundary:
    return boundary_in(spec_of(tokenizer).template, tokenizer.sep_token_id, tokenizer.eos_token_id)


def new_plan(tokenizer: BaseTokenizer, compiled: Compiled, key: tuple[Any, ...]) -> Plan:
    """Make the plan for a `plan_key`, and keep it among the recent ones."""
    named, boundary, *_, input_names = key
    plan = _make_plan(tokenizer, Options.of(named), boundary or boundary_of(tokenizer))
    if (spec := in_language(compiled.spec, named.get("src_lang"))) is not compiled.spec:
        plan.translated, plan.outlasts_new_tokens = Compiled(spec), False
    named = {name: _One() if value is not True and value == 1 else value for name, value in named.items()}
    kept = (named, *key[1:-1], input_names[:])  # a copy, since users edit that list in place
    compiled.plans = ((kept, plan), *compiled.plans[: _MOST_PLANS - 1])
    return plan


def _make_plan(tokenizer: BaseTokenizer, asked: Options, boundary: Boundary) -> Plan:
    asked = Options(*map(_canonical, asked))
    padding, truncation = (bool(value) if value in (0, 1) else value for value in (asked.padding, asked.truncation))
    asked = asked._replace(padding=padding, truncation=truncation)
    if asked.cut_segment is not None:
        if asked.truncation not in (None, True, "longest_first"):
            remedy = "{cut_segment} says which text to cut, so leave out {truncation}."
            raise ValueError(about(remedy, cut_segment=..., truncation=asked.truncation))
        asked = asked._replace(truncation=True)
    check_count("max_length", asked.max_length)
    multiple = check_count("pad_to_multiple_of", asked.pad_to_multiple_of)
    padding, truncation, max_length = strategies(
        tokenizer,
        padding=asked.padding,
        truncation=asked.truncation,
        max_length=asked.max_length,
        pad_to_multiple_of=multiple or None,
        verbose=asked.verbose,
    )
    pads = padding != "do_not_pad"
    tensors = tensor_kind(asked.return_tensors)

    def chosen(name: str) -> Any:
        value = getattr(asked, name)
        return getattr(tokenizer, name) if value is None else value

    settings = Settings(
        add_special_tokens=bool(asked.add_special_tokens),
        split_special_tokens=bool(chosen("split_special_tokens")),
        truncation=truncation if asked.cut_segment is None or truncation == "do_not_truncate" else "only_segment",
        cut_segment=check_whole("cut_segment", asked.cut_segment or 0, -_LARGEST, _LARGEST),
        max_length=check_count("model_max_length", max_length),
        truncate_left=check_choice("truncation_side", tokenizer.truncation_side, ("right", "left")) == "left",
        overflow=bool(asked.return_overflowing_tokens),
        stride=check_count("stride", asked.stride),
        padding=padding,
        pad_multiple=multiple if pads else 0,
        pad_left=pads_left(tokenizer, asked.padding_side),
        pad_id=tokenizer.pad_token_id if pads else 0,
        pad_type=tokenizer.pad_token_type_id,
        tag_tokens=bool(chosen("tag_tokens")),
        pad_spans=pads or tensors is not None,
        on_bad_tags=check_choice("on_bad_tags", chosen("on_bad_tags"), ON_BAD_TAGS),
        separator_id=-1 if boundary.id is None else check_whole("sep_token_id", boundary.id, 0, ID_LIMIT),
        separator_count=boundary.width,
        label_all_tokens=bool(asked.label_all_tokens),
        longest_label_wins=check_choice("on_overlap", asked.on_overlap, ("error", "longest")) == "longest",
        aligned=bool(asked.return_offsets_mapping),
        byte_offsets=check_choice("offset_unit", asked.offset_unit, ("char", "byte")) == "byte",
    )
    columns = {
        "input_ids": True,
        "token_type_ids": asked.wants("token_type_ids", tokenizer),
        "attention_mask": asked.wants("attention_mask", tokenizer),
        "special_tokens_mask": asked.return_special_tokens_mask,
        "offset_mapping": asked.return_offsets_mapping,
        "segment_ids": chosen("return_segment_ids"),
        "tag_spans": not settings.tag_tokens,
        "length": asked.return_length,
        "overflow_to_sample_mapping": settings.overflow,
    }
    warns = max_length is None and asked.verbose and tokenizer.model_max_length != 0
    return Plan(
        asked=asked,
        settings=settings,
        options=_core.Options(settings),
        columns=tuple(name for name, present in columns.items() if present),
        tensors=tensors,
        pads_left=settings.pad_left,
        words=bool(asked.is_split_into_words),
        unwraps=tensors is None and not settings.overflow,
        warn_above=tokenizer.model_max_length if warns else inf,
        outlasts_new_tokens=spec_of(tokenizer).added_ids.keys() >= set(tokenizer.special_tokens_map.values()),
    )
