"""`score_spans` and `span_metrics`."""

import numpy as np
import pytest
from datasets import ClassLabel, Dataset, Features, List, Value
from transformers import BertConfig, EvalPrediction

import hf_tokembed as te

GOLD = [[(0, 3, "PER"), (8, 10, "PER")], [], [(0, 4, "LOC")], []]
FOUND = [[(0, 3, "PER"), (8, 11, "PER")], [(0, 2, "MISC")], [(0, 4, "LOC"), (5, 9, "LOC")], []]
SCORES = {
    "precision": 2 / 5,
    "recall": 2 / 3,
    "f1": 1 / 2,
    "support": 3,
    "labels": {
        "LOC": {"precision": 1 / 2, "recall": 1, "f1": 2 / 3, "support": 1},
        "MISC": {"precision": 0, "recall": 0, "f1": 0, "support": 0},
        "PER": {"precision": 1 / 2, "recall": 1 / 2, "f1": 1 / 2, "support": 2},
    },
}


def result(rows):
    flat = [(row, *span) for row, spans in enumerate(rows) for span in spans]
    return Dataset.from_dict(
        {key: [span[at] for span in flat] for at, key in enumerate(["row", "start", "end", "label"])}
    )


FORMS = {
    "tuples": lambda rows: rows,
    "records": lambda rows: [[{"start": s, "end": e, "label": label} for s, e, label in row] for row in rows],
    "twice": lambda rows: [row * 2 for row in rows],
    "result": result,
    "shuffled result": lambda rows: result(rows).shuffle(0).with_format("numpy"),
    "data frame": lambda rows: result(rows).to_pandas(),
    "columns": lambda rows: result(rows)[:],
}


@pytest.mark.parametrize("gold", FORMS)
@pytest.mark.parametrize("found", FORMS)
def test_either_side_may_be_lists_or_a_result(gold, found):
    assert te.score_spans(FORMS[gold](GOLD), FORMS[found](FOUND)) == SCORES


def test_class_labels_are_scored_by_their_names():
    span = {"start": Value("int64"), "end": Value("int64"), "label": ClassLabel(names=["LOC", "PER"])}
    gold = Dataset.from_dict({"spans": FORMS["records"](GOLD)}, Features({"spans": List(span)}))
    assert te.score_spans(gold["spans"], FOUND) == SCORES


def test_a_match_needs_the_same_row_and_segment():
    assert te.score_spans([[(0, 3, "X")], []], [[], [(0, 3, "X")]])["f1"] == 0
    found = result([[(0, 3, "X"), (4, 5, "X")]]).add_column("segment", [1, 1])
    assert te.score_spans([[(0, 3, "X", 1), (4, 5, "X")]], found)["f1"] == 0.5


@pytest.mark.parametrize("found", [[[], [], [], []], result([]), result([[(0, 3, None)]])])
def test_finding_nothing_scores_zero(found):
    scores = te.score_spans(GOLD, found)
    assert (scores["precision"], scores["f1"], scores["support"], list(scores["labels"])) == (0, 0, 3, ["LOC", "PER"])


@pytest.mark.parametrize(
    ("gold", "found", "message"),
    [
        (GOLD, FOUND[:3], "found has 3 rows, not 4"),
        (GOLD[:2], result(FOUND), "found has a span in row 2, outside the 2 rows"),
        (result(GOLD), FOUND[:2], "gold has a span in row 2, outside the 2 rows"),
        (Dataset.from_dict({"spans": [[]]}), [[]], r'as in dataset\["spans"\]'),
        ([["B-PER", "O"]], [[]], "Row 0: gold holds 'B-PER'"),
        ([[(0, 3)]], [[]], r"Row 0: gold holds \(0, 3\)"),
    ],
)
def test_sides_that_do_not_fit_are_refused(gold, found, message):
    with pytest.raises((ValueError, TypeError), match=message):
        te.score_spans(gold, found)


NAMES = ["O", "B-X", "I-X", "B-Y"]


def test_an_entity_may_start_with_an_inside_label_as_in_conlleval():
    scores = te.span_metrics(NAMES)((np.array([[2, 2, 0]]), np.array([[1, 2, 0]])))
    assert scores == {"precision": 1, "recall": 1, "f1": 1}


def test_a_type_that_only_looks_prefixed_spells_whole_entities():
    assert te.span_metrics(["O", "E-MAIL"])((np.array([[1, 0]]), np.array([[1, 1]])))["f1"] == 0


LABELS = np.array([[-100, 1, -100, 2], [2, 0, 3, -100]])  # the first row's entity does not run on into the second
IDS = np.array([[3, 1, 0, 2], [2, 3, 1, 3]])
LOGITS = np.eye(4)[IDS]


@pytest.mark.parametrize(
    ("predictions", "labels"),
    [
        (IDS, LABELS),
        (LOGITS, LABELS),
        ((LOGITS, LOGITS * 0), LABELS),
        ([LOGITS[:1], LOGITS[1:]], [LABELS[:1], LABELS[1:]]),
    ],
)
@pytest.mark.parametrize("id2label", [NAMES, dict(enumerate(NAMES)), {str(id): NAMES[id] for id in (3, 1, 0, 2)}])
def test_metrics_take_whatever_trainer_hands_over(id2label, predictions, labels):
    scores = te.span_metrics(id2label)(EvalPrediction(predictions, labels))
    assert scores == {"precision": 2 / 4, "recall": 2 / 3, "f1": 4 / 7}


def test_metrics_refuse_names_and_shapes_that_do_not_fit():
    with pytest.raises(TypeError, match="a name for each id"):
        te.span_metrics({"O": 0, "B-X": 1})
    with pytest.raises(ValueError, match="no name for the id 3"):
        te.span_metrics(NAMES[:3])((IDS, LABELS))
    with pytest.raises(ValueError, match="score_spans"):
        te.span_metrics(NAMES)((np.zeros((2, 4)), np.zeros(2)))


@pytest.mark.parametrize("span", [(3, 0, "PER"), (-1, 3, "PER"), (0, 3, float("nan"))])
def test_a_span_that_is_no_range_or_has_nan_for_a_label_is_not_scored(span):
    with pytest.raises((TypeError, ValueError), match=rf"Row 1: .*\({span[0]}, {span[1]}, "):
        te.score_spans([[], [span]], [[], [span]])


@pytest.mark.parametrize("row", [-1, None, 0.5, float("nan"), "a", 10**11])
def test_a_result_must_number_its_rows(row):
    with pytest.raises(ValueError, match=f"found has a span in row {row!r}, outside the 4 rows"):
        te.score_spans(GOLD, {"row": [row], "start": [0], "end": [3], "label": ["PER"], "note": [object()]})


@pytest.mark.parametrize("given", [None, {}, BertConfig(), ClassLabel(names=["O"])])
def test_span_metrics_takes_nothing_but_names_for_ids(given):
    with pytest.raises(TypeError, match="Give a name for each id"):
        te.span_metrics(given)


@pytest.mark.parametrize(
    "given",
    [
        ([[0, 1], [0]], [[0, 1], [0]]),
        ([[0, [1]]], [[0, 1]]),
        ([[[0, 1]]], [[[0, 1], [0]]]),
        ([[[0]]], [[[0]], [[0]]]),
        ([], []),
        None,
    ],
)
def test_span_metrics_shows_lists_that_are_ragged_or_wrongly_nested(given):
    with pytest.raises(ValueError, match="Pad the rows") as caught:
        te.span_metrics(NAMES)(given)
    assert repr(given) in str(caught.value)


def test_span_metrics_asks_for_ids_in_place_of_names():
    with pytest.raises(TypeError, match="got the label 'O'"):
        te.span_metrics(["O"])(([["O"]], [["O"]]))
