"""Runs a span finder on one long text and on ten copies of it, and exits with 1 if memory grows faster than the text.

python scripts/checks/long_finding.py FINDER_FOLDER tagged_gum_nested.jsonl [SENTENCES [MAX_LENGTH]]

The text joins the first sentences of the documents that scripts/examples/nested_entities.py holds out. Linux only.
"""

import json
import sys
from functools import partial
from itertools import cycle, islice
from pathlib import Path

import datasets
from memory import peak_of

import hf_tokembed as te


def main(folder: str, data: str, count: str = "100", max_length: str = "") -> bool:
    rows = list(map(json.loads, Path(data).read_text(encoding="utf-8").splitlines()))
    held_out = sorted({row["doc"] for row in rows})[5::6]
    sentences = list(islice(cycle(row["text"] for row in rows if row["doc"] in held_out), int(count)))
    model, tok, peaks = te.TokEmbedForSpanFinding.from_pretrained(folder), te.load_tokenizer(folder), []
    predict = partial(te.predict_spans, model, tok, max_length=int(max_length) if max_length else None)
    predict("The first call loads what the others share.")
    for copies in (1, 10):
        text, spans = te.read_tags(" ".join(sentences * copies), markup="xml")
        peak, found = peak_of(partial(predict, text))
        peaks.append(peak)
        f1 = 100 * te.score_spans([spans], found)["f1"]
        print(f"{len(text.split()):,} words: {len(found):,} spans, F1 {f1:.1f}, at most {peak:.0f} MB")
    return peaks[1] < 11 * peaks[0]


if __name__ == "__main__":
    datasets.disable_progress_bars()
    sys.exit(not main(*sys.argv[1:]))
