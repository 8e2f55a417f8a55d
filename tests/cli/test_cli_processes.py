"""Each command as the installed program. A start costs seconds, so every run checks several things."""

import json
import os
import re
import runpy
import signal
import subprocess
import sys
import threading
import time
from contextlib import contextmanager, suppress
from pathlib import Path

import datasets
import numpy as np
import pyarrow.parquet as pq
import pytest
import transformers
import typer

from hf_tokembed.cli._hf_tokembed_cli import app

PROGRAM = Path(sys.executable).with_name("hf-tokembed")
SCRIPTS = Path(__file__).parents[2] / "scripts"
TEXTS = ["ada met bo", "the cat sat"]
STDIN = "\n".join(TEXTS)


@pytest.fixture(autouse=True)
def in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def run(*arguments, stdin=STDIN):
    result = subprocess.run([PROGRAM, *arguments], input=stdin, capture_output=True, text=True, timeout=300)
    assert result.returncode == 0, result.stderr
    assert "\x1b" not in result.stdout + result.stderr  # no bar and no colour off a terminal
    return result


def test_encode(tiny_bert, tiny_stock):
    result = run("encode", tiny_bert, "-", "-o", "out.parquet")
    assert pq.read_table("out.parquet").to_pydict() == {"text": TEXTS, **tiny_stock(TEXTS)}
    assert result.stdout == ""
    assert len(result.stderr.splitlines()) == 1


def test_a_command_without_a_model_loads_neither_torch_nor_datasets(tiny_bert, monkeypatch):
    datasets.DatasetDict(train=datasets.Dataset.from_dict({"text": TEXTS})).save_to_disk("saved")
    monkeypatch.setenv("PYTHONPROFILEIMPORTTIME", "1")
    for arguments in (["encode", tiny_bert, "saved", "-o", "out/"], ["show", tiny_bert, "ada"]):
        loaded = {line.split("|")[-1].strip() for line in run(*arguments).stderr.splitlines()}
        assert "tokenizers" in loaded
        assert not [name for name in loaded if name.startswith(("torch.", "datasets.", "pandas."))]
    assert pq.read_table("out")["text"].to_pylist() == TEXTS


def test_encode_reads_label_names_and_mixed_cells(tiny_bert):
    span = {"start": datasets.Value("int32"), "end": datasets.Value("int32"), "label": datasets.ClassLabel(names=["X"])}
    features = datasets.Features(text=datasets.Value("string"), at=datasets.List(span))
    rows = {"text": TEXTS, "at": [[{"start": 0, "end": 3, "label": 0}], None]}
    datasets.Dataset.from_dict(rows, features).to_parquet("in.parquet")
    run("encode", tiny_bert, "in.parquet", "-o", "out.parquet", "--tags", "X", "--spans-column", "at")
    assert [len(ids) for ids in pq.read_table("out.parquet")["input_ids"].to_pylist()] == [7, 5]

    mixed = '{"parts": "ada"}\n{"parts": ["ada", "bo"]}\n'
    run("encode", tiny_bert, "-", "-o", "mixed.parquet", "--segment-column", "parts", stdin=mixed)
    assert [max(row) for row in pq.read_table("mixed.parquet")["segment_ids"].to_pylist()] == [0, 1]


def test_embed(tiny_bert):
    run("embed", tiny_bert, "-", "-o", "out.npy", "--by", "word", "--normalize")
    np.testing.assert_allclose(np.linalg.norm(np.load("out.npy"), axis=1), np.ones(6), atol=1e-5)


def test_verify(tiny_bert):
    assert "Differences     0" in run("verify", tiny_bert, "-").stdout


def test_train():
    run("train", "-", "-o", "trained", "--tags", "PER")
    tokenizer = transformers.AutoTokenizer.from_pretrained("trained")
    assert tokenizer.tokenize("<PER>Ada</PER> sat") == ["<PER>", "ada", "</PER>", "sat"]


def test_merge(tiny_bert, tiny_stock):
    Path("more.txt").write_text("dog\ncat\n")
    run("merge", tiny_bert, "more.txt", "-o", "merged", "--with-model")
    assert json.loads(Path("merged/merge_report.json").read_text())["added"] == {"dog": len(tiny_stock)}
    assert transformers.AutoTokenizer.from_pretrained("merged").tokenize("dogs") == ["dog", "##s"]
    model, loading = transformers.BertForMaskedLM.from_pretrained("merged", output_loading_info=True)
    assert model.get_output_embeddings().out_features == len(tiny_stock) + 1
    assert not loading["missing_keys"]


def test_the_main_job_runs_on_the_sample_without_the_hub(tmp_path):
    offline = os.environ | {"HF_HUB_OFFLINE": "1", "HF_HUB_CACHE": str(tmp_path)}
    command = [sys.executable, SCRIPTS / "_main_job.py", SCRIPTS / "sample.txt"]
    result = subprocess.run(command, env=offline, capture_output=True, text=True, timeout=300)
    assert result.returncode == 0, result.stderr
    for line in ("The hub cannot be reached", "C++ core", "Differences     0", "26 vectors, one for each entity"):
        assert line in result.stdout


def test_the_main_job_scores_the_entities_that_a_file_marks(capsys, monkeypatch):
    monkeypatch.setattr(datasets, "disable_progress_bars", lambda: None)  # which would outlast this test
    Path("a.txt").write_text("<PER>Ada Lovelace</PER> left <LOC>London</LOC> for Paris.")
    assert runpy.run_path(SCRIPTS / "_main_job.py")["main"]("a.txt") == 0
    printed = " ".join(capsys.readouterr().out.split())
    assert "all labels 0.6667 1.0000 0.8000 2 3" in printed
    assert "3 vectors, one for each entity" in printed


def test_scripts_run_knows_every_command():
    [known] = re.findall(r"^(.*) \| -h \| --help \| --version\)$", (SCRIPTS / "run").read_text(), re.MULTILINE)
    assert known.split(" | ") == list(typer.main.get_command(app).commands)


@contextmanager
def terminal():
    """A terminal's end for the program, and all that it has printed so far. A full terminal would block it."""
    screen, device = pytest.importorskip("pty").openpty()
    printed = bytearray()

    def watch():
        with suppress(OSError):  # how Linux says that the other end is closed
            while chunk := os.read(screen, 1 << 16):
                printed.extend(chunk)

    watcher = threading.Thread(target=watch, daemon=True)
    watcher.start()
    try:
        yield device, printed
    finally:
        os.close(device)
        watcher.join(10)
        os.close(screen)


def terminal_environment(**more):
    return (
        {name: value for name, value in os.environ.items() if "COLOR" not in name} | {"TERM": "xterm-256color"} | more
    )


def test_show_colours_a_terminal(tiny_bert):
    command = [PROGRAM, "show", tiny_bert, "ada \x1b]0;title\x07", "--html", "page.html"]
    with terminal() as (device, printed):
        subprocess.run(command, stdout=device, env=terminal_environment(), check=True, timeout=300)
    assert b";48;5;" in printed
    assert b"\x1b]" not in printed
    assert "ada</mark>" in Path("page.html").read_text(encoding="utf-8")


def test_a_terminal_gets_progress_without_colour_if_asked_and_ctrl_c_leaves_nothing(tiny_bert):
    command = [PROGRAM, "encode", tiny_bert, "-", "-o", "out.parquet"]
    environment = terminal_environment(NO_COLOR="1")
    with (
        terminal() as (device, printed),
        subprocess.Popen(command, stdin=subprocess.PIPE, stderr=device, env=environment) as job,
    ):
        job.stdin.write(b"ada met bo\n" * 220_000)  # and the pipe stays open, so the job cannot finish
        job.stdin.flush()
        deadline = time.monotonic() + 120
        while b"MB/s" not in printed and time.monotonic() < deadline:
            time.sleep(0.05)
        started_writing = [path.name for path in Path().rglob("*") if path.is_file()]
        job.send_signal(signal.SIGINT)
        assert job.wait(60) == 130
    assert b"MB/s" in printed
    assert b"38;5;" not in printed
    assert b"Traceback" not in printed
    assert started_writing
    assert "out.parquet" not in started_writing
    assert os.listdir() == []
