"""Runs a model over the windows of texts of any length."""

import inspect
import threading
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from transformers import PreTrainedModel, PreTrainedTokenizerBase

from hf_tokembed import _compat
from hf_tokembed.data.cutter import Cutter
from hf_tokembed.data.windows import Windows
from hf_tokembed.errors import check_whole
from hf_tokembed.layers.softmax import widen
from hf_tokembed.models.config import TokEmbedConfig
from hf_tokembed.tokenization.calls.columns import COLUMNS
from hf_tokembed.tokenization.calls.padding import padded

# A batch ends early when the next window would be more padding than this,
_MAX_PADDING = 0.1
# or when it holds this many tokens for each row that `batch_size` allows.
_TOKENS_PER_ROW = 512

# The modules that are out of training mode only for the time being, and how many threads need each to stay so.
_borrowed: Counter[nn.Module] = Counter()
_borrowing = threading.Lock()


class Reader:
    """A model, and the `cutter` that makes its windows from `options`.

    `head` says whether the model's logits are read, or else its body's hidden states.
    """

    def __init__(
        self, model: Any, tokenizer: PreTrainedTokenizerBase, *, head: bool, batch_size: int = 32, **options: Any
    ) -> None:
        model = bare_model(model, "AutoModelForTokenClassification" if head else "AutoModel")
        config, self._head = model.config, head
        self.model: Any = model if head else model.get_encoder() if has_decoder(model) else model.base_model
        self.cutter = cutter = Cutter(model, tokenizer, **options)
        self._batch_size = check_whole("batch_size", batch_size, 1)
        self._table: Any = model.get_input_embeddings()

        is_ours = isinstance(config, TokEmbedConfig)
        has_types = "token_type_ids" in cutter.tokenizer.model_input_names
        has_segments = is_ours and (config.sep_token_id is not None or config.segments_from == "column")
        wanted = {
            "attention_mask": True,
            "token_type_ids": has_types and (cutter.segments or cutter.reading.token_types),
            # A later window's ids do not show which segment it starts in.
            "segment_ids": is_ours and (cutter.segments or has_segments),
            "tag_spans": is_ours and not cutter.tag_tokens,
        }
        pad_id = getattr(config, "pad_token_id", None) or 0
        # What each of the model's inputs is padded with. Some configs write -1 for no padding token.
        self._padding = {"input_ids": pad_id if 0 <= pad_id < self._table.weight.shape[0] else 0}
        self._padding |= {name: COLUMNS[name].padding for name in wanted if wanted[name]}
        has_cache = is_ours or "use_cache" in inspect.signature(self.model.forward).parameters
        self._settings = {"output_hidden_states": False, "return_dict": True} | (
            {"use_cache": False} if has_cache else {}
        )

    @property
    def device(self) -> torch.device:
        return torch.device(_compat.execution_device(self._table))

    def batches(self, windows: Windows, chosen: np.ndarray) -> Iterator[tuple[np.ndarray, dict[str, Tensor]]]:
        """Some of the `chosen` windows at a time, with the model's inputs for them.

        The longest come first, so that a lack of memory shows at once.
        """
        columns = {name: windows.ragged(name) for name in self._padding}
        lengths = np.diff(windows.starts)
        chosen = chosen[(-lengths[chosen]).argsort(kind="stable")]
        while len(chosen):
            longest = max(1, int(lengths[chosen[0]]))
            batch = chosen[: max(1, min(self._batch_size, self._batch_size * _TOKENS_PER_ROW // longest))]
            batch = batch[lengths[batch] >= (1 - _MAX_PADDING) * lengths[batch[0]]]
            yield (
                batch,
                {name: self._tensor(padded(*columns[name], fill, batch)) for name, fill in self._padding.items()},
            )
            chosen = chosen[len(batch) :]

    def read(
        self, windows: Windows, asked: np.ndarray, on_progress: Callable[[int], object]
    ) -> Iterator[tuple[np.ndarray, Tensor]]:
        """Batch by batch, some indices into `asked` and the model's output for each, so that none need be kept.

        `asked` holds positions, or for a span classifier [spans, 2] ranges of them. Only the windows that hold one are
        run. `on_progress` gets each count of rows finished.
        """
        homes = windows.homes[asked if asked.ndim == 1 else asked[:, 0]]
        order = homes.argsort(kind="stable")
        first_asked = homes[order].searchsorted(np.arange(len(windows.starts)))
        needed = np.unique(homes)
        windows_left = np.bincount(windows.rows[needed], minlength=windows.rows.max(initial=-1) + 1)
        on_progress(int((windows_left == 0).sum()))

        for batch, inputs in self.batches(windows, needed):
            items = padded(order, first_asked, -1, batch)
            slots, places = np.nonzero(items >= 0)
            if asked.ndim == 1:
                places = asked[items[slots, places]] - windows.starts[batch[slots]]
            else:
                spans = asked[items] - windows.starts[batch, None, None]
                inputs["target_spans"] = self._tensor(np.where(items[..., None] >= 0, spans, -1))
            yield items[items >= 0], widen(self._forward(inputs)[torch.from_numpy(slots), torch.from_numpy(places)])
            np.subtract.at(windows_left, windows.rows[batch], 1)
            on_progress(int((windows_left[np.unique(windows.rows[batch])] == 0).sum()))

    def width(self) -> int:
        """The size of the output for one token. No config gives it for every family."""
        values = self._padding | {"input_ids": 0, "attention_mask": 1}
        inputs = {name: self._tensor(np.full((1, 1, *COLUMNS[name].shape), value)) for name, value in values.items()}
        return self._forward(inputs).shape[-1]

    def _tensor(self, array: np.ndarray) -> Tensor:
        return torch.from_numpy(array).to(self.device)

    def _forward(self, inputs: dict[str, Tensor]) -> Tensor:
        with evaluating(self.model):
            outputs = self.model(**inputs, **self._settings)
        if "start_logits" in outputs:
            return torch.stack([outputs.start_logits, outputs.end_logits], -1)
        return outputs.logits if self._head else outputs.last_hidden_state


def has_decoder(model: PreTrainedModel) -> bool:
    """Beside an encoder. The config of an encoder that was saved alone denies it, though `AutoModel` builds both."""
    return model.config.is_encoder_decoder or "decoder_input_ids" in inspect.signature(model.forward).parameters


def bare_model(model: Any, auto_class: str) -> PreTrainedModel:
    """Without the wrappers of torch.compile and peft. `auto_class` is the one to advise if it is no such model."""
    model = getattr(model, "_orig_mod", model)
    if hasattr(model, "get_base_model"):  # peft's adapters live inside the model that it wraps
        if model.active_peft_config.is_prompt_learning:
            raise TypeError(
                "peft's prompt tuning, P-tuning and prefix tuning lie outside the model, and would be left out "
                "here. Use LoRA, or pass model.get_base_model() to do without them."
            )
        model = model.get_base_model()
    if not isinstance(model, PreTrainedModel):
        raise TypeError(f"Got a {type(model).__name__}, not a transformers model. Load it with {auto_class}.")
    return model


@contextmanager
def evaluating(model: nn.Module) -> Iterator[None]:
    """Switch gradients and dropout off. The last thread to finish with a module gives it its own mode back."""
    with _borrowing:
        modules = [module for module in model.modules() if module.training or module in _borrowed]
        _borrowed.update(modules)
        for module in modules:
            module.training = False
    try:
        with torch.no_grad():
            yield
    finally:
        with _borrowing:
            _borrowed.subtract(modules)
            for module in modules:
                if not _borrowed[module]:
                    del _borrowed[module]
                    module.training = True
