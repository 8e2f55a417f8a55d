"""Segments, label spans, word labels and target spans, by worked values and against plain references."""

import copy
import json
import random

import numpy as np
import pyarrow as pa
import pytest
from datasets import Dataset
from tag_oracle import WORDS, plain_word_starts

import hf_tokembed as te
from hf_tokembed.errors import Option, RowError, RowValueError
from hf_tokembed.tokenization.calls.call import encode_rows

ADA = "Ada Lovelace met Bo"
BIO = {"O": 0, "B-PER": 1, "I-PER": 2}
BIOES = {"O": 0} | {f"{p}-{name}": 1 + 4 * n + i for n, name in enumerate("XY") for i, p in enumerate("BIES")}
THREE = ["a b", "c d e f g h", "i"]
KINDS = ["google-bert/bert-base-uncased", "FacebookAI/roberta-base", "openai-community/gpt2", "google-t5/t5-small"]


@pytest.fixture(scope="module")
def loaded():
    return {name: te.load_tokenizer(name, tags=["PER"]) for name in KINDS}


@pytest.fixture
def tok(loaded):
    return loaded[KINDS[0]]


@pytest.fixture(params=KINDS)
def each(request, loaded):
    return loaded[request.param]


def test_truncation_takes_from_the_longest_segment(tok):
    row = tok(segments=THREE, truncation=True, max_length=10)
    assert " ".join(row.tokens()) == "[CLS] a b [SEP] c d e [SEP] i [SEP]"
    assert row["segment_ids"] == [0, 0, 0, 0, 1, 1, 1, 1, 2, 2]
    assert row["token_type_ids"] == [0, 0, 0, 0, 1, 1, 1, 1, 1, 1]
    assert row.sequence_ids() == [None, 0, 0, None, 1, 1, 1, None, 2, None]
    assert (row.n_sequences, row.char_to_token(0, sequence_index=2)) == (3, 8)


@pytest.mark.parametrize("index", [1, -2])
def test_windows_move_over_the_segment_that_is_cut(tok, index):
    rows = tok(segments=THREE, cut_segment=index, max_length=10, return_overflowing_tokens=True)
    assert tok.batch_decode(rows["input_ids"]) == [f"[CLS] a b [SEP] {w} [SEP] i [SEP]" for w in ("c d e", "f g h")]


def test_the_pairs_middle_is_repeated(loaded):
    row = loaded[KINDS[1]](segments=["a", "b", "c"])
    assert " ".join(row.tokens()) == "<s> a </s> </s> b </s> </s> c </s>"
    assert row["segment_ids"] == [0, 0, 0, 0, 1, 1, 1, 2, 2]


def test_a_batch_of_segments_may_be_ragged_and_in_arrow(tok):
    batch = [THREE, ["x"], ["y", ""]]
    rows = tok(segments=batch, padding=True, padding_side="left", return_tensors="np")
    assert rows["segment_ids"][2].tolist() == [0] * 12 + [1]
    assert tok.encode_arrow(segments=pa.array([["z"], *batch])[1:]).to_pydict() == dict(tok(segments=batch))
    words = tok(segments=[["a", "b"], ["c"], []], is_split_into_words=True)
    assert words["segment_ids"] == [0, 0, 0, 0, 1, 1, 2]


def test_a_written_separator_counts_from_the_start_of_the_text(tok):
    rows = tok("a [SEP] b c [SEP] d", return_segment_ids=True, max_length=5, return_overflowing_tokens=True)
    assert rows["segment_ids"] == [[0, 0, 0, 1, 1], [1, 1, 1, 2, 2]]
    assert tok("a [SEP] b", "c", return_segment_ids=True)["segment_ids"] == [0, 0, 0, 1, 1, 2, 2]
    assert tok(segments=["a [SEP] b", "c"])["segment_ids"] == [0, 0, 0, 1, 1, 2, 2]


@pytest.mark.parametrize("side", ["right", "left"])
@pytest.mark.parametrize(("name", "separator", "width"), [(0, "[SEP]", 1), (1, "</s>", 2), (3, "</s>", 1)])
def test_segment_ids_count_the_separators_among_the_ids(loaded, name, separator, width, side):
    tok, rng = copy.copy(loaded[KINDS[name]]), random.Random(4)
    tok.truncation_side = side
    words = ["a ", "b ", "<PER>c d</PER>", separator, separator]
    for _ in range(100):
        texts = ["".join(rng.choices(words, k=rng.randint(1, 9))) for _ in range(rng.randint(1, 3))]
        options = {"return_segment_ids": True, "truncation": True, "max_length": rng.randint(21, 30)}
        row = tok(segments=texts, **options)
        is_separator = np.array(row["input_ids"]) == tok.convert_tokens_to_ids(separator)
        assert row["segment_ids"] == ((is_separator.cumsum() - is_separator) // width).tolist()
        assert len(texts) == 3 or dict(tok(*texts, **options)) == dict(row)


def test_a_text_that_no_separator_parts_from_the_last_still_starts_a_segment(loaded):
    assert loaded[KINDS[2]]("a b", "c", return_segment_ids=True)["segment_ids"] == [0, 0, 1]
    assert loaded[KINDS[1]](segments=["a", "b", "c"], add_special_tokens=False)["segment_ids"] == [0, 1, 2]


def test_windows_in_step_are_linear_in_the_text(tok):
    options = {"truncation": True, "return_overflowing_tokens": True, "in_step": True}
    rows = encode_rows(tok, segments=["a b c d e", "f g h", "i"], max_length=9, **options).lists(["input_ids"], list)
    assert tok.batch_decode(rows["input_ids"], skip_special_tokens=True) == ["a b f g i", "c d h i", "e h i"]
    assert len(encode_rows(tok, segments=["a b c d"] * 20, max_length=61, **options)) == 2
    rows = encode_rows(tok, segments=["a b [SEP] c", "d"], max_length=6, **options).lists(["segment_ids"], list)
    assert rows["segment_ids"] == [[0, 0, 0, 0, 2, 2], [0, 0, 1, 1, 2, 2]]


def random_text(rng, most=12):
    return "".join(rng.choice(WORDS) + rng.choice(["", " ", " ", " ", "  "]) for _ in range(rng.randint(0, most)))


def plain_segments(tok, texts, max_length):
    """The ids and the segments of a row, from a pair's special tokens and by dropping one token at a time."""
    pair = tok("a", "b")
    where = [at for at, text in enumerate(pair.sequence_ids()) if text is not None]
    first_end = max(at for at in where if pair.sequence_ids()[at] == 0) + 1
    second = pair.sequence_ids().index(1)
    ids = pair["input_ids"]
    head, middle, tail = ids[: where[0]], ids[first_end:second], ids[where[-1] + 1 :]
    pieces = tok(texts, add_special_tokens=False)["input_ids"]
    whole = [len(piece) for piece in pieces]
    while sum(map(len, pieces)) + len(head + middle * (len(texts) - 1) + tail) > max_length:
        pieces[max(range(len(texts)), key=lambda i: (len(pieces[i]), -whole[i], -i))].pop()
    parts = [(head if i == 0 else []) + p + (middle if i + 1 < len(texts) else tail) for i, p in enumerate(pieces)]
    return [id for part in parts for id in part], [i for i, part in enumerate(parts) for _ in part]


def test_segments_equal_a_plain_reference(each):
    rng = random.Random(2)
    for _ in range(150):
        texts, max_length = [random_text(rng) for _ in range(rng.randint(1, 5))], rng.randint(10, 60)
        row = each(segments=texts, truncation=True, max_length=max_length)
        assert (row["input_ids"], row["segment_ids"]) == plain_segments(each, texts, max_length)
        if len(texts) == 2 and texts[1]:
            assert row["input_ids"] == each(*texts, truncation=True, max_length=max_length)["input_ids"]


def test_without_a_segment_to_cut_windows_lose_no_token(tok):
    rows = tok(segments=["a b c", "d e f", "g"], max_length=9, truncation=True, return_overflowing_tokens=True)
    found = tok.batch_decode(rows["input_ids"], skip_special_tokens=True)
    assert found == ["a b d e g", "a b f g", "c d e g", "c f g"]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"segments": [["a"], []]}, "Row 1: there is no text"),
        ({"segments": [["a"], ["b", "c"], ["d", None]]}, "Row 2: expected a string"),
        ({"segments": [["a"], "b"]}, "Row 1: segments holds 'b'"),
        ({"segments": "a"}, "segments is the string"),
        ({"segments": ["a"], "text": "b"}, "one or the other"),
        ({"segments": THREE, "cut_segment": 3}, "cut_segment=3 is not one of its 3 texts"),
        ({"segments": THREE, "cut_segment": 0, "max_length": 10}, "other texts fill.*leave out cut_segment"),
        ({"segments": THREE, "cut_segment": 0, "truncation": False}, "leave out truncation=False"),
    ],
)
def test_bad_segments_are_refused(tok, arguments, message):
    with pytest.raises((TypeError, ValueError), match=message):
        tok(**arguments)


# The span reader


@pytest.mark.parametrize(
    "spans",
    [
        [(0, 12, "PER"), [17, 19, "PER", 0]],
        [{"start": 0, "end": 12, "label": "PER"}, {"start": 17, "end": 19, "labels": ["PER"], "segment": None}],
        [{"id": 7, "start_offset": start, "end_offset": end, "label": "PER"} for start, end in [(0, 12), (17, 19)]],
        {"start": [0, 17], "end": [12, 19], "label": ["PER", "PER"]},
        {"entities": [(0, 12, "PER"), (np.int64(17), 19, "PER")]},
        {"entities": None, "ents": [(0, 12, "PER"), (17, 19, "PER")]},
        {"entities": [], "start": [0, 17], "end": [12, 19], "label": ["PER", "PER"], "segment": None},
        {"entities": {"start": [0, 17], "end": [12, 19], "label": ["PER", "PER"]}, "label": "news"},
    ],
)
def test_every_way_to_write_spans_reads_alike(tok, spans, tmp_path):
    path = tmp_path / "spans.jsonl"
    path.write_text(json.dumps({"spans": spans}, default=int))
    column = Dataset.from_json(str(path), cache_dir=str(tmp_path)).data["spans"]
    for name in ("char_spans", "label_spans", "target_spans"):
        options = {"label2id": BIO | {"PER": 3}}
        expected = dict(tok([ADA], **{name: [[(0, 12, "PER"), (17, 19, "PER")]]}, **options))
        assert dict(tok([ADA], **{name: [spans]}, **options)) == expected
        assert tok.encode_arrow([ADA], **{name: column}, **options).to_pydict() == expected


RECORDS = [{"start": 0, "end": 12, "label": "PER"}, {"start": 17, "end": 19, "label": "PER"}]


@pytest.mark.parametrize(
    "spans",
    [
        pa.array(RECORDS),
        pa.chunked_array([RECORDS[:1], RECORDS[1:]]),
        pa.scalar(RECORDS),
        pa.scalar({"ents": RECORDS}),
        pa.array(map(json.dumps, RECORDS), pa.json_()),
        {"entities": np.array(RECORDS)},
    ],
    ids=lambda spans: type(spans).__name__,
)
def test_one_rows_spans_may_be_in_arrow_or_numpy(tok, spans):
    expected = tok("<PER>Ada Lovelace</PER> met <PER>Bo</PER>")["input_ids"]
    assert tok(ADA, char_spans=spans)["input_ids"] == expected
    assert tok([ADA], char_spans=[spans])["input_ids"] == [expected]


@pytest.mark.parametrize("nothing", ["", " ", pa.scalar(None), {"start": None, "end": None}, {"entities": None}])
def test_an_empty_cell_holds_no_spans(tok, nothing):
    assert tok(["Bo"], label_spans=[nothing], label2id=BIO)["labels"] == [[-100, 0, -100]]


@pytest.mark.parametrize(
    "rows",
    [
        [[], {"entities": RECORDS[:1], "ents": RECORDS[1:]}],
        [[], {"entities": RECORDS, "start": [13], "end": [16], "label": ["PER"]}],
        [[], {"start": [0, 4, 17], "end": [3, 12, 19], "label": "PER"}],
        [[], {"entities": 0}],
        [[], [(0, 3, "PER", "")]],
        [[], "[" * 100_000],
        pa.array(["[]", "[[0, 3"], pa.json_()),
    ],
    ids=range(7),
)
def test_a_row_with_two_readings_or_none_is_refused(tok, rows):
    with pytest.raises(RowError, match="Row 1: target_spans holds"):
        tok([ADA, ADA], target_spans=rows, label2id=dict.fromkeys(["PER", *"PER"], 0))


def test_a_span_with_a_negative_start_is_not_called_a_word(tok):
    with pytest.raises(RowValueError, match=r"the label 'X' of the span \(-1, 3\)"):
        tok(ADA, char_spans=[(-1, 3, "X")])


def test_a_label_may_hold_spaces_and_slashes(bert):
    spans = [(0, 3, "given name/nickname")]
    assert bert("Ada", label_spans=spans, label2id={"O": 0, "B-given name/nickname": 5})["labels"] == [-100, 5, -100]
    with pytest.raises(ValueError, match=r"add_tags\('given_name_nickname'\)"):
        bert("Ada", char_spans=spans)
    bert.add_tags("given_name_nickname")
    assert bert("Ada", char_spans=spans).tokens()[1] == "<given_name_nickname>"


def test_spans_may_lie_in_any_text(each):
    row = each(segments=["a", "b", "x Bo"], char_spans=[(2, 4, "PER", 2)], target_spans=[(2, 4, None, 2), (0, 1)])
    (start, end), (first, _) = row["target_spans"]
    assert each.decode(row["input_ids"][start - 1 : end + 1]).replace(" ", "").lower() == "<per>bo</per>"
    assert row.sequence_ids()[first] == 0
    assert each("a", "Bo", char_spans=[(0, 2, "PER", 1)])["input_ids"] == each("a", "<PER>Bo</PER>")["input_ids"]


@pytest.mark.parametrize("name", ["char_spans", "label_spans", "target_spans"])
@pytest.mark.parametrize(
    ("span", "message"),
    [
        ((0, 20, "PER"), r"\(0, 20, PER\) does not lie in its text.* <= 19"),
        ((3, 0, "PER"), r"\(3, 0, PER\) does not lie"),
        ((0, 3, "PER", 1), "lies in text 1, but the last is 0"),
        ((0, 3, "ORG"), r"'ORG' of the span \(0, 3\) is not (in label2id|a declared tag)"),
        ((0.5, 3, "PER"), "integer positions"),
        ((0,), "integer positions"),
        ((0, 3, "PER", "Ada"), "as a fourth item the number of the text"),
        ((0, 3, "PER", 0.97), "as a fourth item the number of the text"),
        ({"start": 0, "end": 3, "labels": ["PER", "PER"]}, "one label"),
    ],
)
def test_a_bad_span_is_an_error_with_its_row(each, name, span, message):
    with pytest.raises(RowError, match=message) as caught:
        each([ADA, ADA], **{name: [[], [span]]}, label2id=BIO | {"PER": 3})
    assert caught.value.row == 1


# Labels


def test_only_a_words_first_piece_is_labelled(tok):
    options = {"label_spans": [(0, 12, "PER"), (17, 19, "PER")], "label2id": BIO}
    assert tok(ADA, **options)["labels"] == [-100, 1, 2, -100, 0, 1, -100]
    assert tok(ADA, **options, label_all_tokens=True)["labels"] == [-100, 1, 2, 2, 0, 1, -100]
    assert tok(ADA, **options, char_spans=[(4, 12, "PER")])["labels"] == [-100, 1, -100, 2, -100, -100, 0, 1, -100]


def test_a_span_whose_label_has_a_prefix_starts_one_entity(tok):
    def labels(*spans, label2id=BIO):
        return tok(ADA, label_spans=spans, label2id=label2id, label_all_tokens=True)["labels"][1:5]

    assert labels((0, 12, "B-PER")) == labels((0, 3, "B-PER"), (4, 12, "I-PER")) == [1, 2, 2, 0]
    assert labels((0, 3, "I-PER"), (4, 12, "B-PER"), (13, 16, "O")) == [2, 1, 2, 0]
    assert labels((0, 12, "E-MAIL"), label2id={"O": 0, "E-MAIL": 1}) == [1, 1, 1, 0]


def test_a_scheme_that_marks_only_ends_keeps_entities_of_one_word_apart(tok):
    spans, label2id = [(0, 3, "PER"), (13, 16, "PER")], {"O": 0, "I-PER": 1, "E-PER": 2}
    assert tok(ADA, label_spans=spans, label2id=label2id)["labels"][1:5] == [2, 0, -100, 2]


def test_a_type_that_only_looks_prefixed_is_on_each_of_its_tokens(tok):
    options = {"label2id": {"O": 0, "E-MAIL": 1, "MAIL": 2}, "label_all_tokens": True}
    assert tok(ADA, label_spans=[(0, 12, "E-MAIL")], **options)["labels"][1:5] == [1, 1, 1, 0]
    assert tok(ADA, label_spans=[(0, 12, "MAIL")], **options)["labels"][1:5] == [2, 2, 2, 0]
    assert tok(["Lovelace"], is_split_into_words=True, word_labels=["E-MAIL"], **options)["labels"][1:-1] == [1, 1]


def test_a_piece_at_a_spans_edge_counts_as_a_first_piece(tok):
    assert tok("Lovelace", label_spans=[(0, 4, "PER")], label2id=BIO)["labels"] == [-100, 1, 0, -100]
    assert tok("Lovelace", label_spans=[(4, 8, "PER")], label2id=BIO)["labels"] == [-100, 0, 1, -100]


def test_label_spans_count_characters_whatever_the_offsets_count(each):
    options = {"label_spans": [(7, 9, "PER")], "label2id": BIO}
    assert each("é 中国 é Bo x", **options, offset_unit="byte")["labels"] == each("é 中国 é Bo x", **options)["labels"]


def test_overlapping_spans_are_an_error_unless_the_longest_is_to_win(tok):
    options = {"label_spans": [(0, 3, "PER"), (0, 12, "PER"), (4, 12, "PER")], "label2id": BIO}
    with pytest.raises(RowValueError, match=r"\(0, 3, PER\) and \(0, 12, PER\) overlap.*on_overlap='longest'"):
        tok(ADA, **options)
    assert tok(ADA, **options, on_overlap="longest")["labels"] == [-100, 1, 2, -100, 0, 0, -100]


@pytest.mark.parametrize("name", ["label_spans", "target_spans"])
@pytest.mark.parametrize("span", [(3, 4, "PER"), (5, 5, "PER")])
def test_a_span_with_no_token_is_refused(each, name, span):
    with pytest.raises(RowValueError, match=r"Row 1: the \w+ span \(\d, \d, PER\) covers no token"):
        each([ADA, ADA], **{name: [[], [span]]}, label2id=BIO | {"PER": 3})


def test_a_label_span_whose_only_token_is_taken_is_refused_unless_spans_may_be_dropped(tok):
    options = {"label_spans": [[], [(0, 1, "PER"), (1, 3, "PER")]], "label2id": BIO}
    with pytest.raises(RowValueError, match=r"Row 1: the label span \(1, 3, PER\) lies within.*on_overlap='longest'"):
        tok([ADA, ADA], **options)
    assert tok([ADA, ADA], **options, on_overlap="longest")["labels"][1] == [-100, 1, 0, -100, 0, 0, -100]


@pytest.mark.parametrize("name", ["char_spans", "label_spans", "target_spans"])
def test_a_span_past_the_first_of_two_texts_is_told_how_to_name_the_second(each, name):
    with pytest.raises(RowValueError, match=r'does not lie in its text.*"segment"'):
        each("Who", ADA, **{name: [(4, 12, "PER")]}, label2id=BIO | {"PER": 3})


def test_m_marks_the_inside_of_a_span(tok):
    label2id = {"O": 0, "B-X": 1, "M-X": 2, "E-X": 3, "S-X": 4}
    assert tok("a b c d", label_spans=[(0, 5, "X"), (6, 7, "X")], label2id=label2id)["labels"][1:-1] == [1, 2, 3, 4]
    options = {"is_split_into_words": True, "label2id": label2id, "label_all_tokens": True}
    assert tok(["Lovelace"] * 3, word_labels=["B-X", "M-X", "E-X"], **options)["labels"][1:-1] == [1, 2, 2, 2, 3, 2]


def test_a_scheme_that_lacks_a_needed_label_is_refused(tok):
    with pytest.raises(ValueError, match='needs label2id with an "O"'):
        tok(ADA, label_spans=[])
    with pytest.raises(RowValueError, match="later tokens of PER need an I- label"):
        tok(ADA, label_spans=[(0, 12, "PER")], label2id={"O": 0, "B-PER": 1})


def plain_labels(text, row, spans, all_tokens):
    """BIOES for spans that start and end where tokens do, one token at a time."""
    words, offsets = row.word_ids(), row["offset_mapping"]
    starts_word = plain_word_starts(text, offsets, words)
    inked = [(end - len(text[start:end].lstrip()), end) for start, end in offsets]
    owner = [next((s for s in spans if a < b and a < s[1] and b > s[0]), None) for a, b in inked]
    for span in spans:
        inside = [at for at, found in enumerate(owner) if found == span]
        first = inside[0]
        while first and words[first - 1] == words[first] and inked[first - 1][0] == inked[first - 1][1]:
            first -= 1
        owner[first : inside[-1] + 1] = [span] * (inside[-1] + 1 - first)
    heads = [starts_word[at] or owner[at] != owner[at - 1] for at in range(len(words))]
    labels = []
    for at, span in enumerate(owner):
        starts = [i for i, found in enumerate(owner) if found == span and heads[i]]
        prefix = "S" if starts == [at] else "B" if at == starts[0] else "E" if at == starts[-1] else "I"
        labels.append(BIOES[f"{prefix}-{span[2]}" if span else "O"] if heads[at] or all_tokens else -100)
    return labels


def random_spans(rng, text, row):
    """Spans that lie apart, and share no token."""
    offsets = [(end - len(text[start:end].lstrip()), end) for start, end in row["offset_mapping"]]
    spans, done = [], 0
    for at, (start, end) in enumerate(offsets):
        if done <= start < end and rng.random() < 0.3:
            done = max(end for _, end in offsets[at : at + rng.randint(1, 5)])
            done = max(end for first, end in offsets if first < done)
            spans.append((start, done, rng.choice("XY")))
    return rng.sample(spans, len(spans))


def test_labels_and_targets_equal_a_plain_reference_in_every_window(each):
    rng, windows = random.Random(3), 0
    for _ in range(150):
        text, all_tokens = random_text(rng, 25), rng.random() < 0.3
        whole = each(text, add_special_tokens=False, return_offsets_mapping=True)
        spans = random_spans(rng, text, whole)
        options = {"label_spans": spans, "label2id": BIOES | {"X": 0, "Y": 1}, "label_all_tokens": all_tokens}
        options |= {"target_spans": spans}
        found = each(text, add_special_tokens=False, **options)
        expected = plain_labels(text, whole, spans, all_tokens)
        assert found["labels"] == expected, (text, spans)
        for (start, end, _), (first, last) in zip(spans, found["target_spans"], strict=False):
            under = [
                at for at, (a, b) in enumerate(whole["offset_mapping"]) if text[max(a, start) : min(b, end)].strip()
            ]
            assert (first, last) == (under[0], under[-1] + 1)

        windowing = {"max_length": 12, "stride": 2, "truncation": True, "return_overflowing_tokens": True}
        rows = each(text, **windowing, **options)
        indices = encode_rows(each, text, **windowing, **options).lists(["token_index"], list)["token_index"]
        begins = [min((at for at in window if at is not None and at >= 0), default=0) for window in indices]
        for index, (labels, begin) in enumerate(zip(rows["labels"], begins, strict=True)):
            inside = [at for at, number in enumerate(rows.sequence_ids(index)) if number == 0]
            assert [labels[at] for at in inside] == expected[begin : begin + len(inside)]
            assert labels.count(-100) - [labels[at] for at in inside].count(-100) == len(labels) - len(inside)
            for at, (first, last) in enumerate(found["target_spans"][: len(spans)]):
                held = begin <= first and last <= begin + len(inside)
                shift = inside[0] - begin
                assert rows["target_spans"][index][at] == ([first + shift, last + shift] if held else [-1, -1])
                assert rows["span_labels"][index][at] == ("XY".index(spans[at][2]) if held else -100)
            windows += 1
    assert windows > 250


@pytest.mark.parametrize("labels", [["B-PER", "I-PER", "O", "B-PER"], [1, 2, 0, 1], np.array([1, 2, 0, 1])])
def test_word_labels_do_for_words_what_label_spans_do_for_text(tok, labels):
    options = {"is_split_into_words": True, "word_labels": labels, "label2id": BIO}
    assert tok(ADA.split(), **options)["labels"] == [-100, 1, 2, -100, 0, 1, -100]
    words = ["Lovelace", "x", "Lovelace", "Bo"]
    assert tok(words, **options, label_all_tokens=True)["labels"] == [-100, 1, 2, 2, 0, 0, 1, -100]


def test_bad_word_labels_are_refused_or_reported(tok):
    with pytest.raises(RowValueError, match="Row 1: there are 2 words but 1 word_labels"):
        tok([["a"], ["b", "c"]], is_split_into_words=True, word_labels=[[0], [0]])
    with pytest.raises(RowValueError, match=r"Row 1: the label 'B-ORG' of word 1 is not in label2id"):
        tok([["a"], ["b", "c"]], is_split_into_words=True, word_labels=[["O"], ["O", "B-ORG"]], label2id=BIO)
    with pytest.raises(ValueError, match="needs is_split_into_words=True"):
        tok("a", word_labels=[0])
    with pytest.raises(RowValueError, match="word 0 gives no token, so its label B-PER would be lost"):
        tok(["\u200b", "a"], is_split_into_words=True, word_labels=["B-PER", "I-PER"], label2id=BIO)
    row = tok(["a", "\u200b"], is_split_into_words=True, word_labels=["B-PER", "I-PER"], label2id=BIO)
    assert row["labels"] == [-100, 1, -100]


def test_a_bare_id_is_never_dropped_with_a_word_that_gives_no_token(tok):
    words, options = ["a", "\u200b", "b"], {"is_split_into_words": True}
    with pytest.raises(RowValueError, match=r"word 1 gives no token, so its label 0 would be lost.*label2id"):
        tok(words, word_labels=[1, 0, 1], **options)
    assert tok(words, word_labels=[1, 0, 1], label2id=BIO, **options)["labels"] == [-100, 1, 1, -100]
    assert tok(words, word_labels=[1, -100, 1], **options)["labels"] == [-100, 1, 1, -100]


# Targets


def test_target_spans_keep_their_order(tok):
    spans = [(17, 19), (0, 12), (0, 3)]
    assert tok(ADA, target_spans=spans)["target_spans"] == [[5, 6], [1, 4], [1, 2]]
    row = tok(ADA, target_spans=spans, max_length=4, truncation=True)
    assert row["target_spans"] == [[-1, -1], [-1, -1], [1, 2]]
    assert "span_labels" not in row


@pytest.mark.parametrize("side", ["left", "right"])
def test_a_call_pads_the_new_columns_as_pad_does(tok, side):
    spans = [[(17, 19, "PER"), (0, 3, None)], [(0, 2, "PER")], []]
    options = {"segments": [[ADA, "x"], ["Bo"], ["a"]], "target_spans": spans, "label_spans": [[], [], []]}
    options["label2id"] = {"O": 0, "PER": 1}
    padded = tok(**options, padding=True, padding_side=side, return_tensors="pt")
    later = tok.pad(dict(tok(**options)), padding_side=side, return_tensors="pt")
    assert {name: rows.tolist() for name, rows in later.items()} == {n: rows.tolist() for n, rows in padded.items()}
    assert padded["span_labels"].tolist() == [[1, -100], [1, -100], [-100, -100]]
    assert padded["target_spans"][1].tolist() == [[7, 8] if side == "left" else [1, 2], [-1, -1]]


def test_a_window_starts_early_enough_to_hold_a_target(tok):
    rows = tok("a b c d", target_spans=[(2, 5)], max_length=4, truncation=True, return_overflowing_tokens=True)
    assert tok.batch_decode(rows["input_ids"], skip_special_tokens=True) == ["a b", "b c", "d"]
    assert rows["target_spans"] == [[[-1, -1]], [[1, 3]], [[-1, -1]]]


@pytest.mark.parametrize("side", ["right", "left"])
@pytest.mark.parametrize("tag_tokens", [True, False])
def test_every_target_that_fits_lies_whole_in_some_window(tok, side, tag_tokens):
    tok, rng = copy.copy(tok), random.Random(5)
    tok.truncation_side, text = side, " ".join("abcdefghijklmnopqrstuvwxyz")
    for _ in range(100):
        targets = [(2 * at, 2 * (at + rng.randint(1, 4)) - 1) for at in rng.sample(range(22), 8)]
        tags = [(2 * at, 2 * at + 11, "PER") for at in range(rng.randrange(7), 20, 7)]
        options = {"max_length": 12, "stride": rng.randrange(3), "truncation": True, "tag_tokens": tag_tokens}
        rows = tok(
            "who",
            text,
            return_overflowing_tokens=True,
            **options,
            char_spans=[(*tag, 1) for tag in tags],
            target_spans=[(*span, None, 1) for span in targets],
        )
        held = {
            (number, tok.decode(ids[start:end], skip_tags=True))
            for ids, spans in zip(rows["input_ids"], rows["target_spans"], strict=True)
            for number, (start, end) in enumerate(spans)
            if start >= 0
        }
        assert held == {(number, text[start:end]) for number, (start, end) in enumerate(targets)}
        assert set(text) <= set(" ".join(tok.batch_decode(rows["input_ids"], skip_special_tokens=True, skip_tags=True)))


def test_a_target_that_no_window_has_room_for_is_refused(tok):
    with pytest.raises(RowValueError, match=r"Row 1: the target span \(0, 5\) has 3 tokens.*raise max_length"):
        tok(["a", "a b c d"], target_spans=[[], [(0, 5)]], max_length=4, return_overflowing_tokens=True)


# read_tags


def test_read_tags_takes_the_names_given_or_all():
    text = "<PER>Ada</per> met <b>Bo</b>"
    assert te.read_tags(text, ["PER"]) == ("Ada met <b>Bo</b>", [(0, 3, "PER")])
    assert te.read_tags([text, "<A><B>é</B>x</A> <3"]) == (
        ["Ada met Bo", "éx <3"],
        [[(0, 3, "PER"), (8, 10, "b")], [(0, 2, "A"), (0, 1, "B")]],
    )
    assert te.read_tags("a <A>b", on_bad_tags="repair") == ("a b", [(2, 3, "A")])


@pytest.mark.parametrize("markup", ["inline", "xml"])
def test_read_tags_names_the_row_of_bad_markup(markup):
    with pytest.raises(RowValueError, match="Row 1: ") as caught:
        te.read_tags(["<b>a</b>", "a</b>"], markup=markup)
    assert caught.value.row == 1


@pytest.mark.parametrize(
    ("arguments", "options"),
    [
        ({"text": "a</PER>"}, [("on_bad_tags", "repair"), ("on_bad_tags", "keep")]),
        ({"text": "a b c", "max_length": 1}, [("max_length", 1), ("add_special_tokens", False)]),
        ({"segments": THREE, "cut_segment": -4}, [("cut_segment", -4)]),
        (
            {"text": "a b c", "max_length": 4, "stride": 2, "return_overflowing_tokens": True},
            [("stride", 2), ("stride", ...), ("max_length", ...)],
        ),
    ],
)
def test_an_error_from_the_core_carries_its_options(tok, arguments, options):
    with pytest.raises(RowValueError) as caught:
        tok(**arguments)
    assert [part for part in caught.value.args[0].parts if isinstance(part, Option)] == options


def test_options_that_are_equal_act_alike_whatever_came_before(tiny):
    assert len(tiny("un un un un", max_length=4.0, truncation=1)["input_ids"]) == 4
    with pytest.raises(TypeError, match=r"max_length=4\.5"):
        tiny("un", max_length=4.5)


@pytest.mark.parametrize("name", ["max_length", "stride", "pad_to_multiple_of", "cut_segment"])
def test_true_is_no_count_even_after_a_call_with_one(tiny, name):
    options = {"add_special_tokens": False, "truncation": True, "max_length": 8}
    tiny(["un"], [""], **options | {name: 1})
    with pytest.raises(TypeError, match=f"{name}=True is not an integer"):
        tiny(["un"], [""], **options | {name: True})
