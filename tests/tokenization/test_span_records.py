"""A row given as a record is read as empty only if it holds no span."""

import numpy as np
import pyarrow as pa
import pytest

from hf_tokembed.errors import RowError
from hf_tokembed.tokenization.spans import read_spans

ADA = {"start": 0, "end": 3, "label": "PER"}
FIELDS = {key: [value] for key, value in ADA.items()}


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
