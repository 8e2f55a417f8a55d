"""The commands read a CoNLL file as `read_conll` does."""

import gzip
from pathlib import Path

import pyarrow.parquet as pq
import pytest

import hf_tokembed as te

PLAIN = "Ada\tB-PER\nmet\tO\nBo\tB-PER\n\nin\tO\nParis\tB-LOC\n"
TEXTS = ["Ada met Bo", "in Paris"]
SENTENCES = [list(enumerate(map(str.split, lines.splitlines()), 1)) for lines in PLAIN.split("\n\n")]


def laid_out(line, above=""):
    blocks = ("".join(line.format(*cells, n=n) + "\n" for n, cells in words) for words in SENTENCES)
    return "\n".join(above.format(text) + block for text, block in zip(TEXTS, blocks, strict=True))


FILES = {
    "a.conll": PLAIN,
    "a.CONLL.gz": PLAIN,
    "a.bio": laid_out("{1} {0}"),
    "a.iob": "-DOCSTART- -X- -X- O\n\n" + laid_out("{0} NN I-NP {1}"),
    "a.iob2.gz": laid_out("{n}\t{0}\t{1}\t-\t-", "# text = {}\n"),
    "a.conllu": laid_out("{n}\t{0}" + "\t_" * 8, "# text = {}\n"),
    "train.txt": laid_out("{0} NN I-NP {1}"),
}


@pytest.mark.parametrize("name", FILES)
def test_encode_gives_a_row_for_each_sentence(cli, carried, tiny_stock, name):
    Path(name).write_bytes((gzip.compress if name.endswith(".gz") else bytes)(FILES[name].encode()))
    cli(f"encode MODEL {name} -o out.parquet")
    assert carried("out.parquet") == te.read_conll(name).to_list()
    assert pq.read_table("out.parquet")["input_ids"].to_pylist() == tiny_stock(TEXTS)["input_ids"]


def test_a_file_of_another_name_is_conll_only_if_its_lines_or_a_flag_say_so(cli, carried):
    assert "read as CoNLL" in cli("encode MODEL - -o out.jsonl", stdin=PLAIN).stderr
    for flags, content, texts in [
        ("--format text", PLAIN, PLAIN.replace("\n\n", "\n").splitlines()),
        ("--format conll", "Ada PER\nmet O\n", ["Ada met"]),
        ("--label-column 1", "Ada PER\nBo PER\n", ["Ada Bo"]),
        ("", "type O\nthe cat sat\nplan B-2\ntype O\n", ["type O", "the cat sat", "plan B-2", "type O"]),
    ]:
        cli(f"encode MODEL - -o out.jsonl {flags}", stdin=content)
        assert [row["text"] for row in carried("out.jsonl")] == texts


@pytest.mark.parametrize(
    ("content", "message", "flags"),
    [
        (laid_out("{0} {1} O").encode(), "a.conll, line 1: several columns hold labels", "--label-column 1"),
        (PLAIN.encode("utf-16-le"), "a.conll, line 1: it holds a zero character", "--encoding utf-16-le"),
    ],
)
def test_the_flag_that_a_refusal_names_settles_it(cli, carried, content, message, flags):
    Path("a.conll").write_bytes(content)
    error = cli("encode MODEL a.conll -o out.jsonl", status=2).stderr
    assert message in error
    assert flags in error
    cli(f"encode MODEL a.conll -o out.jsonl {flags}")
    assert [row["text"] for row in carried("out.jsonl")] == TEXTS


@pytest.mark.parametrize(
    ("name", "content"),
    [("a.conll", ""), ("a.conll", "-DOCSTART- O\n"), ("a.txt", "\n"), ("a.csv", ""), ("a.json", "[]")],
)
def test_a_file_without_rows_is_told_of_no_header_only_if_it_had_one(cli, name, content):
    Path(name).write_text(content)
    assert "there are no rows. Give a file" in cli(f"encode MODEL {name} -o out.jsonl", status=2).stderr
    Path("b.csv").write_text("id,text\n")
    assert "pass --no-header" in cli("encode MODEL b.csv -o out.jsonl", status=2).stderr


def test_a_fault_has_the_files_line_whether_the_reader_or_the_tokenizer_finds_it(cli):
    Path("a.conll").write_text(f"Title\n{PLAIN}Oslo\n")
    assert (
        "a.conll, line 8: a word's line has 2" in cli("encode MODEL a.conll -o o.jsonl --skip-lines 1", status=2).stderr
    )
    Path("a.conll").write_text(PLAIN)
    error = cli("encode MODEL a.conll -o o.jsonl --spans-column spans --tags PER", status=2).stderr
    assert "a.conll, line 5: the label 'LOC'" in error
