import tempfile

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from transformers import AutoModel, AutoTokenizer, BertConfig, BertForMaskedLM, BertTokenizer

import hf_tokembed as te
from hf_tokembed import grow

BERT = "google-bert/bert-base-uncased"
SPECIALS = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]"]
PIECES = [*SPECIALS, "un", "##aff", "##able", "cafe", "中"]


def wordpiece(pieces=PIECES, **options):
    as_bert = {"do_lower_case": True, "strip_accents": None, "tokenize_chinese_chars": True}  # whatever the pieces
    return te.WordPieceTokenizer(vocab={piece: id for id, piece in enumerate(pieces)}, **as_bert | options)


def masked_lm(rows):
    torch.manual_seed(0)
    sizes = {"hidden_size": 8, "intermediate_size": 8, "num_hidden_layers": 1, "num_attention_heads": 1}
    return BertForMaskedLM(BertConfig(vocab_size=rows, **sizes)).eval()


def table(model):
    return model.get_input_embeddings().weight.detach()


def test_merged_pieces_continue_words_and_split_none_that_were_whole():
    tokenizer = te.WordPieceTokenizer.from_pretrained(BERT)
    assert tokenizer.tokenize("imatinib") == ["im", "##atin", "##ib"]
    te.merge_vocab(tokenizer, ["##atinib", "ase"])
    assert tokenizer.tokenize("imatinib database ase") == ["im", "##atinib", "database", "ase"]


def test_report_accounts_for_every_token():
    tokenizer = wordpiece()
    unmatchable = ["Cafe", "café", "a b", "a-b", "", "##,", "中中", "x" * 101]
    report = te.merge_vocab(tokenizer, ["tea", "cafe", "[SEP]", "##s", *unmatchable])
    assert report.added == {"tea": 10, "##s": 11}
    assert report.id_map == {0: 10, 1: 8, 2: 3, 3: 11}
    assert list(report.skipped) == unmatchable
    assert all(report.skipped.values())
    assert repr(report) == "MergeReport(2 added, 2 already known, 8 skipped)"
    assert tokenizer.encode("Teas") == [2, 10, 11, 3]


def test_new_ids_follow_the_highest_across_gaps():
    tokenizer = te.WordPieceTokenizer(vocab={token: id for id, token in enumerate(SPECIALS)} | {"x": 5, "y": 9})
    assert te.merge_vocab(tokenizer, {"y": 5, "z": 6}).id_map == {5: 9, 6: 10}
    assert len(tokenizer) == 11


def test_other_may_be_a_tokenizer_a_vocab_a_file_or_a_folder(tmp_path):
    other = wordpiece([*SPECIALS, "tea", "un"])
    other.save_pretrained(tmp_path)
    forms = [other, BertTokenizer.from_pretrained(tmp_path), te.Vocab(other.get_vocab())]
    for form in [*forms, tmp_path, tmp_path / "vocab.txt", str(tmp_path / "tokenizer.json")]:
        report = te.merge_vocab(wordpiece(), form)
        assert (report.added, report.id_map) == ({"tea": 10}, {0: 0, 1: 1, 2: 2, 3: 3, 4: 4, 5: 10, 6: 5})


def test_added_tokens_and_tags_keep_their_ids_also_in_stock(tmp_path):
    tokenizer = wordpiece()
    tokenizer.add_tokens(["xyz"])
    tokenizer.add_tags(["PER"])
    report = te.merge_vocab(tokenizer, ["<PER>", "xyz", "tea"])
    tokenizer.add_tokens(["late"])
    assert report.id_map == {0: 11, 1: 10, 2: 13}
    tokenizer.save_pretrained(tmp_path)
    for copy in (tokenizer, AutoTokenizer.from_pretrained(tmp_path), BertTokenizer.from_pretrained(tmp_path)):
        assert copy.encode("<PER>tea</PER> xyz late") == [2, 11, 13, 12, 10, 14, 3]


pieces = st.lists(st.builds(str.__add__, st.sampled_from(["", "##"]), st.text("abcÉ,中", max_size=3)), unique=True)


@settings(derandomize=True, deadline=None, max_examples=40)
@given(pieces, pieces, st.booleans())
def test_a_merge_keeps_ids_adds_nothing_twice_and_survives_saving(ours, theirs, tagged):
    tokenizer = wordpiece([*SPECIALS, *ours])
    if tagged:
        tokenizer.add_tags(["A"])
    before = tokenizer.get_vocab()
    report = te.merge_vocab(tokenizer, theirs)
    assert tokenizer.get_vocab() == before | report.added
    again = te.merge_vocab(tokenizer, theirs)
    assert (again.added, again.id_map, again.skipped) == ({}, report.id_map, report.skipped)

    texts = [piece.replace("##", "a") for piece in ours + theirs] + [""]
    with tempfile.TemporaryDirectory() as folder:
        tokenizer.save_pretrained(folder)
        for kind in (te.WordPieceTokenizer, BertTokenizer):
            loaded = kind.from_pretrained(folder)
            assert loaded.get_vocab() == tokenizer.get_vocab()
            assert loaded(texts)["input_ids"] == tokenizer(texts)["input_ids"]


@settings(derandomize=True, deadline=None, max_examples=60)
@given(st.sampled_from(["", "##"]), st.text("abÉé,#中 \x00한", max_size=3))
def test_a_piece_is_skipped_exactly_when_stock_could_not_match_it(prefix, body):
    piece = prefix + body
    stock = BertTokenizer(vocab={token: id for id, token in enumerate([*SPECIALS, "z", piece])})
    matches = piece in stock.tokenize(f"{piece} z{piece.removeprefix('##')}")
    assert (piece in te.merge_vocab(wordpiece([*SPECIALS, "z"]), [piece]).added) == matches


def test_each_new_row_is_the_mean_of_its_old_pieces():
    tokenizer, model = wordpiece(), masked_lm(10)
    old = table(model).clone()
    te.merge_vocab(tokenizer, ["unaff", "unaffable", "##affable", "tea"], model)
    means = torch.stack([old[ids].mean(0) for ids in ([5, 6], [5, 6, 7], [6, 7], [1])])
    assert torch.equal(table(model)[:10], old)
    torch.testing.assert_close(table(model)[10:], means)
    assert model(**tokenizer("unaffable", return_tensors="pt")).logits.shape == (1, 3, 14)


def test_tokens_added_without_the_model_get_rows_too():
    tokenizer, model = wordpiece(), masked_lm(10)
    tokenizer.add_tokens(["xyz"])
    te.merge_vocab(tokenizer, ["unaff"], model)
    assert len(table(model)) == 12
    torch.testing.assert_close(table(model)[11], table(model)[[5, 6]].mean(0))


@pytest.mark.parametrize("backbone", [False, True])
def test_our_own_models_grow_and_reload(backbone, tmp_path):
    tokenizer = wordpiece()
    tokenizer.add_tags(["A"])
    if backbone:
        masked_lm(10).save_pretrained(tmp_path / "backbone")
        model = te.TokEmbedModel.from_backbone(tmp_path / "backbone", tokenizer)
    else:
        model = te.TokEmbedModel(te.TokEmbedConfig.for_tokenizer(tokenizer, embedding_dim=8))
    te.merge_vocab(tokenizer, ["unaff"], model.eval())
    torch.testing.assert_close(table(model)[12], table(model)[[5, 6]].mean(0))
    model.save_pretrained(tmp_path / "grown")
    inputs = tokenizer("<A>unaff</A>", return_tensors="pt")
    assert inputs["input_ids"].tolist() == [[2, 10, 12, 11, 3]]
    assert torch.equal(AutoModel.from_pretrained(tmp_path / "grown")(**inputs)[0], model(**inputs)[0])


@pytest.mark.parametrize("options", [{}, {"unk_token": "<UNK>", "on_unknown": "unk"}])
def test_characters_merge_after_the_highest_id(options, tmp_path):
    tokenizer = te.CharacterTokenizer.train("cab", **options)
    tokenizer.add_tags(["A"])
    size, model = len(tokenizer), masked_lm(len(tokenizer))
    report = te.merge_vocab(tokenizer, ["😀", "a", "ab", " "], model)
    assert (report.added, list(report.skipped)) == ({"😀": size, " ": size + 1}, ["ab"])
    assert len(table(model)) == size + 2
    assert torch.equal(table(model)[size], table(model)[6]) == ("unk_token" in options)
    tokenizer.save_pretrained(tmp_path)
    for copy in (tokenizer, AutoTokenizer.from_pretrained(tmp_path)):
        assert copy.encode("<A>c 😀</A>") == [1, size - 2, 5, size + 1, size, size - 1]


@pytest.mark.parametrize(
    ("other", "rows", "error", "message"),
    [
        (["tea", None], 10, TypeError, "None"),
        ("no/such/file", 10, FileNotFoundError, "no/such/file"),
        (["tea"], 8, ValueError, "8 token embeddings"),
        (["tea"], 10, MemoryError, "out of memory"),
    ],
)
def test_a_failed_merge_changes_nothing(other, rows, error, message, monkeypatch):
    def out_of_memory(*args):
        raise MemoryError("out of memory")

    monkeypatch.setattr(grow, "_grown", out_of_memory)
    tokenizer, model = wordpiece(), masked_lm(rows)
    old = table(model).clone()
    with pytest.raises(error, match=message):
        te.merge_vocab(tokenizer, other, model)
    assert tokenizer.get_vocab() == te.Vocab(PIECES)
    assert (len(tokenizer), tokenizer.encode("tea")) == (10, [2, 1, 3])
    assert torch.equal(table(model), old)


def test_a_stock_tokenizer_is_refused_with_the_remedy():
    with pytest.raises(TypeError, match=r"BertTokenizer.*WordPieceTokenizer"):
        te.merge_vocab(BertTokenizer(), ["tea"])
