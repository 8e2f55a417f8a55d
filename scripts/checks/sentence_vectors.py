"""Compares four routes to a checkpoint's vectors with `SentenceTransformer.encode`, with no option set.

python scripts/checks/sentence_vectors.py CORPUS [TEXTS]

CORPUS is JSON Lines with a "text" column, gzipped or not. Of its texts that fit a checkpoint's limit, TEXTS are taken,
and an empty one, a blank one and one that fills the limit are added. The last checkpoint is built here, from the
first one's weights. It pools the first token, and has a dense layer and a default prompt.
"""

import json
import subprocess
import sys
import tempfile
from collections.abc import Iterable, Iterator
from itertools import islice
from pathlib import Path

import datasets
import numpy as np
import torch
from sentence_transformers import SentenceTransformer
from sentence_transformers.sentence_transformer import modules
from transformers import AutoModel, AutoTokenizer

import hf_tokembed as te

CHECKPOINTS = ("sentence-transformers/all-MiniLM-L6-v2", "intfloat/e5-small-v2")
TOLERANCE = 1e-5


def first_token_checkpoint(folder: Path) -> str:
    torch.manual_seed(0)
    parts = [modules.Transformer(CHECKPOINTS[0], max_seq_length=128), modules.Pooling(384, "cls")]
    parts += [modules.Dense(384, 64), modules.Normalize()]
    model = SentenceTransformer(modules=parts, prompts={"query": "query: "}, default_prompt_name="query", device="cpu")
    model.save(str(folder), create_model_card=False)
    return str(folder)


def fitting(model: SentenceTransformer, corpus: Iterable[str], count: int) -> list[str]:
    def room(text: str) -> int:
        prompt = model.prompts.get(model.default_prompt_name, "")
        return model.max_seq_length - len(model.tokenizer(prompt + text, verbose=False)["input_ids"])

    return [*islice((text for text in corpus if room(text) >= 0), count), "", " \n", "the " * room("")]


def routes(name: str, model: SentenceTransformer, texts: list[str], folder: Path) -> Iterator[tuple[str, np.ndarray]]:
    def embedded(*given: object) -> np.ndarray:
        return te.embed(*given, texts).with_format("numpy")[:]["embedding"]

    (folder / "texts.jsonl").write_text("".join(json.dumps({"text": text}) + "\n" for text in texts))
    command = [Path(sys.executable).with_name("hf-tokembed"), "embed", name, "texts.jsonl", "-o", "vectors.npy"]
    subprocess.run(command, cwd=folder, check=True)
    yield "the command", np.load(folder / "vectors.npy")
    yield "embed on an AutoModel", embedded(AutoModel.from_pretrained(name), AutoTokenizer.from_pretrained(name))
    yield "embed on a SentenceTransformer", embedded(model, None)

    tokenizer = te.load_tokenizer(name, tags=["PER"])
    te.TokEmbedModel.from_backbone(name, tokenizer).save_pretrained(folder / "ours")
    tokenizer.save_pretrained(folder / "ours")
    yield (
        "our saved model in a SentenceTransformer",
        SentenceTransformer(str(folder / "ours"), device="cpu").encode(texts),
    )


def main(corpus: str, count: str = "24") -> bool:
    datasets.disable_progress_bars()
    rows, passed = datasets.Dataset.from_json(corpus).shuffle(seed=0)["text"], True
    with tempfile.TemporaryDirectory() as root:
        for name in (*CHECKPOINTS, first_token_checkpoint(Path(root, "first-token"))):
            model = SentenceTransformer(name, device="cpu")
            texts = fitting(model, rows, int(count))
            expected = model.encode(texts, batch_size=1)
            for route, found in routes(name, model, texts, Path(tempfile.mkdtemp(dir=root))):
                difference = np.abs(found - expected).max()
                print(f"{Path(name).name}, {route}: {len(texts)} texts differ by at most {difference:.1e}", flush=True)
                passed &= bool(difference <= TOLERANCE)
    return passed


if __name__ == "__main__":
    sys.exit(0 if main(*sys.argv[1:]) else 1)
