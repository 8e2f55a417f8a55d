"""`from_backbone`: transformers' own loading reads the checkpoint, and the layer is put in front of the result."""

import copy
import os
import warnings
from collections.abc import Iterable
from typing import Any, NamedTuple

from torch import nn
from transformers import AutoConfig, AutoModel, PreTrainedConfig, PreTrainedModel, PreTrainedTokenizerBase

from hf_tokembed import _compat
from hf_tokembed.grow import grow_for_tags
from hf_tokembed.models import backbones, feeding
from hf_tokembed.models.config import TokEmbedConfig
from hf_tokembed.models.tags import Needs, declaring_tags, warn_of_another_vocabulary
from hf_tokembed.saving import hub_options_in
from hf_tokembed.tokenization.tags import tag_names

_OUR_SETTINGS = ("scale", "max_segments", "use_tags", "pool_tags", "pool_mode", "sep_token_id")
_DISTRIBUTING = ("distributed_config", "tp_plan", "tp_size", "device_mesh")


class _Checkpoint(NamedTuple):
    name: str | os.PathLike[str]
    config: Any  # As it was saved.
    options: dict[str, Any]  # For `from_pretrained`.

    def load(self, kind: Any, **settings: Any) -> tuple[Any, dict[str, Any]]:
        return kind.from_pretrained(self.name, **settings, **self.options, output_loading_info=True)


def from_backbone(
    kind: Any,
    name: str | os.PathLike[str],
    tokenizer: PreTrainedTokenizerBase,
    tags: Iterable[str] | None,
    options: dict[str, Any],
) -> Any:
    settings = {key: options.pop(key) for key in _OUR_SETTINGS if key in options}
    wants_report = options.pop("output_loading_info", False)
    checkpoint, load = _Checkpoint(name, _read_config(name, options), options), _from_stock_folder
    if isinstance(checkpoint.config, TokEmbedConfig):
        load, saved = _from_our_folder, checkpoint.config.tag_ids
        tags = [*sorted(saved, key=saved.__getitem__), *tag_names(() if tags is None else tags)]
    with declaring_tags(tokenizer, tags) as needs:
        model, report = load(kind, checkpoint, tokenizer, needs, settings)
        if tokenizer.pad_token_id is not None:
            model.config.pad_token_id = tokenizer.pad_token_id
            model._follow_config()
    model.eval()
    return (model, report) if wants_report else model


def _from_stock_folder(
    kind: Any, checkpoint: _Checkpoint, tokenizer: PreTrainedTokenizerBase, needs: Needs, settings: dict[str, Any]
) -> tuple[Any, dict[str, Any]]:
    auto_class = kind._auto_class_for(settings.get("pool_tags"))
    backbones.check_text_config(checkpoint.config)
    kind._check_kind(checkpoint.config, auto_class)
    by_path = isinstance(checkpoint.options.get("config"), str | os.PathLike)  # The Auto classes pass over that.
    stock, report = checkpoint.load(_compat.class_for(auto_class, checkpoint.config) if by_path else auto_class)
    kind._check_backbone(stock.config, auto_class)
    feeding.check_same_from_vectors(stock)
    warn_of_another_vocabulary(tokenizer, needs, stock.config.vocab_size, checkpoint.name)
    grow_for_tags(stock, needs.rows, needs.tag_ids, **hub_options_in(checkpoint.options))

    settings = {"sep_token_id": tokenizer.sep_token_id, "tag_tokens": needs.tag_tokens} | settings
    config = TokEmbedConfig(text_config=stock.config, tag_ids=needs.tag_ids, dtype=stock.dtype, **settings)
    config.text_config = stock.config
    model = _around(kind, stock, config)
    _follow_loading(model, stock)
    return model, report


def _from_our_folder(
    kind: Any, checkpoint: _Checkpoint, tokenizer: PreTrainedTokenizerBase, needs: Needs, settings: dict[str, Any]
) -> tuple[Any, dict[str, Any]]:
    pool_tags = tag_names(settings.get("pool_tags") or ())
    # A head that pools a new tag can be built only once the model has that tag.
    has_own_head = kind._auto_class_for(pool_tags) is not kind._stock_class
    head_waits = has_own_head and not checkpoint.config.tag_ids.keys() >= set(pool_tags)
    if head_waits:
        kind._check_kind(checkpoint.config.get_text_config(), AutoModel)
        model, report = checkpoint.load(
            _compat.class_for(AutoModel, checkpoint.config), **settings | {"pool_tags": None}
        )
    else:
        model, report = checkpoint.load(kind, **settings)
    warn_of_another_vocabulary(tokenizer, needs, model.config.vocab_size, checkpoint.name)
    if model.config.tag_ids and model.config.tag_tokens == (not needs.tag_tokens):
        warnings.warn(
            f"{checkpoint.name} was built for tag_tokens={not needs.tag_tokens}, and now takes the tokenizer's "
            f"tag_tokens={needs.tag_tokens}. Unless you train it this way, use the tokenizer that it was built with.",
            stacklevel=4,
        )
    model._adopt(needs, tokenizer.sep_token_id, **hub_options_in(checkpoint.options))
    model.config.tag_tokens = needs.tag_tokens
    if head_waits:
        body, model.config.pool_tags = model, pool_tags
        model = _around(kind, body._stock, body.config)
        model.embedding = body.embedding
        _follow_loading(model, body)
    return model, report


def _around(kind: Any, stock: PreTrainedModel, config: TokEmbedConfig) -> Any:
    """A model on the weights of `stock`, with its own parts where the token table computes."""
    _compat.mark_initialized(stock)
    model = kind(config, _stock=stock)
    for module in model.children():
        if module is not model.backbone:
            module.to(_compat.execution_device(stock.get_input_embeddings()), stock.dtype)
    if model.can_generate():
        model.generation_config = stock.generation_config
    return model


def _read_config(name: object, options: dict[str, Any]) -> Any:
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
    return AutoConfig.from_pretrained(source, trust_remote_code=False, **hub_options_in(options))


def _follow_loading(model: Any, loaded: PreTrainedModel) -> None:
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
