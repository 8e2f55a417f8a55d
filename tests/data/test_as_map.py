"""`tokenize_dataset` and `embed` take every feature type, format and transform that `map` takes."""

import datetime
import json

import datasets
import numpy as np
import pytest
import torch
from datasets import Dataset, Features, IterableDataset, Json, List, Value

import hf_tokembed as te

TEXTS = ["unable cafe un", "cafe"]
WINDOWS = {"truncation": True, "max_length": 4, "return_overflowing_tokens": True}
FEATURES = {
    "json": (Json(), [{"a": 1}, "x"]),
    "json in a struct": ({"v": Json()}, [{"v": 1}, {"v": "x"}]),
    "json in a list": (List(Json()), [[1, {"a": "x"}], None]),
    "json in a list of structs": (List({"v": Json()}), [[{"v": [1]}, {"v": "x"}], []]),
    "array": (datasets.Array2D((1, 2), "int32"), [[[1, 2]], [[3, 4]]]),
    "array of any length": (datasets.Array2D((None, 1), "float32"), [[[1.0], [2.0]], [[3.0]]]),
    "array in a struct": ({"v": datasets.Array2D((1, 1), "int8")}, [{"v": [[1]]}, {"v": [[2]]}]),
    "image": (datasets.Image(decode=False), [{"bytes": b"x", "path": None}, None]),
    "translation": (datasets.Translation(["en", "fr"]), [{"en": "a", "fr": "b"}] * 2),
    "labels": (datasets.LargeList(datasets.ClassLabel(names=["a", "b"])), [[0, 1], []]),
    "fixed list": (List(Value("float16"), length=2), [[1.0, 2.0], [3.0, 4.0]]),
    "time": (Value("timestamp[us]"), [datetime.datetime(2020, 1, 2), None]),
    "view": (Value("string_view"), ["a", None]),
    "null": (Value("null"), [None, None]),
}


@pytest.fixture
def model(tiny):
    return te.TokEmbedModel(te.TokEmbedConfig.for_tokenizer(tiny, embedding_dim=4))


def expected_rows(rows, tokenizer, **options):
    tokens = tokenizer([row["text"] for row in rows], **options)
    sources = tokens.get("overflow_to_sample_mapping", range(len(rows)))
    return [rows[source] | {name: tokens[name][at] for name in tokens} for at, source in enumerate(sources)]


@pytest.mark.parametrize("options", [{}, WINDOWS], ids=["plain", "windows"])
@pytest.mark.parametrize("kind", FEATURES)
def test_every_feature_type_is_carried(tiny, kind, options):
    feature, values = FEATURES[kind]
    features = Features({"text": Value("string"), "other": feature})
    dataset = Dataset.from_dict({"text": TEXTS, "other": values}, features)
    rows = list(dataset)
    generated = IterableDataset.from_generator(lambda: iter(rows), features)
    for source in (dataset, dataset.select([1, 0]), dataset.select([]), dataset.to_iterable_dataset(), generated):
        result = te.tokenize_dataset(source, tiny, **options)
        assert result.features["other"] == feature
        assert list(result) == expected_rows(list(source), tiny, **options)


def test_json_lines_of_mixed_types_are_tokenized_and_embedded(tiny, model, tmp_path):
    rows = [{"text": "un", "meta": {"v": 1}}, {"text": "cafe", "meta": {"v": "x"}}]
    (tmp_path / "a.jsonl").write_text("\n".join(map(json.dumps, rows)))
    dataset = Dataset.from_json(str(tmp_path / "a.jsonl"), cache_dir=str(tmp_path))
    assert list(te.tokenize_dataset(dataset, tiny)) == expected_rows(rows, tiny)
    assert te.embed(model, tiny, dataset)[:] == te.embed(model, tiny, ["un", "cafe"])[:]


def test_texts_and_spans_are_read_out_of_json(tiny):
    tiny.add_tags(["X"])
    model = te.TokEmbedModel(te.TokEmbedConfig.for_tokenizer(tiny, embedding_dim=4))
    spans = [[[0, 6, "X"]], []]
    dataset = Dataset.from_dict({"text": TEXTS, "at": spans}, Features({"text": Json(), "at": List(List(Json()))}))
    for source in (dataset, dataset.to_iterable_dataset()):
        result = te.tokenize_dataset(source, tiny, char_spans_column="at")
        assert [row["input_ids"] for row in result] == tiny(TEXTS, char_spans=spans).input_ids
        assert te.embed(model, tiny, source, char_spans="at")[:] == te.embed(model, tiny, TEXTS, char_spans=spans)[:]


@pytest.mark.parametrize("options", [{}, WINDOWS], ids=["plain", "windows"])
def test_a_stream_without_features_may_hold_anything(tiny, options):
    rows = [{"text": TEXTS[0], "any": 1}, {"text": TEXTS[1], "any": "x"}, {"text": "un", "any": range(2)}]
    stream = IterableDataset.from_generator(lambda: iter(rows))
    assert list(te.tokenize_dataset(stream, tiny, **options)) == expected_rows(rows, tiny, **options)


@pytest.mark.parametrize("format", ["numpy", "torch", "pandas", "arrow"])
@pytest.mark.parametrize("streams", [False, True])
@pytest.mark.parametrize("options", [{}, WINDOWS], ids=["plain", "windows"])
def test_every_format_is_read_and_kept(tiny, model, format, streams, options):
    dataset = Dataset.from_dict({"text": TEXTS})
    source = (dataset.to_iterable_dataset() if streams else dataset).with_format(format)
    result = te.tokenize_dataset(source, tiny, **options)
    ours, stock = (next(found.iter(1)) for found in (result, source))
    assert type(ours) is type(stock)
    assert list(result.with_format(None)) == expected_rows(list(dataset), tiny, **options)
    assert te.embed(model, tiny, source)[:] == te.embed(model, tiny, TEXTS)[:]


@pytest.mark.parametrize("column", ["text", "made"])
def test_a_row_holds_the_ids_of_the_text_that_its_transform_shows(tiny, model, column):
    dataset = Dataset.from_dict({"text": TEXTS}).with_transform(
        lambda batch: batch | {column: np.array([f"中 {text}" for text in batch["text"]])}
    )
    expected = dataset.map(lambda batch: tiny(batch[column]), batched=True)
    result = te.tokenize_dataset(dataset, tiny, column)
    assert list(result) == list(expected)
    assert result[0]["input_ids"] == tiny(f"中 {TEXTS[0]}").input_ids
    assert te.embed(model, tiny, dataset, column=column)[:] == te.embed(model, tiny, dataset[:][column])[:]


def test_a_transform_of_other_columns_leaves_the_text_as_stored(tiny):
    dataset = Dataset.from_dict({"text": TEXTS, "n": [1, 2]})
    dataset.set_transform(lambda batch: batch | {"n": [-n for n in batch["n"]]}, ["n"], output_all_columns=True)
    assert list(te.tokenize_dataset(dataset, tiny)) == expected_rows(list(dataset), tiny)


def test_a_transform_that_changes_the_number_of_rows_is_refused(tiny):
    dataset = Dataset.from_dict({"text": TEXTS}).with_transform(lambda batch: {"text": batch["text"] * 2})
    with pytest.raises(ValueError, match="gives 4 values of 'text' for 2 rows"):
        te.tokenize_dataset(dataset, tiny)


def test_a_streams_windows_name_their_row_through_later_steps(tiny):
    stream = Dataset.from_dict({"text": TEXTS * 3, "id": range(6)}).to_iterable_dataset()
    windows = te.tokenize_dataset(stream, tiny, batch_size=2, **WINDOWS)
    steps = [windows.shuffle(seed=0), windows.map(dict), windows.filter(bool), windows.take(9), windows.repeat(1)]
    for later in (*steps, windows.skip(0), datasets.interleave_datasets([windows, windows]).take(9)):
        rows = list(later)
        assert len(rows) == 9
        assert [row["overflow_to_sample_mapping"] for row in rows] == [row["id"] for row in rows]


def test_each_loader_worker_counts_the_rows_of_its_own_shards(tiny):
    stream = Dataset.from_dict({"text": TEXTS * 3, "id": range(6)}).to_iterable_dataset(num_shards=2)
    loader = torch.utils.data.DataLoader(te.tokenize_dataset(stream, tiny, **WINDOWS), batch_size=None, num_workers=2)
    assert {(row["id"], row["overflow_to_sample_mapping"]) for row in loader} == {(id, id % 3) for id in range(6)}
