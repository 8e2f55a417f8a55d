"""Compares `embed` with `SentenceTransformer.encode` on real checkpoints, with and without a prompt.

python scripts/checks/sentence_vectors.py CORPUS [TEXTS]

CORPUS is JSON Lines with a "text" column, gzipped or not. An empty, a blank and an over-long text are added.
"""

import sys
import warnings

import datasets
import numpy as np
from sentence_transformers import SentenceTransformer

import hf_tokembed as te

CHECKPOINTS = (
    "sentence-transformers/all-MiniLM-L6-v2",
    "sentence-transformers/all-mpnet-base-v2",
    "intfloat/e5-small-v2",
    "sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2",
)
TOLERANCE = 1e-4


def main(corpus: str, count: str = "12") -> bool:
    datasets.disable_progress_bars()
    warnings.filterwarnings("ignore", ".* cut to the limit")
    rows = datasets.Dataset.from_json(corpus).shuffle(seed=0)["text"][: int(count)]
    texts, worst = [*rows, "", " \n", " ".join(rows * 3)], 0.0
    for name in CHECKPOINTS:
        model = SentenceTransformer(name, device="cpu")
        for prompt in (None, "query: "):
            ours = te.embed(model, None, texts, prompt=prompt).with_format("numpy")[:]["embedding"]
            difference = np.abs(ours - model.encode(texts, prompt=prompt, batch_size=1)).max()
            print(f"{name}, {prompt=}: {len(texts)} texts differ by at most {difference:.1e}", flush=True)
            worst = np.maximum(worst, difference)
    return worst <= TOLERANCE


if __name__ == "__main__":
    sys.exit(0 if main(*sys.argv[1:]) else 1)
