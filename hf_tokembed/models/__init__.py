"""The layer in front of stock transformers models. Importing this registers them with the Auto classes."""

import transformers

from hf_tokembed import _compat
from hf_tokembed.models import earlier
from hf_tokembed.models.config import AUTO_CLASSES, TokEmbedConfig
from hf_tokembed.models.heads.causal_lm import TokEmbedForCausalLM
from hf_tokembed.models.heads.masked_lm import TokEmbedForMaskedLM
from hf_tokembed.models.heads.question_answering import TokEmbedForQuestionAnswering
from hf_tokembed.models.heads.seq2seq_lm import TokEmbedForSeq2SeqLM
from hf_tokembed.models.heads.sequence_classification import TokEmbedForSequenceClassification
from hf_tokembed.models.heads.span_classification import TokEmbedForSpanClassification
from hf_tokembed.models.heads.span_finding import TokEmbedForSpanFinding
from hf_tokembed.models.heads.token_classification import TokEmbedForTokenClassification
from hf_tokembed.models.model import TokEmbedModel

__all__ = [
    "TokEmbedConfig",
    "TokEmbedForCausalLM",
    "TokEmbedForMaskedLM",
    "TokEmbedForQuestionAnswering",
    "TokEmbedForSeq2SeqLM",
    "TokEmbedForSequenceClassification",
    "TokEmbedForSpanClassification",
    "TokEmbedForSpanFinding",
    "TokEmbedForTokenClassification",
    "TokEmbedModel",
]

transformers.AutoConfig.register(TokEmbedConfig.model_type, TokEmbedConfig, exist_ok=True)
for _auto, _name in AUTO_CLASSES.items():
    getattr(transformers, _auto).register(TokEmbedConfig, globals()[_name], exist_ok=True)
_compat.name_causal_class(TokEmbedConfig.model_type, TokEmbedForCausalLM.__name__)
_compat.note_sources()
earlier.serve_pickles(globals())
