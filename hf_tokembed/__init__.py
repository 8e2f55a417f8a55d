"""Text to model-ready vectors: exact, fast tokenizers and tag-aware embeddings for Hugging Face."""

import importlib as _importlib
import sys as _sys
import types as _types
import typing as _typing

import transformers as _transformers

from hf_tokembed.spans.conll.reader import read_conll
from hf_tokembed.spans.conll.writer import write_conll
from hf_tokembed.spans.markup import read_tags, write_tags
from hf_tokembed.spans.names import find_tags
from hf_tokembed.spans.scores import score_spans, span_metrics
from hf_tokembed.tokenization import CharacterTokenizer, TaggedTokenizer, WordPieceTokenizer
from hf_tokembed.tokenization.door import load_tokenizer
from hf_tokembed.tokenization.vocabularies.merge import MergeReport, merge_vocab
from hf_tokembed.vocab import Vocab

if _typing.TYPE_CHECKING:
    from hf_tokembed.data.answers import predict_answers
    from hf_tokembed.data.embed import embed
    from hf_tokembed.data.predict import predict_spans
    from hf_tokembed.data.tokenize import tokenize_dataset
    from hf_tokembed.layers.embedding import SegmentTagEmbedding
    from hf_tokembed.layers.pooling import SpanPooler
    from hf_tokembed.layers.softmax import flat_offsets, softmax_pools, sparse_softmax
    from hf_tokembed.models import (
        TokEmbedConfig,
        TokEmbedForCausalLM,
        TokEmbedForMaskedLM,
        TokEmbedForQuestionAnswering,
        TokEmbedForSeq2SeqLM,
        TokEmbedForSequenceClassification,
        TokEmbedForSpanClassification,
        TokEmbedForSpanFinding,
        TokEmbedForTokenClassification,
        TokEmbedModel,
    )

__all__ = [
    "CharacterTokenizer",
    "MergeReport",
    "SegmentTagEmbedding",
    "SpanPooler",
    "TaggedTokenizer",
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
    "Vocab",
    "WordPieceTokenizer",
    "embed",
    "find_tags",
    "flat_offsets",
    "load_tokenizer",
    "merge_vocab",
    "predict_answers",
    "predict_spans",
    "read_conll",
    "read_tags",
    "score_spans",
    "softmax_pools",
    "span_metrics",
    "sparse_softmax",
    "tokenize_dataset",
    "write_conll",
    "write_tags",
]

# The tokenizers need neither torch nor datasets. What does is imported on first use, from these modules.
_LATER = {
    "embed": "data.embed",
    "predict_answers": "data.answers",
    "predict_spans": "data.predict",
    "tokenize_dataset": "data.tokenize",
    "SegmentTagEmbedding": "layers.embedding",
    "SpanPooler": "layers.pooling",
    **dict.fromkeys(["flat_offsets", "softmax_pools", "sparse_softmax"], "layers.softmax"),
    **{name: "models" for name in __all__ if name.startswith("TokEmbed")},
}


def __getattr__(name: str) -> _typing.Any:
    if name not in _LATER:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    globals()[name] = getattr(_importlib.import_module(f"{__name__}.{_LATER[name]}"), name)
    return globals()[name]


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__})


class _Package(_types.ModuleType):
    def __reduce__(self) -> tuple[_typing.Any, ...]:
        """`datasets` pickles a mapped function's globals, and would pickle all of a package outside site-packages."""
        return _importlib.import_module, (__name__,)


_sys.modules[__name__].__class__ = _Package

if _transformers.is_torch_available():
    _importlib.import_module(f"{__name__}.models")  # which registers them with the Auto classes
else:  # Saved folders run `from hf_tokembed import *`.
    __all__ = [name for name in __all__ if name not in _LATER or name == "tokenize_dataset"]
if not _transformers.utils.is_datasets_available():
    __all__ = [name for name in __all__ if not _LATER.get(name, "").startswith("data.")]
