"""Text to model-ready vectors: exact, fast tokenizers and tag-aware embeddings for Hugging Face."""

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
    TokEmbedForTokenClassification,
    TokEmbedModel,
)
from hf_tokembed.tokenization import CharacterTokenizer, TaggedTokenizer, WordPieceTokenizer
from hf_tokembed.tokenization.loading import load_tokenizer
from hf_tokembed.tokenization.markup import read_tags
from hf_tokembed.tokenization.merge import MergeReport, merge_vocab
from hf_tokembed.tokenization.tags import find_tags
from hf_tokembed.vocab import Vocab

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
    "TokEmbedForTokenClassification",
    "TokEmbedModel",
    "Vocab",
    "WordPieceTokenizer",
    "embed",
    "find_tags",
    "flat_offsets",
    "load_tokenizer",
    "merge_vocab",
    "predict_spans",
    "read_tags",
    "softmax_pools",
    "sparse_softmax",
    "tokenize_dataset",
]
