"""The path of one call, from its arguments to the core and back.

These are functions, not methods: transformers' `__getattr__` makes each method call on a tokenizer cost about as much
as encoding three words.
"""

import warnings
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import wraps
from typing import TYPE_CHECKING, Any, NamedTuple, TypeVar, cast

from hf_tokembed import _core
from hf_tokembed._compat import NAMED_TOKENS, PAD_TYPE, batch_encoding, strategies, warn_too_long
from hf_tokembed.errors import warn_about_row
from hf_tokembed.tokenization import spans
from hf_tokembed.tokenization.alignment import BatchEncoding, Rows
from hf_tokembed.tokenization.compiled import Compiled
from hf_tokembed.tokenization.inputs import as_batch, as_segments
from hf_tokembed.tokenization.options import Plan, Request, make_plan
from hf_tokembed.tokenization.outputs import RowList, as_tensors

if TYPE_CHECKING:
    from hf_tokembed.tokenization.tokenizer import Tokenizer

_MAX_PLANS = 256
LABELLED = ("char_spans", "label_spans", "word_labels", "target_spans")  # the arguments that carry labels


class Given(NamedTuple):
    """What a call may bring for its rows besides `text` and `text_pair`."""

    char_spans: Any = None
    segments: Any = None
    label_spans: Any = None
    word_labels: Any = None
    target_spans: Any = None
    label2id: Any = None
    label_names: Sequence[str] | dict[str, Any] | None = None  # of a ClassLabel column, or for each argument its own


class Extras(NamedTuple):
    """The same once it is read. The core takes these fields by name."""

    segment_ends: Any = None
    char_spans: spans.Spans | None = None
    label_spans: spans.Spans | None = None
    word_labels: spans.Spans | None = None
    target_spans: spans.Spans | None = None


NOTHING_GIVEN = Given()
Asked = Request | dict[str, Any]  # or those of its fields that a call names
_FIELDS = frozenset(Request._fields)
Method = TypeVar("Method", bound=Callable[..., Any])


def with_short_way(method: Method) -> Method:
    """Take the usual call past `method`, since binding its 35 parameters costs as much as encoding a sentence."""

    @wraps(method)
    def quick(self: "Tokenizer", text: Any = None, text_pair: Any = None, *more: Any, **options: Any) -> Any:
        if more or text is None or (options and not options.keys() <= _FIELDS):
            return method(self, text, text_pair, *more, **options)
        return call(self, text, text_pair, options, None)

    return cast(Method, quick)


def sorted_options(request: Request, given: Given, options: dict[str, Any]) -> tuple[Request, Given]:
    """Put each option that came by name in its place."""
    if options:
        given = given._replace(**{name: options[name] for name in Given._fields if name in options})
        request = request.updated({name: value for name, value in options.items() if name not in Given._fields})
    if given.segments is not None and request.return_segment_ids is None:
        request = request._replace(return_segment_ids=True)
    return request, given


def run(
    tokenizer: "Tokenizer", text: Any, pair: Any, request: Asked, given: Given | None
) -> tuple[Compiled, Plan, _core.Encoded, bool]:
    """Encode, and also say whether the texts were a batch."""
    state = tokenizer.__dict__
    compiled = state["_compiled"]
    if compiled.backend is not None:
        compiled = tokenizer._current
    named = state[NAMED_TOKENS]
    # Every attribute that a plan reads is in its key, so no change to the tokenizer can leave a stale one.
    key = (
        request, state["model_max_length"], state["padding_side"], state["truncation_side"], state["on_bad_tags"],
        state["split_special_tokens"], state["tag_tokens"], named["pad_token"], named["sep_token"], state[PAD_TYPE],
        state["model_input_names"],
    )  # fmt: skip
    latest_key, plan = compiled.latest_plan
    if key != latest_key:
        plan = _plan_for(tokenizer, compiled, key)

    extras = ends = None
    if given is not None and given.segments is not None:
        if text is not None or pair is not None:
            raise ValueError("segments takes the place of text and text_pair. Give one or the other.")
        text, ends, batched = as_segments(given.segments, plan.words)
    elif pair is None and not plan.words and ((batched := type(text) is list) or type(text) is str):
        text = text if batched else (text,)
    else:
        text, pair, batched = as_batch(text, pair, plan.words)
    if given is not None:
        extras, plan = _read(given, compiled, _as_request(request), plan, batched)
        extras = extras._replace(segment_ends=ends)
    library = compiled.library
    encoded = compiled.engine.encode(text, pair, plan.options, plan.words, extras, library and library.split)

    if encoded.longest > plan.warn_above:
        warn_too_long(tokenizer, encoded.longest)
    if plan.may_join_words and encoded.joins_words and not compiled.has_warned_of_joined_words:
        compiled.has_warned_of_joined_words = True
        warnings.warn(
            "Two tags meet with no space between, as in <td>12</td><td>34</td>, and the text inside them was "
            'tokenized as one word. For HTML or XML, pass the result of read_tags(text, markup="html") or "xml" as '
            "text and char_spans, which keeps such words apart.",
            stacklevel=2,
        )
    if extras is not None:
        count, row, first = encoded.misses
        if count and (_as_request(request).verbose or "labels" in plan.columns):
            others = f" The same holds for {count - 1} more here." if count > 1 else ""
            warn_about_row(row, f"{first} covers no token of its own, so it is left out. Check its positions.{others}")
    return compiled, plan, encoded, batched


def _read(given: Given, compiled: Compiled, request: Request, plan: Plan, batched: bool) -> tuple[Extras, Plan]:
    """The spans and labels for the core, and the plan with the columns that they add."""
    rows = {name: value if batched else [value] for name in LABELLED if (value := getattr(given, name)) is not None}
    for name in rows:
        if name == "word_labels" and not plan.words:
            raise ValueError("word_labels needs is_split_into_words=True. For whole texts, give label_spans.")
        if name != "word_labels" and plan.words:
            raise ValueError(f"{name} counts characters of whole texts, so it cannot go with is_split_into_words=True.")
    names = given.label_names if isinstance(given.label_names, dict) else dict.fromkeys(rows, given.label_names)
    found, columns = {}, []
    if "char_spans" in rows:
        declared = [tag.name for tag in compiled.spec.tags]
        found["char_spans"] = spans.as_tags(
            spans.read_spans("char_spans", rows["char_spans"], names.get("char_spans")), declared
        )
    if "label_spans" in rows:
        read = spans.read_spans("label_spans", rows["label_spans"], names.get("label_spans"))
        found["label_spans"] = spans.as_token_labels(
            read, spans.classes(given.label2id, None), names.get("label_spans")
        )
        columns.append("labels")
    if "word_labels" in rows:
        read = spans.read_word_labels(rows["word_labels"], names.get("word_labels"))
        found["word_labels"] = spans.as_word_labels(
            read, spans.classes(given.label2id, names.get("word_labels")), request.label_all_tokens
        )
        columns.append("labels")
    if "target_spans" in rows:
        label2id = spans.classes(given.label2id, names.get("target_spans"))
        found["target_spans"] = spans.as_targets(
            spans.read_spans("target_spans", rows["target_spans"], names.get("target_spans")), label2id
        )
        columns += ["target_spans"] if label2id is None else ["target_spans", "span_labels"]
    return Extras(**found), replace(plan, columns=(*plan.columns, *columns))


def _as_request(options: Asked) -> Request:
    return Request(**options) if isinstance(options, dict) else options


def _plan_for(tokenizer: "Tokenizer", compiled: Compiled, key: tuple[Any, ...]) -> Plan:
    options, *settings, names = key
    request = _as_request(options)
    hashable = (request, *settings, *names)
    try:
        plan = compiled.plans[hashable]
    except (KeyError, TypeError):
        plan = make_plan(tokenizer, request)
        if len(compiled.plans) >= _MAX_PLANS:
            compiled.plans.clear()
        compiled.plans[hashable] = plan
    compiled.latest_plan = (options, *settings, list(names)), plan  # a copy, since users edit that list in place
    return plan


def keep_plan(before: Compiled, after: Compiled) -> None:
    """Across added tokens. A plan holds two ids, and only a token that was unknown can get another."""
    key, _ = before.latest_plan
    if key is not None:
        *_, pad_token, sep_token, _, _ = key
        if all(token is None or before.spec.id_of(str(token)) is not None for token in (pad_token, sep_token)):
            after.latest_plan = before.latest_plan


def call(tokenizer: "Tokenizer", text: Any, pair: Any, request: Asked, given: Given | None) -> BatchEncoding:
    compiled, plan, encoded, batched = run(tokenizer, text, pair, request, given)
    if plan.tensors:
        data = as_tensors(encoded, plan.columns, plan.tensors)
    elif batched or not plan.unwraps:
        data = encoded.lists(plan.columns, RowList)
    else:
        data = encoded.first_row_lists(plan.columns)
        if "length" in data:
            data["length"] = [data["length"]]
    return batch_encoding(BatchEncoding, data, Rows(tokenizer, compiled, encoded), encoded.sequences(0))


def call_in_full(
    tokenizer: "Tokenizer", texts: tuple[Any, Any, Any, Any], request: Request, given: Given, options: dict[str, Any]
) -> BatchEncoding:
    """A call with targets, or with options that transformers passes by other routes."""
    text, pair, target, target_pair = texts
    target_length = options.pop("max_target_length", None)
    if not options.get("sanitize_control_tokens"):  # chat templates pass it on every call
        options.pop("sanitize_control_tokens", None)
    request, given = sorted_options(request, given, options)
    has_source = text is not None or given.segments is not None
    if not has_source and target is None:
        raise ValueError("You need to specify either `text` or `text_target`.")
    if target is None:
        return call(tokenizer, text, pair, request, given)
    if given.label_spans is not None or given.word_labels is not None:
        raise ValueError("text_target gives the labels column, as label_spans and word_labels do. Give one of them.")
    # A decoder writes tags as tokens, however the encoder is given them.
    target_request = request._replace(tag_tokens=True, cut_segment=None)
    if request.cut_segment is not None:
        target_request = target_request._replace(truncation=True)
    if target_length is not None:
        # Stock settles the strategies before it swaps the length.
        padding, truncation, _ = strategies(
            tokenizer,
            padding=request.padding,
            truncation=target_request.truncation,
            max_length=request.max_length,
            verbose=False,
        )
        target_request = target_request._replace(max_length=target_length, padding=padding, truncation=truncation)
    if not has_source:
        return call(tokenizer, target, target_pair, target_request, given)
    result = call(tokenizer, text, pair, request, given)
    result["labels"] = call(tokenizer, target, target_pair, target_request, None)["input_ids"]
    return result
