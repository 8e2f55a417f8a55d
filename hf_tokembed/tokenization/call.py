"""The path of one call, from its arguments to the core and back.

These are functions, not methods: transformers' `__getattr__` makes each method call on a tokenizer cost about as much
as encoding three words.
"""

from typing import TYPE_CHECKING, Any

from transformers import BatchEncoding

from hf_tokembed import _core
from hf_tokembed._compat import NAMED_TOKENS, PAD_TYPE, batch_encoding, strategies, warn_too_long
from hf_tokembed.tokenization.alignment import Rows
from hf_tokembed.tokenization.compiled import Compiled
from hf_tokembed.tokenization.inputs import as_batch, read_char_spans
from hf_tokembed.tokenization.options import Plan, Request, make_plan
from hf_tokembed.tokenization.outputs import RowList, as_tensors

if TYPE_CHECKING:
    from hf_tokembed.tokenization.tokenizer import Tokenizer

_MAX_PLANS = 256


def run(
    tokenizer: "Tokenizer", text: Any, pair: Any, request: tuple[Any, ...], spans: Any
) -> tuple[Compiled, Plan, _core.Encoded, bool]:
    """Encode, and also say whether the texts were a batch."""
    state = tokenizer.__dict__
    compiled = state["_compiled"]
    if compiled.backend is not None:
        compiled = tokenizer._current
    # Every attribute that a plan reads is in its key, so no change to the tokenizer can leave a stale one.
    key = (
        request, state["model_max_length"], state["padding_side"], state["truncation_side"], state["on_bad_tags"],
        state["split_special_tokens"], state["tag_tokens"], state[NAMED_TOKENS]["pad_token"], state[PAD_TYPE],
        state["model_input_names"],
    )  # fmt: skip
    latest_key, plan = compiled.latest_plan
    if key != latest_key:
        plan = _plan_for(tokenizer, compiled, key)

    if pair is None and not plan.words and ((batched := type(text) is list) or type(text) is str):
        text = text if batched else (text,)
    else:
        text, pair, batched = as_batch(text, pair, plan.words)
    if spans is not None:
        spans = read_char_spans(spans, batched, plan.words, compiled.spec.tags)
    encoded = compiled.engine.encode(text, pair, plan.options, plan.words, spans)
    if encoded.longest > plan.warn_above:
        warn_too_long(tokenizer, encoded.longest)
    return compiled, plan, encoded, batched


def _plan_for(tokenizer: "Tokenizer", compiled: Compiled, key: tuple[Any, ...]) -> Plan:
    *settings, names = key
    hashable = (*settings, *names)
    try:
        plan = compiled.plans[hashable]
    except (KeyError, TypeError):
        plan = make_plan(tokenizer, Request(*key[0]))
        if len(compiled.plans) >= _MAX_PLANS:
            compiled.plans.clear()
        compiled.plans[hashable] = plan
    compiled.latest_plan = (*settings, list(names)), plan  # a copy, since users edit that list in place
    return plan


def call(tokenizer: "Tokenizer", text: Any, pair: Any, request: tuple[Any, ...], spans: Any) -> BatchEncoding:
    compiled, plan, encoded, batched = run(tokenizer, text, pair, request, spans)
    if plan.tensors:
        data = as_tensors(encoded, plan.columns, plan.tensors)
    elif batched or not plan.unwraps:
        data = encoded.lists(plan.columns, RowList)
    else:
        data = encoded.first_row_lists(plan.columns)
        if "length" in data:
            data["length"] = [data["length"]]
    return batch_encoding(data, Rows(tokenizer, compiled, encoded), 2 if encoded.is_pair(0) else 1)


def call_in_full(
    tokenizer: "Tokenizer", texts: tuple[Any, Any, Any, Any], request: Request, spans: Any, options: dict[str, Any]
) -> BatchEncoding:
    """A call with targets, or with options that transformers passes by other routes."""
    text, pair, target, target_pair = texts
    if text is None and target is None:
        raise ValueError("You need to specify either `text` or `text_target`.")
    target_length = options.pop("max_target_length", None)
    if not options.get("sanitize_control_tokens"):  # chat templates pass it on every call
        options.pop("sanitize_control_tokens", None)
    request = target_request = request.updated(options)
    if target is None:
        return call(tokenizer, text, pair, request, spans)
    if target_length is not None:
        # Stock settles the strategies before it swaps the length.
        padding, truncation, _ = strategies(
            tokenizer,
            padding=request.padding,
            truncation=request.truncation,
            max_length=request.max_length,
            verbose=False,
        )
        target_request = request._replace(max_length=target_length, padding=padding, truncation=truncation)
    if text is None:
        return call(tokenizer, target, target_pair, target_request, spans)
    result = call(tokenizer, text, pair, request, spans)
    result["labels"] = call(tokenizer, target, target_pair, target_request, None)["input_ids"]
    return result
