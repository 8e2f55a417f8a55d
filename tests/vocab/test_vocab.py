import copy
import json
import pickle

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from hf_tokembed import Vocab

vocabularies = st.lists(
    st.tuples(st.text("abc", max_size=2), st.integers(0, 40)), unique_by=(lambda e: e[0], lambda e: e[1])
).map(dict)


def read(tmp_path, content, name="vocab.txt", **options):
    path = tmp_path / name
    path.write_bytes(content if isinstance(content, bytes) else content.encode())
    return Vocab.from_file(path, **options)


def test_maps_both_ways_across_gaps():
    vocab = Vocab({"y": 9, "x": 5})
    assert list(vocab.items()) == [("x", 5), ("y", 9)]
    assert (len(vocab), vocab.size) == (2, 10)
    assert [vocab.token(id) for id in (5, np.int64(9), 6, -1, 10)] == ["x", "y", None, None, None]
    assert [Vocab(["a", "b"]).token(id) for id in (-1, 0, 1, 2)] == [None, "a", "b", None]


def test_is_immutable_and_apart_from_its_source():
    source = {"a": 0}
    vocab = Vocab(source)
    source["b"] = 1
    with pytest.raises(TypeError):
        vocab["b"] = 1
    assert vocab == {"a": 0}


def test_pickles_the_same_before_and_after_use():
    vocab = Vocab({"a": 0, "b": 3})
    before = pickle.dumps(vocab)
    vocab.token(3)
    assert pickle.dumps(vocab) == before
    assert pickle.loads(before) == copy.deepcopy(vocab) == vocab


def test_numpy_and_arrow_tokens_and_ids_become_plain():
    assert json.dumps(dict(Vocab({np.str_("a"): np.int32(2)}))) == '{"a": 2}'
    assert Vocab(np.array(["a", "b"])) == Vocab(pa.array(["a", "b"])) == {"a": 0, "b": 1}


@pytest.mark.parametrize(
    ("tokens", "error", "message"),
    [
        ({"a": 1, "b": 1}, ValueError, "'a' and 'b' share id 1"),
        ({"a": 0, "b": -1}, ValueError, "'b' has id -1"),
        ({"a": 2**24, "b": 0}, ValueError, "'a' has id 16777216"),
        ({"a": 1.0}, TypeError, "'a' has id 1.0"),
        ({"a": True}, TypeError, "'a' has id True"),
        (["a", None], TypeError, "id 1 is None"),
        (["a", ["b"]], TypeError, r"id 1 is \['b'\]"),
        (["a\ud83d"], ValueError, "surrogate"),
        ("vocab.txt", TypeError, "from_file"),
        ({"a", "b"}, TypeError, "sorted"),
        (pd.DataFrame({"token": ["a"]}), TypeError, "list of tokens"),
        (None, TypeError, "not None"),
    ],
)
def test_bad_entries_are_named(tokens, error, message):
    with pytest.raises(error, match=message):
        Vocab(tokens)


def test_merge_numbers_unseen_tokens_after_the_highest_id():
    merged = Vocab({"x": 5, "y": 9}).merge({"y": 5, "z": 6})
    assert merged == {"x": 5, "y": 9, "z": 10}
    assert merged.merge({"y": 5, "z": 6}) == merged
    assert Vocab().merge({"z": 6, "y": 5}) == {"y": 0, "z": 1}


@settings(derandomize=True, deadline=None)
@given(vocabularies, vocabularies)
def test_merge_keeps_every_id_and_adds_nothing_the_second_time(ours, theirs):
    merged = Vocab(ours).merge(theirs)
    unseen = sorted(theirs.keys() - ours.keys(), key=theirs.get)
    first = max(ours.values(), default=-1) + 1
    assert merged == ours | {token: first + place for place, token in enumerate(unseen)}
    assert merged.merge(theirs) == merged


TOKENS = ["[PAD]", "{", '"', " ", "\t", "\x85", "##\u2028", "\x0c", "é", "007"]
IDS = {token: id for id, token in enumerate(TOKENS)}
FORMS = {
    "lines": "\n".join(TOKENS),
    "ids": "\n".join(f"{token}\t{id}" for token, id in IDS.items()),
    "scores": "\n".join(f"{token}\t{-id / 2}" for token, id in IDS.items()),
    "vocab.json": json.dumps(IDS, indent=1, ensure_ascii=False),
    "tokenizer.json": json.dumps(
        {"added_tokens": [{"id": 9, "content": "007"}], "model": {"vocab": dict(list(IDS.items())[:9])}}, indent=1
    ),
}


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
@pytest.mark.parametrize("newline", ["\n", "\r\n", "\r"])
@pytest.mark.parametrize("ending", ["", "\n"])
def test_each_form_reads_the_same_however_it_is_saved(tmp_path, form, encoding, newline, ending):
    assert read(tmp_path, (FORMS[form] + ending).replace("\n", newline).encode(encoding)) == IDS


@pytest.mark.parametrize(
    ("content", "expected"),
    [
        ("a\nb\na\n", {"b": 1, "a": 2}),
        ("\0\na\nb\n", {"\0": 0, "a": 1, "b": 2}),
        ("a\n\nb\n", {"a": 0, "": 1, "b": 2}),
        ("a\r\n\r\nb\r\n", {"a": 0, "": 1, "b": 2}),
        ("a\r\nb\n\r\nc\n", {"a": 0, "b": 1, "\r": 2, "c": 3}),
        ("a \nb\t\n", {"a": 0, "b": 1}),
        ("a\n1,000\nb\n", {"a": 0, "1,000": 1, "b": 2}),
        ("a \na\n", {"a ": 0, "a": 1}),
        ("a\t0 \n\nc\t2\nb\t1\n", {"a": 0, "b": 1, "c": 2}),
        ("the\t9\nof\t4\nto\t4\n\n", {"the": 0, "of": 1, "to": 2}),
        ("a\t0\nb\t-1\n", {"a": 0, "b": 1}),
        ('{"model": 0, "vocab": 1}', {"model": 0, "vocab": 1}),
        ('{"model": {"vocab": [["a", 0.0], ["b", -1.5]]}}', {"a": 0, "b": 1}),
    ],
)
def test_untidy_files_keep_their_ids(tmp_path, content, expected):
    assert read(tmp_path, content) == expected


def test_whole_numbers_that_could_be_counts_need_a_format(tmp_path):
    content = "a\t0\nb\t70\nc\t5\n"
    with pytest.raises(ValueError, match=r"line 2 .*format='ids'.*format='scores'"):
        read(tmp_path, content)
    assert read(tmp_path, content, format="ids") == {"a": 0, "b": 70, "c": 5}
    assert read(tmp_path, content, format="scores") == {"a": 0, "b": 1, "c": 2}
    assert read(tmp_path, content, format="lines") == {"a\t0": 0, "b\t70": 1, "c\t5": 2}


@pytest.mark.parametrize(
    ("content", "options", "message"),
    [
        ("", {}, "empty"),
        (" \n", {"format": "ids"}, "empty"),
        ("a\t0\nb\n", {}, "line 2 is 'b'"),
        ("a\t0\n\t1\n", {}, "line 2 is '.t1'"),
        ("token,id\na,0\nb,1\n", {}, "line 2 is 'a,0'.* tab"),
        ("a;-1,5\nb;-2,5\n", {}, "line 2 is 'b;-2,5'.* tab"),
        ("the 90\nof 70\n", {}, "line 2 is 'of 70'.* tab"),
        ("token\tid\na\t0\n", {}, "line 1 is 'token"),
        ("a\t0\t-1.5\n", {}, "line 1 .* more than two columns"),
        ("a\t-1.5\n\nb\t-2.5\n", {}, "line 2 is blank"),
        ("a\t0\nb\t0\n", {"format": "ids"}, "line 2 gives 'b' id 0, but line 1"),
        ("a\t0\na\t1\n", {"format": "ids"}, "line 2 gives 'a' id 1, but line 1"),
        ("a\t0\nb\t1.5\n", {"format": "ids"}, "line 2 gives 'b' the id 1.5"),
        ("a\t0\nb\t1e30\n", {"format": "ids"}, "line 2"),
        ("a\ncafé\n".encode("cp1252"), {}, "line 2 .* UTF-8"),
        ("a\nb\n".encode("utf-16-le"), {}, "NUL"),
        ('{"a": 0,\n"b": }', {}, "line 2, column 6"),
        ('{"a": 0, "b": 0}', {}, "share id 0"),
        ('{"do_lower_case": true}', {}, "'do_lower_case' has id True"),
        ('{"model": {"type": "WordPiece"}}', {}, "model.vocab"),
    ],
)
def test_a_bad_file_is_named_with_its_line(tmp_path, content, options, message):
    with pytest.raises(ValueError, match=f"vocab.txt: .*{message}"):
        read(tmp_path, content, **options)


def test_a_missing_file_a_folder_and_an_unknown_format_are_errors(tmp_path):
    with pytest.raises(FileNotFoundError, match="absent"):
        Vocab.from_file(tmp_path / "absent")
    with pytest.raises(IsADirectoryError, match="folder"):
        Vocab.from_file(tmp_path)
    with pytest.raises(ValueError, match="format='csv'"):
        read(tmp_path, "a\n", format="csv")
