"""`from_backbone`: transformers' own loading reads the checkpoint, and the layer is put in front of the result."""

import copy
import inspect
import os
from collections.abc import Iterable
from typing import Any, NamedTuple

from torch import nn
from transformers import AutoConfig, AutoModel, PreTrainedConfig, PreTrainedModel, PreTrainedTokenizerBase

from hf_tokembed import _compat
from hf_tokembed.grow import grow_for_tags
from hf_tokembed.models import backbones
from hf_tokembed.models.config import TokEmbedConfig
from hf_tokembed.models.recipe_files import carry_recipe
from hf_tokembed.models.tags import Needs, check_vocabulary, declaring_tags
from hf_tokembed.saving import hub_options_in
from hf_tokembed.spans.names import tag_names

_OUR_SETTINGS = (
    "scale",
    "max_segments",
    "use_tags",
    "tag_tokens",
    "pool_tags",
    "pool_mode",
    "sep_token_id",
    "sep_count",
)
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
    checkpoint = _Checkpoint(name, _read_config(name, options), options)
    has_layer = isinstance(checkpoint.config, TokEmbedConfig)
    saved = checkpoint.config.tag_ids if has_layer else {}
    load = _from_our_folder if has_layer else _from_stock_folder
    with declaring_tags(tokenizer, tags, sorted(saved, key=saved.__getitem__)) as needs:
        model, report = load(kind, checkpoint, tokenizer, needs, settings)
        if tokenizer.pad_token_id is not None:
            model.config.pad_token_id = tokenizer.pad_token_id
            model.follow_config()
    carry_recipe(model, name, options)
    model.eval()
    return (model, report) if wants_report else model


def _from_stock_folder(
    kind: Any, checkpoint: _Checkpoint, tokenizer: PreTrainedTokenizerBase, needs: Needs, settings: dict[str, Any]
) -> tuple[Any, dict[str, Any]]:
    auto_class = kind.auto_class_for(settings.get("pool_tags"))
    backbones.check_text_config(checkpoint.config)
    kind.check_task(checkpoint.config, auto_class)
    by_path = isinstance(checkpoint.options.get("config"), str | os.PathLike)  # The Auto classes pass over that.
    stock, report = checkpoint.load(
        (backbones.stock_class if by_path else backbones.builder)(auto_class, checkpoint.config)
    )
    stock.config.get_text_config().name_or_path = stock.name_or_path  # Its files are looked up under this name.
    if "decoder_input_ids" in inspect.signature(stock.base_model.forward).parameters:
        stock.config.is_encoder_decoder = True  # A T5 encoder's checkpoint denies it, and is loaded with a decoder.
    kind.check_backbone(stock.config, auto_class)
    check_vocabulary(tokenizer, needs, stock, **hub_options_in(checkpoint.options))
    grow_for_tags(stock, needs.rows, needs.tag_ids, **hub_options_in(checkpoint.options))

    config = TokEmbedConfig(text_config=stock.config, dtype=stock.dtype, **needs.settings(settings))
    config.text_config = stock.config
    model = _around(kind, stock, config)
    _follow_loading(model, stock)
    return model, report


def _from_our_folder(
    kind: Any, checkpoint: _Checkpoint, tokenizer: PreTrainedTokenizerBase, needs: Needs, settings: dict[str, Any]
) -> tuple[Any, dict[str, Any]]:
    saved = checkpoint.config
    mode = settings.get("tag_tokens", needs.tag_tokens)
    if saved.tag_ids and saved.tag_tokens == (not mode) and "tag_tokens" not in settings:
        raise ValueError(
            f"{checkpoint.name} was built for tag_tokens={not mode}, but the tokenizer has tag_tokens={mode}. Set "
            f"tokenizer.tag_tokens = {not mode}, or give from_backbone tag_tokens={mode} to train it the other way."
        )
    pool_tags = tag_names(settings.get("pool_tags") or ())
    # A head that pools a new tag can be built only once the model has that tag.
    has_own_head = kind.auto_class_for(pool_tags) is not kind.auto_class_for(None)
    head_waits = has_own_head and not checkpoint.config.tag_ids.keys() >= set(pool_tags)
    if head_waits:
        kind.check_task(saved.text_config or saved, AutoModel)
        model, report = checkpoint.load(
            _compat.class_for(AutoModel, checkpoint.config), **settings | {"pool_tags": None}
        )
    else:
        model, report = checkpoint.load(kind, **settings)
    check_vocabulary(tokenizer, needs, model, **hub_options_in(checkpoint.options))
    model.meet_needs(needs, **hub_options_in(checkpoint.options))
    config = model.config
    config.tag_tokens, config.special_token_ids = mode, needs.special_token_ids
    if config.segments_from != "column":  # It keeps its own count, which may not be the tokenizer's.
        config.segments_from = needs.segments_from(config.sep_token_id, config.sep_count)
    if head_waits:
        body, model.config.pool_tags = model, pool_tags
        model = _around(kind, backbones.stock_in(body.backbone), body.config)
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
                f"from_backbone cannot take {option}=, since the embeddings of tags and segments would not be placed "
                f"with the rest. Build the model without it, save it, and give {option}= to from_pretrained."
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
