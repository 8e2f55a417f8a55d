"""A vocabulary that cannot be meant is refused, and a file that goes unused is reported, with a remedy that works."""

import json
import shutil

import pytest
from transformers import AddedToken, AutoTokenizer, BertTokenizer

import hf_tokembed as te

pytestmark = pytest.mark.filterwarnings("error::UserWarning")

SPECIALS = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]"]
load = te.WordPieceTokenizer.from_pretrained


def write_lines(path, tokens):
    path.write_bytes("".join(f"{token}\n" for token in tokens).encode())
    return path


def test_special_tokens_of_another_spelling_are_named(tmp_path):
    file = write_lines(tmp_path / "vocab.txt", ["<pad>", "<s>", "</s>", "<unk>", "<mask>", "cat"])
    remedy = {"pad_token": "<pad>", "unk_token": "<unk>", "cls_token": "<s>", "sep_token": "</s>"}
    remedy["mask_token"] = "<mask>"
    for build in (lambda **s: load(tmp_path, **s), lambda **s: te.WordPieceTokenizer(vocab_file=file, **s)):
        with pytest.raises(ValueError, match=r"lacks \[PAD\], \[UNK\], \[CLS\], \[SEP\], \[MASK\]") as caught:
            build()
        assert ", ".join(f"{role}={token!r}" for role, token in remedy.items()) in str(caught.value)
        assert build(**remedy).encode("cat dog") == [1, 5, 3, 2]
        assert build(
            **dict(zip(("pad_token", "unk_token", "cls_token", "sep_token", "mask_token"), SPECIALS, strict=True))
        ).encode("cat dog") == [9, 5, 6, 7]


def test_a_special_token_that_is_only_absent_gets_a_new_id_unless_it_is_dropped(tmp_path):
    te.WordPieceTokenizer(SPECIALS[:4]).save_pretrained(tmp_path)
    assert len(te.WordPieceTokenizer(SPECIALS[:4], mask_token=None)) == 4
    assert len(te.WordPieceTokenizer(SPECIALS[:4], mask_token="[MASK]")) == len(load(tmp_path)) == 5


def test_a_sentencepiece_vocabulary_is_named_as_one(tmp_path):
    lines = ["<unk>\t0", "<s>\t0", "</s>\t0", "▁the\t-3.1", "s\t-3.5", "▁of\t-4.2"]
    with pytest.raises(ValueError, match="'▁the' carry the word marks of SentencePiece"):
        load(write_lines(tmp_path / "spm.vocab", lines))


@pytest.mark.parametrize("file", ["config.json", "tokenizer_config.json"])
@pytest.mark.parametrize(
    "tokens",
    [
        *(SPECIALS + words for words in (["▁the", "▁of"], ["한국", "서울"], ["北京", "上海"], ["paris", "Paris"])),
        [*SPECIALS[:4], "<mask>", "cat"],
    ],
)
def test_a_checkpoint_gives_stocks_ids_whatever_its_vocabulary_looks_like(tokens, file, tmp_path):
    write_lines(tmp_path / "vocab.txt", tokens)
    (tmp_path / file).write_text('{"model_type": "bert", "tokenizer_class": "BertTokenizer"}')
    with pytest.warns(UserWarning, match="read as AutoTokenizer reads it"):
        ours = te.load_tokenizer(tmp_path)
    text = f"{tokens[-1]} [MASK]"
    assert ours.encode(text) == AutoTokenizer.from_pretrained(tmp_path).encode(text)
    ours.save_pretrained(tmp_path / "ours")
    assert te.load_tokenizer(tmp_path / "ours").encode(text) == ours.encode(text)


@pytest.mark.parametrize(("lowers", "token"), [(True, "paris"), (False, "Paris")])
def test_a_cased_checkpoint_is_told_whether_to_lower_case_by_an_argument_or_its_config(lowers, token, tmp_path):
    write_lines(tmp_path / "vocab.txt", [*SPECIALS, "Paris", "paris"])
    (tmp_path / "config.json").write_text('{"model_type": "bert"}')
    with pytest.warns(UserWarning, match=r"do_lower_case=False.*tokenizer_config\.json"):
        te.load_tokenizer(tmp_path)
    assert te.load_tokenizer(tmp_path, do_lower_case=lowers).tokenize("Paris") == [token]
    (tmp_path / "tokenizer_config.json").write_text(json.dumps({"do_lower_case": lowers}))
    assert te.load_tokenizer(tmp_path).tokenize("Paris") == [token]


def test_special_and_unsplit_tokens_in_capitals_do_not_make_a_vocabulary_cased():
    assert te.WordPieceTokenizer.train(["a cat"], vocab_size=30, unk_token="UNK").tokenize("Cat x") == ["cat", "UNK"]
    assert te.WordPieceTokenizer([*SPECIALS, "DNA", "a"], never_split=["DNA"]).tokenize("A DNA") == ["a", "DNA"]


@pytest.mark.parametrize(
    ("words", "argument"),
    [
        (["ATCGAT", "TCGATC"], "do_lower_case"),
        (["Paris", "the", "cat"], "do_lower_case"),
        (["한국", "서울"], "strip_accents"),
        (["北京", "上海"], "tokenize_chinese_chars"),
    ],
)
def test_words_that_a_default_rules_out_are_refused(words, argument, tmp_path):
    write_lines(tmp_path / "vocab.txt", SPECIALS + words)
    with pytest.raises(ValueError, match=f"can never match.*Pass {argument}=False"):
        load(tmp_path)
    assert load(tmp_path, **{argument: False}).tokenize(words[0]) == words[:1]
    assert load(tmp_path, **{argument: True}).encode(words[0]) == BertTokenizer.from_pretrained(tmp_path).encode(
        words[0]
    )


def test_a_real_cased_vocabulary_is_refused_only_without_its_config():
    cased = load("google-bert/bert-base-cased")
    with pytest.raises(ValueError, match="do_lower_case=False"):
        te.WordPieceTokenizer(cased.get_vocab())


def test_a_real_uncased_vocabulary_needs_no_config(shared_bert):
    assert len(te.WordPieceTokenizer(shared_bert.get_vocab())) == len(shared_bert)


def test_words_are_no_vocabulary_for_characters():
    with pytest.raises(ValueError, match="'the' are more than one character"):
        te.CharacterTokenizer(["the", "cat", "a"])


@pytest.mark.parametrize("by_stock", [False, True])
@pytest.mark.parametrize(
    ("edit", "line"),
    [
        (lambda text: text + "dog\n", 11),
        (lambda text: text.replace("cafe", "dog"), 9),
        (lambda text: text.replace("中\n", ""), 10),
        (lambda text: "", 1),
    ],
)
def test_an_edit_to_a_saved_vocab_txt_is_reported(tiny, edit, line, by_stock, tmp_path):
    (BertTokenizer(tiny.get_vocab()) if by_stock else tiny).save_pretrained(tmp_path)
    (tmp_path / "vocab.txt").write_bytes(edit("".join(f"{token}\n" for token in tiny.vocab)).encode())
    with pytest.warns(UserWarning, match=rf"vocab\.txt and tokenizer\.json disagree at line {line},"):
        assert load(tmp_path).get_vocab() == tiny.get_vocab()


def test_a_vocab_txt_that_holds_the_same_tokens_is_not_reported(tmp_path):
    tok = te.WordPieceTokenizer([*SPECIALS, "a", "", "b ", "c\nd", "a", "\u2028"])
    tok.add_tags(["A"])
    te.merge_vocab(tok, ["e"])
    tok.add_tokens(["f"])
    tok.save_pretrained(tmp_path)
    file = tmp_path / "vocab.txt"
    assert load(tmp_path).get_vocab() == tok.get_vocab()
    text = file.read_bytes().decode() + "\n"
    for encoding, end in (("utf-8-sig", "\r\n"), ("utf-16", "\r")):
        file.write_text(text, encoding, newline=end)
        assert load(tmp_path).get_vocab() == tok.get_vocab()
    file.unlink()
    assert load(tmp_path).get_vocab() == tok.get_vocab()


def test_an_edit_to_a_saved_vocab_json_is_reported(tmp_path):
    te.CharacterTokenizer.train("ab").save_pretrained(tmp_path)
    assert len(te.CharacterTokenizer.from_pretrained(tmp_path)) == 5
    file = tmp_path / "vocab.json"
    file.write_text(json.dumps(json.loads(file.read_text()) | {"c": 5}))
    with pytest.warns(UserWarning, match=r"vocab\.json and tokenizer\.json disagree"):
        assert len(te.CharacterTokenizer.from_pretrained(tmp_path)) == 5


@pytest.mark.parametrize("tokens", [["▁the", "▁of"], ["Ġthe", "ing"], ["un@@", "able"], ["the</w>", "th"]])
def test_merging_the_marks_of_another_scheme_is_refused(tiny, tokens):
    with pytest.raises(ValueError, match=f"'{tokens[0]}' carry the word marks of .*another scheme"):
        te.merge_vocab(tiny, tokens)


def test_a_stray_mark_is_ordinary_text(tiny):
    assert len(te.merge_vocab(tiny, ["▁", "▁▁", "▁x", "##x", "x"]).added) == 5


def test_a_tokenizer_json_alone_says_that_it_has_lost_its_tags(tiny, tmp_path):
    tiny.add_tags(["PER", "LOC"])
    tiny.save_pretrained(tmp_path / "saved")
    file = tmp_path / "saved" / "tokenizer.json"
    shutil.copy(file, tmp_path)
    for build in (
        lambda: load(tmp_path / "tokenizer.json"),
        lambda: load(tmp_path),
        lambda: te.WordPieceTokenizer(tokenizer_file=file),
        lambda: te.WordPieceTokenizer.from_json(file.read_bytes()),
    ):
        with pytest.warns(UserWarning, match=r"whole folder, or call add_tags\(\['PER', 'LOC'\]\)"):
            alone = build()
        alone.add_tags(["PER", "LOC"])
        assert alone.tag_ids == load(file.parent).tag_ids == load(file).tag_ids == tiny.tag_ids


def test_added_tokens_that_look_like_tags_are_not_taken_for_lost_ones(tiny, tmp_path):
    tiny.add_tokens(["<b>", "</b>"])
    tiny.add_tokens(["<e1>", "</e1>"], special_tokens=True)
    assert te.WordPieceTokenizer.from_json(tiny.backend_tokenizer.to_str()).tag_ids == {}
    stock = BertTokenizer(dict(zip(SPECIALS, range(5), strict=True)))
    stock.add_tokens([AddedToken(token, normalized=False) for token in ("<i>", "</i>")])
    stock.save_pretrained(tmp_path)
    assert load(tmp_path).tag_ids == {}
