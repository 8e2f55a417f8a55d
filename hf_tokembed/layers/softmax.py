"""Softmax over the stored entries of a sparse tensor.

A *pool* is a set of entries that are normalised together: those that agree on every coordinate but one.
"""

import math
import operator
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from hf_tokembed.errors import check_whole

Indices = Tensor | Sequence[Sequence[int]]

_MAX_OFFSET = 2**63 - 1
# A table with a slot for every possible pool beats sorting the keys, while it stays near the size of the input.
_SLOTS_PER_ENTRY = 4
# exp(20) is 5e8: sums of such weights, and the quotients in their gradient, stay far inside float32.
_SAFE_EXPONENT = 20


def sparse_softmax(x: Tensor, dim: int) -> Tensor:
    """Take a softmax along `dim` over only the stored entries of `x`. The result has the same entries and layout.

    For a COO tensor, `dim` may be any sparse or dense dimension. For a CSR tensor, which may have batch dimensions, it
    must be the last. Duplicate entries are summed first. If all the entries of one softmax are -inf, they become zeros.

    float16 and bfloat16 are summed in float32. First derivatives are supported, but second ones are not. Neither the
    forward pass nor the backward pass makes a dense copy. The product of the sparse sizes must fit in a signed 64-bit
    integer.
    """
    if not isinstance(x, Tensor) or x.layout not in (torch.sparse_coo, torch.sparse_csr):
        found = f"layout {x.layout}" if isinstance(x, Tensor) else type(x).__name__
        raise TypeError(
            f"sparse_softmax takes a sparse COO or CSR tensor, got {found}. "
            "Convert it with .to_sparse_coo(), or use torch.softmax on a dense tensor."
        )
    if not x.is_floating_point():
        raise TypeError(f"sparse_softmax needs floating-point values, got {x.dtype}. Convert them with .float().")
    dim = _wrap_dim(dim, x.dim())
    return _coo_softmax(x, dim) if x.layout == torch.sparse_coo else _csr_softmax(x, dim)


def softmax_pools(indices: Indices, sizes: Sequence[int], dim: int) -> dict[int, list[int]]:
    """Group the entries of a sparse tensor into the pools that a softmax along `dim` normalises together.

    `indices` has the shape [dimensions, entries], as in a COO tensor. The result maps each pool's key to the positions
    of its entries. A key is the pool's row-major index over the dimensions other than `dim`. Both keys and positions
    are in ascending order.
    """
    indices, sizes = _checked_coordinates(indices, sizes)
    keys, positions = _pool_keys(indices, sizes, _wrap_dim(dim, len(sizes))).sort(stable=True)
    keys, counts = keys.unique_consecutive(return_counts=True)
    flat, bounds = positions.tolist(), [0, *counts.cumsum(0).tolist()]
    return {key: flat[bounds[i] : bounds[i + 1]] for i, key in enumerate(keys.tolist())}


def flat_offsets(indices: Indices, sizes: Sequence[int], dim: int | None = None) -> Tensor:
    """Give the row-major offset that each entry of a sparse tensor would have in a dense tensor of `sizes`.

    If you pass `dim`, every entry's coordinate in that dimension is taken as 0.
    """
    indices, sizes = _checked_coordinates(indices, sizes)
    dim = None if dim is None else _wrap_dim(dim, len(sizes))
    return _offsets(indices, {d: math.prod(sizes[d + 1 :]) for d in range(len(sizes)) if d != dim})


def softmax_by_pool(values: Tensor, pools: Tensor, num_pools: int) -> Tensor:
    """Softmax of `values` [entries, ...] among the entries that share a number in `pools` [entries]."""
    shape = (num_pools, *values.shape[1:])
    scores = widen(values)
    if not _exp_is_safe(scores):
        index = pools.view(-1, *[1] * (values.dim() - 1)).expand_as(values)
        # Starting from the lowest finite value keeps an all -inf pool away from inf - inf.
        peaks = scores.new_full(shape, torch.finfo(scores.dtype).min).scatter_reduce_(0, index, scores.detach(), "amax")
        scores = scores - peaks.index_select(0, pools)
    weights = scores.exp()
    totals = scores.new_zeros(shape).index_add_(0, pools, weights)
    return (weights / totals.masked_fill(totals == 0, 1).index_select(0, pools)).to(values.dtype)


def widen(values: Tensor) -> Tensor:
    """`values` in at least float32: a running sum in bfloat16 stops growing at 256."""
    return values.to(torch.promote_types(values.dtype, torch.float32))


def _exp_is_safe(scores: Tensor) -> bool:
    """Whether the pools' peaks need not be subtracted, which saves a third of the time. Only a CPU can ask for free."""
    if torch.compiler.is_compiling() or not scores.is_cpu or not scores.numel():
        return False
    lowest, highest = scores.detach().aminmax()
    return bool((lowest > -_SAFE_EXPONENT) & (highest < _SAFE_EXPONENT))


class _WithValues(torch.autograd.Function):
    """A sparse tensor with the pattern of `x` and new `values`.

    The backward of torch's own constructors intersects two patterns (COO: ten times the cost of the softmax) or makes
    the gradient dense (CSR). The gradient nearly always has the result's pattern, and then its values are the answer.
    """

    @staticmethod
    def forward(ctx: Any, x: Tensor, values: Tensor) -> Tensor:
        ctx.save_for_backward(x)
        if x.layout == torch.sparse_coo:
            return torch.sparse_coo_tensor(x.indices(), values, x.shape, is_coalesced=True, check_invariants=False)
        return torch.sparse_csr_tensor(x.crow_indices(), x.col_indices(), values, x.shape, check_invariants=False)

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[None, Tensor]:
        (x,) = ctx.saved_tensors
        if grad.layout == torch.sparse_coo:
            grad = grad.coalesce()
        if grad.layout == x.layout and all(map(torch.equal, _pattern(grad), _pattern(x))):
            return None, grad.values()
        if grad.layout != torch.strided:
            grad = grad.to_sparse_coo()
        return None, grad.sparse_mask(x.to_sparse_coo().coalesce()).values().view(x.values().shape)


def _pattern(x: Tensor) -> tuple[Tensor, ...]:
    return (x.indices(),) if x.layout == torch.sparse_coo else (x.crow_indices(), x.col_indices())


def _coo_softmax(x: Tensor, dim: int) -> Tensor:
    x = x.coalesce()
    indices, values, sparse_dims = x.indices(), x.values(), x.sparse_dim()
    if dim >= sparse_dims:
        axis = dim - sparse_dims + 1
        dead = values.isneginf().all(axis, keepdim=True)
        result = values.masked_fill(dead, 0).softmax(axis).masked_fill(dead, 0)
    else:
        sizes = x.shape[:sparse_dims]
        _check_product(sizes)
        pools = _pool_keys(indices, sizes, dim)
        num_pools = math.prod(size for d, size in enumerate(sizes) if d != dim)
        if num_pools > _SLOTS_PER_ENTRY * len(pools):
            # Coalesced entries are in row-major order, so the pools of the last dim are already runs.
            unique = torch.unique_consecutive if dim == sparse_dims - 1 else torch.unique
            keys, pools = unique(pools, return_inverse=True)
            num_pools = len(keys)
        result = softmax_by_pool(values, pools, num_pools)
    return _WithValues.apply(x.detach(), result)


def _csr_softmax(x: Tensor, dim: int) -> Tensor:
    if dim != x.dim() - 1 or x.dense_dim():
        raise ValueError(
            f"A CSR tensor takes a softmax over its columns only, as its last dim; got dim {dim} of shape "
            f"{tuple(x.shape)} with {x.dense_dim()} dense dims. Convert it with .to_sparse_coo()."
        )
    values = x.values()
    # Every matrix of a batch stores the same number of entries, so the rows of all of them lie end to end.
    row_lengths = x.crow_indices().diff().flatten().long()
    pools = torch.repeat_interleave(row_lengths, output_size=values.numel())
    result = softmax_by_pool(values.flatten(), pools, len(row_lengths)).view(values.shape)
    return _WithValues.apply(x.detach(), result)


def _pool_keys(indices: Tensor, sizes: Sequence[int], dim: int) -> Tensor:
    others = [d for d in range(len(sizes)) if d != dim]
    if len(others) == 1:
        return indices[others[0]]
    return _offsets(indices, {d: math.prod(sizes[later] for later in others if later > d) for d in others})


def _offsets(indices: Tensor, strides: dict[int, int]) -> Tensor:
    offsets = indices.new_zeros(indices.shape[1])
    for dim, stride in strides.items():
        offsets.add_(indices[dim], alpha=stride)
    return offsets


def _wrap_dim(dim: int, num_dims: int) -> int:
    dim = operator.index(dim)
    if not -num_dims <= dim < num_dims:
        remedy = f"Use {-num_dims} to {num_dims - 1}." if num_dims else "Give at least one dim."
        raise ValueError(f"dim {dim} is out of range for {num_dims} dims. {remedy}")
    return dim % num_dims


def _check_product(sizes: Sequence[int]) -> None:
    # A size of 0 would hide an overflow in the strides of the other dims.
    if math.prod(max(size, 1) for size in sizes) > _MAX_OFFSET:
        raise ValueError(f"The product of sizes {tuple(sizes)} overflows 64 bits. Use smaller or fewer dims.")


def _checked_coordinates(indices: Indices, sizes: Sequence[int]) -> tuple[Tensor, list[int]]:
    sizes = [check_whole(f"sizes[{dim}]", size) for dim, size in enumerate(sizes)]
    _check_product(sizes)
    indices = torch.as_tensor(indices)
    if indices.dim() != 2 or len(indices) != len(sizes):
        raise ValueError(
            f"indices must have shape [{len(sizes)}, entries], a row for each of sizes {tuple(sizes)}, "
            f"got {list(indices.shape)}. Transpose a list of coordinates."
        )
    if indices.numel() and not holds_integers(indices):
        raise TypeError(f"indices must be integers, got {indices.dtype}. Convert them with .long().")
    indices = indices.long()
    outside = ((indices < 0) | (indices >= indices.new_tensor(sizes)[:, None])).any(0)
    if outside.any():
        entry = int(outside.nonzero()[0])
        raise ValueError(f"Entry {entry}, at {tuple(indices[:, entry].tolist())}, lies outside sizes {tuple(sizes)}.")
    return indices, sizes


def holds_integers(tensor: Tensor) -> bool:
    return not (tensor.is_floating_point() or tensor.is_complex() or tensor.dtype == torch.bool)
