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
from hf_tokembed.data.batches import Batcher, Result
from hf_tokembed.data.cutter import Cutter
from hf_tokembed.data.job import OnProgress
from hf_tokembed.data.windows import Windows
from hf_tokembed.layers.softmax import widen
from hf_tokembed.models.backbones import body_name
from hf_tokembed.models.config import TokEmbedConfig
from hf_tokembed.tokenization.calls.columns import COLUMNS
from hf_tokembed.tokenization.calls.padding import padded

_HELD_BYTES = 2**26  # of a head's logits, which wait on the device to be fetched together

# The modules that are out of training mode only for the time being, and how many threads need each to stay so.
_borrowed: Counter[nn.Module] = Counter()
_borrowing = threading.Lock()


class Reader:
    """A model, and the `cutter` that makes its windows from `options`.

    `head` says whether the model's logits are read, or else its body's hidden states. `within` is what the caller gave,
    if `model` is only a part of that.

    Nothing here waits for a pass to end, so an accelerator runs one while the next is prepared.
    """

    def __init__(
        self,
        model: Any,
        tokenizer: PreTrainedTokenizerBase,
        *,
        head: bool,
        batch_size: int | None = None,
        within: Any = None,
        **options: Any,
    ) -> None:
        within = model if within is None else within
        model = bare_model(model, "AutoModelForTokenClassification" if head else "AutoModel")
        config, self._head = model.config, head
        self.model: Any = model if head else model.get_encoder() if has_decoder(model) else _body(model.base_model)
        self.cutter = cutter = Cutter(model, tokenizer, **options)
        self._call = _compat.compiled_like(within, self.model)
        self._table: Any = model.get_input_embeddings()
        width = getattr(config.get_text_config(), "hidden_size", None) or self._table.weight.shape[1]
        self.batcher = Batcher(batch_size, width)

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

    def passes(
        self, windows: Windows, chosen: np.ndarray, run: Callable[[np.ndarray, dict[str, Tensor]], Result]
    ) -> Iterator[tuple[np.ndarray, Result]]:
        """Some of the `chosen` windows at a time, with what `run` makes of them and the model's inputs for them."""
        columns, device = {name: windows.ragged(name) for name in self._padding}, self.device

        def with_inputs(batch: np.ndarray) -> Result:
            inputs = {name: sent(padded(*columns[name], fill, batch), device) for name, fill in self._padding.items()}
            return run(batch, inputs)

        return self.batcher.passes(chosen, np.diff(windows.starts), device, with_inputs)

    def read(self, windows: Windows, asked: np.ndarray, on_progress: OnProgress) -> Iterator[tuple[np.ndarray, Tensor]]:
        """Batch by batch, some indices into `asked` and the model's output for each, so that none need be kept.

        `asked` holds positions, or for a span classifier [spans, 2] ranges of them. Only the windows that hold one are
        run. `on_progress` gets each count of rows finished. Hidden states stay on the model's device. Logits come to
        the CPU, many batches at a time.
        """
        outputs = self._outputs(windows, asked, on_progress)
        return _fetched(outputs) if self._head else outputs

    def _outputs(
        self, windows: Windows, asked: np.ndarray, on_progress: OnProgress
    ) -> Iterator[tuple[np.ndarray, Tensor]]:
        homes = windows.homes[asked if asked.ndim == 1 else asked[:, 0]]
        order = homes.argsort(kind="stable")
        first_asked = homes[order].searchsorted(np.arange(len(windows.starts)))
        needed = np.unique(homes)
        windows_left = np.bincount(windows.rows[needed], minlength=windows.rows.max(initial=-1) + 1)
        on_progress(int((windows_left == 0).sum()))

        def run(batch: np.ndarray, inputs: dict[str, Tensor]) -> tuple[np.ndarray, Tensor]:
            items = padded(order, first_asked, -1, batch)
            slots, places = np.nonzero(items >= 0)
            if asked.ndim == 1:
                places = asked[items[slots, places]] - windows.starts[batch[slots]]
            else:
                spans = asked[items] - windows.starts[batch, None, None]
                inputs["target_spans"] = sent(np.where(items[..., None] >= 0, spans, -1), self.device)
            output = self._forward(inputs)
            return items[items >= 0], widen(output[sent(slots, output.device), sent(places, output.device)])

        for batch, found in self.passes(windows, needed, run):
            yield found
            np.subtract.at(windows_left, windows.rows[batch], 1)
            on_progress(int((windows_left[np.unique(windows.rows[batch])] == 0).sum()))

    def width(self) -> int:
        """The size of the output for one token. No config gives it for every family."""
        values = self._padding | {"input_ids": 0, "attention_mask": 1}
        inputs = {name: np.full((1, 1, *COLUMNS[name].shape), value) for name, value in values.items()}
        return self._forward({name: sent(array, self.device) for name, array in inputs.items()}).shape[-1]

    def _forward(self, inputs: dict[str, Tensor]) -> Tensor:
        with evaluating(self.model):
            outputs = self._call(**inputs, **self._settings)
        if "start_logits" in outputs:
            return torch.stack([outputs.start_logits, outputs.end_logits], -1)
        return outputs.logits if self._head else outputs.last_hidden_state


def _body(base: Any) -> nn.Module:
    """Llama 4's `base_model` still has its head."""
    return base.get_submodule(body_name(base))


def sent(array: np.ndarray, device: torch.device) -> Tensor:
    """A plain copy to a GPU would first wait for all the work that it has been given."""
    tensor = torch.from_numpy(array)
    return tensor.pin_memory().to(device, non_blocking=True) if device.type == "cuda" else tensor.to(device)


def _fetched(batches: Iterator[tuple[np.ndarray, Tensor]]) -> Iterator[tuple[np.ndarray, Tensor]]:
    """The same items and outputs on the CPU, joined into one batch, or into several if they are very large."""
    while True:
        items, outputs, size = [], [], 0
        for some, output in batches:
            items.append(some)
            outputs.append(output)
            if (size := size + output.nbytes) >= _HELD_BYTES:
                break
        if not items:
            return
        yield np.concatenate(items), torch.cat(outputs).cpu()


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
