"""What every kind of job shares. Ray and shards have their own files."""

import errno
import os
import pickle
import subprocess
import sys
import tempfile

import pandas as pd
import pyarrow as pa
import pytest
import torch
from datasets import Dataset, IterableDataset
from transformers import BertConfig

import hf_tokembed as te
from hf_tokembed.data import model_job
from hf_tokembed.data.collect import collect
from hf_tokembed.data.embed import EmbedJob
from hf_tokembed.data.mapping import map_job
from hf_tokembed.data.predict import PredictJob
from hf_tokembed.data.tokenize_job import TokenizeJob

SPAN = {"start": 0, "end": 2, "label": "X"}
ROWS = [{"text": "un " + "cafe " * (row % 4), "at": [SPAN] * (row % 3)} for row in range(7)]
SOURCES = {
    "stored": Dataset.from_list,
    "Arrow stream": lambda rows: Dataset.from_list(rows).to_iterable_dataset(),
    "Python stream": lambda rows: IterableDataset.from_generator(lambda: iter(rows)),
    "table": pa.Table.from_pylist,
    "pandas": pd.DataFrame,
}


@pytest.fixture
def model(tiny):
    torch.manual_seed(0)
    tiny.add_tags(["X"])
    sizes = {"hidden_size": 4, "num_hidden_layers": 1, "num_attention_heads": 1, "intermediate_size": 4}
    return te.TokEmbedForSpanClassification(te.TokEmbedConfig.for_tokenizer(tiny, text_config=BertConfig(**sizes)))


@pytest.mark.parametrize("kind", ["tokenize", "embed", "predict"])
def test_a_job_gives_the_same_rows_however_it_is_run(tiny, model, kind):
    if kind == "tokenize":
        job = TokenizeJob(tiny, "text", truncation=True, max_length=4, return_overflowing_tokens=True)
    else:
        job = EmbedJob(model, tiny, "word") if kind == "embed" else PredictJob(model, tiny, "at")
    table = pa.Table.from_pylist(ROWS)
    job.keep = ()
    expected = pa.concat_tables(job(table)).to_pylist()
    assert expected[-1][job.row_column] >= 5

    dataset = Dataset(table)
    generated = IterableDataset.from_generator(table.to_pylist, dataset.features)
    runs = [map_job(job, source, batch_size=2) for source in (dataset, dataset.to_iterable_dataset(), generated)]
    runs.append(pa.concat_tables([*job(table[:3]), *pickle.loads(pickle.dumps(job))(table[3:], 3)]).to_pylist())
    runs.append(collect(job, dataset, {}, doing="", bytes_in_memory=0))
    for rows in runs:
        for found, row in zip(rows, expected, strict=True):
            assert found.keys() == row.keys()
            assert all(found[name] == pytest.approx(row[name], abs=1e-5) for name in row)


@pytest.mark.parametrize("answer", ["reject", "ignore"])
@pytest.mark.parametrize("source", SOURCES)
def test_a_row_that_prodigy_did_not_accept_stops_a_job_that_reads_its_spans(tiny, model, source, answer):
    rows = [{"text": "un", "at": [SPAN], "_task_hash": row, "answer": "accept"} for row in range(300)]
    rows[298] = rows[298] | {"answer": answer}
    jobs = [
        lambda data: te.embed(model, tiny, data, by="tag", char_spans="at"),
        lambda data: te.predict_spans(model, tiny, data, target_spans="at"),
    ]
    if "stored" in source or "stream" in source:
        jobs.append(lambda data: te.tokenize_dataset(data, tiny, label_spans_column="at", label2id={"O": 0, "X": 1}))
        jobs.append(lambda data: te.tokenize_dataset(data, tiny, char_spans_column="at", batch_size=7))
    accepted = [row for row in rows[-4:] if row["answer"] == "accept"]
    not_prodigy = [{name: row[name] for name in ("text", "at", "answer")} for row in rows[-4:]]
    for job in jobs:
        with pytest.raises(ValueError, match=f"Row 298: its answer in Prodigy is '{answer}'.*Keep only the rows"):
            list(job(SOURCES[source](rows)))
        assert len(list(job(SOURCES[source](accepted)))) == 3
        assert len(list(job(SOURCES[source](not_prodigy)))) == 4
    assert len(te.embed(model, tiny, SOURCES[source](rows[-4:]))) == 4


LARGE_RESULTS = """
import pickle, sys
import datasets
import hf_tokembed as te
from hf_tokembed.data import job, model_job

model, tok, texts = pickle.load(sys.stdin.buffer)
model_job._CHUNK_ROWS, job.PIECE_BYTES = 2, 64
dataset = datasets.Dataset.from_dict({"text": texts})
vectors = te.embed(model, tok, texts)
results = [
    vectors,
    vectors.select([2, 0]).remove_columns("label").map(lambda row: {"n": 1}),
    te.predict_spans(model, tok, texts, target_spans=[[(0, 2)]] * len(texts)),
    te.tokenize_dataset(dataset, tok, truncation=True, max_length=3, return_overflowing_tokens=True),
    te.tokenize_dataset(dataset, tok, pack=3, tag_tokens=False, num_proc=2),
]
sys.stdout.buffer.write(pickle.dumps([(result, result.to_list()) for result in results]))
"""


def test_a_large_result_opens_from_its_pickle_after_its_process_has_ended(tiny, model, tmp_path):
    given = pickle.dumps((model, tiny, [row["text"] for row in ROWS]))
    environment = os.environ | {"TMPDIR": str(tmp_path)}
    run = subprocess.run([sys.executable, "-c", LARGE_RESULTS], input=given, capture_output=True, env=environment)
    assert run.returncode == 0, run.stderr.decode()
    assert not list(tmp_path.rglob("*.arrow"))
    results = pickle.loads(run.stdout)
    assert [len(rows) for _, rows in results] == [7, 2, 7, 16, 10]
    assert all(result.to_list() == rows for result, rows in results)


@pytest.mark.skipif(not os.path.exists("/dev/full"), reason="needs a device that is always full")
def test_a_full_temporary_disk_is_named_with_its_remedy(tiny, model, monkeypatch):
    monkeypatch.setattr(model_job, "_CHUNK_ROWS", 2)
    monkeypatch.setattr(tempfile, "TemporaryFile", lambda: open("/dev/full", "r+b"))  # noqa: SIM115
    with pytest.raises(OSError, match="set TMPDIR to a larger disk") as caught:
        te.embed(model, tiny, ["un"] * 5)
    assert caught.value.errno == errno.ENOSPC
