"""Reading a checkpoint through transformers' own loading, and keeping a model's folder in order."""

import copy
import os
import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from safetensors import SafetensorError, safe_open
from torch import nn
from transformers import AutoConfig, PreTrainedConfig, PreTrainedModel

from hf_tokembed import _compat

_HUB_OPTIONS = ("cache_dir", "force_download", "local_files_only", "proxies", "revision", "subfolder", "token")
_DISTRIBUTING = ("distributed_config", "tp_plan", "tp_size", "device_mesh")


def read_config(name: object, options: dict[str, Any]) -> Any:
    """The config that `from_pretrained(name, **options)` starts from."""
    if not isinstance(name, str | os.PathLike):
        raise TypeError(f"from_backbone takes a hub name or a folder, got a {type(name).__name__}.")
    for option in _DISTRIBUTING:
        if options.get(option) is not None:
            raise ValueError(
                f"from_backbone cannot take {option}=, since the layer would be left out of the plan. Build the model "
                f"without it, save it, and give {option}= to from_pretrained."
            )
    source = options.get("config") or name
    if isinstance(source, PreTrainedConfig):
        return source
    hub_options = {key: options[key] for key in _HUB_OPTIONS if key in options}
    return AutoConfig.from_pretrained(source, trust_remote_code=False, **hub_options)


def load_stock(auto_class: Any, name: str | os.PathLike[str], config: PreTrainedConfig, options: dict[str, Any]) -> Any:
    # The Auto classes pass over a config that is given as a path.
    by_path = isinstance(options.get("config"), str | os.PathLike)
    return (_compat.class_for(auto_class, config) if by_path else auto_class).from_pretrained(name, **options)


def follow_loading(model: Any, loaded: PreTrainedModel) -> None:
    """Have `model` say how the weights that it took from `loaded` are quantised and placed."""
    prefix = next((f"{name}." for name, module in model.named_modules() if module is loaded), "")
    _compat.pass_on_loading(model, loaded, prefix)
    if "hf_device_map" in vars(model):
        device = _compat.execution_device(model.get_input_embeddings())
        own = (name for name, module in model.named_children() if module is not model.backbone)
        model.hf_device_map = dict.fromkeys(own, _as_in_device_maps(device)) | model.hf_device_map
    if (quantization := getattr(loaded.config, "quantization_config", None)) is not None:
        model.config.quantization_config = quantization = copy.deepcopy(quantization)
        if hasattr(quantization, "llm_int8_skip_modules"):
            # Loading a saved folder must leave alone exactly those layers that are whole now, our own head among them.
            whole = [name for name, module in model.named_modules() if type(module) is nn.Linear]
            quantization.llm_int8_skip_modules = whole


def _as_in_device_maps(device: Any) -> Any:
    index = getattr(device, "index", None)
    return index if isinstance(index, int) else getattr(device, "type", device)


@contextmanager
def naming_damage(folder: Path) -> Iterator[None]:
    try:
        yield
    except SafetensorError as error:
        file = next(filter(_is_damaged, sorted(folder.glob("*.safetensors"))), folder)
        raise OSError(f"Cannot read the weights in {str(file)!r}: {error}. Restore the file.") from error


def _is_damaged(path: Path) -> bool:
    try:
        with safe_open(path, "pt"):
            return False
    except SafetensorError:
        return True


def remove_stale_shards(folder: Path, written: set[str]) -> None:
    """An earlier save may have been sharded differently, and its files would be loaded in place of those `written`."""
    weights = {_unsharded(name) for name in written if ".safetensors" in name}
    for path in folder.iterdir():
        if path.name not in written and _unsharded(path.name) in weights:
            path.unlink()


def _unsharded(file_name: str) -> str:
    """`model-00001-of-00002.safetensors` and `model.safetensors.index.json` both give `model.safetensors`."""
    if index := re.fullmatch(r"(.+)\.safetensors\.index(\..+)?\.json", file_name):
        return f"{index[1]}{index[2] or ''}.safetensors"
    return re.sub(r"-\d{5}-of-\d{5}", "", file_name)
