"""What the ids say about each position: whether it is padding, its segment, and the tags open there."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor

from hf_tokembed.errors import RowValueError
from hf_tokembed.layers.softmax import holds_integers

OVER_PADDING = (
    "lies over padding or other words: the row was padded on the left, and its spans were not moved. Pad with "
    'tokenizer.pad, set tokenizer.padding_side = "right", or give a pipeline batch_size=1.'
)


class Counts(NamedTuple):
    """What the layer adds where. No weight goes into it, so generation can count over all the ids so far."""

    openers: Tensor  # [T], of the tags counted
    uses: Tensor  # [B, T + S, L]: how often each position uses each of those tags, and then each segment


def can_read(tensor: Tensor) -> bool:
    """Whether Python may branch on the tensor's values: not while a graph is traced, and not on the meta device."""
    return not (torch.compiler.is_compiling() or torch.jit.is_tracing() or tensor.is_meta)


def constant(values: Sequence[Any], like: Tensor) -> Tensor:
    """Integers on the device of `like`. `new_tensor` would make the host wait for all that the device has queued."""
    return torch.tensor(values, dtype=torch.long, device="cpu").to(like.device, non_blocking=True)


def first_fault(faults: Tensor, read: bool, summary: str) -> list[int] | None:
    """The index of the first true value, if `read`. Otherwise the device itself stops at one, with `summary`."""
    if read:
        return faults.nonzero()[0].tolist() if faults.any() else None
    if can_read(faults):
        torch._assert_async(~faults.any(), summary)
    return None


def check_integers(name: str, value: object, shape: tuple[int | str, ...]) -> None:
    """Refuse anything but an integer tensor of `shape`, in which a string names a size that is free."""
    if not isinstance(value, Tensor) or (value.numel() and not holds_integers(value)):
        found = getattr(value, "dtype", type(value).__name__)
        raise TypeError(f'{name} must be an integer tensor, got {found}. Tokenize with return_tensors="pt".')
    sizes = zip(shape, value.shape, strict=False)
    if value.dim() != len(shape) or any(not isinstance(wanted, str) and wanted != size for wanted, size in sizes):
        raise ValueError(f"{name} must have shape [{', '.join(map(str, shape))}], got {list(value.shape)}.")


def real_tokens(input_ids: Tensor, attention_mask: Tensor | None, pad_token_id: int | None) -> Tensor:
    """[B, L], false at padding."""
    if attention_mask is None:
        return torch.ones_like(input_ids, dtype=torch.bool) if pad_token_id is None else input_ids != pad_token_id
    if not isinstance(attention_mask, Tensor):
        raise TypeError(f"attention_mask must be a tensor, got {type(attention_mask).__name__}.")
    if attention_mask.shape != input_ids.shape:
        raise ValueError(
            f"attention_mask has shape {list(attention_mask.shape)}, but input_ids has {list(input_ids.shape)}. "
            "Give one mask value per token."
        )
    return attention_mask != 0


def count_segments(
    input_ids: Tensor, real: Tensor, sep_token_id: int | None, sep_count: int, starts: Tensor | None = None
) -> Tensor:
    """[B, L]: the separators strictly before each position, divided by `sep_count` and rounded down.

    The count begins anew wherever `starts` is true.
    """
    if sep_token_id is None:
        return torch.zeros_like(input_ids)
    separators = ((input_ids == sep_token_id) & real).long()
    before = separators.cumsum(-1) - separators
    if starts is not None:
        before = before - (before * starts).cummax(-1).values
    return before // sep_count


def text_starts(position_ids: Tensor) -> Tensor:
    """True where a text that is packed into a row starts: wherever the positions do not go up by one."""
    return position_ids.diff(dim=-1, prepend=position_ids[:, :1]) != 1


def count_open_tags(
    input_ids: Tensor, real: Tensor, tags: Tensor, tag_spans: Tensor | None = None, starts: Tensor | None = None
) -> Tensor:
    """[B, T, L]: how often each of `tags` ([T, 2] openers and closers) is open at each position.

    The tags written in `input_ids` count, or else `tag_spans`. Use `text_tokens` to leave out tag tokens and padding.
    A written tag that is left open ends where `starts` is next true.
    """
    openers, closers = tags[:, :1], tags[:, 1:]  # [T, 1]
    if tag_spans is not None:
        firsts, ends, names = tag_spans.long()[:, None].unbind(-1)  # [B, 1, S]
        matches = (names == openers).int()  # [B, T, S]
        steps = matches.new_zeros(input_ids.shape[0], tags.shape[0], input_ids.shape[1] + 1)
        steps = steps.scatter_add(2, firsts.clamp(min=0).expand_as(matches), matches)
        steps = steps.scatter_add(2, ends.clamp(min=0).expand_as(matches), -matches)
        return steps[..., :-1].cumsum(-1, dtype=torch.int32)
    ids = input_ids.masked_fill(~real, -1)[:, None]  # [B, 1, L]
    steps = (ids == openers).int() - (ids == closers).int()
    depth = steps.cumsum(-1, dtype=torch.int32)
    if starts is None:
        return depth + _stray_closers(depth).cumsum(-1, dtype=torch.int32)
    # Each text begins below all that came before it, so the lowest level so far is its own, with no tag open.
    depth = depth - starts.cumsum(-1)[:, None] * input_ids.shape[1]
    return depth - torch.minimum(depth, depth - steps).cummin(-1).values


def _stray_closers(depth: Tensor) -> Tensor:
    """True at each closer with no open tag: where `depth`, the sum of +1 and -1 so far, first reaches a level below 0.

    For `</A> <A> </A> </A>` the depth is -1 0 -1 -2, so the first and last are stray. `cummin` would find them too,
    but ONNX has no such operator.
    """
    length = depth.shape[-1]
    levels = (-depth).clamp(min=0).long()
    positions = torch.arange(length, dtype=depth.dtype, device=depth.device).expand_as(depth)
    first_visits = depth.new_full((*depth.shape[:-1], length + 1), length).scatter_reduce(-1, levels, positions, "amin")
    return (levels > 0) & (first_visits.gather(-1, levels) == positions)


def text_tokens(input_ids: Tensor, real: Tensor, tags: Tensor) -> Tensor:
    """[B, L], true where a tag can apply: neither padding nor a tag token."""
    return real & ~(input_ids[..., None] == tags.flatten()).any(-1)


def is_padding(tag_spans: Tensor) -> Tensor:
    """[B, S]. Pipelines, and collators that know nothing of the column, pad it with zeros."""
    return (tag_spans[..., :2] == -1).all(-1) | (tag_spans == 0).all(-1)


def left_behind(tag_spans: Tensor, real: Tensor) -> Tensor:
    """[B, S], true at the spans of a row that was padded on the left after they were counted.

    A tokenizer that pads on the left gives a lone text the padding span [-1, -1, its own padding], to compare with.
    """
    noted = torch.where(tag_spans[..., 0] == -1, tag_spans[..., 2], -1)
    padding = (real.cumsum(-1) == 0).sum(-1, keepdim=True)
    return ((noted >= 0) & (noted < padding)).any(-1, keepdim=True) & real[:, -1:]


def starts_in_padding(starts: Tensor, ends: Tensor, real: Tensor) -> Tensor:
    """[B, S], true where a span holds some of the padding at the left of its row."""
    return (starts < (real.cumsum(-1) == 0).sum(-1, keepdim=True)) & (starts < ends)


def check_tag_spans(tag_spans: Tensor, real: Tensor, tags: Tensor, read: bool) -> None:
    """Refuse a span that lies outside its row, that left padding has displaced, or whose opener is not among `tags`."""
    batch, length = real.shape
    check_integers("tag_spans", tag_spans, (batch, "spans", 3))
    if not (can_read(tag_spans) and length):
        return
    starts, ends, names = tag_spans.long().unbind(-1)
    inside = (starts >= 0) & (starts <= ends) & (ends <= length)
    known = (names[..., None] == tags[:, 0]).any(-1)  # Not `isin`, which may wait for the device.
    misplaced = starts_in_padding(starts, ends, real) | left_behind(tag_spans.long(), real)
    faults = ~(is_padding(tag_spans) | (inside & known & ~misplaced))
    if not (fault := first_fault(faults, read, "A tag span lies outside its row's text, or has an unknown tag.")):
        return
    row, index = fault
    span = tag_spans[row, index].tolist()
    if not inside[row, index]:
        raise ValueError(
            f"Row {row} has the tag span {span}, but {length} tokens. Give [start, end, opening tag's id] with 0 <= "
            f"start <= end <= {length}, or [-1, -1, -1] for padding."
        )
    if not known[row, index]:
        raise ValueError(
            f"Row {row} has the tag span {span}, but {span[2]} is not the id of an opening tag that this model knows. "
            "Declare the tag with tokenizer.add_tags(names, model=model), or in the layer's tag_ids."
        )
    raise RowValueError(row, f"the tag span {span} {OVER_PADDING}")
