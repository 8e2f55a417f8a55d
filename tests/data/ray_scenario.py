"""Run by test_ray.py, in an empty folder and a new network namespace: start Ray, use it, and record what it gave."""

import fcntl
import json
import os
import shutil
import signal
import socket
import struct
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import datasets
import pyarrow as pa
import pyarrow.parquet as pq
from sentence_transformers import SentenceTransformer
from sentence_transformers.sentence_transformer import modules
from transformers import BertConfig

import hf_tokembed as te
from hf_tokembed.cli._hf_tokembed_cli import app

WORDS = ["ada", "met", "bo", "in", "paris", "the", "cat", "sat"]
TEXTS = [f"<PER>{WORDS[row % 8]}</PER> {' '.join(WORDS[: row % 7])} {row}" for row in range(3000)]
ROWS = pa.table({"id": range(len(TEXTS)), "text": TEXTS})
PARTS = (range(50), range(50, 99))


def bring_up_loopback_alone():
    if [name for _, name in socket.if_nameindex()] != ["lo"]:
        sys.exit("Ray is only started in a network namespace that has nothing but loopback.")
    set_flags, up = 0x8914, 1  # SIOCSIFFLAGS, IFF_UP
    with socket.socket() as handle:
        fcntl.ioctl(handle, set_flags, struct.pack("16sH22x", b"lo", up))


class Watched(te.WordPieceTokenizer):
    """A tokenizer that records each worker that loads it, waits for a second one, and can kill one."""

    def watch(self, folder, fatal_text):
        self.folder, self.fatal_text = Path(folder).absolute(), fatal_text
        self.folder.mkdir()
        return self

    def __setstate__(self, state):
        super().__setstate__(state)
        with (self.folder / "loads").open("a") as file:
            print(os.getpid(), file=file)

    def loads(self):
        return (self.folder / "loads").read_text().split()

    def encode_arrow(self, text, **options):
        deadline = time.monotonic() + 200
        while len(text) and len(self.loads()) < 2 and time.monotonic() < deadline:
            time.sleep(0.1)
        if self.fatal_text in map(str, text) and not (self.folder / "victim").exists():
            (self.folder / "victim").write_text(str(os.getpid()))
            os.kill(os.getpid(), signal.SIGKILL)
        return super().encode_arrow(text, **options)


def rows_of(dataset):
    return [row for table in dataset.iter_batches(batch_format="pyarrow") for row in table.to_pylist()]


def use(ray, address):
    tokenizer = te.WordPieceTokenizer.train(TEXTS, vocab_size=80)
    tokenizer.add_tags(["PER"])
    model = te.TokEmbedModel(te.TokEmbedConfig.for_tokenizer(tokenizer, embedding_dim=4))
    tokenizer.save_pretrained("model")
    model.save_pretrained("model")
    pq.write_table(ROWS, "in.parquet")
    alone = datasets.Dataset(ROWS)
    blocks = ray.data.from_arrow([ROWS[start : start + 100] for start in range(0, len(ROWS), 100)])
    seen = {}

    windows = {"truncation": True, "max_length": 8, "return_overflowing_tokens": True}
    for name, fatal_text, options in (("tokenize", None, {}), ("killed", TEXTS[1500], windows)):
        watched = Watched.from_pretrained("model").watch(name, fatal_text)
        seen[name] = {
            "ray": rows_of(te.tokenize_dataset(blocks, watched, **options)),
            "alone": te.tokenize_dataset(alone, tokenizer, **options).to_list(),
            "loads": watched.loads(),
        }
    seen["killed"]["victim"] = Path("killed/victim").read_text()

    packing = {"pack": 16, "tag_tokens": False}
    seen["packed"] = {
        "ray": rows_of(te.tokenize_dataset(ray.data.from_arrow([ROWS[:50], ROWS[50:99]]), tokenizer, **packing)),
        "blocks": [te.tokenize_dataset(alone.select(rows), tokenizer, **packing).to_list() for rows in PARTS],
    }

    vectors = te.embed(model, tokenizer, alone, by="tag").to_list()
    seen["embed"] = {"alone": vectors, "ray": rows_of(te.embed(model, tokenizer, blocks, by="tag"))}

    integer = datasets.Value("int64")
    span = {"start": integer, "end": integer, "label": datasets.ClassLabel(names=["PER"])}
    labelled = datasets.Dataset.from_dict(
        {"title": WORDS, "text": WORDS[::-1], "at": [[{"start": 0, "end": 2, "label": 0}]] * len(WORDS)},
        datasets.Features({"title": datasets.Value("string"), "text": datasets.Value("string"), "at": [span]}),
    )
    labelled.to_parquet("labelled.parquet")
    columns = {"segment_columns": ["title", "text"], "label_spans_column": "at", "target_spans_column": "at"}
    seen["labels"] = {
        "alone": te.tokenize_dataset(labelled, tokenizer, **columns).to_list(),
        "ray": rows_of(te.tokenize_dataset(ray.data.read_parquet("labelled.parquet"), tokenizer, **columns)),
    }
    sizes = {"hidden_size": 4, "num_hidden_layers": 1, "num_attention_heads": 1, "intermediate_size": 4}
    config = te.TokEmbedConfig.for_tokenizer(tokenizer, text_config=BertConfig(**sizes))
    classifier = te.TokEmbedForSpanClassification(config)
    stored = ray.data.read_parquet("labelled.parquet")
    seen["embedded spans"] = rows_of(te.embed(model, tokenizer, stored, by="tag", char_spans="at"))
    seen["predict"] = {
        "alone": te.predict_spans(classifier, tokenizer, labelled, target_spans="at").to_list(),
        "ray": rows_of(te.predict_spans(classifier, tokenizer, stored, target_spans="at")),
    }

    classifier.base_model.save_pretrained("body")
    tokenizer.save_pretrained("body")
    parts = [modules.Transformer("body", max_seq_length=8), modules.Pooling(4, "cls"), modules.Dense(4, 3)]
    sentence = SentenceTransformer(modules=parts, device="cpu")
    seen["sentence"] = {
        "alone": sentence.encode(TEXTS[:20], prompt="the ").tolist(),
        "ray": rows_of(te.embed(sentence, None, ray.data.from_arrow(ROWS[:20]), prompt="the ")),
    }

    empty, filtered = ray.data.from_arrow(ROWS[:0]), blocks.filter(lambda row: False)
    seen["empty"] = [
        te.tokenize_dataset(empty, tokenizer).columns(),
        te.tokenize_dataset(empty, tokenizer, **windows).columns(),
        te.tokenize_dataset(filtered, tokenizer).columns(),
        te.embed(model, tokenizer, empty).columns(),
    ]

    def command(line):
        program = Path(sys.executable).with_name("hf-tokembed")
        return subprocess.run([program, *line.split(), "--ray", address], stderr=subprocess.PIPE, text=True)

    for name, flags in (("encode", ""), ("embed", "--by tag")):
        result = command(f"{name} model in.parquet -o {name}.parquet {flags}")
        assert result.returncode == 0, result.stderr
        seen[f"{name} command"] = {"ray": pq.read_table(f"{name}.parquet").to_pylist()}
    seen["embed command"]["alone"] = vectors

    line = "encode model in.parquet --pack 64 --no-tag-tokens --shard-rows 700 --resume -o"
    app(f"{line} alone/".split(), standalone_mode=False)
    shutil.copytree("alone", "shards", ignore=shutil.ignore_patterns("*[134].parquet"))
    result = command(f"{line} shards/")
    assert result.returncode == 0, result.stderr
    seen["shards"] = {name: pq.read_table(name).to_pylist() for name in ("alone", "shards")}

    Path("bad.txt").write_text("ada\n<PER>bo\n")
    result = command("encode model in.parquet bad.txt -o bad.parquet")
    seen["fault"] = {"status": result.returncode, "stderr": result.stderr, "wrote": Path("bad.parquet").exists()}
    return seen


def main():
    bring_up_loopback_alone()
    import ray.data

    # Ray's socket paths must be short, which pytest's folders are not.
    with tempfile.TemporaryDirectory(prefix="ray", ignore_cleanup_errors=True) as session:
        cluster = ray.init(
            address="local", num_cpus=2, object_store_memory=200 << 20, include_dashboard=False, _temp_dir=session
        )
        try:
            Path("seen.json").write_text(json.dumps(use(ray, cluster.address_info["gcs_address"])))
        finally:
            ray.shutdown()


if __name__ == "__main__":
    main()
