"""`tokenize_dataset` with segments, span labels, word labels and target spans."""

import pytest
from datasets import ClassLabel, Dataset, DatasetDict, Features, IterableDataset, Json, List, Value

import hf_tokembed as te

TEXTS = ["Ada Lovelace met Bo", "", "in Paris"]
SPANS = [[(0, 12, "PER"), (17, 19, "PER")], [], [(3, 8, "LOC")]]
NAMES = ["PER", "LOC"]
BIO = {"O": 0, "B-PER": 1, "I-PER": 2, "B-LOC": 3, "I-LOC": 4}
WINDOWS = {"truncation": True, "max_length": 5, "stride": 1, "return_overflowing_tokens": True}
KINDS = {
    "stored": lambda dataset: dataset,
    "splits": lambda dataset: DatasetDict(train=dataset),
    "streamed": lambda dataset: dataset.to_iterable_dataset(),
    "generated": lambda dataset: IterableDataset.from_generator(dataset.to_list, dataset.features),
}


def records(label):
    return {"start": Value("int32"), "end": Value("int32"), "label": label}


def with_spans(form):
    rows = [[dict(zip(("start", "end", "label"), span, strict=True)) for span in spans] for spans in SPANS]
    if form == "class labels by field":
        feature = {name: List(kind) for name, kind in records(ClassLabel(names=NAMES)).items()}
        rows = [{name: [span[name] for span in spans] for name in feature} for spans in rows]
    elif form == "json":
        feature, rows = List(List(Json())), [list(map(list, spans)) for spans in SPANS]
    else:
        feature = List(records(ClassLabel(names=NAMES) if form == "class labels" else Value("string")))
    return Dataset.from_dict({"text": TEXTS, "at": rows}, Features({"text": Value("string"), "at": feature}))


@pytest.fixture(params=KINDS)
def tokenized(request, shared_bert):
    def run(dataset, tokenizer=shared_bert, **options):
        result = te.tokenize_dataset(
            KINDS[request.param](dataset), tokenizer, remove_columns=dataset.column_names, batch_size=2, **options
        )
        result = result["train"] if request.param == "splits" else result
        rows = list(result)
        return {name: [row[name] for row in rows] for name in result.column_names}

    return run


@pytest.mark.parametrize("form", ["records", "class labels", "class labels by field", "json"])
def test_span_columns_give_what_a_call_gives(tokenized, shared_bert, form):
    for argument, label2id in (("label_spans", BIO), ("target_spans", {"PER": 0, "LOC": 1})):
        expected = shared_bert.encode_arrow(TEXTS, **{argument: SPANS}, label2id=label2id, **WINDOWS).to_pydict()
        options = {f"{argument}_column": "at"} | WINDOWS
        assert tokenized(with_spans(form), label2id=label2id, **options) == expected
        if "class" in form:
            assert tokenized(with_spans(form), **options) == expected


@pytest.mark.parametrize("key", ["type", "entity_group", "tag"])
def test_a_class_label_gives_its_names_under_any_key_for_a_label(tokenized, key):
    rows = [[dict(zip(("start", "end", key), span, strict=True)) for span in spans] for spans in SPANS]
    feature = List({"start": Value("int32"), "end": Value("int32"), key: ClassLabel(names=NAMES)})
    dataset = Dataset.from_dict({"text": TEXTS, "at": rows}, Features({"text": Value("string"), "at": feature}))
    assert tokenized(dataset, label_spans_column="at") == tokenized(with_spans("class labels"), label_spans_column="at")


def test_each_class_label_names_only_its_own_column(tokenized, bert):
    bert.add_tags(NAMES)
    dataset = with_spans("class labels").add_column("asked", [[{"start": 0, "end": 3, "label": 1}], [], []])
    found = tokenized(dataset, bert, char_spans_column="at", target_spans_column="asked", label2id={"a": 0, "b": 1})
    assert found["input_ids"] == bert(TEXTS, char_spans=SPANS).input_ids
    assert found["span_labels"][0] == [1]


def test_word_labels_take_their_ids_from_a_class_label(tokenized):
    features = Features({"words": List(Value("string")), "ner": List(ClassLabel(names=list(BIO)))})
    dataset = Dataset.from_dict({"words": [["Lovelace", "met"], []], "ner": [[1, 0], []]}, features)
    options = {"column": "words", "word_labels_column": "ner", "is_split_into_words": True}
    assert tokenized(dataset, **options)["labels"] == [[-100, 1, -100, 0, -100], [-100, -100]]
    assert tokenized(dataset, label_all_tokens=True, **options)["labels"][0] == [-100, 1, 2, 0, -100]


def test_segment_columns_hold_a_text_or_a_list_of_them(tokenized, shared_bert):
    dataset = Dataset.from_dict(
        {"title": ["a b", "", "x"], "parts": [["c d e f g h"], [], ["y", "z"]], "end": ["i"] * 3}
    )
    segments = [["a b", "c d e f g h", "i"], ["", "i"], ["x", "y", "z", "i"]]
    options = {"cut_segment": 1, "max_length": 10, "return_overflowing_tokens": True}
    found = tokenized(dataset, segment_columns=["title", "parts", "end"], **options)
    assert found == dict(shared_bert(segments=segments, **options))
    assert found["segment_ids"][0] == [0, 0, 0, 0, 1, 1, 1, 1, 2, 2]


def test_segment_columns_may_hold_split_words(tokenized, shared_bert):
    dataset = Dataset.from_dict({"first": [["a", "b"], []], "rest": [[["c"], ["d"]], [["e"]]]})
    found = tokenized(dataset, segment_columns=["first", "rest"], is_split_into_words=True)
    assert found == dict(shared_bert(segments=[["a b", "c", "d"], ["", "e"]]))


def test_an_empty_set_gains_the_label_columns(shared_bert):
    options = {"segment_columns": "text", "label_spans_column": "at", "target_spans_column": "at"}
    empty, full = (te.tokenize_dataset(with_spans("class labels").take(n), shared_bert, **options) for n in (0, 3))
    assert empty.features == full.features
    assert {"labels", "segment_ids", "span_labels"} < set(empty.column_names)


@pytest.mark.parametrize(
    ("columns", "options", "message"),
    [
        ({"other": ["a", "b", None]}, {"segment_columns": ["text", "other"]}, "Row 2: .*None"),
        ({"other": [["a"], [], ["b", None]]}, {"segment_columns": ["text", "other"]}, "Row 2: .*None"),
        ({}, {"label_spans_column": "at", "label2id": {"O": 0, "B-PER": 1, "I-PER": 2}}, "Row 2: .*'LOC'"),
        ({}, {"label_spans_column": "at"}, "needs label2id"),
        ({}, {"label_spans": SPANS}, "label_spans_column="),
        ({}, {"segment_columns": {"text"}}, "in the order of the texts"),
    ],
)
def test_a_fault_names_its_row_or_remedy(tokenized, columns, options, message):
    dataset = with_spans("records")
    for name, values in columns.items():
        dataset = dataset.add_column(name, values)
    with pytest.raises((TypeError, ValueError), match=message):
        tokenized(dataset, **options)
