"""From tokens to one vector for each unit."""

from collections.abc import Callable

import numpy as np
import torch
from torch import Tensor

from hf_tokembed.data.job import OnProgress
from hf_tokembed.data.reader import Reader, sent
from hf_tokembed.data.units import Units
from hf_tokembed.data.windows import Windows

_LONGEST_RUN = 512  # of float32 vectors that are added one by one, before sums are added in pairs


def pool(reader: Reader, windows: Windows, units: Units, pooling: str, on_progress: OnProgress) -> Tensor:
    """[units, width]. The units' edges cut the tokens into runs, and each batch is folded into those at once.

    So a token is read once however many units hold it, and its vector does not outlive its batch.
    """
    ranges = units.ranges
    if pooling in ("first", "last"):
        ranges = np.minimum(ranges, ranges[:, :1] + 1) if pooling == "first" else np.maximum(ranges, ranges[:, 1:] - 1)
    count = len(units.pooled)
    edges = np.union1d(ranges, np.arange(0, count, _LONGEST_RUN))
    opened, closed = (np.bincount(side, minlength=count + 1) for side in ranges.T)
    used = np.flatnonzero((opened - closed).cumsum())
    token_runs = edges.searchsorted(used, "right") - 1

    nothing = -torch.inf if pooling == "max" else 0.0
    runs = None
    for tokens, vectors in reader.read(windows, units.pooled[used], on_progress):
        runs = vectors.new_full((len(edges), vectors.shape[1]), nothing) if runs is None else runs
        index = sent(token_runs[tokens], runs.device)
        if pooling == "max":
            runs.scatter_reduce_(0, index[:, None].expand_as(vectors), vectors, "amax")
        else:
            runs.index_add_(0, index, vectors)
    if runs is None:
        return torch.zeros(len(ranges), reader.width())
    join = torch.maximum if pooling == "max" else torch.add
    pooled = join_ranges(runs.cpu(), edges.searchsorted(ranges), join, nothing)
    sizes = torch.from_numpy(ranges[:, 1:] - ranges[:, :1])
    if pooling in ("mean", "root"):
        pooled /= sizes if pooling == "mean" else sizes.sqrt()
    return pooled.masked_fill_(sizes == 0, 0)


def join_ranges(values: Tensor, ranges: np.ndarray, join: Callable[[Tensor, Tensor], Tensor], nothing: float) -> Tensor:
    """`join` over each range of `values`, by a segment tree: at each level a range takes its odd ends, and halves."""
    starts, ends = ranges.T
    joined = values.new_full((len(starts), values.shape[1]), nothing)
    while (starts < ends).any():
        for takes, index in ((starts % 2 == 1, starts), (ends % 2 == 1, ends - 1)):
            chosen = np.flatnonzero(takes & (starts < ends))
            joined[chosen] = join(joined[chosen], values[index[chosen]])
        starts, ends = (starts + 1) // 2, ends // 2
        values = join(values[:-1:2], values[1::2])
    return joined
