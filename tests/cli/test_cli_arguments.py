"""Help and usage errors never wait for the heavy imports."""

import subprocess
import sys
from importlib.metadata import version

import pytest

SCRIPT = """
import sys, _hf_tokembed_cli
try:
    _hf_tokembed_cli.main()
finally:
    print("loaded:", sorted({"hf_tokembed", "torch", "transformers", "pyarrow", "numpy"} & set(sys.modules)))
"""


@pytest.mark.parametrize(
    ("arguments", "status", "message"),
    [
        ("--help", 0, "verify"),
        ("--version", 0, f"hf-tokembed {version('hf-tokembed')}\n"),
        ("encode --help", 0, "--skip-lines"),
        ("encode m - ", 2, "--output"),
        ("encode m missing*.csv -o a.parquet", 2, "no file matches 'missing*.csv'"),
        ("encode m - -o a.csv", 2, "must end in .parquet"),
        ("encode m - -o a.jsonl --stride 2", 2, "--windows"),
        ("encode m - -o a.jsonl --encoding klingon", 2, "not a text encoding"),
        ("encode m - -o a.jsonl --ray local", 2, "not a running cluster"),
        ("encode m - -o a.parquet --resume", 2, "need a folder"),
        ("encode m - -o a.npy", 2, "--pack N"),
        ("encode m - -o a/ --pack 8 --windows", 2, "sets the rows' length"),
        ("embed m - -o a.npy --by page", 2, "page"),
    ],
)
def test_it_answers_without_importing_the_package(tmp_path, arguments, status, message):
    command = [sys.executable, "-c", SCRIPT, *arguments.split()]
    result = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, stdin=subprocess.DEVNULL)
    assert result.returncode == status
    assert message in result.stdout + result.stderr
    assert "loaded: []" in result.stdout
