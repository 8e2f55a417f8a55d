"""`embed` against `SentenceTransformer.encode`, on all-MiniLM-L6-v2.

    python scripts/benchmarks/embed.py [CORPUS]

CORPUS is JSON Lines with a "text" column, gzipped or not. Without it the texts are random words.
"""

import itertools
import random
import statistics
import sys
import time

import datasets
import numpy as np
from sentence_transformers import SentenceTransformer
from transformers import AutoModel

import hf_tokembed as te

MODEL = "sentence-transformers/all-MiniLM-L6-v2"
TEXTS = 512
REPEATS = 5


def sample(tok: te.WordPieceTokenizer, corpus: str | None, limit: int) -> list[str]:
    """Texts within `limit` tokens: past it, sentence-transformers cuts a text and `embed` reads on."""
    if corpus is None:
        rng, words = random.Random(0), sorted(word for word in tok.get_vocab() if word.isascii() and word.isalpha())
        texts = (" ".join(rng.choices(words, k=int(rng.lognormvariate(3.5, 0.8)))) for _ in itertools.count())
    else:
        texts = (row["text"] for row in datasets.Dataset.from_json(corpus))
    return list(
        itertools.islice((text for text in texts if len(tok(text, verbose=False)["input_ids"]) <= limit), TEXTS)
    )


def run(corpus: str | None = None) -> list[dict]:
    datasets.disable_progress_bars()
    reference = SentenceTransformer(MODEL, device="cpu")
    model, tok = AutoModel.from_pretrained(MODEL), te.WordPieceTokenizer.from_pretrained(MODEL)
    paragraphs = sample(tok, corpus, reference.max_seq_length)
    contestants = {
        "hf_tokembed": lambda texts: te.embed(model, tok, texts, normalize=True).with_format("numpy")[:]["embedding"],
        "sentence-transformers": lambda texts: reference.encode(texts, show_progress_bar=False),
    }
    results = []
    for kind, texts in [("paragraphs", paragraphs), ("short texts", [" ".join(p.split()[:10]) for p in paragraphs])]:
        np.testing.assert_allclose(*(encode(texts) for encode in contestants.values()), atol=1e-5, rtol=0)
        seconds: dict[str, list[float]] = {name: [] for name in contestants}
        for _ in range(REPEATS):
            for name, encode in contestants.items():
                start = time.perf_counter()
                encode(texts)
                seconds[name].append(time.perf_counter() - start)
        workload = f"embed {len(texts)} {kind}"
        results += [{"workload": workload, "contestant": name, "seconds": s} for name, s in seconds.items()]
    return results


if __name__ == "__main__":
    for result in run(*sys.argv[1:]):
        print(f"{result['workload']:26}{result['contestant']:24}{statistics.median(result['seconds']):7.2f} s")
