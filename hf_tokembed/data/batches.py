"""Which windows a model reads together in one forward pass."""

from collections.abc import Callable, Iterator
from typing import TypeVar

import numpy as np
import torch

from hf_tokembed.errors import check_whole

Result = TypeVar("Result")

# A CPU is fastest while a pass stays in its caches. An accelerator needs far more work to hide the cost of each call.
_TOKENS_PER_THREAD = 1024
_MOST_CPU_TOKENS = 16384
_ACCELERATOR_VALUES = 2**25  # in one layer's hidden states
_USUAL_WINDOW = 128  # tokens
_PADDING_DIVISOR = 48  # Padding beyond this share of a full pass costs more than one more pass does.


class Batcher:
    """Puts `size` windows in a pass, or else as many tokens as suit the device, for a model that is `width` wide."""

    def __init__(self, size: int | None, width: int) -> None:
        self.size = None if size is None else check_whole("batch_size", size, 1)
        self._width = width
        self._most_tokens = 2**62  # until memory runs out

    def tokens(self, device: torch.device) -> int:
        if device.type == "cpu":
            return min(self._most_tokens, _TOKENS_PER_THREAD * max(2, torch.get_num_threads()), _MOST_CPU_TOKENS)
        return min(self._most_tokens, _ACCELERATOR_VALUES // self._width)

    def usual_size(self, device: torch.device) -> int:
        """About how many windows a pass holds, or 0 where that is so few that any chunk of texts fills many."""
        return self.size or (0 if device.type == "cpu" else self.tokens(device) // _USUAL_WINDOW)

    def passes(
        self, chosen: np.ndarray, lengths: np.ndarray, device: torch.device, run: Callable[[np.ndarray], Result]
    ) -> Iterator[tuple[np.ndarray, Result]]:
        """Some of the `chosen` windows at a time, with what `run` gives for them. `lengths` are of all windows.

        The longest come first, so that a lack of memory shows at once.
        """
        chosen = chosen[(-lengths[chosen]).argsort(kind="stable")]
        lengths, done = np.maximum(lengths[chosen], 1), 0
        while done < len(chosen):
            batch = chosen[done : done + self._count(lengths[done:], device)]
            try:
                result = run(batch)
            except RuntimeError as error:
                if self.size or len(batch) == 1 or not is_out_of_memory(error):
                    raise
                self._most_tokens = len(batch) * int(lengths[done]) // 2
                continue
            yield batch, result
            done += len(batch)

    def _count(self, lengths: np.ndarray, device: torch.device) -> int:
        if self.size:  # The one pass that is not full takes the longest windows, which differ most.
            return len(lengths) % self.size or self.size
        tokens = self.tokens(device)
        padding = (lengths[0] - lengths[: max(1, tokens // lengths[0])]).cumsum()
        return int(padding.searchsorted(tokens // _PADDING_DIVISOR, "right"))


def is_out_of_memory(error: Exception) -> bool:
    """The allocators of the CPU and of MPS raise a plain RuntimeError."""
    return isinstance(error, torch.OutOfMemoryError) or any(
        words in str(error) for words in ("out of memory", "can't allocate memory", "not enough memory")
    )
