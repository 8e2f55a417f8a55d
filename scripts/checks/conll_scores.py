"""Checks the CoNLL reader on public files, and the example's scores against seqeval. Exits with 1 on a difference.

python scripts/checks/conll_scores.py FOLDER [OPTIONS OF THE EXAMPLE]

FOLDER holds the five files named below. This needs `pip install seqeval`.
"""

import gzip
import json
import math
import subprocess
import sys
import tempfile
from pathlib import Path

from seqeval.metrics import classification_report

import hf_tokembed as te

EXAMPLE = Path(__file__).parents[1] / "examples" / "entity_recognition.py"
TRAIN, TEST = "wnut17train.conll.gz", "emerging.dev.conll.gz"
# Sentences and spans.
COUNTS = {
    "en_ewt-ud-dev.iob2.gz": (2001, 966),
    "zh_gsdsimp-ud-dev.iob2.gz": (500, 753),
    "en_pud-ud-test.conllu.gz": (1000, 0),
    TRAIN: (3394, 1975),
    TEST: (1009, 836),
}
THEIR_NAMES = {"precision": "precision", "recall": "recall", "f1": "f1-score", "support": "support"}


def lines_of(path: Path) -> list[str]:
    return gzip.decompress(path.read_bytes()).decode().split("\n")


def reads_right(path: Path, scratch: Path) -> bool:
    rows = te.read_conll(path)
    counts = len(rows), sum(map(len, rows["spans"]))
    stated = [line.removeprefix("# text = ") for line in lines_of(path) if line.startswith("# text = ")]
    te.write_conll(rows, "spans", scratch)
    has_texts, returns = stated in ([], rows["text"][:]), te.read_conll(scratch).to_list() == rows.to_list()
    print(
        f"{path.name}: {counts[0]:,} sentences, {counts[1]:,} spans, {has_texts=}, reads back once written: {returns}"
    )
    return counts == COUNTS[path.name] and has_texts and returns


def labels_of(path: Path) -> list[list[str]]:
    """Of a file with two columns, read without our reader."""
    blocks = "\n".join(line.strip() for line in lines_of(path)).split("\n\n")
    return [labels for block in blocks if (labels := [x.split("\t")[1] for x in block.split("\n") if "\t" in x])]


def scores_as_seqeval(folder: Path, written: Path, options: list[str]) -> bool:
    command = [sys.executable, EXAMPLE, folder / TRAIN, folder / TEST, written, *options]
    *log, last = subprocess.run(command, stdout=subprocess.PIPE, text=True, check=True).stdout.splitlines()
    print(*log, sep="\n")
    total = json.loads(last)
    theirs = classification_report(labels_of(folder / TEST), labels_of(written), output_dict=True, zero_division=0)
    is_equal = total["labels"].keys() == theirs.keys() - {"micro avg", "macro avg", "weighted avg"}
    for name, ours in (total["labels"] | {"micro avg": total}).items():
        pairs = {key: (ours[key], theirs[name][other]) for key, other in THEIR_NAMES.items()}
        print(f"{name}:", ", ".join(f"{key} {a:.4g} (seqeval {b:.4g})" for key, (a, b) in pairs.items()))
        is_equal &= all(math.isclose(*pair) for pair in pairs.values())
    return is_equal


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as temporary:
        folder, scratch = Path(sys.argv[1]), Path(temporary, "written.conll.gz")
        passed = [reads_right(folder / name, scratch) for name in COUNTS]
        sys.exit(not all([*passed, scores_as_seqeval(folder, scratch, sys.argv[2:])]))
