"""The columns of a model's call: those that must arrive, those that must not, and those that Trainer must keep."""

import inspect
from collections.abc import Callable, Collection, Mapping
from functools import cache, partial, wraps
from types import MethodType
from typing import Any

import torch
from torch import Tensor

from hf_tokembed import _compat
from hf_tokembed.layers import marks
from hf_tokembed.layers.embedding import SegmentTagEmbedding
from hf_tokembed.models import backbones
from hf_tokembed.models.config import TokEmbedConfig

LABELS = ("labels", "target_spans", "span_labels", "start_positions", "end_positions")

_DROPPED = (
    "and pass on all the tokenizer's columns. The text-generation and zero-shot pipelines drop this column, so call "
    "generate() or the model yourself. DataCollatorWithFlattening drops it too, so use a collator that pads."
)
_NOT_SERVABLE = (
    "Only the segment_ids column tells these texts apart, and a pair or a pipeline would not give it to the trained "
    "model. Build the model with a tokenizer from load_tokenizer(name, return_segment_ids=True), which gives that "
    "column in every call."
)
_FROZEN = (
    "Only the segment_ids column tells these texts apart, but the segment table is frozen at zero, so the model "
    'cannot see it. Give LoraConfig modules_to_save=["segment_embeddings"], unfreeze model.embedding, or build the '
    "model with max_segments=0."
)


def check_arrived(config: TokEmbedConfig, segment_ids: Tensor | None, tag_spans: Tensor | None) -> None:
    """Refuse input that lacks a column without which the ids say too little."""
    if tag_spans is None and config.tag_tokens is False and config.tag_ids and (config.use_tags or config.pool_tags):
        raise ValueError(
            "This model was built for tag_tokens=False, but its input has no tag_spans, so it would see no tags. "
            f"Set tokenizer.tag_tokens = False, {_DROPPED} For tag tokens, set model.config.tag_tokens = True."
        )
    if segment_ids is None and config.segments_from == "column" and config.max_segments > 1:
        raise ValueError(
            "This model was built for return_segment_ids=True, but its input has no segment_ids. "
            f"Use a tokenizer from load_tokenizer(name, return_segment_ids=True), {_DROPPED}"
        )


def check_labels(model: object, given: Mapping[str, Any], read: Collection[str]) -> None:
    """A stock head ignores an argument that it does not know, and then gives no loss."""
    for name in LABELS:
        if name not in read and given.get(name) is not None:
            raise ValueError(
                f"{type(model).__name__} does not read {name}. It learns from {' and '.join(read)}. Give it those, "
                f"or use a model whose head reads {name}."
            )


def check_taken(given: Mapping[str, Any], whole: Any, body: Any) -> None:
    """A text model ignores the inputs of the composite model around it, such as an image."""
    others = inspect.signature(whole.forward).parameters.keys() - inspect.signature(body.forward).parameters.keys()
    if lost := sorted(name for name in others if isinstance(given.get(name), Tensor)):
        raise ValueError(
            f"{whole.config.model_type!r} reads {' and '.join(lost)} only under its language-model head. "
            "Use TokEmbedForCausalLM, with output_hidden_states=True for the vectors."
        )


def check_learnable(
    config: TokEmbedConfig, layer: SegmentTagEmbedding, input_ids: Tensor, mask: Tensor | None, segment_ids: Tensor
) -> None:
    """Refuse to train on segments that the model cannot learn, or would not be given afterwards."""
    if layer.max_segments < 2 or input_ids.is_meta:
        return
    rows = layer.segment_rows(input_ids.device)
    if rows.requires_grad and config.segments_from is not None:
        return
    real = layer.real_tokens(input_ids, mask)
    counted = marks.count_segments(input_ids, real, layer.sep_token_id, layer.sep_count)
    read = layer.may_read(input_ids)
    # Steps are compared, because a packed row may start inside a text, and the column falls where the next begins.
    steps, counted_steps = (each.diff() * (real[:, 1:] & real[:, :-1]) for each in (segment_ids, counted))
    if config.segments_from is None:
        _refuse((steps > 0).any(-1, keepdim=True) & (steps >= 0) & (steps != counted_steps), read, _NOT_SERVABLE)
    if not rows.requires_grad:
        unmarked = (steps > 0) & (counted_steps == 0)
        _refuse(unmarked & ~rows.any().to(unmarked.device), read, _FROZEN)


def _refuse(faults: Tensor, read: bool, message: str) -> None:
    if not read:  # Also in a traced graph, since compiled training may never run a step outside one.
        torch._assert_async(~faults.any(), message)
    elif faults.any():
        raise ValueError(message)


def padding_mask(attention_mask: Any, last: int | None) -> Any:
    """The layer's mask, for the `last` tokens or all. Masks per pair of tokens or per layer type are the backbone's."""
    if isinstance(attention_mask, dict) or len(getattr(attention_mask, "shape", ())) > 2:
        return None
    return attention_mask[:, -last:] if last and isinstance(attention_mask, Tensor) else attention_mask


class _NamingBackboneColumns:
    def __init__(self, forward: Callable[..., Any]) -> None:
        self.forward = forward

    def __get__(self, model: Any, owner: Any = None) -> Any:
        if model is None:
            return self.forward
        if torch.compiler.is_dynamo_compiling():
            return partial(self.forward, model)
        if model.backbone is None:
            return MethodType(self.forward, model)
        return MethodType(_widened(self.forward, type(backbones.stock_in(model.backbone)).forward), model)


def naming_backbone_columns(forward: Callable[..., Any]) -> Any:
    """Have a model's `forward` also name what its backbone's does, such as `bbox`, which it takes as `**kwargs`.

    Trainer drops a column that the signature does not name, and `generate` refuses it.
    """
    return _NamingBackboneColumns(forward)


@cache
def _widened(forward: Callable[..., Any], stock_forward: Callable[..., Any]) -> Callable[..., Any]:
    @wraps(forward)
    def widened(*args: Any, **kwargs: Any) -> Any:
        return forward(*args, **kwargs)

    signature = inspect.signature(forward)
    *ours, rest = signature.parameters.values()
    theirs = [
        each.replace(kind=each.KEYWORD_ONLY)
        for name, each in inspect.signature(stock_forward).parameters.items()
        if name not in (*signature.parameters, *LABELS, _compat.CACHE) and each.default is not each.empty
    ]
    vars(widened)["__signature__"] = signature.replace(parameters=[*ours, *theirs, rest])
    return widened
