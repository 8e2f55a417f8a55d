"""What differs between stock models: which can be served, and how their weights are named."""

import inspect
from functools import partial
from typing import Any, get_args

from torch import Tensor, nn
from transformers import (
    AutoModel,
    AutoModelForCausalLM,
    AutoModelForImageTextToText,
    AutoModelForMaskedLM,
    AutoModelForMultimodalLM,
    AutoModelForSeq2SeqLM,
    AutoModelForSequenceClassification,
    PreTrainedConfig,
    PreTrainedModel,
)

from hf_tokembed import _compat
from hf_tokembed.grow import text_parts

REMEDY = "Use a text model from transformers, such as BERT, RoBERTa, GPT-2, Llama, T5 or BART."
SEQ2SEQ_REMEDY = "Use TokEmbedForSeq2SeqLM or TokEmbedModel, or give this head another backbone."
LENGTH_FIRST = ("xlnet",)  # These look their ids up as [length, batch].
# What neither a config nor a signature shows. scripts/checks/every_model.py finds such types.
_FAULTS = {
    "cpmant": "it puts tokens of its own before the text",
    "dia": "its decoder has a vocabulary of its own",
    "diffusion_gemma": "its output is for a canvas of noise, and not for the tokens of the text",
    "florence2": "it looks its token embeddings up outside its encoder, where tags and segments cannot be added",
    "kyutai_speech_to_text": "its input_ids must hold audio codes beside the text",
    "shieldgemma2": "it is a classifier of images",
    "voxtral_realtime": "it needs audio beside the text",
}


def builder(auto_class: Any, config: PreTrainedConfig) -> Any:
    """The Auto class that builds all of `config` for the task of `auto_class`, or None.

    Of a composite model, `AutoModelForCausalLM` may build only the text model, or nothing.
    """
    inner, candidates = config.get_text_config(), [auto_class]
    if auto_class in (AutoModel, AutoModelForCausalLM, AutoModelForSeq2SeqLM):
        candidates += [AutoModelForImageTextToText, AutoModelForMultimodalLM]
    if auto_class is AutoModelForCausalLM and not config.is_encoder_decoder:
        candidates.append(AutoModelForSeq2SeqLM)  # where some that hear audio are listed
    for candidate in candidates:
        kind = _compat.class_for(candidate, config)
        if kind is not None and (inner is config or kind.config_class is not type(inner)):
            return candidate
    return None


def stock_class(auto_class: Any, config: PreTrainedConfig) -> Any:
    """The class that `builder` builds, or None."""
    found = builder(auto_class, config)
    return found and _compat.class_for(found, config)


def check_text_config(config: PreTrainedConfig) -> None:
    """Refuse a backbone that the layer cannot stand in front of."""
    if config.model_type == "tokembed":
        raise ValueError(
            "This model is one of hf_tokembed's already, so it cannot be a backbone. Load it with from_pretrained."
        )
    if fault := _FAULTS.get(config.model_type) or _fault_of(config):
        raise ValueError(f"{config.model_type!r} cannot be a backbone: {fault}. {REMEDY}")


def _fault_of(config: PreTrainedConfig) -> str | None:
    try:
        parts = text_parts(config)
    except ValueError:
        return "it holds several text models"
    if not getattr(config, "share_encoder_decoder_embeddings", True) or hasattr(config, "src_vocab_size"):
        return "its decoder has a vocabulary of its own"
    if (kind := stock_class(AutoModel, config)) is None:
        return "AutoModel cannot build it"
    signature = inspect.signature(kind.forward)
    if "input_ids" not in signature.parameters:
        return "it takes no input_ids"
    if kind.main_input_name != "input_ids":
        return f"transformers names {kind.main_input_name} as its main input"
    for name, each in signature.parameters.items():
        if each.default is each.empty and each.kind is each.POSITIONAL_OR_KEYWORD and name not in ("self", "input_ids"):
            return f"it needs {name} beside the text"
    for name in ("vocab_size", "hidden_size"):
        if not hasattr(parts[-1], name):
            return f"its config gives no {name} for a text model"
    outputs = get_args(signature.return_annotation) or [signature.return_annotation]
    fields = {name for each in outputs for name in getattr(each, "__dataclass_fields__", ())}
    # Such as CLIP, which holds a text model but gives only one vector for each text.
    if parts[-1] is not config and fields and fields.isdisjoint({"last_hidden_state", "logits"}):
        return "its output has no last_hidden_state, with a vector for each token"
    return None


def check_task(config: PreTrainedConfig, auto_class: Any, has_head: bool) -> None:
    """A head of our own, on `AutoModel`, would read an encoder-decoder's decoder."""
    served = (AutoModelForSeq2SeqLM, AutoModelForSequenceClassification) if has_head else (AutoModel,)
    if config.is_encoder_decoder and auto_class not in served:
        raise ValueError(f"{config.model_type!r} is an encoder-decoder model. {SEQ2SEQ_REMEDY}")
    if builder(auto_class, config) is None:
        raise ValueError(
            f"transformers has no {auto_class.__name__} for {config.model_type!r}. Choose another head or backbone."
        )
    if auto_class is AutoModelForSeq2SeqLM and not config.is_encoder_decoder:
        raise ValueError(f"{config.model_type!r} is not an encoder-decoder model. Use TokEmbedForCausalLM.")


class Headless(nn.Module):
    """Holds a base model under the name that its task models give it, so that weight keys agree under every head."""

    def __init__(self, base: PreTrainedModel) -> None:
        super().__init__()
        self.base_model_prefix = _family_prefix(base)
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


def find_base(stock: Any) -> Any:
    """`stock.base_model`, which is first set right where the class names a child that it lacks, as Llama 4's does."""
    if stock.base_model is stock:
        for name, child in stock.named_children():
            if isinstance(child, PreTrainedModel) and type(child) is _compat.class_for(AutoModel, stock.config):
                stock.base_model_prefix = name
    return stock.base_model


def body_name(stock: nn.Module) -> str:
    """The module that gives the hidden states, where transformers has a composite model only with its head on."""
    if not (isinstance(stock, PreTrainedModel) and stock.can_generate()):
        return ""
    table = stock.get_input_embeddings()
    models = ((name, each) for name, each in stock.named_modules() if isinstance(each, PreTrainedModel))
    return next((name for name, each in models if not each.can_generate() and table in each.modules()), "")


def shown_ids(config: PreTrainedConfig, input_ids: Tensor) -> Tensor:
    """A copy of the ids for the backbone. Gemma 3n would take every id after its last for a sound."""
    ids, audio = input_ids.long().clone(), getattr(config, "audio_config", None)
    if audio is not None and hasattr(audio, "vocab_offset"):
        ids.masked_fill_(ids >= audio.vocab_offset + audio.vocab_size, 0)  # as its text model does for its second table
    return ids


def use_family_prefix(task_model: Any) -> None:
    """Rename a base model that one head keeps under a name of its own, as Llama's question-answering head does."""
    base, own = task_model.base_model, task_model.base_model_prefix
    family = _family_prefix(base)
    if own != family and type(task_model) is not _compat.class_for(AutoModel, task_model.config):  # DPR's is no head.
        delattr(task_model, own)
        task_model.add_module(family, base)
        task_model.base_model_prefix = family
        task_model.save_pretrained = partial(_save_with_own_prefix, task_model)


def _family_prefix(base: PreTrainedModel) -> str:
    return base.base_model_prefix or "model"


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
    config = base.config.get_text_config()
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
