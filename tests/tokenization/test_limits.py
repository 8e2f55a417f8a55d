"""Each limit in docs/reference/limits.md is refused within a memory cap, and awkward input below them works."""

import sys

import pyarrow as pa
import pytest
from children import cap_memory, in_child
from tokenizers import AddedToken

import hf_tokembed as te

GB = 10**9
WINDOWS = {"truncation": True, "return_overflowing_tokens": True}


def zeros(size):
    """An Arrow column of one long text, whose pages take no memory until they are written."""
    offsets = pa.array([0, size], pa.int64()).buffers()[1]
    return pa.Array.from_buffers(pa.large_string(), 1, [None, offsets, pa.py_buffer(bytes(size))])


REFUSALS = {
    "text": (lambda tok: tok(["un", "\0" * (2**29 + 1)]), "Row 1: the text has length 536870913, past the limit"),
    "Arrow text": (lambda tok: tok.encode_arrow(zeros(2**29 + 1)), "Row 0: the text has length 536870913"),
    "words": (lambda tok: tok(["a" * 2**20] * 2**12, is_split_into_words=True), "past the limit of 536870912"),
    "padded row": (lambda tok: tok("un", padding="max_length", max_length=2**31), "past the limit of 2147483647"),
    "padded row that would wrap": (lambda tok: tok("un", padding="max_length", max_length=2**32 + 8), "4294967304"),
    "padded row beyond 64 bits": (lambda tok: tok("un", padding="max_length", max_length=10**30), "past the limit"),
    "padding multiple": (lambda tok: tok("un", padding=True, pad_to_multiple_of=2**32), "past the limit"),
    "padded batch": (lambda tok: tok(["un " * 2**16, *[""] * 2**16], padding=True), "past the limit of 2147483647"),
    "pad": (lambda tok: tok.pad({"input_ids": [[5]] * 4}, "max_length", 2**29), "past the limit of 2147483647"),
    "Arrow offsets": (
        lambda tok: tok.encode_arrow("un", padding="max_length", max_length=2**30, return_offsets_mapping=True),
        "more than one Arrow list",
    ),
    "windows": (lambda tok: tok("." * 2**23, max_length=3, **WINDOWS), "more than 4194304 overflow windows"),
    "windows of a pair": (lambda tok: tok("." * 2**16, "." * 2**16, max_length=5, **WINDOWS), "4194304 overflow"),
    "tokens in windows": (lambda tok: tok("." * 2**18, max_length=2**17, stride=2**17 - 3, **WINDOWS), "2147483647"),
    "tokens in tagged windows": (
        lambda tok: tok(f"<b>{'.' * 2**21}</b>", max_length=2**20, stride=2**20 - 3, **WINDOWS),
        "past the limit of 2147483647",
    ),
    "tags in windows": (
        lambda tok: tok("<b>" * 2**15 + "." * 2**15 + "</b>" * 2**15, max_length=8, tag_tokens=False, **WINDOWS),
        "more than 33554432 tags",
    ),
    "targets in windows": (
        lambda tok: tok("." * 2**16, target_spans=[(0, 1)] * 2**13, max_length=10, **WINDOWS),
        "past the limit of 33554432",
    ),
    "tags deeper than a window": (
        lambda tok: tok("<b>" * 99 + "un" + "</b>" * 99, max_length=100, truncation=True),
        "no text token fits",
    ),
    "highest id": (lambda _: te.WordPieceTokenizer({"[UNK]": 0, "a": 2**24}), "Use ids from 0 to 16777215"),
    "no id left": (lambda _: te.WordPieceTokenizer({"[UNK]": 0, "a": 2**24 - 1}), "There is no id left"),
}


@pytest.fixture
def tok(tiny):
    tiny.add_tags(["b"])
    return tiny


@pytest.mark.unsanitized
@pytest.mark.skipif(sys.platform != "linux", reason="the memory cap needs Linux")
@pytest.mark.parametrize(("call", "message"), REFUSALS.values(), ids=REFUSALS)
def test_a_size_past_its_limit_is_refused_within_a_memory_cap(tok, call, message):
    error = in_child(lambda: (cap_memory(GB), call(tok)))
    assert isinstance(error, ValueError)
    assert message in str(error)


def test_the_highest_id_encodes_and_decodes():
    tok = te.WordPieceTokenizer({"[UNK]": 0, "[CLS]": 1, "[SEP]": 2, "[PAD]": 3, "[MASK]": 4, "a": 2**24 - 1})
    assert tok("a")["input_ids"] == [1, 2**24 - 1, 2]
    assert tok.decode([2**24 - 1]) == "a"


def test_truncation_reads_little_of_the_longest_text(tok):
    assert tok(["." * 2**29], truncation=True, max_length=4)["input_ids"] == [[2, 1, 1, 3]]


@pytest.mark.parametrize("unit", ["a", "\u0301", "\U0001d16d\U0001d165"])
def test_an_endless_word_is_one_unknown_token(tok, unit):
    word = "x" + unit * 200_000 + "x"
    encoded = tok(f"{word} un", return_offsets_mapping=True, add_special_tokens=False)
    assert encoded["input_ids"] == [1, 5]
    assert encoded["offset_mapping"] == [(0, len(word)), (len(word) + 1, len(word) + 3)]


@pytest.mark.parametrize("unit", ["<", "<b ", '<b x="', "<b x='\""])
def test_endless_broken_markup_stays_text(tok, unit):
    assert tok(unit * 100_000)["input_ids"] == tok(unit * 100_000, split_special_tokens=True)["input_ids"]


def test_tags_nest_to_any_depth(tok):
    depth, (opener, closer) = 200_000, tok.tag_ids["b"]
    text = "<b>" * depth + "un" + "</b>" * depth
    assert tok(text)["input_ids"] == [2, *[opener] * depth, 5, *[closer] * depth, 3]
    assert tok(text, tag_tokens=False)["tag_spans"] == [[1, 2, opener]] * depth


def test_a_row_of_millions_of_tokens_is_written_whole(tok):
    count, padding = 1_100_000, 1_200_000
    options = {"padding": "max_length", "max_length": count + padding, "add_special_tokens": False}
    expected = [5, 8] * (count // 2) + [0] * padding
    assert tok("un cafe " * (count // 2), **options)["input_ids"] == expected
    assert tok("un cafe " * (count // 2), return_tensors="np", **options)["input_ids"].tolist() == [expected]


def test_thousands_of_tags_and_special_tokens_keep_their_ids(tiny):
    names = [f"Tag{i}" for i in range(5000)]
    tok = te.WordPieceTokenizer(tiny.get_vocab(), extra_special_tokens=[f"[{name}]" for name in names])
    tok.add_tags(names)
    rows = tok([f"[{name}]" for name in names], char_spans=[[(0, 0, name.upper())] for name in names])
    assert rows["input_ids"] == [[2, *pair, 10 + i, 3] for i, pair in enumerate(tok.tag_ids.values())]
    assert rows.tokens(4999) == ["[CLS]", "<Tag4999>", "</Tag4999>", "[Tag4999]", "[SEP]"]


def test_a_long_text_cut_for_threads_leaves_made_up_spaces_with_their_token(tiny, tune):
    tune(block=1)
    tiny.add_tokens([AddedToken("«", lstrip=True, normalized=True)])
    text = "un中  «" * 20
    alone, in_batch = (tiny(texts, return_offsets_mapping=True)["offset_mapping"][0] for texts in ([text], [text, ""]))
    assert alone == in_batch
