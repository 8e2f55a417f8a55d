"""The manual's examples run, its links lead somewhere, and it lists the public names."""

import gzip
import json
import os
import re
import shlex
import signal
import subprocess
import sys
import tempfile
import tomllib
from contextlib import suppress
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import transformers
from typer.testing import CliRunner

import hf_tokembed as te
from hf_tokembed.cli._hf_tokembed_cli import app

ROOT = Path(__file__).parents[1]
README, RAY_PAGE = ROOT / "README.md", ROOT / "docs" / "ray.md"
PAGES = [README, *sorted((ROOT / "docs").glob("*.md"))]
BLOCK = re.compile(r"^ *```(\w*)\n(.*?)^ *```", re.MULTILINE | re.DOTALL)
MINILM = "sentence-transformers/all-MiniLM-L6-v2"
ROWS = [{"id": 1, "text": "Ada Lovelace lived in London."}, {"id": 2, "text": "It rained."}]


def read(page):
    return page.read_text(encoding="utf-8")


def blocks(page, language):
    return [code for name, code in BLOCK.findall(read(page)) if name == language]


def commands(page):
    lines = "".join(blocks(page, "sh")).replace("\\\n", " ").splitlines()
    return [words for line in lines if (words := shlex.split(line, comments=True))]


def our_commands(page):
    return [words for words in commands(page) if words[0] == "hf-tokembed"]


def each(pages):
    return pytest.mark.parametrize("page", pages, ids=lambda page: page.name)


@pytest.fixture
def files(tmp_path, monkeypatch):
    """Work in a folder that has the files which the manual's commands name."""
    monkeypatch.chdir(tmp_path)
    lines = "".join(json.dumps(row) + "\n" for row in ROWS)
    contents = {
        "reviews.csv": "id,text\n" + "".join(f"{row['id']},{row['text']}\n" for row in ROWS),
        "test.conll": "Ada B-PER\nleft O\nLondon B-LOC\n",
        "chats.jsonl": json.dumps({"messages": [{"role": role, "content": "Hi"} for role in ("user", "assistant")]}),
        "corpus.txt.gz": "".join(row["text"] + "\n" for row in ROWS),
        **dict.fromkeys(["articles.jsonl", "notes/a.jsonl", "corpus.jsonl.gz", "corpus/a.jsonl.gz"], lines),
    }
    for name, text in contents.items():
        Path(name).parent.mkdir(exist_ok=True)
        Path(name).write_bytes(gzip.compress(text.encode()) if name.endswith(".gz") else text.encode())
    Path("texts").mkdir()
    pq.write_table(pa.Table.from_pylist(ROWS), "texts/a.parquet")
    verbosity = transformers.logging.get_verbosity()  # the command sets its own
    yield
    transformers.logging.set_verbosity(verbosity)


@each(PAGES)
def test_every_block_is_in_a_language_that_is_tested(page):
    assert {language for language, _ in BLOCK.findall(read(page))} <= {"python", "sh"}


@each([page for page in PAGES if blocks(page, "python") and page != RAY_PAGE])
def test_the_examples_of_a_page_run_in_order(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    names = {}
    for example in blocks(page, "python"):
        exec(compile(example, page.name, "exec"), names)
    assert len(names) > 1


def test_the_readmes_examples_run_on_another_model_by_changing_its_name(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    names = {}
    exec("".join(blocks(README, "python")).replace(MINILM, "FacebookAI/roberta-base"), names)
    assert (type(names["tok"]).__name__, names["spans"]["label"][:]) == ("TaggedTokenizer", ["PER", "LOC"])


@each([page for page in PAGES if our_commands(page) and page != RAY_PAGE])
def test_the_commands_of_a_page_run_in_order(page, files):
    for words in our_commands(page):
        assert "--ray" not in words, f"Only {RAY_PAGE.name} is run beside a cluster."
        result = CliRunner().invoke(app, words[1:], catch_exceptions=False)
        assert result.exit_code == 0, result.output
        assert "-o" not in words or Path(words[words.index("-o") + 1]).exists()


@pytest.mark.skipif(not os.environ.get("HF_TOKEMBED_REQUIRE_RAY"), reason="Slow. HF_TOKEMBED_REQUIRE_RAY=1 runs it.")
def test_the_ray_page_runs_on_a_cluster(files):
    # Ray calls cloud metadata addresses as it starts, so it gets a network of its own, as in data/test_ray.py.
    isolate = ["unshare", "--net", *([] if os.geteuid() == 0 else ["--map-root-user"])]
    # This fills the cache, since that network has no hub.
    te.embed(transformers.AutoModel.from_pretrained(MINILM), te.load_tokenizer(MINILM), ["a"])
    settings = {"RAY_USAGE_STATS_ENABLED": "0", "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0", "HF_HUB_OFFLINE": "1"}
    settings["RAY_worker_niceness"] = "0"
    with Path("log").open("w") as log:
        run = subprocess.Popen(
            [*isolate, sys.executable, __file__], env=os.environ | settings, stdout=log, stderr=log, process_group=0
        )
        try:
            status = run.wait(900)
        finally:
            with suppress(ProcessLookupError):
                os.killpg(run.pid, signal.SIGKILL)
    assert status == 0, Path("log").read_text()[-6000:]
    assert [pq.read_table(name).num_rows for name in ("tokens", "vectors", "vectors.parquet")] == [len(ROWS)] * 3


def run_the_ray_page():
    from data.ray_scenario import bring_up_loopback_alone

    bring_up_loopback_alone()
    import ray
    from ray.cluster_utils import Cluster

    # Ray's socket paths must be short, which pytest's folders are not.
    with tempfile.TemporaryDirectory(prefix="ray", ignore_cleanup_errors=True) as session:
        os.environ["RAY_TMPDIR"] = session
        head = {"num_cpus": 2, "object_store_memory": 200 << 20, "include_dashboard": False}
        cluster = Cluster(initialize_head=True, head_node_args=head)
        os.environ["RAY_ADDRESS"] = cluster.address  # what "auto" then means
        try:
            exec("".join(blocks(RAY_PAGE, "python")), {})
            ray.shutdown()
            for words in our_commands(RAY_PAGE):
                assert not app(words[1:], standalone_mode=False)
        finally:
            ray.shutdown()
            cluster.shutdown()


@each(PAGES)
def test_commands_too_slow_to_run_name_scripts_flags_and_extras_that_exist(page):
    extras = tomllib.loads(read(ROOT / "pyproject.toml"))["project"]["optional-dependencies"]
    spans = [span.split() for span in re.findall(r"`([^`]+)`", BLOCK.sub("", read(page)))]
    for words in commands(page) + spans:
        for at, word in enumerate(words):
            if asked := re.fullmatch(r"'?(?:\.|hf[-_]tokembed)\[(.+)\]'?", word):
                assert set(asked[1].split(",")) <= set(extras), word
            if not word.startswith(("scripts/", "tests/", ".ci/")):
                continue
            assert any(ROOT.glob(word)), word
            source = "scripts/benchmarks/main.py" if word == "scripts/benchmark" else word
            for flag in (flag.split("=")[0] for flag in words[at + 1 :] if flag.startswith("--")):
                assert flag in read(ROOT / source), f"{word} has no {flag}"


def anchors(page):
    headings = re.findall(r"^#+ (.+)", BLOCK.sub("", read(page)), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings}


@each(PAGES)
def test_links_lead_to_files_and_headings(page):
    for name, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", BLOCK.sub("", read(page))):
        target = page.parent / name if name else page
        assert target.exists(), name
        assert not anchor or anchor in anchors(target), f"{name}#{anchor}"


def test_the_readme_has_examples_and_lists_every_page():
    assert blocks(README, "python")
    assert [page.name for page in PAGES[1:] if f"(docs/{page.name})" not in read(README)] == []


def test_the_api_page_lists_exactly_the_public_names():
    first_section = read(ROOT / "docs" / "api.md").split("\n## ")[0]
    cells = re.findall(r"^\|(.*?)\|", first_section, re.MULTILINE)
    assert sorted(re.findall(r"`(\w+)`", "".join(cells))) == sorted(te.__all__)


if __name__ == "__main__":
    run_the_ray_page()
