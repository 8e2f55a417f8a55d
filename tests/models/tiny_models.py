"""Small tokenizers and models for the model tests."""

from typing import NamedTuple

import transformers
from transformers import AutoConfig, BertTokenizer

import hf_tokembed as te


class Head(NamedTuple):
    ours: type
    auto: type


HEADS = {"Model": Head(te.TokEmbedModel, transformers.AutoModel)} | {
    task: Head(getattr(te, f"TokEmbedFor{task}"), getattr(transformers, f"AutoModelFor{task}"))
    for task in ("CausalLM", "MaskedLM", "SequenceClassification", "TokenClassification", "QuestionAnswering")
}
ENCODERS = ["bert", "distilbert", "mpnet", "roberta"]
DECODERS = ["gpt2", "llama"]
FAMILY_HEADS = [
    (family, head)
    for family in ENCODERS + DECODERS
    for head in HEADS
    if head != ("CausalLM" if family in ENCODERS else "MaskedLM")
]
# MPNet fixes the pad id at 1.
TOKENS = ["[CLS]", "[PAD]", "[SEP]", "[UNK]", "[MASK]", *"abcdefghijklmnopqrstuvwxyz"]
PLAIN = ["a b c d e f g", "h i", "j k l m"]
TAGGED = ["a <A> b <B> c </B> </A> d [SEP] e", "<B> f </B> g"]

_SIZES = {
    "distilbert": {"dim": 16, "hidden_dim": 32, "n_layers": 2, "n_heads": 2},
    "gpt2": {"n_embd": 16, "n_layer": 2, "n_head": 2},
}
_USUAL_SIZES = {"hidden_size": 16, "intermediate_size": 32, "num_hidden_layers": 2, "num_attention_heads": 2}


def stock_tokenizer():
    return BertTokenizer(vocab={token: id_ for id_, token in enumerate(TOKENS)})


def word_pieces(*tags):
    tok = te.WordPieceTokenizer(vocab={token: id_ for id_, token in enumerate([*TOKENS[:-1], "##b"])})
    tok.add_tags(list(tags))
    return tok


def stock_config(family, **options):
    shared = {"vocab_size": len(TOKENS), "max_position_embeddings": 64, "initializer_range": 0.2}
    special_ids = {"pad_token_id": 1, "bos_token_id": 0, "eos_token_id": None}
    return AutoConfig.for_model(family, **shared | special_ids | _SIZES.get(family, _USUAL_SIZES) | options)


def encode(tok, *texts, **options):
    return tok(*texts, padding=True, return_tensors="pt", **options)
