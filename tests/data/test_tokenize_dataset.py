import os
import pickle
import subprocess
import sys

import pyarrow as pa
import pytest
import torch
from datasets import ClassLabel, Dataset, DatasetDict, Features, List, Value
from datasets.fingerprint import Hasher
from transformers import AutoTokenizer

import hf_tokembed as te
from hf_tokembed.data.tokenize_job import TokenizeJob

TEXTS = ["The first text.", "", "Ünd a much longer one, 中文, that has to be cut into windows somewhere."] * 4
OPTIONS = [
    {"truncation": True},
    {"padding": "max_length", "max_length": 8, "truncation": True, "return_offsets_mapping": True},
    {"return_special_tokens_mask": True, "return_length": True},
]


@pytest.fixture
def dataset():
    features = Features({"text": Value("string"), "label": ClassLabel(names=["no", "yes"])})
    return Dataset.from_dict({"text": TEXTS, "label": [0, 1] * 6}, features)


def assert_same_table(ours, stock):
    assert ours.features == stock.features
    assert ours.data.table.equals(stock.data.table)


@pytest.mark.parametrize("options", OPTIONS)
def test_both_routes_give_stocks_table(bert, stock_bert, dataset, options):
    expected = dataset.map(lambda b: stock_bert(b["text"], **options), batched=True, batch_size=5)
    assert_same_table(dataset.map(lambda b: bert(b["text"], **options), batched=True, batch_size=5), expected)
    assert_same_table(te.tokenize_dataset(dataset, bert, batch_size=5, **options), expected)


def test_forked_workers_agree_after_a_threaded_call(bert, stock_bert, dataset):
    bert(["many words " * 40] * 2000)
    large = dataset.map(lambda row: {"text": row["text"] * 400})
    expected = large.map(lambda b: stock_bert(b["text"], verbose=False), batched=True)
    # No lambda: on Python 3.15, dill 0.4.1 cannot send one to a worker.
    ours = large.map(bert, input_columns="text", fn_kwargs={"verbose": False}, batched=True, num_proc=2)
    assert_same_table(ours, expected)
    assert_same_table(te.tokenize_dataset(large, bert, num_proc=2, verbose=False), expected)


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
def test_a_forked_child_can_use_threads(bert):
    texts = ["many words " * 40] * 2000
    expected = bert(texts)["input_ids"]
    if (child := os.fork()) == 0:
        os._exit(bert(texts)["input_ids"] != expected)
    assert os.waitpid(child, 0)[1] == 0


@pytest.mark.parametrize("edit", [7, 2**40, None, 0.5, -100])
def test_rows_edited_in_place_are_written_as_edited(bert, stock_bert, dataset, edit):
    def labelled(tokenizer):
        def function(batch):
            result = tokenizer(batch["text"])
            result["labels"] = tokenizer(batch["text"])["input_ids"]
            result["labels"][2][0] = edit
            result["input_ids"][1].append(5)
            return result

        return dataset.map(function, batched=True)

    assert_same_table(labelled(bert), labelled(stock_bert))


def test_declared_features_are_respected(bert, dataset):
    features = Features({"ids": List(Value("uint16"))})
    mapped = dataset.map(
        lambda b: {"ids": bert(b["text"])["input_ids"]},
        batched=True,
        features=features,
        remove_columns=dataset.column_names,
    )
    assert mapped.features == features
    assert mapped["ids"][1] == [101, 102]


def test_a_column_of_lists_pickles_as_a_plain_list(bert):
    ids = bert(TEXTS)["input_ids"]
    assert type(pickle.loads(pickle.dumps(ids))) is list
    assert pickle.loads(pickle.dumps(ids)) == ids == pa.array(ids).to_pylist()


def test_windows_repeat_the_other_columns_and_name_their_row(bert, stock_bert, dataset):
    options = {"truncation": "only_second", "max_length": 28, "stride": 2, "return_overflowing_tokens": True}
    expected = stock_bert(TEXTS, TEXTS, **options)
    result = te.tokenize_dataset(dataset, bert, pair_column="text", batch_size=5, **options)
    assert len(result) > len(dataset)
    assert {key: result[key][:] for key in expected} == dict(expected)
    assert result["text"][:] == [TEXTS[row] for row in expected["overflow_to_sample_mapping"]]
    assert result.features["label"] == dataset.features["label"]


def test_every_kind_of_set_gives_the_same_rows(bert, dataset):
    expected = te.tokenize_dataset(dataset, bert).to_list()
    assert te.tokenize_dataset(DatasetDict(train=dataset), bert)["train"].to_list() == expected
    assert list(te.tokenize_dataset(dataset.to_iterable_dataset(), bert, batch_size=5)) == expected
    assert list(te.tokenize_dataset(dataset.to_iterable_dataset().map(lambda row: row), bert)) == expected
    assert te.tokenize_dataset(dataset.select([2, 0]), bert).to_list() == [expected[2], expected[0]]
    assert te.tokenize_dataset(dataset.select([]), bert).column_names == list(expected[0])


def test_the_format_is_kept(bert, dataset):
    row = te.tokenize_dataset(dataset.with_format("torch", columns=["label"]), bert)[0]
    assert set(row) == {"label", "input_ids", "token_type_ids", "attention_mask"}
    assert isinstance(row["input_ids"], torch.Tensor)
    streamed = te.tokenize_dataset(dataset.to_iterable_dataset().with_format("torch"), bert)
    assert isinstance(next(iter(streamed))["input_ids"], torch.Tensor)


def test_split_words_and_character_spans_come_from_columns(bert):
    bert.add_tags(["PER"])
    spans = [[{"start": 0, "end": 3, "label": "PER"}], []]
    dataset = Dataset.from_dict({"text": ["Ada ran", "so"], "words": [["Ada", "ran"], []], "spans": spans})
    assert (
        te.tokenize_dataset(dataset, bert, char_spans_column="spans")["input_ids"][:]
        == bert(["<PER>Ada</PER> ran", "so"]).input_ids
    )
    assert (
        te.tokenize_dataset(dataset, bert, "words", is_split_into_words=True)["input_ids"][:]
        == bert(["Ada ran", ""]).input_ids
    )


def test_errors_name_the_column_or_the_row_of_the_whole_set(bert):
    dataset = Dataset.from_dict({"text": ["a"] * 7 + [None]})
    with pytest.raises(TypeError, match="Row 7: "):
        te.tokenize_dataset(dataset, bert, batch_size=3)
    with pytest.raises(ValueError, match=r"no column 'body'.*\['text'\]"):
        te.tokenize_dataset(dataset, bert, "body")
    with pytest.raises(TypeError, match="load_tokenizer"):
        te.tokenize_dataset(dataset, "bert-base-uncased")


FINGERPRINT = """
import hf_tokembed as te
from datasets.fingerprint import Hasher
tokenizer = te.WordPieceTokenizer.from_pretrained("google-bert/bert-base-uncased")
tokenizer.add_tags({"A", "B", "C"})
fingerprint = Hasher.hash(tokenizer)
"""


def test_the_fingerprint_is_the_same_after_use_and_in_another_process():
    here = {}
    exec(FINGERPRINT, here)
    tokenizer = here["tokenizer"]
    tokenizer.decode(tokenizer("word " * 600)["input_ids"])
    tokenizer(TEXTS, padding=True, truncation=True).word_ids()
    assert tokenizer.vocab["a"] == tokenizer.backend_tokenizer.token_to_id("a")
    assert Hasher.hash(tokenizer) == here["fingerprint"]
    other = subprocess.run(
        [sys.executable, "-c", FINGERPRINT + "print(fingerprint)"], check=True, capture_output=True, text=True
    )
    assert other.stdout.strip() == here["fingerprint"]


def test_the_fingerprint_follows_every_change(tiny):
    changes = [
        lambda: None,
        lambda: tiny.add_tokens(["new"]),
        lambda: tiny.add_tags(["T"]),
        lambda: te.merge_vocab(tiny, ["##x"]),
        lambda: setattr(tiny, "do_lower_case", False),
        lambda: setattr(tiny, "truncation_side", "left"),
        lambda: setattr(tiny, "on_bad_tags", "keep"),
        lambda: tiny.backend_tokenizer.add_tokens(["newer"]),
    ]
    fingerprints = {(change(), Hasher.hash(tiny))[1] for change in changes}
    assert len(fingerprints) == len(changes)


def test_removing_old_token_columns_keeps_the_new_ones(bert, dataset):
    old = te.tokenize_dataset(dataset, bert)
    new = te.tokenize_dataset(old, bert, max_length=3, truncation=True, remove_columns=old.column_names)
    assert new[:] == dict(bert(TEXTS, max_length=3, truncation=True))


def test_windows_repeat_columns_of_view_types(tiny):
    views = pa.array([[b"x"], None], pa.list_(pa.binary_view()))
    dataset = Dataset(pa.table({"text": pa.array(["un un", "un"], pa.string_view()), "views": views}))
    windows = te.tokenize_dataset(dataset, tiny, max_length=3, truncation=True, return_overflowing_tokens=True)
    assert windows["text"][:] == ["un un", "un un", "un"]
    assert windows["views"][:] == [[b"x"], [b"x"], None]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"is_split_into_words": True}, "holds strings, not lists of words"),
        ({"text_pair": "text"}, "pair_column="),
        ({"char_spans": []}, "char_spans_column="),
        ({"num_proc": 2}, "num_proc= does not apply to a streaming set"),
    ],
)
def test_an_option_that_does_not_fit_the_set_names_the_remedy(tiny, dataset, options, message):
    with pytest.raises(TypeError, match=message):
        list(te.tokenize_dataset(dataset.to_iterable_dataset(), tiny, **options))


@pytest.mark.parametrize("name", ["google-bert/bert-base-uncased", "FacebookAI/roberta-base"])
def test_a_stock_tokenizer_gives_the_table_of_its_map_and_the_same_cache_each_time(dataset, name):
    stock = AutoTokenizer.from_pretrained(name)
    first, second = (te.tokenize_dataset(dataset, stock, **OPTIONS[1]) for _ in range(2))
    assert_same_table(first, dataset.map(lambda b: stock(b["text"], **OPTIONS[1]), batched=True))
    assert first._fingerprint == second._fingerprint


def test_padding_goes_by_the_batches_of_map(bert, stock_bert):
    dataset = Dataset.from_dict({"text": ["a"] * 1000 + ["a b c"]})
    expected = dataset.map(lambda batch: stock_bert(batch["text"], padding=True), batched=True)
    assert_same_table(te.tokenize_dataset(dataset, bert, padding=True), expected)


@pytest.mark.parametrize(("last", "sizes"), [("a", [10_000, 2000]), ("a " * 2500, [1000] * 12)], ids=["short", "long"])
def test_a_batch_is_larger_only_if_all_rows_are_short(bert, monkeypatch, last, sizes):
    seen, call = [], TokenizeJob.__call__
    monkeypatch.setattr(TokenizeJob, "__call__", lambda job, *batch: seen.append(len(batch[0])) or call(job, *batch))
    te.tokenize_dataset(Dataset.from_dict({"text": ["a"] * 11_000 + [last] * 1000}), bert, truncation=True)
    assert seen == sizes
