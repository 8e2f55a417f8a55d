"""`predict`, `--segment-column`, and columns that are copied for each window or word."""

import json
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import torch
import transformers

import hf_tokembed as te
from hf_tokembed.data import job

ROWS = [
    {"id": 7, "text": "ada met bo in paris " * 9, "notes": ["the cat", "sat"], "at": [[8, 10], [0, 3]]},
    {"id": 8, "text": "unaffable", "notes": [], "at": []},
]
TEXTS = [row["text"] for row in ROWS]
LABELS = {0: "O", 1: "B-X", 2: "I-X"}


@pytest.fixture(autouse=True)
def rows(cli):
    Path("in.jsonl").write_text("".join(f"{json.dumps(row)}\n" for row in ROWS))


def written(name="out.jsonl"):
    return [json.loads(line) for line in Path(name).read_text().splitlines()]


def saved(model, tokenizer):
    model.save_pretrained("saved")
    tokenizer.save_pretrained("saved")
    return model, tokenizer


def test_predict_writes_a_token_classifiers_entities(cli, tiny_bert, tiny_stock):
    torch.manual_seed(0)
    model = transformers.AutoModelForTokenClassification.from_pretrained(tiny_bert, id2label=LABELS)
    expected = te.predict_spans(*saved(model, tiny_stock), TEXTS).to_list()
    assert len(expected) > 5
    cli("predict saved in.jsonl -o out.jsonl --keep id")
    assert written() == [pytest.approx(span | {"id": 7 + span["row"]}, abs=1e-5) for span in expected]
    assert "Leave out --targets-column" in cli("predict saved in.jsonl -o o.jsonl --targets-column at", status=2).stderr
    assert "labels neither tokens nor spans" in cli("predict MODEL in.jsonl -o o.jsonl", status=2).stderr


def test_predict_labels_the_targets_of_a_span_classifier(cli, tiny_bert):
    tokenizer = te.load_tokenizer(tiny_bert)
    model = te.TokEmbedForSpanClassification.from_backbone(tiny_bert, tokenizer, id2label=LABELS)
    expected = te.predict_spans(*saved(model, tokenizer), TEXTS, target_spans=[row["at"] for row in ROWS]).to_list()
    cli("predict saved in.jsonl -o out.parquet --targets-column at")
    assert pq.read_table("out.parquet").to_pylist() == [pytest.approx(span, abs=1e-5) for span in expected]
    assert "with --targets-column." in cli("predict saved in.jsonl -o o.jsonl", status=2).stderr
    Path("bad.csv").write_text('text,at\nada,"[[0, 3]]"\nbo,"[[0, 3]]"\n')
    assert "bad.csv, line 3: " in cli("predict saved bad.csv -o o.jsonl --targets-column at", status=2).stderr


def test_predict_writes_a_span_finders_spans_on_the_given_words(cli, tiny_bert):
    tokenizer = te.load_tokenizer(tiny_bert)
    model = te.TokEmbedForSpanFinding.from_backbone(tiny_bert, tokenizer, id2label={0: "X"})
    expected = te.predict_spans(*saved(model, tokenizer), TEXTS, words=[row["at"] for row in ROWS], threshold=0)
    cli("predict saved in.jsonl -o out.jsonl --word-ranges-column at --threshold 0")
    assert [(span["start"], span["end"]) for span in written()] == [(0, 10), (0, 3), (8, 10)]
    assert written() == [pytest.approx(span, abs=1e-5) for span in expected]
    Path("in.conll").write_text("ada O\nmet-bo O\n")
    cli("predict saved in.conll -o words.jsonl --word-ranges-column words --threshold 0")
    assert [(span["start"], span["end"]) for span in written("words.jsonl")] == [(0, 10), (0, 3), (4, 10)]
    cli("predict saved in.jsonl -o none.jsonl")
    assert written("none.jsonl") == []
    Path("bad.csv").write_text('text,at\nada,"[[0, 3], [1, 2]]"\n')
    refusal = cli("predict saved bad.csv -o o.jsonl --word-ranges-column at", status=2).stderr
    assert "bad.csv, line 2: the words (0, 3) and (1, 2) overlap. In --word-ranges-column," in refusal


@pytest.mark.parametrize("files", ["in.jsonl null.jsonl", "null.parquet"])
def test_a_missing_list_of_segments_gives_no_text_even_where_no_list_is_near(cli, tiny_bert, files):
    Path("null.jsonl").write_text('{"text": "sat", "notes": null}\n')
    pq.write_table(pa.table({"text": ["sat"], "notes": pa.nulls(1, pa.list_(pa.string()))}), "null.parquet")
    cli(f"encode MODEL {files} -o out.jsonl --segment-column notes --segment-column text")
    assert written()[-1]["input_ids"] == te.load_tokenizer(tiny_bert).encode("sat")


def test_segment_columns_give_a_rows_several_texts(cli, tiny_bert):
    tokenizer, segments = te.load_tokenizer(tiny_bert), [[*row["notes"], row["text"]] for row in ROWS]
    flags = "--segment-column notes --segment-column text"
    cli(f"encode MODEL in.jsonl -o out.jsonl {flags} --max-length 12")
    expected = tokenizer.encode_arrow(segments=segments, truncation=True, max_length=12).to_pylist()
    assert written() == [row | tokens for row, tokens in zip(ROWS, expected, strict=True)]

    cli(f"embed MODEL in.jsonl -o out.parquet {flags} --by segment")
    model, table = transformers.AutoModel.from_pretrained(tiny_bert), pa.table({"parts": segments})
    vectors = te.embed(model, tokenizer, table, segment_columns="parts", by="segment")
    assert pq.read_table("out.parquet")["segment"].to_pylist() == [0, 1, 2, 0]
    torch.testing.assert_close(pq.read_table("out.parquet")["embedding"].to_pylist(), vectors[:]["embedding"])
    assert (
        "takes the place of --column" in cli(f"encode MODEL in.jsonl -o o.jsonl {flags} --column id", status=2).stderr
    )


@pytest.mark.parametrize(
    ("line", "remedy"),
    [
        ("encode MODEL in.jsonl -o out.parquet --windows --max-length 3", "--drop text"),
        ("embed MODEL in.jsonl -o out.parquet --by word --keep text", "out of --keep"),
    ],
)
@pytest.mark.filterwarnings("default")
def test_copies_of_a_text_are_written_in_pieces_or_refused_with_the_flag(cli, monkeypatch, line, remedy):
    monkeypatch.setattr(job, "PIECE_BYTES", 2000)
    assert remedy in cli(line).stderr
    assert pq.ParquetFile("out.parquet").num_row_groups > 3
    assert pq.read_table("out.parquet")["text"].to_pylist()[:46] == [TEXTS[0]] * 45 + [TEXTS[1]]
    monkeypatch.setattr(job, "_MOST_BYTES_PER_ROW", 5000)
    refusal = cli(line, status=2).stderr
    assert refusal.startswith("error: in.jsonl, line 1: the column 'text' would be copied")
    assert remedy in refusal
