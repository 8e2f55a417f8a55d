"""The manual's examples run and print what it says, its links lead somewhere, and it lists the public names."""

import doctest
import gzip
import io
import json
import os
import re
import shlex
import signal
import subprocess
import sys
import tempfile
import textwrap
import tomllib
from contextlib import redirect_stdout, suppress
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import transformers
from typer.testing import CliRunner

import hf_tokembed as te
from hf_tokembed.cli._hf_tokembed_cli import app

ROOT = Path(__file__).parents[1]
README = ROOT / "README.md"
PAGES = [README, *sorted((ROOT / "docs").rglob("*.md"))]
[RAY_PAGE] = [page for page in PAGES if page.name == "ray.md"]
[API_PAGE] = [page for page in PAGES if page.name == "api.md"]
BLOCK = re.compile(r"^ *```(\w*)\n(.*?)^ *```", re.MULTILINE | re.DOTALL)
MINILM = "sentence-transformers/all-MiniLM-L6-v2"
ROWS = [{"id": 1, "text": "Ada Lovelace lived in London."}, {"id": 2, "text": "It rained."}]


def read(page):
    return page.read_text(encoding="utf-8")


def blocks(page, language):
    return [code for name, code in BLOCK.findall(read(page)) if name == language]


def commands(script):
    lines = script.replace("\\\n", " ").splitlines()
    return [words for line in lines if (words := shlex.split(line, comments=True))]


def our_commands(script):
    return [words for words in commands(script) if words[0] == "hf-tokembed"]


def examples(page):
    """Each block that is run: its language, its code, and the text block after it or None."""
    found = [(language, textwrap.dedent(code)) for language, code in BLOCK.findall(read(page))]
    return [
        (language, code, shown if following == "text" else None)
        for (language, code), (following, shown) in zip(found, [*found[1:], ("", "")], strict=False)
        if language == "python" or (language == "sh" and our_commands(code))
    ]


def run_command(words):
    """What a terminal would show, which includes standard error."""
    result = CliRunner().invoke(app, words[1:], catch_exceptions=False)
    assert result.exit_code == 0, result.output
    assert "-o" not in words or Path(words[words.index("-o") + 1]).exists()
    return result.output


def run_examples(page, run_command=run_command):
    names = {}
    for language, code, shown in examples(page):
        if language == "python":
            with redirect_stdout(io.StringIO()) as output:
                exec(compile(code, page.name, "exec"), names)
            printed = output.getvalue()
        else:
            printed = "".join(map(run_command, our_commands(code)))
        if shown is not None:
            shown, printed = (re.sub(r" +$", "", text, flags=re.MULTILINE).strip("\n") for text in (shown, printed))
            same = doctest.OutputChecker().check_output(shown, printed, doctest.ELLIPSIS)
            assert same, f"{code}\nprinted:\n{printed}\n\nbut {page.name} shows:\n{shown}"


def each(pages):
    return pytest.mark.parametrize("page", pages, ids=lambda page: page.relative_to(ROOT).as_posix())


@pytest.fixture
def files(tmp_path, monkeypatch):
    """Work in a folder that has the files which the manual's commands name."""
    monkeypatch.chdir(tmp_path)
    lines = "".join(json.dumps(row) + "\n" for row in ROWS)
    contents = {
        "chats.jsonl": json.dumps({"messages": [{"role": role, "content": "Hi"} for role in ("user", "assistant")]}),
        "corpus/a.jsonl.gz": lines,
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
    assert {language for language, _ in BLOCK.findall(read(page))} <= {"python", "sh", "text"}
    outputs = [shown for _, _, shown in examples(page) if shown is not None]
    assert len(outputs) == len(blocks(page, "text")), "A text block must follow the example that prints it."


@each([page for page in PAGES if examples(page) and page != RAY_PAGE])
def test_the_examples_of_a_page_run_in_order_and_print_what_it_shows(page, files):
    assert "--ray" not in "".join(blocks(page, "sh")), f"Only {RAY_PAGE.name} is run beside a cluster."
    run_examples(page)


def test_an_example_that_prints_something_else_fails(tmp_path):
    page = tmp_path / "page.md"
    page.write_text("```python\nprint(1, 2, 3)\n```\n\n```text\n1 ... 4\n```\n")
    with pytest.raises(AssertionError, match=r"printed:\s+1 2 3"):
        run_examples(page)


def test_the_readmes_examples_run_on_another_model_by_changing_its_name(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    names = {}
    exec("".join(blocks(README, "python")).replace(MINILM, "FacebookAI/roberta-base"), names)
    assert type(names["tok"]).__name__ == "TaggedTokenizer"
    assert [label for label in names["row"]["labels"] if label != -100] == [0, 0, 1, 2, 0]
    assert len(names["vectors"][0]["embedding"]) == 768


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

    def run_on_the_cluster(words):
        ray.shutdown()  # the command connects by itself
        with redirect_stdout(io.StringIO()) as output:
            assert not app(words[1:], standalone_mode=False)
        return output.getvalue()

    # Ray's socket paths must be short, which pytest's folders are not.
    with tempfile.TemporaryDirectory(prefix="ray", ignore_cleanup_errors=True) as session:
        os.environ["RAY_TMPDIR"] = session
        head = {"num_cpus": 2, "object_store_memory": 200 << 20, "include_dashboard": False}
        cluster = Cluster(initialize_head=True, head_node_args=head)
        os.environ["RAY_ADDRESS"] = cluster.address  # what "auto" then means
        try:
            run_examples(RAY_PAGE, run_on_the_cluster)
        finally:
            ray.shutdown()
            cluster.shutdown()


@each(PAGES)
def test_commands_too_slow_to_run_name_scripts_flags_and_extras_that_exist(page):
    extras = tomllib.loads(read(ROOT / "pyproject.toml"))["project"]["optional-dependencies"]
    spans = [span.split() for span in re.findall(r"`([^`]+)`", BLOCK.sub("", read(page)))]
    for words in commands("".join(blocks(page, "sh"))) + spans:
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
    assert [page for page in PAGES[1:] if f"({page.relative_to(ROOT).as_posix()})" not in read(README)] == []


def test_the_api_page_lists_exactly_the_public_names():
    first_section = read(API_PAGE).split("\n## ")[0]
    cells = re.findall(r"^\|(.*?)\|", first_section, re.MULTILINE)
    assert sorted(re.findall(r"`(\w+)`", "".join(cells))) == sorted(te.__all__)


if __name__ == "__main__":
    run_the_ray_page()
