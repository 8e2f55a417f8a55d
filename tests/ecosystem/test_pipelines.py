"""Pipelines and SentenceTransformer give the same result with our tokenizer as with stock."""

import numpy as np
import pytest
import torch
import transformers
from sentence_transformers import SentenceTransformer
from transformers import AutoModelForTokenClassification, AutoTokenizer, BertConfig, pipeline

import hf_tokembed as te

BERT = "google-bert/bert-base-uncased"
NER = "dslim/bert-base-NER"
MINILM = "sentence-transformers/all-MiniLM-L6-v2"
TEXTS = [
    "Ada Lovelace wrote to Babbage from Ockham, Surrey.",
    "Škoda's plant in Mladá Boleslav isn't in 北京 😀 or Saint-Étienne.",
]


def tokenizers(name, **options):
    return [kind.from_pretrained(name, **options) for kind in (te.WordPieceTokenizer, AutoTokenizer)]


def both_pipelines(task, model, pair, inputs, **options):
    return [pipeline(task, model=model, tokenizer=tokenizer, device="cpu")(inputs, **options) for tokenizer in pair]


def tiny(head):
    """Random weights, large enough that any change of id, type id or mask moves the output."""
    torch.manual_seed(0)
    sizes = {"hidden_size": 16, "intermediate_size": 16, "num_hidden_layers": 1, "num_attention_heads": 2}
    return getattr(transformers, head)(BertConfig(**sizes, initializer_range=0.5)).eval()


@pytest.fixture(scope="module")
def bert_pair():
    return tokenizers(BERT)


@pytest.fixture(scope="module")
def ner_pair():
    return tokenizers(NER, model_max_length=32)


@pytest.fixture(scope="module")
def ner_model():
    return AutoModelForTokenClassification.from_pretrained(NER)


@pytest.mark.parametrize("strategy", ["none", "simple", "first", "average", "max"])
def test_token_classification_groups_the_same_entities(ner_model, ner_pair, strategy):
    ours, stock = both_pipelines("token-classification", ner_model, ner_pair, TEXTS, aggregation_strategy=strategy)
    assert all(stock)
    assert ours == stock


@pytest.mark.parametrize("strategy", ["simple", "first", "average", "max"])
def test_token_classification_joins_the_same_windows(ner_model, ner_pair, strategy):
    text = " ".join(TEXTS)
    assert len(ner_pair[1].tokenize(text)) > 32
    ours, stock = both_pipelines(
        "token-classification", ner_model, ner_pair, text, aggregation_strategy=strategy, stride=8
    )
    assert stock[-1]["end"] == len(text) - 1
    assert ours == stock


def test_token_classification_takes_split_words(ner_model, ner_pair):
    words = [TEXTS[0].split()]
    options = {"aggregation_strategy": "first", "is_split_into_words": True}
    ours, stock = both_pipelines("token-classification", ner_model, ner_pair, words, **options)
    assert all(stock)
    assert ours == stock


@pytest.mark.parametrize("options", [{}, {"batch_size": 2}, {"targets": ["paris", "unaffable"]}])
def test_fill_mask_gives_the_same_sentences(bert_pair, options):
    texts = ["The café's in [MASK], isn't it?", "[MASK] met [MASK]."]
    ours, stock = both_pipelines("fill-mask", tiny("BertForMaskedLM"), bert_pair, texts, **options)
    assert ours == stock


@pytest.mark.parametrize("options", [{}, {"batch_size": 2}, {"truncation": True, "max_length": 9}])
@pytest.mark.parametrize("inputs", [TEXTS, [{"text": TEXTS[0], "text_pair": TEXTS[1]}]])
def test_text_classification_gives_the_same_scores(bert_pair, inputs, options):
    model = tiny("BertForSequenceClassification")
    ours, stock = both_pipelines("text-classification", model, bert_pair, inputs, top_k=None, **options)
    assert ours == stock


@pytest.mark.parametrize("options", [{}, {"batch_size": 2}])
def test_feature_extraction_gives_the_same_vectors(bert_pair, options):
    ours, stock = both_pipelines("feature-extraction", tiny("BertModel"), bert_pair, TEXTS, **options)
    assert ours == stock


def test_sentence_transformer_gives_the_same_vectors(tmp_path):
    stock = SentenceTransformer(MINILM, device="cpu")
    texts = [*TEXTS, "", "word " * 300]
    expected = stock.encode(texts)

    stock.save(str(tmp_path), create_model_card=False)
    te.WordPieceTokenizer.from_pretrained(tmp_path).save_pretrained(tmp_path)
    ours = SentenceTransformer(str(tmp_path), device="cpu")
    assert isinstance(ours.tokenizer, te.WordPieceTokenizer)
    np.testing.assert_array_equal(ours.encode(texts), expected)
