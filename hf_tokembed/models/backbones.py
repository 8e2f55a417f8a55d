"""What differs between stock models: which can be served, how their weights are named, and what they must be fed."""

import inspect
from typing import Any

import torch
from torch import Tensor, nn
from transformers import AutoModel, PreTrainedConfig, PreTrainedModel

from hf_tokembed import _compat

_REMEDY = "Use an encoder-only or decoder-only text model from transformers, such as BERT, RoBERTa, GPT-2 or Llama."


def check_text_config(config: PreTrainedConfig) -> None:
    """Refuse a backbone that the layer cannot stand in front of."""
    if config.model_type == "tokembed":
        raise ValueError("This model has the layer already, so it cannot be a backbone. Load it with from_pretrained.")
    if config.is_encoder_decoder:
        fault = "it is an encoder-decoder model"
    elif config.get_text_config() is not config or not hasattr(config, "vocab_size"):
        fault = "it is not a plain text model"
    elif (base_class := _compat.class_for(AutoModel, config)) is None:
        fault = "AutoModel cannot build it"
    elif base_class.main_input_name != "input_ids":
        fault = "it is not a plain text model"
    elif "inputs_embeds" not in inspect.signature(base_class.forward).parameters:
        fault = "it does not take inputs_embeds"
    else:
        return
    raise ValueError(f"{config.model_type!r} cannot be a backbone: {fault}. {_REMEDY}")


def check_task(config: PreTrainedConfig, auto_class: Any) -> None:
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


def position_ids(base: PreTrainedModel, input_ids: Tensor, cached: int) -> Tensor | None:
    """The positions that RoBERTa and its kin take from the ids, skipping padding. None for other models."""
    embeddings: Any = getattr(base, "embeddings", None)
    if not hasattr(embeddings, "create_position_ids_from_inputs_embeds"):
        return None
    real = input_ids != embeddings.padding_idx
    return (real.cumsum(-1) + cached) * real + embeddings.padding_idx


def let_head_read_ids(task_model: PreTrainedModel) -> None:
    """Let the task model take both ids and vectors. Its base model refuses that, so the ids are dropped on the way."""
    task_model.base_model.register_forward_pre_hook(_drop_input_ids, with_kwargs=True)


def _drop_input_ids(_: nn.Module, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    if kwargs.get("inputs_embeds") is None:
        return None
    return ((None, *args[1:]), kwargs) if args else (args, {**kwargs, "input_ids": None})


@torch.no_grad()
def check_same_from_vectors(base: PreTrainedModel) -> None:
    """Refuse a model that answers token vectors differently from their ids, since only vectors will reach it."""
    table = base.get_input_embeddings()
    size, pad = base.config.vocab_size, getattr(base.config, "pad_token_id", None)
    input_ids = torch.arange(size // 2, size // 2 + 8, device=base.device)[None] % size
    attention_mask = torch.ones_like(input_ids)
    if pad is not None and 0 <= pad < size:
        input_ids[0, 0], attention_mask[0, 0] = pad, 0
    positions = position_ids(base, input_ids, 0)
    extra = {} if positions is None else {"position_ids": positions}
    expected = base(input_ids=input_ids, attention_mask=attention_mask)[0]
    found = base(inputs_embeds=table(input_ids), attention_mask=attention_mask, **extra)[0]
    tolerance = max(1e-4, 4 * torch.finfo(expected.dtype).eps)
    if not torch.allclose(found[:, 1:], expected[:, 1:], rtol=tolerance, atol=tolerance, equal_nan=True):
        raise ValueError(
            f"{base.config.model_type!r} cannot be a backbone: it answers token vectors differently from their ids, "
            f"so it would not start out equal to its checkpoint. {_REMEDY}"
        )
