"""Spans as other tools write them. A row given as a record is read as empty only if it holds no span."""

import numpy as np
import pyarrow as pa
import pytest

import hf_tokembed as te
from hf_tokembed.errors import RowError
from hf_tokembed.spans.records import read_spans

ADA = {"start": 0, "end": 3, "label": "PER"}
FIELDS = {key: [value] for key, value in ADA.items()}
LABEL2ID = {"O": 0, "B-PER": 1, "I-PER": 2, "PER": 3}
ARGUMENTS = ["char_spans", "label_spans", "target_spans"]
FORMS = {
    "records": list,
    "arrow": pa.array,
    "fields": lambda rows: [{key: [span.get(key) for span in row] for key in rows[-1][-1]} for row in rows],
}


@pytest.fixture(scope="module")
def tok():
    return te.load_tokenizer("google-bert/bert-base-uncased", tags=["PER"])


def read(rows):
    spans = read_spans("label_spans", rows)
    return [(start, end, spans.labels[label]) for start, end, label, _ in spans.table.tolist()]


@pytest.mark.parametrize(
    "row",
    [
        {"spans": [(0, 3, "PER")], "label": None},
        {"spans": [(0, 3, "PER")], "start": [], "end": []},
        {"entities": None, **ADA},
        {"entities": None, **FIELDS, "start": None},
        {"entities": None, "spans": FIELDS},
        {"entities": [], "spans": pa.array([ADA])},
        {"entities": [], "spans": np.array([[0, 3]])},
        {"entities": [], "start": [], "end": [], "label": [[0, 3, "PER"]]},
    ],
    ids=range(8),
)
def test_spans_that_would_go_unread_are_refused(row):
    with pytest.raises(RowError, match="Row 1: label_spans holds"):
        read_spans("label_spans", [[], row])


def test_an_arrow_column_does_not_hide_an_unknown_key_behind_a_null():
    with pytest.raises(RowError, match="Row 1: label_spans holds"):
        read_spans("label_spans", pa.array([{"entities": [ADA]}, {"spans": [ADA]}]))


@pytest.mark.parametrize("beside", [{}, {"entities": []}])
def test_each_field_may_be_an_arrow_array(beside):
    spans = read_spans("label_spans", [beside | {key: pa.array(values) for key, values in FIELDS.items()}])
    assert (spans.table.tolist(), spans.labels) == ([[0, 3, 0, 0]], ["PER"])


@pytest.mark.parametrize(
    "row",
    [
        {"text": "Bo", "ents": [], "sents": [{"start": 0, "end": 2}], "tokens": [{"id": 0, "start": 0, "end": 2}]},
        {"entities": [], "words": ["Bo"], "heads": [0], "cats": {"news": 1.0}, "label": "news"},
        {"entities": {"start": [], "end": [], "label": []}, "start": None, "spans": []},
        {"start": [], "end": [], "label": [], "sentences": [[0, 2]]},
    ],
    ids=range(4),
)
def test_a_record_without_entities_may_hold_other_things(row):
    assert read_spans("label_spans", [row]).ends.tolist() == [0]


@pytest.mark.parametrize("argument", ARGUMENTS)
@pytest.mark.parametrize("form", FORMS.values(), ids=FORMS)
def test_a_span_that_states_its_text_must_cover_that_text(tok, argument, form):
    texts = ["Ada", "🎉🎉 Mira visits us today"]

    def call(start):
        rows = [[ADA | {"text": "Ada"}], [{"start": start, "end": start + 4, "label": "PER", "text": "Mira"}]]
        return dict(tok(pa.array(texts), **{argument: form(rows)}, label2id=LABEL2ID))

    assert call(3) == dict(tok(texts, **{argument: [[ADA], [(3, 7, "PER")]]}, label2id=LABEL2ID))
    with pytest.raises(RowError, match=r"Row 1: the span \(5, 9, PER\) .* 'Mira', .* 'ra v'.*UTF-16"):
        call(5)


def test_a_stated_text_is_looked_for_in_the_spans_own_segment(tok):
    spans = [ADA | {"end": 2, "segment": 1, "text": "Bo"}, ADA | {"text": "Ada"}]
    assert tok("Ada", "Bo", target_spans=spans, label2id=LABEL2ID)["target_spans"] == [[3, 4], [1, 2]]
    with pytest.raises(RowError, match="gives its text as 'Bo', but those characters are 'Jo'"):
        tok("Ada", "Jo", target_spans=spans, label2id=LABEL2ID)


def test_label_studios_span_may_cross_a_line_break_which_it_writes_as_an_escape(tok):
    value = {"start": 0, "end": 7, "text": r"Ada\n\nBo", "labels": ["PER"]}
    assert tok("Ada\r\nBo", label_spans=[{"value": value}], label2id=LABEL2ID)["labels"] == [-100, 1, 2, -100]
    with pytest.raises(RowError, match="gives its text as 'Ada'"):
        tok("Ada\r\nBo", label_spans=[{"value": value | {"text": "Ada"}}], label2id=LABEL2ID)


def test_a_rows_own_text_and_type_say_nothing_of_its_spans():
    assert read([FIELDS | {"text": "Ada met Bo", "type": "news", "tag": ["NNP", "VBD", "NNP"]}]) == [(0, 3, "PER")]


@pytest.mark.parametrize("form", FORMS.values(), ids=FORMS)
@pytest.mark.parametrize("answer", ["reject", "ignore"])
def test_a_span_that_prodigy_turned_down_is_left_out(form, answer):
    rows = [[{"start": 8, "end": 14, "label": "DATE", "answer": answer}, ADA | {"answer": "accept"}]]
    assert read(form(rows)) == [(0, 3, "PER")]


@pytest.mark.parametrize("form", [list, pa.array])
@pytest.mark.parametrize(
    "span",
    [
        {"id": "x", "type": "labels", "value": {"start": 0, "end": 3, "text": "Ada", "labels": ["PER"]}},
        {"start": 0.0, "end": 3.0, "label": "PER"},
        {"start": "0", "end": "3", "label": "PER"},
        ["0", "3.0", "PER"],
        {"start": 0, "end": 3, "type": "PER"},
        {"start": 0, "end": 3, "entity_group": "PER", "word": "ada", "score": 0.9},
        {"start": 0, "end": 3, "tag": "PER", "label": None},
        {"start": 0, "end": 3, "type": "entity", "label": "PER"},
        {"start": 0, "end": 1, "start_char": 0, "end_char": 3, "label": "PER"},
    ],
    ids=range(9),
)
def test_other_tools_spans_are_read(tok, span, form):
    assert read(form([[span]])) == [(0, 3, "PER")]
    assert tok(["Ada"], target_spans=form([[span]]), label2id=LABEL2ID)["span_labels"] == [[3]]


@pytest.mark.parametrize("span", [(0, 2.5, "PER"), (0, "three", "PER"), (0, "inf", "PER"), (0, np.nan, "PER"), "03P"])
def test_a_position_must_be_a_whole_number(span):
    with pytest.raises(RowError, match="integer positions"):
        read([[span]])


@pytest.mark.parametrize("form", FORMS.values(), ids=FORMS)
def test_a_target_record_without_a_label_is_refused_where_labels_are_asked_for(tok, form):
    rows = form([[], [{"start": 0, "end": 3, "kind": "PER"}]])
    assert tok(["Bo", "Ada"], target_spans=rows)["target_spans"][1] == [[1, 2]]
    with pytest.raises(RowError, match=r"Row 1: the target span .* has no label.*'type'"):
        tok(["Bo", "Ada"], target_spans=rows, label2id=LABEL2ID)
