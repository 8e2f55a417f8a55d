"""What differs between stock models: which can be served, and how their weights are named."""

import inspect
from typing import Any

from torch import nn
from transformers import AutoModel, AutoModelForSeq2SeqLM, PreTrainedConfig, PreTrainedModel

from hf_tokembed import _compat

REMEDY = "Use a text model from transformers, such as BERT, RoBERTa, GPT-2, Llama, T5 or BART."
SEQ2SEQ_REMEDY = "Use TokEmbedForSeq2SeqLM or TokEmbedModel, or give this head another backbone."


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
    elif "inputs_embeds" not in inspect.signature(base_class.forward).parameters:
        fault = "it does not take inputs_embeds"
    else:
        return
    raise ValueError(f"{config.model_type!r} cannot be a backbone: {fault}. {REMEDY}")


def check_task(config: PreTrainedConfig, auto_class: Any) -> None:
    if config.is_encoder_decoder and auto_class not in (AutoModel, AutoModelForSeq2SeqLM):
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


def use_family_prefix(task_model: Any) -> None:
    """Rename a base model that one head keeps under a name of its own, as Llama's question-answering head does."""
    base, own = task_model.base_model, task_model.base_model_prefix
    if own != base.base_model_prefix:
        delattr(task_model, own)
        task_model.add_module(base.base_model_prefix, base)
        task_model.base_model_prefix = base.base_model_prefix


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
    return "use_cache" in inspect.signature(base.forward).parameters and getattr(base.config, "is_decoder", True)


def head_dropout(config: PreTrainedConfig) -> float:
    rates = (getattr(config, name, None) for name in ("classifier_dropout", "hidden_dropout_prob"))
    return next((rate for rate in rates if rate is not None), 0.1)


def reader(stock: PreTrainedModel) -> Any:
    """The part that takes `input_ids`: an encoder-decoder's encoder, or else the base model."""
    return stock.get_encoder() if stock.config.is_encoder_decoder else stock.base_model
