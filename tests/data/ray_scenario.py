"""Run by test_ray.py, in an empty folder and a new network namespace: start Ray, use it, and record what it gave."""

import fcntl
import json
import os
import shutil
import signal
import socket
import struct
import sys
import tempfile
import time
from contextlib import redirect_stderr
from pathlib import Path

import datasets
import pyarrow as pa
import pyarrow.parquet as pq
from sentence_transformers import SentenceTransformer
from sentence_transformers.sentence_transformer import modules
from transformers import BertConfig

import hf_tokembed as te
from hf_tokembed.cli._hf_tokembed_cli import app
from hf_tokembed.data.ray import run_on_ray
from hf_tokembed.data.tokenize_job import TokenizeJob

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


class Watched(TokenizeJob):
    """A job that records each worker that loads it, waits for a second one, and can kill one."""

    def watch(self, folder, fatal_text):
        self.folder, self.fatal_text = Path(folder).absolute(), fatal_text
        self.folder.mkdir()
        return self

    def __setstate__(self, state):
        vars(self).update(state)
        with (self.folder / "loads").open("a") as file:
            print(os.getpid(), file=file)

    def loads(self):
        return (self.folder / "loads").read_text().split()

    def compute(self, inputs):
        text, deadline = inputs.arguments["text"], time.monotonic() + 200
        while len(text) and len(self.loads()) < 2 and time.monotonic() < deadline:
            time.sleep(0.1)
        if self.fatal_text in map(str, text) and not (self.folder / "victim").exists():
            (self.folder / "victim").write_text(str(os.getpid()))
            os.kill(os.getpid(), signal.SIGKILL)
        return super().compute(inputs)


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
        watched = Watched(tokenizer, "text", **options).watch(name, fatal_text)
        seen[name] = {
            "ray": rows_of(run_on_ray(watched, blocks)),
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
    answerer, pairs = te.TokEmbedForQuestionAnswering(config), {"question_column": "title", "context_column": "text"}
    seen["answers"] = {
        "alone": te.predict_answers(answerer, tokenizer, labelled, **pairs).to_list(),
        "ray": rows_of(te.predict_answers(answerer, tokenizer, stored, **pairs)),
    }

    classifier.base_model.save_pretrained("body")
    tokenizer.save_pretrained("body")
    parts = [modules.Transformer("body", max_seq_length=8), modules.Pooling(4, "cls"), modules.Dense(4, 3)]
    sentence = SentenceTransformer(modules=parts, device="cpu")
    seen["sentence"] = {
        "alone": sentence.encode(TEXTS[:20], prompt="the ").tolist(),
        "ray": rows_of(te.embed(sentence, None, ray.data.from_arrow(ROWS[:20]), prompt="the ")),
    }

    judged = pa.table({"text": ["ada"], "at": [[{"start": 0, "end": 3}]], "_task_hash": [1], "answer": ["reject"]})
    try:
        rows_of(te.embed(model, tokenizer, ray.data.from_arrow(judged), by="tag", char_spans="at"))
    except Exception as error:
        seen["rejected"] = str(error)

    empty, filtered = ray.data.from_arrow(ROWS[:0]), blocks.filter(lambda row: False)
    seen["empty"] = [
        te.tokenize_dataset(empty, tokenizer).columns(),
        te.tokenize_dataset(empty, tokenizer, **windows).columns(),
        te.tokenize_dataset(filtered, tokenizer).columns(),
        te.embed(model, tokenizer, empty).columns(),
    ]

    ray.shutdown()  # the command connects by itself
    return seen | use_the_command(address, vectors)


def command(line):
    """Its status and its notes. It runs in this process, which has imported all that it needs."""
    with Path("notes").open("w") as notes, redirect_stderr(notes):
        status = app(line.split(), standalone_mode=False)
    return status, Path("notes").read_text().splitlines()


def use_the_command(address, vectors):
    def on_ray(line):
        status, notes = command(f"{line} --ray {address}")
        assert not status, notes
        return notes

    def warnings_in(notes):
        return [note for note in notes if note.startswith("warning")]

    Path("long.txt").write_text("the cat sat " * 9000)
    line = "encode model in.parquet long.txt --windows --max-length 64 -o encode.parquet"
    seen = {"copies": {"alone": warnings_in(command(line)[1]), "ray": warnings_in(on_ray(line))}}
    encoded = pq.read_table("encode.parquet")[: len(ROWS)].drop_columns("overflow_to_sample_mapping")
    seen["encode command"] = {"ray": encoded.to_pylist()}

    on_ray("embed model in.parquet -o embed.parquet --by tag")
    seen["embed command"] = {"alone": vectors, "ray": pq.read_table("embed.parquet").to_pylist()}

    line = "embed model in.parquet -o cut.npy --long-text truncate --max-length 12"
    seen["cut"] = {"alone": warnings_in(command(line)[1]), "ray": warnings_in(on_ray(line))}

    line = "encode model in.parquet --pack 64 --no-tag-tokens --shard-rows 700 --resume -o"
    command(f"{line} alone/")
    shutil.copytree("alone", "shards", ignore=shutil.ignore_patterns("*[134].parquet"))
    on_ray(f"{line} shards/")
    seen["shards"] = {name: pq.read_table(name).to_pylist() for name in ("alone", "shards")}

    Path("bad.txt").write_text("ada\n<PER>bo\n")
    status, notes = command(f"encode model in.parquet bad.txt -o bad.parquet --ray {address}")
    seen["fault"] = {"status": status, "stderr": "\n".join(notes), "wrote": Path("bad.parquet").exists()}
    return seen


def main():
    bring_up_loopback_alone()
    import ray.data
    from ray.cluster_utils import Cluster

    # Ray's socket paths must be short, which pytest's folders are not.
    with tempfile.TemporaryDirectory(prefix="ray", ignore_cleanup_errors=True) as session:
        os.environ["RAY_TMPDIR"] = session
        head = {"num_cpus": 2, "object_store_memory": 200 << 20, "include_dashboard": False}
        cluster = Cluster(initialize_head=True, head_node_args=head)
        try:
            ray.init(address=cluster.address)
            Path("seen.json").write_text(json.dumps(use(ray, cluster.address)))
        finally:
            ray.shutdown()
            cluster.shutdown()


if __name__ == "__main__":
    main()
