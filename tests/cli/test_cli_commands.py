"""What each command's flags do, run in this process."""

import datetime
import gzip
import json
import os
from html.parser import HTMLParser
from pathlib import Path

import datasets
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import torch
import transformers

import hf_tokembed as te
from hf_tokembed.cli.reading import source

TEXTS = ["ada met bo", "", "the cat sat in the cafe in paris", "unaffable 猫"]
TAGGED = ["<PER>ada</PER> met <PER>bo</PER>", "the cat", "in <LOC>paris</LOC>"]


def save_lines(rows, name="in.jsonl"):
    rows = [{"id": index, "text": row} if isinstance(row, str) else row for index, row in enumerate(rows)]
    Path(name).write_text("".join(json.dumps(row) + "\n" for row in rows))


def written(name="out.parquet"):
    return pq.read_table(name).to_pydict()


@pytest.fixture(autouse=True)
def small_blocks(monkeypatch):
    monkeypatch.setattr(source, "BLOCK_ROWS", 2)


@pytest.mark.parametrize(
    ("flags", "options"),
    [
        ("", {}),
        ("--max-length 5 --offsets", {"truncation": True, "max_length": 5, "return_offsets_mapping": True}),
        ("--pad --no-special-tokens", {"padding": "max_length", "add_special_tokens": False}),
        (
            "--max-length 6 --windows --stride 1",
            {"truncation": True, "max_length": 6, "stride": 1, "return_overflowing_tokens": True},
        ),
    ],
)
def test_encode_writes_stocks_columns_beside_the_files_own(cli, tiny_stock, flags, options):
    save_lines(TEXTS)
    cli(f"encode MODEL in.jsonl -o out.parquet {flags}")
    expected = json.loads(json.dumps(dict(tiny_stock(TEXTS, **options))))
    rows = expected.get("overflow_to_sample_mapping", list(range(len(TEXTS))))
    assert written() == {"id": rows, "text": [TEXTS[row] for row in rows], **expected}


def test_encode_cuts_the_chosen_text_of_a_pair(cli, tiny_stock):
    Path("in.csv").write_text("Q,A,note\nada met,the cat sat in paris,x\n")
    cli("encode MODEL in.csv -o out.parquet --column q --pair-column A --max-length 7 --cut second --keep Q")
    expected = tiny_stock(["ada met"], ["the cat sat in paris"], truncation="only_second", max_length=7)
    assert written() == {"Q": ["ada met"], "A": ["the cat sat in paris"], **expected}


def test_written_tags_and_a_column_of_spans_give_the_same_ids(cli, tiny_stock):
    save_lines(["<PER>ada</PER> met"])
    Path("in.csv").write_text('text,spans\nada met,"[[0, 3, ""PER""]]"\n')
    cli("encode MODEL in.jsonl -o out.parquet --tags PER")
    cli("encode MODEL in.csv -o spans.parquet --tags PER --spans-column spans")
    cli("encode MODEL in.jsonl -o free.parquet --tags PER --no-tag-tokens")
    opener = len(tiny_stock)
    assert written()["input_ids"] == written("spans.parquet")["input_ids"] == [[2, opener, 5, opener + 1, 6, 3]]
    assert written("free.parquet")["tag_spans"] == [[[1, 2, opener]]]


def test_encode_reads_globs_and_standard_input_and_writes_json_lines(cli):
    pq.write_table(pa.table({"text": ["ada"], "day": [datetime.date(2024, 1, 2)]}), "a1.parquet")
    Path("a2.txt").write_text("bo\n")
    cli("encode MODEL a[12].* - -o out.jsonl.gz", stdin=gzip.compress(b"cat\n"))
    rows = [json.loads(line) for line in gzip.decompress(Path("out.jsonl.gz").read_bytes()).splitlines()]
    assert [row["input_ids"] for row in rows] == [[2, 5, 3], [2, 7, 3], [2, 11, 3]]
    assert rows[0]["day"] == "2024-01-02"


def test_columns_that_appear_or_widen_late_lose_nothing(cli):
    early = {"text": "ada", "n": 1, "note": None, "meta": {}}
    save_lines(
        [early, early, {"text": "bo", "n": 1.5, "note": "x", "meta": {"a": 1}, "late": [1]}, {"text": "bo"}, early]
    )
    cli("encode MODEL in.jsonl -o out.parquet")
    table = written()
    assert table["n"] == [1, 1, 1.5, None, 1]
    assert table["note"] == [None, None, "x", None, None]
    assert table["meta"] == ["{}", "{}", '{"a":1}', None, "{}"]
    assert table["late"] == [None, None, [1], None, None]
    assert sorted(os.listdir()) == ["in.jsonl", "out.parquet"]


def test_a_saved_datasets_label_names_reach_the_output(cli):
    features = datasets.Features(text=datasets.Value("string"), label=datasets.ClassLabel(names=["no", "yes"]))
    datasets.Dataset.from_dict({"text": ["ada"], "label": [1]}, features).save_to_disk("set")
    cli("encode MODEL set -o out.parquet")
    assert datasets.Features.from_arrow_schema(pq.read_schema("out.parquet"))["label"] == features["label"]


@pytest.mark.parametrize(
    ("rows", "command", "expected"),
    [
        ([*TEXTS, "<PER>ada"], "encode MODEL in.jsonl --tags PER", ["in.jsonl, line 5", "<PER>", "--bad-tags repair"]),
        ([*TEXTS, "<PER>ada"], "embed MODEL in.jsonl --tags PER", ["in.jsonl, line 5", "<PER>"]),
        ([*TEXTS, {"text": 7}], "encode MODEL in.jsonl", ["in.jsonl, line 5", "holds 7", "--column"]),
        (TEXTS, "encode MODEL in.jsonl --drop nope", ["'nope'", "'id', 'text'"]),
        (TEXTS, "encode MODEL in.jsonl --keep nope", ["'nope'", "'id', 'text'"]),
        (TEXTS, "encode MODEL in.jsonl --max-length 1", ["--max-length 1", "--no-special-tokens"]),
        (TEXTS, "encode ./no/such/folder in.jsonl", ["./no/such/folder"]),
        (TEXTS, "embed MODEL in.jsonl --by tag", ["--tags"]),
        (TEXTS, "embed MODEL in.jsonl --device abacus", ["--device abacus"]),
    ],
)
def test_a_fault_is_one_line_and_leaves_the_earlier_output(cli, rows, command, expected):
    save_lines(rows)
    Path("out.parquet").write_text("earlier")
    *_, message = cli(f"{command} -o out.parquet", status=2).stderr.splitlines()
    assert message.startswith("error: ")
    assert [part for part in expected if part not in message] == []
    assert Path("out.parquet").read_text() == "earlier"
    assert sorted(os.listdir()) == ["in.jsonl", "out.parquet"]


@pytest.mark.parametrize(
    "command",
    [
        "encode MODEL own/in.jsonl -o own/../own/in.jsonl",
        "encode MODEL own -o own/in.jsonl",
        "encode MODEL link.jsonl -o own/in.jsonl",
        "train own/vocab.txt -o own",
        "merge MODEL own/vocab.txt -o own",
        "merge MODEL own/vocab.txt -o MODEL",
    ],
)
def test_an_input_is_never_overwritten(cli, command):
    Path("own").mkdir()
    save_lines(TEXTS, "own/in.jsonl")
    Path("own/vocab.txt").write_text("dog\n")
    Path("link.jsonl").symlink_to("own/in.jsonl")
    before = {path: path.read_bytes() for path in Path("own").iterdir()}
    assert "also an input" in cli(command, status=2).stderr
    assert {path: path.read_bytes() for path in Path("own").iterdir()} == before


def test_embed_by_text_is_the_checkpoints_mean_state(cli, tiny_bert, tiny_stock):
    save_lines(TEXTS)
    cli("embed MODEL in.jsonl -o out.npy")
    model = transformers.AutoModel.from_pretrained(tiny_bert)
    with torch.no_grad():
        expected = [model(**tiny_stock(text, return_tensors="pt")).last_hidden_state[0].mean(0) for text in TEXTS]
    np.testing.assert_allclose(np.load("out.npy"), torch.stack(expected), atol=1e-5)


def test_embed_by_tag_numbers_rows_across_batches_and_keeps_columns(cli):
    save_lines([{"text": text, "label": f"row {row}"} for row, text in enumerate(TAGGED)])
    cli("embed MODEL in.jsonl -o out.parquet --by tag --tags PER,LOC --keep label --normalize")
    table = written()
    assert table["label"] == ["PER", "PER", "LOC"]
    assert table["source_label"] == ["row 0", "row 0", "row 2"]
    places = zip(table["row"], table["start"], table["end"], strict=True)
    assert [TAGGED[row][start:end] for row, start, end in places] == ["ada", "bo", "paris"]
    np.testing.assert_allclose(np.linalg.norm(table["embedding"], axis=1), 1, atol=1e-5)


def test_show_gives_ids_offsets_segments_open_tags_and_unknowns(cli):
    output = cli("show MODEL --tags A,B --pair bo", "<A>ada <B>met</A> 猫</B>").stdout
    rows = [line.split() for line in output.splitlines()]
    assert ["2", "ada", "5", "3–6", "0", "A"] in rows
    assert ["4", "met", "6", "10–13", "0", "A", "B"] in rows
    assert ["6", "[UNK]", "1", "18–19", "0", "B", "unknown:", "猫"] in rows
    assert ["9", "bo", "7", "0–2", "1"] in rows


def test_markup_and_escapes_stay_text_in_the_terminal_and_the_page(cli):
    text = '<script>alert("x")</script> \x1b[31m \x9b2J [bold]b[/bold] :cat: \u202e &amp; 猫"><img>'
    shown = text.replace("\x1b", r"\x1b").replace("\x9b", r"\x9b").replace("\u202e", r"\u202e")
    output = cli("show MODEL --html page.html", text).stdout
    assert output.splitlines()[0] == shown
    assert not {"\x1b", "\x9b", "\u202e"} & set(output)

    elements, data = set(), []
    parser = HTMLParser()
    parser.handle_starttag = lambda name, attributes: elements.add(name)
    parser.handle_data = data.append
    parser.feed(Path("page.html").read_text(encoding="utf-8"))
    assert elements == {"meta", "title", "style", "div", "p", "mark", "table", "caption", "tr", "th", "td"}
    assert shown in "".join(data)


def test_a_notebook_shows_the_same_page(cli, tiny_bert):
    cli("show MODEL --html page.html", "ada <b>猫")
    row = te.WordPieceTokenizer.from_pretrained(tiny_bert)("ada <b>猫")[0]
    assert row._repr_html_() == Path("page.html").read_text(encoding="utf-8")


def test_show_and_encode_take_a_tokenizer_that_is_not_wordpiece(cli):
    transformers.GPT2Tokenizer(vocab={"a": 0, "b": 1, "ab": 2}, merges=[("a", "b")]).save_pretrained("bpe")
    assert ["0", "ab", "2", "0–2", "0"] in [line.split() for line in cli("show bpe ab").stdout.splitlines()]
    cli("encode bpe - -o out.parquet", stdin="ab")
    expected = transformers.AutoTokenizer.from_pretrained("bpe")(["ab"])["input_ids"]
    assert pq.read_table("out.parquet")["input_ids"].to_pylist() == expected


def test_verify_counts_rows_unknowns_and_lengths(cli):
    save_lines(TEXTS)
    output = " ".join(cli("verify MODEL in.jsonl --max-length 8").stdout.split())
    assert "Tokenized by hf_tokembed's C++ core Rows compared 4," in output
    assert "Differences 0 " in output
    assert "Unknown tokens 1 of 15 (6.667%): '猫' (1)" in output
    assert "Too long 1 row (25.00%), for a limit of 8 tokens" in output
    assert "Speed not timed" in output


def test_verify_gives_speeds_for_a_megabyte_of_text(cli):
    save_lines(["unaffable" + " " * 991] * 1000)
    assert "MB/s, AutoTokenizer" in cli("verify MODEL in.jsonl").stdout


def test_verify_names_the_line_that_differs_and_exits_with_1(cli, tiny_bert):
    # To the stock tokenizer a tag with an attribute is plain text.
    tokenizer = te.WordPieceTokenizer.from_pretrained(tiny_bert)
    tokenizer.add_tags(["PER"])
    tokenizer.save_pretrained("tagged")
    save_lines([*TEXTS, '<PER id="1">ada</PER>'])
    output = " ".join(cli("verify tagged in.jsonl", status=1).stdout.split())
    assert "Differences 1 in.jsonl, line 5: input_ids from token 1" in output


def test_a_trained_character_tokenizer_serves_the_other_commands(cli):
    Path("in.txt").write_text("cab\n")
    cli("train in.txt -o chars --kind character")
    cli("encode chars in.txt -o out.parquet")
    assert written()["input_ids"] == [[1, 5, 3, 4]]
    assert "tokens: 4" in cli("show chars cab").stdout
    assert "Differences     0" in cli("verify chars in.txt").stdout
    save_lines(["d"])
    assert "in.jsonl, line 1" in cli("encode chars in.jsonl -o out.parquet", status=2).stderr


def test_merge_reads_a_two_column_file_only_once_told_what_it_holds(cli, tiny_stock):
    Path("other.tsv").write_text("dog\t1\ncat\t0\n")
    assert "--format ids" in cli("merge MODEL other.tsv -o merged", status=2).stderr
    assert not Path("merged").exists()
    cli("merge MODEL other.tsv -o merged --format ids")
    report = json.loads(Path("merged/merge_report.json").read_text())
    assert report == {"added": {"dog": len(tiny_stock)}, "id_map": {"0": 11, "1": len(tiny_stock)}, "skipped": {}}
