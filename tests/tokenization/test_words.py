"""The word rule, and where spans land, on every kind of tokenizer."""

import random
import unicodedata

import numpy as np
import pyarrow as pa
import pytest
import tokenizers
from tag_oracle import as_spans

import hf_tokembed as te
from hf_tokembed.tokenization.calls.call import encode_rows

NAMES = {
    "bert": "google-bert/bert-base-uncased",
    "xlm-r": "FacebookAI/xlm-roberta-base",
    "t5": "google-t5/t5-small",
    "modernbert": "answerdotai/ModernBERT-base",
    "smollm2": "HuggingFaceTB/SmolLM2-135M-Instruct",
}
TAGS = ["A", "br", "td"]
BIO = {"O": 0, "B-A": 1, "I-A": 2}


def one_word_of_bytes():
    """As in Llama's tokenizer the whole text is one word. Each byte is a token, so the rule alone finds the words."""
    vocab = {token: id for id, token in enumerate(["▁", *(f"<0x{byte:02X}>" for byte in range(256))])}
    backend = tokenizers.Tokenizer(tokenizers.models.BPE(vocab, [], byte_fallback=True))
    backend.pre_tokenizer = tokenizers.pre_tokenizers.Metaspace(prepend_scheme="first", split=False)
    return backend


@pytest.fixture(scope="module")
def loaded():
    return {
        name: te.load_tokenizer(source, tags=TAGS) for name, source in (NAMES | {"bytes": one_word_of_bytes()}).items()
    }


@pytest.fixture(params=[*NAMES, "bytes"])
def each(request, loaded):
    return loaded[request.param]


def table(tok, texts, splits_unspaced=True, **options):
    encoded = encode_rows(tok, texts, return_offsets_mapping=True, **options)
    return np.frombuffer(encoded.words(splits_unspaced), np.int64).reshape(-1, 5).tolist()


def words(tok, text, **options):
    return [text[start:end] for *_, start, end in table(tok, [text], **options)]


@pytest.mark.parametrize(
    "expected",
    [
        "Mira| |moved|  |to|\n\n|Lisbon",
        "Lisbon|,| |then| |(|Porto|)|.",
        "$|5|+|€|6|😀|😀|a|/|b",
        "3.14| |don't| |l’eau| |AT&T| |a@b.org| |x_1| |x-ray| |café-bar",
        "U.S|.| |-|a| |b|-| |c|-|-|d| |'|e|'",
        "Mira|'s| |BO|’S|,| |o'shea",
        "李|华|X1|は|カ|ー|ド|서|울|ab|ก|ลั|บ|ລ|ខ|က",
        "👍🏽|a\u0301\u0323b|❤\ufe0f|c| |\u0301d",
    ],
)
@pytest.mark.parametrize("form", ["NFC", "NFD"])
def test_the_rule(loaded, expected, form):
    expected = unicodedata.normalize(form, expected)
    text = expected.replace("|", "")
    characters = te.CharacterTokenizer.train(text)
    for tok in (loaded["bytes"], characters):
        assert words(tok, text) == [word for word in expected.split("|") if word.strip()]


def test_without_the_scripts_that_have_no_spaces(loaded):
    assert words(loaded["bytes"], "李华访问，서울 ab", splits_unspaced=False) == ["李华访问", "，", "서울", "ab"]


def test_word_ids_stay_stocks(loaded):
    assert loaded["xlm-r"]("Lisbon, (Porto)", add_special_tokens=False).word_ids() == [0, 0, 1, 1, 1, 1]


def test_markup_is_no_part_of_the_text_that_the_rule_reads(loaded):
    text = "<A>ab</A>c<A x='1'>-</A>d <A>e</A>,"
    for tag_tokens in (True, False):
        assert words(loaded["bytes"], text, tag_tokens=tag_tokens) == ["ab</A>c<A x='1'>-</A>d", "e", ","]


def test_words_are_whole_characters_however_the_text_is_stored_or_counted(each):
    rng = random.Random(0)
    parts = ["Chloé", "서울", "visited", "上海", "🦉", ",", "x-ray", " ", " ", "\n", "1843"]
    for _ in range(50):
        text = unicodedata.normalize("NFD", "".join(rng.choices(parts, k=8)))
        found = words(each, text)
        assert "".join("".join(found).split()) == "".join(text.split())
        assert "".join(unicodedata.normalize("NFC", word) for word in found) == unicodedata.normalize(
            "NFC", "".join(found)
        )
        assert table(each, pa.array([text])) == table(each, [text])
        assert [
            text.encode()[start:end].decode() for *_, start, end in table(each, [text], offset_unit="byte")
        ] == found


def test_labels_lie_on_the_first_token_of_each_word(each):
    text = "Mira's x-ray (1843), 上海 Chloe\u0301!"
    labels = each(text, label_spans=[], label2id=BIO, add_special_tokens=False)["labels"]
    starts = [first for _, first, *_ in table(each, [text])]
    labelled = [at for at, label in enumerate(labels) if label == 0]
    tokens = each.tokenize(text)
    assert [at for at in labelled if at in starts or tokens[at] != "Ġ"] == starts


def test_a_span_is_trimmed_of_whitespace(each):
    options = {"label2id": BIO, "label_all_tokens": True}
    found = each("a\n\nb c", label_spans=[(1, 5, "A")], **options)["labels"]
    assert found == each("a\n\nb c", label_spans=[(3, 4, "A")], **options)["labels"]


@pytest.mark.parametrize("name", ["xlm-r", "t5"])
@pytest.mark.parametrize("before", ["\x1b\x1b", "So</s>\x01\x02\x7f"])
def test_spans_land_right_after_control_characters_that_the_normaliser_drops(loaded, name, before):
    tok, text, start = loaded[name], f"{before}The firm is in Oslo", len(before) + 4
    span = (start, start + 4, "A")
    assert "<A> ▁firm </A>" in " ".join(tok.tokenize(text, char_spans=[span]))
    assert "<A> ▁firm </A>" in " ".join(tok.tokenize(text.replace("firm", "<A>firm</A>")))
    row = tok(text, label_spans=[span], label2id=BIO)
    assert [token for token, label in zip(row.tokens(), row["labels"], strict=True) if label > 0] == ["▁firm"]
    assert row.token_to_chars(row.tokens().index("▁firm")) == span[:2]
    assert row["input_ids"] == tok(text)["input_ids"]


def test_an_empty_tag_parts_the_text(loaded):
    tok = loaded["smollm2"]
    assert tok.decode(tok("Line one<br/>line two")["input_ids"]) == "Line one<br></br>line two"
    assert tok.decode(tok("Line oneline two", char_spans=[(8, 8, "br")])["input_ids"]) == "Line one<br></br>line two"
    assert tok("one <br/>line", tag_tokens=False)["input_ids"] == tok("one line")["input_ids"]


@pytest.mark.parametrize("tag_tokens", [True, False])
@pytest.mark.parametrize(
    "texts", [("cat", "s", "12", "34"), ("中", "国", "と", "う", "서", "울", "(a)", "(b)", ".", ".")]
)
def test_cells_never_run_together(each, tag_tokens, texts):
    cells = "".join(f"<td>{text}</td>" for text in texts)
    options = {"tag_tokens": tag_tokens, "add_special_tokens": False}
    assert words(each, cells, **options)[:2] == list(texts[:2])
    expected = [id for cell in texts for id in each.encode(cell, add_special_tokens=False)]
    text, spans = as_spans(cells)
    rows = each(cells, **options), each(text, char_spans=spans, **options)
    for row in (*rows, each([cells], is_split_into_words=True, **options)):
        assert [id for id in row["input_ids"] if id not in each.tag_ids["td"]] == expected
        assert row["input_ids"] == rows[0]["input_ids"]
        assert row.get("tag_spans") == rows[0].get("tag_spans")


@pytest.mark.parametrize(
    "markup",
    [
        "<A>中国</A><td>银行</td>",
        "<A>中</A><A>国</A>",
        "<td>a,</td><td><A> b</A></td>",
        "<A>서울</A><td>에서</td>",
        "<A>とう</A><td>Kyo</td>",
        "<A>$</A><td>12</td>",
        "<A>€</A><td>12</td>",
        "<A>Ada</A><td>'s</td>",
        "<A><td>Ada</td></A><A><A>®</A></A>",
    ],
)
def test_tags_that_touch_leave_the_tokens_as_they_are_unless_two_words_would_join(each, markup):
    text, spans = as_spans(markup)
    assert each.encode(markup, tag_tokens=False) == each.encode(text)
    assert each(text, char_spans=spans, tag_tokens=False)["input_ids"] == each.encode(text)


def test_cells_part_the_text_however_many_tags_lie_between_them(each):
    for markup in ("<A><td>é1</td></A><A><td>2</td></A>", "<td>é1<A></td>2</A>", "<td>中</td><td><A>国</A></td>"):
        cells = ("中", "国") if "中" in markup else ("é1", "2")
        expected = [id for cell in cells for id in each.encode(cell, add_special_tokens=False)]
        assert each.encode(markup, tag_tokens=False, add_special_tokens=False) == expected


def test_a_tag_that_opens_within_a_token_goes_before_it_even_at_its_last_line_break():
    vocab = {"a": 0, ":": 1, "\n": 2, ":\n": 3}
    tok = te.load_tokenizer(tokenizers.Tokenizer(tokenizers.models.BPE(vocab, [(":", "\n")])), tags=["A"])
    assert tok.tokenize("a:<A>\na</A>") == ["a", "<A>", ":\n", "a", "</A>"]  # as earlier folders were trained


def test_split_words_keep_their_numbers_and_offsets_where_a_tag_parts_one(loaded):
    row = loaded["smollm2"](["a", "one<br/>line", "b"], is_split_into_words=True, return_offsets_mapping=True)
    assert row.word_ids() == [0, 1, None, None, 1, 2]
    assert row["offset_mapping"][4] == (8, 12)
