"""What differs between stock models: which can be served, and how their weights are named."""

import inspect
from functools import partial
from typing import Any

from torch import nn
from transformers import (
    AutoModel,
    AutoModelForCausalLM,
    AutoModelForMaskedLM,
    AutoModelForSeq2SeqLM,
    AutoModelForSequenceClassification,
    PreTrainedConfig,
    PreTrainedModel,
)

from hf_tokembed import _compat

REMEDY = "Use a text model from transformers, such as BERT, RoBERTa, GPT-2, Llama, T5 or BART."
SEQ2SEQ_REMEDY = "Use TokEmbedForSeq2SeqLM or TokEmbedModel, or give this head another backbone."
LENGTH_FIRST = ("xlnet",)  # These look their ids up as [length, batch].
_PREPENDING = ("cpmant",)


def check_text_config(config: PreTrainedConfig) -> None:
    """Refuse a backbone that the layer cannot stand in front of."""
    if config.model_type == "tokembed":
        raise ValueError("This model has the layer already, so it cannot be a backbone. Load it with from_pretrained.")
    if config.get_text_config() is not config or not hasattr(config, "vocab_size"):
        fault = "it is not a plain text model"
    elif not getattr(config, "share_encoder_decoder_embeddings", True) or hasattr(config, "src_vocab_size"):
        fault = "its decoder has a vocabulary of its own"
    elif (base_class := _compat.class_for(AutoModel, config)) is None:
        fault = "AutoModel cannot build it"
    elif base_class.main_input_name != "input_ids":
        fault = "it is not a plain text model"
    elif config.model_type in _PREPENDING:
        fault = "it puts tokens of its own before the text"
    else:
        return
    raise ValueError(f"{config.model_type!r} cannot be a backbone: {fault}. {REMEDY}")


def check_task(config: PreTrainedConfig, auto_class: Any, has_head: bool) -> None:
    """A head of our own, on `AutoModel`, would read an encoder-decoder's decoder."""
    served = (AutoModelForSeq2SeqLM, AutoModelForSequenceClassification) if has_head else (AutoModel,)
    if config.is_encoder_decoder and auto_class not in served:
        raise ValueError(f"{config.model_type!r} is an encoder-decoder model. {SEQ2SEQ_REMEDY}")
    if _compat.class_for(auto_class, config) is None:
        raise ValueError(
            f"transformers has no {auto_class.__name__} for {config.model_type!r}. Choose another head or backbone."
        )


class Headless(nn.Module):
    """Holds a base model under the name that its task models give it, so that weight keys agree under every head."""

    def __init__(self, base: PreTrainedModel) -> None:
        super().__init__()
        self.base_model_prefix = base.base_model_prefix
        self.add_module(self.base_model_prefix, base)
        _compat.pass_on_declarations(self, base, self.base_model_prefix)

    @property
    def base_model(self) -> PreTrainedModel:
        return getattr(self, self.base_model_prefix)

    def forward(self, *args: Any, **kwargs: Any) -> Any:
        return self.base_model(*args, **kwargs)

    def save_pretrained(self, *args: Any, **kwargs: Any) -> None:
        self.base_model.save_pretrained(*args, **kwargs)


def stock_in(backbone: Any) -> Any:
    """The stock model that a model's `backbone` is, or holds."""
    return backbone.base_model if isinstance(backbone, Headless) else backbone


def use_family_prefix(task_model: Any) -> None:
    """Rename a base model that one head keeps under a name of its own, as Llama's question-answering head does."""
    base, own = task_model.base_model, task_model.base_model_prefix
    if own != base.base_model_prefix:
        delattr(task_model, own)
        task_model.add_module(base.base_model_prefix, base)
        task_model.base_model_prefix = base.base_model_prefix
        task_model.save_pretrained = partial(_save_with_own_prefix, task_model)


def _save_with_own_prefix(task_model: Any, *args: Any, **kwargs: Any) -> None:
    """Its class would find none of the weights under the family's name."""
    kind, family = type(task_model), f"{task_model.base_model_prefix}."
    weights = kwargs.pop("state_dict", None) or task_model.state_dict()
    renamed = {
        f"{kind.base_model_prefix}.{key.removeprefix(family)}" if key.startswith(family) else key: value
        for key, value in weights.items()
    }
    kind.save_pretrained(task_model, *args, state_dict=renamed, **kwargs)


def has_pooler(base: PreTrainedModel) -> bool:
    return getattr(base, "pooler", None) is not None


def drop_pooler(base: Any) -> None:
    if has_pooler(base) and "add_pooling_layer" in inspect.signature(type(base)).parameters:
        base.pooler = None


def reads_token_types(base: PreTrainedModel) -> bool:
    """Whether it has vectors for a second token type. GPT-2 takes the argument, but would add token rows for it."""
    has_table = any("token_type" in name or "seg_embed" in name for name, _ in base.named_parameters())
    return has_table and getattr(base.config, "type_vocab_size", None) != 1


def is_causal(base: PreTrainedModel) -> bool:
    """Whether a token sees only those before it. `is_decoder` says so only in families that can be either."""
    config = base.config
    if not getattr(config, "is_causal", True):
        return False
    if flags := [module.is_causal for module in base.modules() if isinstance(vars(module).get("is_causal"), bool)]:
        return any(flags)
    if _compat.class_for(AutoModelForMaskedLM, config) is not None:
        return bool(getattr(config, "is_decoder", False) or getattr(config, "causal", False))
    return _compat.class_for(AutoModelForCausalLM, config) is not None


def head_dropout(config: PreTrainedConfig) -> float:
    rates = (getattr(config, name, None) for name in ("classifier_dropout", "hidden_dropout_prob"))
    return next((rate for rate in rates if rate is not None), 0.1)


def reader(stock: PreTrainedModel) -> Any:
    """The part that takes `input_ids`: an encoder-decoder's encoder, or else the base model."""
    return stock.get_encoder() if stock.config.is_encoder_decoder else stock.base_model
