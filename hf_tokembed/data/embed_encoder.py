"""For `embed`: run a model over windows, and pool its token vectors into units."""

import inspect
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.utils.rnn import pad_sequence
from transformers import PreTrainedModel

from hf_tokembed.data.embed_windows import Window, overlaps
from hf_tokembed.layers.marks import count_separators
from hf_tokembed.layers.pooling import SpanPooler
from hf_tokembed.layers.softmax import widen
from hf_tokembed.models.config import TokEmbedConfig

# A batch ends early when the next window would be more padding than this,
_MAX_PADDING = 0.1
# or when it holds this many tokens for each row that `batch_size` allows.
_TOKENS_PER_ROW = 512


class Encoder:
    """The part of a model, ours or stock, that gives a vector per token."""

    def __init__(self, model: Any) -> None:
        model = getattr(model, "_orig_mod", model)  # torch.compile's wrapper
        if hasattr(model, "get_base_model"):  # peft's adapters live inside the model that it wraps
            model = model.get_base_model()
        if not isinstance(model, PreTrainedModel):
            raise TypeError(f"embed takes a transformers model, got {type(model).__name__}. Load it with AutoModel.")
        if model.config.is_encoder_decoder:
            raise ValueError(f"{type(model).__name__} is an encoder-decoder model. Pass model.get_encoder().")
        self.model: Any = model.base_model
        table: Any = model.get_input_embeddings()
        self.rows: int = table.weight.shape[0]
        self.our_config = model.config if isinstance(model.config, TokEmbedConfig) else None
        pad_id = getattr(model.config, "pad_token_id", None) or 0
        self._pad_id = pad_id if 0 <= pad_id < self.rows else 0  # Some configs write -1 for none.

    def positions(self) -> int | None:
        """How many tokens the model can take, if it has a limit."""
        for name, module in self.model.named_modules():
            # RoBERTa and its kin count positions from after the pad id.
            if name.endswith("position_embeddings") and getattr(module, "padding_idx", None) is not None:
                return module.weight.shape[0] - module.padding_idx - 1
        limit = getattr(self.model.config.get_text_config(), "max_position_embeddings", None)
        return limit if limit is not None and limit > 0 else None

    def pool(
        self,
        windows: list[Window],
        positions: list[np.ndarray],
        ranges: np.ndarray,
        *,
        pooling: str,
        batch_size: int,
        on_batch: Callable[[list[int]], None],
    ) -> Tensor:
        """[units, width] on the CPU. `ranges` index the `positions` of all the windows, laid end to end.

        Each batch is reduced to its share of the units at once, so no token's vector outlives its batch.
        """
        edges = np.cumsum([0, *map(len, positions)])
        owned = np.stack([edges[:-1], edges[1:]], 1)
        if pooling == "first":
            ranges = np.minimum(ranges, ranges[:, :1] + 1)
        sizes = ranges[:, 1] - ranges[:, 0]
        # A part is what one window holds of one unit.
        part_units, part_windows = overlaps(ranges, owned)
        part_spans = ranges[part_units].clip(owned[part_windows, :1], owned[part_windows, 1:]) - owned[part_windows, :1]
        first_parts = part_windows.searchsorted(np.arange(len(windows) + 1))
        needed = np.unique(part_windows[part_spans[:, 0] < part_spans[:, 1]]).tolist()

        result = None
        with torch.no_grad(), _evaluating(self.model):
            for batch in _batches({index: len(windows[index].ids) for index in needed}, batch_size):
                hidden = widen(self._forward([windows[index] for index in batch]))  # [B, L, H]
                if result is None:
                    result = torch.full((len(ranges), hidden.shape[-1]), -torch.inf if pooling == "max" else 0.0)
                taken = np.concatenate([positions[index] + row * hidden.shape[1] for row, index in enumerate(batch)])
                tokens = hidden.flatten(0, 1)[torch.from_numpy(taken)]
                parts = [np.arange(first_parts[index], first_parts[index + 1]) for index in batch]
                starts = np.cumsum([0, *(len(positions[index]) for index in batch[:-1])])
                spans = np.concatenate([part_spans[p] + start for p, start in zip(parts, starts, strict=True)])
                units = part_units[np.concatenate(parts)]
                _accumulate(result, units, sizes[units], tokens, spans, use_max=pooling == "max")
                on_batch(batch)
            if result is None:
                probe = Window(np.zeros(1, dtype=np.int64), range(1), 0, 0, None)
                return torch.zeros(len(ranges), self._forward([probe]).shape[-1])
        return result.masked_fill_(torch.from_numpy(sizes == 0)[:, None], 0)

    def _forward(self, windows: list[Window]) -> Tensor:
        ids = pad_sequence([torch.from_numpy(w.ids) for w in windows], batch_first=True, padding_value=self._pad_id)
        mask = torch.arange(ids.shape[1]) < torch.tensor([len(window.ids) for window in windows])[:, None]
        inputs = {"input_ids": ids, "attention_mask": mask.long()}
        spans = [torch.from_numpy(window.tag_spans) for window in windows if window.tag_spans is not None]
        ours = self.our_config
        if ours is not None and spans:
            inputs["tag_spans"] = pad_sequence(spans, batch_first=True, padding_value=-1)
        if ours is not None and ours.sep_token_id is not None and any(w.first_segment for w in windows):
            first = torch.tensor([window.first_segment for window in windows])[:, None]
            inputs["segment_ids"] = first + count_separators(ids, mask, ours.sep_token_id)
        options: dict[str, Any] = {name: tensor.to(self.model.device) for name, tensor in inputs.items()}
        if ours is not None or "use_cache" in inspect.signature(self.model.forward).parameters:
            options["use_cache"] = False
        return self.model(**options, output_hidden_states=False, return_dict=True).last_hidden_state


def _accumulate(
    result: Tensor, units: np.ndarray, sizes: np.ndarray, tokens: Tensor, spans: np.ndarray, *, use_max: bool
) -> None:
    """Fold into `result[units]` the parts `spans` of `tokens` [T, H]. `sizes` count the whole units' tokens."""
    pooler = SpanPooler(tokens.shape[-1], "max" if use_max else "mean")
    vectors = pooler(tokens[None], torch.from_numpy(spans)[None])[0].to(result)
    counts = spans[:, 1] - spans[:, 0]
    index = torch.from_numpy(units)
    if use_max:
        result.scatter_reduce_(0, index[:, None].expand_as(vectors), vectors, "amax")
    else:
        result.index_add_(0, index, vectors * torch.from_numpy(counts / sizes).to(result)[:, None])


def _batches(lengths: dict[int, int], batch_size: int) -> Iterator[list[int]]:
    """Longest first, so that a lack of memory shows at once."""
    batch: list[int] = []
    for index in sorted(lengths, key=lengths.__getitem__, reverse=True):
        if batch:
            longest = lengths[batch[0]]
            full = len(batch) == batch_size or (len(batch) + 1) * longest > batch_size * _TOKENS_PER_ROW
            if full or lengths[index] < (1 - _MAX_PADDING) * longest:
                yield batch
                batch = []
        batch.append(index)
    if batch:
        yield batch


@contextmanager
def _evaluating(model: nn.Module) -> Iterator[None]:
    """Switch dropout off, and give each module its own mode back."""
    training = [module for module in model.modules() if module.training]
    for module in training:
        module.training = False
    try:
        yield
    finally:
        for module in training:
            module.training = True
