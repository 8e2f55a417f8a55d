"""Small tokenizers and models for the model tests."""

from typing import NamedTuple

import pytest
import torch
import transformers
from transformers import AutoConfig, BertTokenizer

import hf_tokembed as te

needs_later_torch = pytest.mark.skipif(torch.__version__ < "2.7", reason="torch 2.6 lacks what this takes")


class Head(NamedTuple):
    ours: type
    auto: type


HEADS = {"Model": Head(te.TokEmbedModel, transformers.AutoModel)} | {
    task: Head(getattr(te, f"TokEmbedFor{task}"), getattr(transformers, f"AutoModelFor{task}"))
    for task in ("CausalLM", "MaskedLM", "SequenceClassification", "TokenClassification", "QuestionAnswering")
}
SEQ2SEQ = Head(te.TokEmbedForSeq2SeqLM, transformers.AutoModelForSeq2SeqLM)
ALL_HEADS = HEADS | {"Seq2SeqLM": SEQ2SEQ}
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

_BART_SIZES = {
    **{"d_model": 16, "encoder_ffn_dim": 32, "decoder_ffn_dim": 32, "encoder_layers": 1, "decoder_layers": 2},
    **{"encoder_attention_heads": 2, "decoder_attention_heads": 2, "scale_embedding": True},
    **{"decoder_start_token_id": 2, "eos_token_id": 2, "forced_eos_token_id": 2},
}
_SIZES = {
    **dict.fromkeys(["bart", "led", "marian", "m2m_100", "mbart", "pegasus"], _BART_SIZES),
    "t5": {"d_model": 16, "d_ff": 32, "d_kv": 8, "num_layers": 2, "num_heads": 2, "decoder_start_token_id": 1},
    "distilbert": {"dim": 16, "hidden_dim": 32, "n_layers": 2, "n_heads": 2},
    "xlnet": {"d_model": 16, "d_inner": 16, "n_layer": 1, "n_head": 2, "summary_type": "first", "use_mems_eval": False},
    "gpt2": {"n_embd": 16, "n_layer": 2, "n_head": 2},
}
_USUAL_SIZES = {"hidden_size": 16, "intermediate_size": 32, "num_hidden_layers": 2, "num_attention_heads": 2}


def stock_tokenizer():
    return BertTokenizer(vocab={token: id_ for id_, token in enumerate(TOKENS)})


def letters(*tags):
    """Prompts leave tags open, and scripts close ones that are not."""
    return te.load_tokenizer(stock_tokenizer(), tags=tags, on_bad_tags="keep")


def word_pieces(*tags):
    tok = te.WordPieceTokenizer(vocab={token: id_ for id_, token in enumerate([*TOKENS[:-1], "##b"])})
    tok.add_tags(list(tags))
    return tok


def stock_config(family, **options):
    shared = {"vocab_size": len(TOKENS), "max_position_embeddings": 64, "initializer_range": 0.2}
    if family == "xlnet":  # It has no limit, and refuses one.
        del shared["max_position_embeddings"]
    special_ids = {"pad_token_id": 1, "bos_token_id": 0, "eos_token_id": None}
    return AutoConfig.for_model(family, **shared | special_ids | _SIZES.get(family, _USUAL_SIZES) | options)


def trainer(model, rows, folder, *, collator=None, **options):
    defaults = {"report_to": "none", "use_cpu": True, "disable_tqdm": True, "save_strategy": "no"}
    settings = transformers.TrainingArguments(folder, **defaults | options)
    return transformers.Trainer(model, settings, train_dataset=rows, data_collator=collator)


def encode(tok, *texts, **options):
    return tok(*texts, padding=True, return_tensors="pt", **options)
