"""`embed` finds the same words and segments on every tokenizer, and gives a model the segments of a plain call."""

import unicodedata
from functools import cache

import pyarrow as pa
import pytest
import torch
from transformers import BertConfig, BertModel, LlamaTokenizer

import hf_tokembed as te

NAMES = {
    "bert": "google-bert/bert-base-uncased",
    "roberta": "FacebookAI/roberta-base",
    "gpt2": "openai-community/gpt2",
    "t5": "google-t5/t5-small",
}
FAMILIES = [*NAMES, "llama"]
SIZES = {"hidden_size": 8, "num_hidden_layers": 1, "num_attention_heads": 2, "intermediate_size": 8}


@cache
def tokenizer(family):
    # As in the real Llama's vocabulary, no piece reaches across a space or a punctuation mark.
    pieces = ["Mira", "moved", "to", "Lisbon", *"\n,(。then Porto Chloe\u0301 李华访问上海서울"]
    source = NAMES.get(family) or LlamaTokenizer().train_new_from_iterator(pieces, 300, show_progress=False)
    return te.load_tokenizer(source, return_segment_ids=family in ("gpt2", "llama"))


def layer_alone(tok):
    """A token's vector shows its id and its segment, and nothing else."""
    torch.manual_seed(0)
    model = te.TokEmbedModel(te.TokEmbedConfig.for_tokenizer(tok, embedding_dim=4))
    torch.nn.init.normal_(model.embedding.segment_embeddings.weight[1:])
    return model


def vectors(result):
    return result.with_format("torch")[:]["embedding"]


def mean_state(model, inputs):
    return model(**inputs).last_hidden_state[0].mean(0).detach()


@pytest.mark.parametrize("family", FAMILIES)
@pytest.mark.parametrize("max_length", [None, 8])
def test_whitespace_and_punctuation_part_words_on_every_tokenizer(family, max_length):
    tok, accented = tokenizer(family), unicodedata.normalize("NFD", "Chloé")
    texts = ["Mira moved to Lisbon", " Lisbon,  then (Porto\n", f"{accented} moved"]
    words = [["Mira", "moved", "to", "Lisbon"], ["Lisbon", ",", "then", "(", "Porto"], [accented, "moved"]]
    result = te.embed(layer_alone(tok), tok, texts, by="word", max_length=max_length)
    expected = [(row, word, word) for row, found in enumerate(words) for word in found]
    assert [
        (unit["row"], texts[unit["row"]][unit["start"] : unit["end"]], unit["label"]) for unit in result
    ] == expected


@pytest.mark.parametrize("family", ["roberta", "llama"])
def test_a_script_without_spaces_is_not_parted_at_each_character(family):
    tok = tokenizer(family)
    assert te.embed(layer_alone(tok), tok, "李华访问上海。 서울 Lisbon", by="word")["label"] == [
        "李华访问上海",
        "。",
        "서울",
        "Lisbon",
    ]


@pytest.mark.parametrize("family", FAMILIES)
def test_several_texts_reach_the_model_as_a_pair_does_whole_and_in_windows(family):
    tok, texts = tokenizer(family), ["Mira moved " * 9, "to Lisbon " * 12]
    model, table = layer_alone(tok), pa.table({"parts": [texts]})
    expected = mean_state(model, tok(*texts, return_tensors="pt"))
    for max_length in (None, 20):
        torch.testing.assert_close(
            vectors(te.embed(model, tok, table, segment_columns="parts", max_length=max_length))[0], expected
        )


@pytest.mark.parametrize(("family", "between"), [("bert", "[SEP]"), ("roberta", "</s></s>"), ("t5", "</s>")])
@pytest.mark.parametrize("max_length", [None, 7])
def test_written_separators_part_segments_as_those_of_a_pair_do(family, between, max_length):
    tok, parts = tokenizer(family), ["Mira moved to Lisbon and then to Porto", "", "then home again"]
    model, text = layer_alone(tok), between.join(parts)
    written = te.embed(model, tok, text, by="segment", max_length=max_length)
    given = te.embed(model, tok, pa.table({"parts": [parts]}), by="segment", segment_columns="parts")
    assert [text[unit["start"] : unit["end"]] for unit in written] == parts
    assert written["label"] == given["label"] == ["0", "1", "2"]
    torch.testing.assert_close(vectors(written), vectors(given))
    whole = vectors(te.embed(model, tok, text, max_length=max_length))[0]
    torch.testing.assert_close(whole, mean_state(model, tok(text, return_tensors="pt")))


def test_a_model_that_counts_each_separator_gets_the_segments_of_the_same_plain_call():
    tok, text = tokenizer("roberta"), "Mira</s>moved"
    model = layer_alone(tok)
    assert [(unit["start"], unit["end"]) for unit in te.embed(model, tok, text, by="segment")] == [(0, 13)]
    model.config.sep_count = 1
    assert [(unit["start"], unit["end"]) for unit in te.embed(model, tok, text, by="segment")] == [(0, 4), (8, 13)]
    torch.testing.assert_close(
        vectors(te.embed(model, tok, text))[0], mean_state(model, tok(text, return_tensors="pt"))
    )
    parts = ["Mira", "moved"]
    found = te.embed(model, tok, pa.table({"parts": [parts]}), segment_columns="parts")
    torch.testing.assert_close(vectors(found)[0], mean_state(model, tok(segments=parts, return_tensors="pt")))


def test_a_separator_inside_one_of_several_texts_starts_no_row():
    tok = tokenizer("bert")
    result = te.embed(
        layer_alone(tok), tok, pa.table({"parts": [["a [SEP] b", "c"]]}), by="segment", segment_columns="parts"
    )
    assert [(unit["segment"], unit["start"], unit["end"]) for unit in result] == [(0, 0, 9), (1, 0, 1)]


@pytest.mark.parametrize(("count", "words"), [(20, 100), (20, 400), (2, 4000)])
def test_texts_that_do_not_fit_together_take_work_in_proportion_to_their_length(count, words):
    tok, read = tokenizer("bert"), []
    model = BertModel(BertConfig(vocab_size=len(tok), **SIZES))
    model.register_forward_pre_hook(lambda _, args, kwargs: read.append(kwargs["input_ids"].numel()), with_kwargs=True)
    result = te.embed(model, tok, pa.table({"parts": [["the " * words] * count]}), by="word", segment_columns="parts")
    assert len(result) == count * words
    assert vectors(result).all()
    assert sum(read) < 3 * count * words


def test_a_table_with_a_row_for_each_span_is_not_taken_for_a_list_for_each_text():
    found = pa.table({"row": [0], "start": [0], "end": [4], "label": ["PER"]})
    with pytest.raises(TypeError, match=r"char_spans is a Table\. .* one list for each text"):
        te.embed(layer_alone(tokenizer("bert")), tokenizer("bert"), ["Mira"], by="tag", char_spans=found)
