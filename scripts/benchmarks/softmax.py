"""`sparse_softmax` against `torch.sparse.softmax`, at a million entries."""

import statistics
import time
from collections.abc import Callable

import torch

import hf_tokembed as te

ENTRIES = 1_000_000
REPEATS = 7
CONTESTANTS = {"hf_tokembed": te.sparse_softmax, "torch": torch.sparse.softmax}
# (side of the square, dim, spread of the values): pools of about 100 and about 10 entries, along rows and along
# columns. The wide spread is our slow path, which has to subtract each pool's peak.
CASES = [(10_000, 1, 1), (10_000, 1, 10), (100_000, 0, 1)]


def random_square(side: int, spread: float) -> torch.Tensor:
    """Exactly ENTRIES entries, coalesced beforehand so that neither contestant is timed on sorting."""
    cells = torch.randint(side * side, (2 * ENTRIES,)).unique()
    cells = cells[torch.randperm(len(cells))[:ENTRIES]]
    indices = torch.stack([cells // side, cells % side])
    values = spread * torch.randn(ENTRIES)
    return torch.sparse_coo_tensor(indices, values, (side, side), check_invariants=True).coalesce()


def compute(softmax: Callable, x: torch.Tensor, dim: int, upstream: torch.Tensor | None) -> torch.Tensor:
    """The result's values or, given an upstream gradient, the input's gradient."""
    if upstream is None:
        return softmax(x, dim).values()
    leaf = x.detach().requires_grad_()
    return torch.autograd.grad(softmax(leaf, dim).values(), leaf, upstream)[0]._values()


def run() -> list[dict]:
    torch.manual_seed(0)
    results = []
    for side, dim, spread in CASES:
        x = random_square(side, spread)
        for passes, upstream in [("forward", None), ("with backward", torch.randn(ENTRIES))]:
            torch.testing.assert_close(*(compute(softmax, x, dim, upstream) for softmax in CONTESTANTS.values()))
            seconds: dict[str, list[float]] = {name: [] for name in CONTESTANTS}
            for _ in range(REPEATS):
                for name, softmax in CONTESTANTS.items():
                    start = time.perf_counter()
                    compute(softmax, x, dim, upstream)
                    seconds[name].append(time.perf_counter() - start)
            workload = f"sparse softmax, {side:,} x {side:,}, dim {dim}, spread {spread}, {passes}"
            results += [{"workload": workload, "contestant": name, "seconds": s} for name, s in seconds.items()]
    return results


if __name__ == "__main__":
    for result in run():
        print(f"{result['workload']:68}{result['contestant']:14}{1000 * statistics.median(result['seconds']):7.1f} ms")
