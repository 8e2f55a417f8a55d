"""The layer in front of stock transformers models. Importing this registers them with the Auto classes."""

import transformers

from hf_tokembed import _compat
from hf_tokembed.models.config import AUTO_CLASSES, TokEmbedConfig
from hf_tokembed.models.generation import TokEmbedForCausalLM, TokEmbedForSeq2SeqLM
from hf_tokembed.models.heads import (
    TokEmbedForMaskedLM,
    TokEmbedForQuestionAnswering,
    TokEmbedForSequenceClassification,
    TokEmbedForTokenClassification,
)
from hf_tokembed.models.model import TokEmbedModel
from hf_tokembed.models.spans import TokEmbedForSpanClassification

__all__ = [
    "TokEmbedConfig",
    "TokEmbedForCausalLM",
    "TokEmbedForMaskedLM",
    "TokEmbedForQuestionAnswering",
    "TokEmbedForSeq2SeqLM",
    "TokEmbedForSequenceClassification",
    "TokEmbedForSpanClassification",
    "TokEmbedForTokenClassification",
    "TokEmbedModel",
]

transformers.AutoConfig.register(TokEmbedConfig.model_type, TokEmbedConfig, exist_ok=True)
for _auto, _name in AUTO_CLASSES.items():
    getattr(transformers, _auto).register(TokEmbedConfig, globals()[_name], exist_ok=True)
_compat.name_causal_class(TokEmbedConfig.model_type, TokEmbedForCausalLM.__name__)
