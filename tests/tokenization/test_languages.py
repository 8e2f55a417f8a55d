"""A translation model's language codes choose the template of each call."""

import pickle

import datasets
import pytest
import transformers

import hf_tokembed as te

TEXT, TARGET = "a b a", "b a"
PIECES = ["<s>", "<pad>", "</s>", "<unk>", "▁", "a", "b", "c", "d", "e"]


def nllb(**settings):
    pieces = (*PIECES, *transformers.models.nllb.tokenization_nllb.FAIRSEQ_LANGUAGE_CODES)
    return transformers.NllbTokenizer({piece: id for id, piece in enumerate(pieces)}, **settings)


def mbart(kind):
    codes = transformers.models.mbart50.tokenization_mbart50.FAIRSEQ_LANGUAGE_CODES
    return lambda **settings: kind([(piece, -1.0) for piece in (*PIECES, *codes)], **settings)


FAMILIES = {
    "nllb": (nllb, "deu_Latn", "fra_Latn"),
    "legacy nllb": (lambda **settings: nllb(legacy_behaviour=True, **settings), "deu_Latn", "fra_Latn"),
    "mbart": (mbart(transformers.MBartTokenizer), "de_DE", "fr_XX"),
    "mbart-50": (mbart(transformers.MBart50Tokenizer), "de_DE", "fr_XX"),
}


@pytest.mark.parametrize("family", FAMILIES)
def test_languages_give_stocks_rows_wherever_they_are_named(family, tmp_path):
    make, source, target = FAMILIES[family]
    languages = {"src_lang": source, "tgt_lang": target}
    stock, call = make(**languages), {"text": [TEXT, "b"], "text_target": [TARGET, "a"], "padding": True}
    expected = dict(stock(**call))
    assert expected["input_ids"] != make()(**call)["input_ids"]

    plain, assigned = te.load_tokenizer(make()), te.load_tokenizer(make())
    assert dict(plain(**call, **languages)) == expected
    assert dict(plain(**call)) == dict(make()(**call))  # a call's languages do not last
    assigned.src_lang, assigned.tgt_lang = source, target
    assigned.save_pretrained(tmp_path / "ours")
    make().save_pretrained(tmp_path / "stock")
    for ours in (
        assigned,
        pickle.loads(pickle.dumps(assigned)),
        te.load_tokenizer(stock),
        te.load_tokenizer(make(), **languages),
        te.load_tokenizer(tmp_path / "ours"),
        te.load_tokenizer(tmp_path / "stock", **languages),
        te.TaggedTokenizer(make().backend_tokenizer, pad_token="<pad>", **languages),
    ):
        assert (ours.src_lang, ours.tgt_lang) == (source, target)
        assert dict(ours(**call)) == expected
        assert ours.encode(TEXT, TARGET) == stock.encode(TEXT, TARGET)


def test_a_language_reaches_tables_and_tags_and_outlasts_a_new_token():
    ours = te.load_tokenizer(nllb(), tags="A")
    assert ours.tokenize("<A>a</A>", add_special_tokens=True, src_lang="deu_Latn")[:2] == ["deu_Latn", "<A>"]
    ours.add_tokens("ab")
    assert ours.tokenize("ab", add_special_tokens=True, src_lang="deu_Latn") == ["deu_Latn", "ab", "</s>"]
    rows = te.tokenize_dataset(datasets.Dataset.from_dict({"text": [TEXT]}), ours, src_lang="deu_Latn")
    assert rows[0]["input_ids"] == nllb(src_lang="deu_Latn").encode(TEXT)


def test_an_unknown_code_is_refused_until_it_is_added():
    ours = te.load_tokenizer(nllb())
    for use in (lambda: ours(TEXT, src_lang="fr"), lambda: ours(text_target=TEXT, tgt_lang="fr")):
        with pytest.raises(ValueError, match=r"'fr' is not one of .* such as 'fra_Latn'"):
            use()
    with pytest.raises(ValueError, match="language codes"):
        ours.tgt_lang = "fr"
    ours.add_tokens("fr", special_tokens=True)
    ours.src_lang = "fr"
    assert ours(TEXT).tokens()[0] == "fr"
    assert ours(TEXT, src_lang="deu_Latn").tokens()[0] == "deu_Latn"


def test_a_tokenizer_without_codes_is_unchanged_by_languages():
    stock = transformers.XLMRobertaTokenizer([(piece, -1.0) for piece in PIECES], extra_special_tokens=["en_XX"])
    ours = te.load_tokenizer(stock, src_lang="en_XX", tgt_lang="xx")
    assert ours.src_lang is None
    assert dict(ours(TEXT, text_target=TARGET)) == dict(stock(TEXT, text_target=TARGET))
