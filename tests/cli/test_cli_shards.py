"""A folder of shards has the rows of the one file, however often the job was stopped."""

import errno
import json
import os
import re
import shutil
from pathlib import Path

import datasets
import filelock
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import torch
import transformers

from hf_tokembed.cli import dispatch as dispatching
from hf_tokembed.cli import jobs
from hf_tokembed.cli.provenance import RowsDigest, model_files

WORDS = ["ada", "met", "bo", "in", "paris", "the", "cat", "sat"]
# Rows 3 to 5 give no words, so one shard is empty. The later shards bring a column, and wider types.
ROWS = [
    {"text": "" if 3 <= row < 6 else " ".join(WORDS[: 1 + row % 8]), "n": row + 0.5 if row > 7 else row}
    | {"mixed": "x" if row > 8 else row}
    | ({"late": [row]} if row > 6 else {})
    for row in range(11)
]
JOBS = {
    "encode": "encode MODEL in.jsonl --windows --max-length 5",
    "pack": "encode MODEL in.jsonl --pack 7",
    "embed": "embed MODEL in.jsonl --by word --keep n --keep late --dtype float16",
    "predict": "predict tagger in.jsonl --keep mixed",
}
ENCODE = "encode MODEL in.jsonl -o out/ --shard-rows 3"


@pytest.fixture(autouse=True)
def inputs(cli, tiny_bert, tiny_stock):
    Path("in.jsonl").write_text("".join(f"{json.dumps(row)}\n" for row in ROWS))
    for number in range(4):  # a file is typed on its own
        Path(f"in{number}.json").write_text(json.dumps(ROWS[3 * number : 3 * number + 3]))
    torch.manual_seed(0)
    model = transformers.AutoModelForTokenClassification.from_pretrained(tiny_bert, id2label={0: "B-X", 1: "B-Y"})
    model.save_pretrained("tagger")
    tiny_stock.save_pretrained("tagger")


def shards():
    return {path.name: path.stat().st_ino for path in Path("out").rglob("part-*.parquet")}


def assert_no_data():
    with pytest.raises(FileNotFoundError):
        datasets.load_dataset("out", cache_dir="cache")


def assert_same(found, expected):
    assert found.schema == expected.schema
    for name in expected.column_names:
        if name in ("embedding", "score"):
            np.testing.assert_allclose(found[name].to_pylist(), expected[name].to_pylist(), atol=2e-3)
        else:
            assert found[name].to_pylist() == expected[name].to_pylist()


@pytest.mark.parametrize("job", JOBS)
def test_a_folder_opens_in_datasets_with_the_rows_of_one_file(cli, job):
    cli(f"{JOBS[job]} -o one.parquet")
    cli(f"{JOBS[job]} -o out/ --shard-rows 3")
    assert sorted(shards()) == [f"part-00000{number}.parquet" for number in range(4)]
    expected = pq.read_table("one.parquet")
    assert len(expected) > 5
    assert_same(pq.read_table("out"), expected)
    assert len(list(datasets.load_dataset("out", split="train", streaming=True))) == len(expected)
    if datasets.__version__ < "5.1" and not all(len(pq.read_table(path)) for path in Path("out").glob("*.parquet")):
        pytest.skip("this release of datasets only streams a folder that has an empty shard")
    found = datasets.load_dataset("out", split="train", cache_dir="cache")
    assert_same(found.data.table.cast(expected.schema), expected)


def test_shards_of_unlike_files_get_one_schema(cli):
    cli("encode MODEL in?.json -o out/ --shard-rows 3")
    found = datasets.load_dataset("out", split="train", cache_dir="cache")
    assert [{name: row[name] for name in ROWS[-1]} for row in found] == [{"late": None} | row for row in ROWS]


@pytest.mark.parametrize("line", [JOBS["pack"], "encode MODEL in?.json --windows --max-length 5"])
def test_a_disk_that_fills_at_any_step_leaves_whole_shards_and_resume_ends_the_job(cli, monkeypatch, line):
    def fsync(handle):
        nonlocal room
        if (room := room - 1) < 0:
            raise OSError(errno.ENOSPC, "No space left on device")

    cli(f"{line} -o whole/ --shard-rows 3")
    monkeypatch.setattr(os, "fsync", fsync)
    for step in range(20):
        room = step
        result = cli(f"{line} -o out/ --shard-rows 3", status=None)
        if not result.exit_code:
            break
        assert re.search(r"Cannot write out/\S+: No space left on device. Make room.*--resume", result.stderr)
        assert set(os.listdir("out")) <= {".unfinished", ".job.json", ".job.lock"}
        assert set(os.listdir("out/.unfinished")) == set(shards())
        for name in shards():
            assert pq.read_table(f"out/.unfinished/{name}")["input_ids"] == pq.read_table(f"whole/{name}")["input_ids"]
        room = 99
        cli(f"{line} -o out/ --shard-rows 3 --resume")
        assert Path("out/_SUCCESS").exists()
        assert_same(pq.read_table("out"), pq.read_table("whole"))
        shutil.rmtree("out")
    assert 5 <= step < 19


def test_resume_runs_only_the_rows_of_missing_shards_and_clears_what_a_kill_left(cli, monkeypatch):
    line = f"{JOBS['embed']} -o out/ --shard-rows 3 --resume"
    cli(line)
    expected, ran, here = pq.read_table("out"), [], jobs._here
    Path("out/.hf-tokembed-x").mkdir()
    Path("out/part-000002.parquet").rename("out/.hf-tokembed-x/piece-0")
    kept = shards()
    monkeypatch.setattr(jobs, "_here", lambda job, batches: here(job, (ran.append(b) or b for b in batches)))
    assert "keeping 3 finished shards" in cli(line).stderr
    assert [(batch.first_row, len(batch.table)) for batch in ran] == [(6, 3)]
    assert kept.items() < shards().items()
    assert not Path("out/.hf-tokembed-x").exists()
    assert_same(pq.read_table("out"), expected)


def test_resume_refuses_other_options_models_and_inputs_but_not_moved_files(cli):
    line = "encode tagger in.jsonl -o out/ --resume --shard-rows 3 --max-length 9"
    cli(line)
    kept = shards()
    for flags, change in {
        "--max-length 8": "with --max-length 9",
        "--shard-rows 4": "with --shard-rows 3",
        "--offsets": "without --offsets",
        "--tags PER": "without --tags",
        "in0.json": "from other input",
    }.items():
        assert f"it was written {change}." in cli(f"{line} {flags}", status=2).stderr
    for name, change in {"tagger/model.safetensors": "model.safetensors differs", "in.jsonl": "other input"}.items():
        content = Path(name).read_bytes()
        Path(name).write_bytes(content.replace(b"ada", b"bo", 1) + b" ")
        assert change in cli(line, status=2).stderr
        Path(name).write_bytes(content)
    Path("tagger").rename("moved")
    Path("in.jsonl").rename("moved.jsonl")
    assert "wrote 0 rows" in cli(line.replace("tagger in.jsonl", "moved moved.jsonl")).stderr
    assert shards() == kept


def test_an_option_that_is_added_later_is_compared_too(cli, monkeypatch):
    cli(ENCODE)
    dispatch = dispatching.dispatch
    monkeypatch.setattr(dispatching, "dispatch", lambda command, given: dispatch(command, given | {"novel": 1}))
    assert "without --novel" in cli(f"{ENCODE} --resume", status=2).stderr


def test_a_folder_in_use_is_never_written_over(cli):
    assert "no column" in cli(f"{ENCODE} --column body", status=2).stderr
    with filelock.FileLock("out/.job.lock"):
        assert "Another job" in cli(ENCODE, status=2).stderr
    cli(ENCODE)
    assert "Add --resume" in cli(ENCODE, status=2).stderr
    assert "holds other files" in cli("encode MODEL in.jsonl -o tagger/ --resume", status=2).stderr
    assert "left out" not in cli("encode MODEL out -o again.parquet").stderr


def test_a_pipe_can_be_sharded_but_not_resumed(cli):
    cli("encode MODEL - -o out/", stdin="ada\n")
    assert "Save them to a file" in cli("encode MODEL - -o out/ --resume", stdin="ada\n", status=2).stderr


def write_texts(texts):
    Path("a.txt").write_text("".join(f"{text}\n" for text in texts))


TAGGED = "encode MODEL a.txt --tags X --no-tag-tokens --shard-rows 3 --resume"
BROKEN = [*WORDS, "cat sat", "the cat", "<X>ada", "bo"]


@pytest.mark.parametrize("flags", ["", "--pack 4"])
@pytest.mark.parametrize(
    ("texts", "kept", "kept_in_packing"),
    [
        ([*BROKEN[:10], "<X>ada</X>", "bo"], [0, 1], [0, 1]),
        (["ada ada", *BROKEN[1:10]], [1], []),
        ([*BROKEN[:4], "bo bo", *BROKEN[5:10]], [0], [0]),
        (BROKEN[:6], [0, 1], [0]),
        (BROKEN[:4], [0], [0]),
        (WORDS[::-1], None, None),
    ],
    ids=["mended", "first row changed", "fifth row changed", "cut at a shard's end", "cut earlier", "other"],
)
def test_resume_keeps_the_shards_whose_input_is_unchanged(cli, flags, texts, kept, kept_in_packing):
    write_texts(BROKEN)
    assert "a.txt, line 11" in cli(f"{TAGGED} {flags} -o out/", status=2).stderr
    for name in (before := shards()):  # so that no new file gets an old one's number
        os.link(f"out/.unfinished/{name}", name)
    write_texts(texts)
    if (kept := kept_in_packing if flags else kept) is None:
        assert "from other input" in cli(f"{TAGGED} {flags} -o out/", status=2).stderr
        assert shards() == before
        return
    assert f"keeping {len(kept)} finished" in cli(f"{TAGGED} {flags} -o out/").stderr
    assert sorted(int(name[5:11]) for name, _ in before.items() & shards().items()) == kept
    cli(f"{TAGGED} {flags} -o fresh/")
    assert pq.read_table("out") == pq.read_table("fresh")


def test_mending_a_row_that_had_changed_its_columns_type_gives_the_types_of_a_new_job(cli):
    line = "encode MODEL a.jsonl --tags X --spans-column at --shard-rows 2 --resume -o"
    for last, status in (("X", 2), ([], 0)):
        rows = [{"text": "ada", "at": spans} for spans in [[[0, 3, "X"]]] * 7 + [last]]
        Path("a.jsonl").write_text("\n".join(map(json.dumps, rows)))
        cli(f"{line} out/", status=status)
    cli(f"{line} fresh/")
    assert pq.read_table("out") == pq.read_table("fresh")


def test_resume_goes_on_after_a_line_that_could_not_be_read_and_notes_things_once(cli, monkeypatch):
    good = "".join(f'{{"text": "{"ada " * (row % 4)}", "n": {row}}}\n' for row in range(30))
    Path("a.jsonl").write_text(good)
    Path("b.jsonl").write_text('{"text": "bo\n')
    line = "encode MODEL a.jsonl b.jsonl -o out/ --shard-rows 7 --resume"
    assert "b.jsonl, line 1" in cli(line, status=2).stderr
    Path("b.jsonl").write_text('{"text": "bo"}\n')
    notes = cli(line).stderr
    assert "keeping 4 finished shards" in notes
    assert notes.count("kept as empty text") == 1
    assert pq.read_table("out")["n"].to_pylist() == [*range(30), None]


def test_resume_takes_the_reading_flag_that_an_error_named_but_not_another_text_column(cli):
    Path("a.csv").write_text("text,note\n" + "ada,bo\n" * 7)
    Path("b.csv").write_bytes("text,note\ncafé,bo\n".encode("cp1252"))
    line = "encode MODEL a.csv b.csv -o out/ --shard-rows 3 --resume"
    assert "--encoding windows-1252" in cli(line, status=2).stderr
    assert "from other input" in cli(f"{line} --encoding windows-1252 --column note", status=2).stderr
    assert "keeping 2 finished shards" in cli(f"{line} --encoding windows-1252").stderr
    assert pq.read_table("out")["text"].to_pylist() == ["ada"] * 7 + ["café"]


def test_the_hash_of_rows_follows_every_value_and_not_where_tables_are_cut():
    def digest(*tables):
        found = RowsDigest()
        for table in tables:
            found.add(table)
        return found.of()

    changes = {
        "text": (["ab", "c", None], ["a", "bc", None], ["ab", "c", ""], ["ab", None, "c"]),
        "number": ([1, None, 2], [1, 2, None], [1, None, 3], [1.0, None, 2.0]),
        "lists": ([[1], [2, 3], None], [[1, 2], [3], None], [[1], [2, 3], []], [[1], [2, 4], None]),
        "records": (
            [{"a": "x"}, None, {"a": "y"}],
            [{"a": "x"}, {"a": None}, {"a": "y"}],
            [{"b": "x"}, None, {"b": "y"}],
        ),
        "truth": ([True, False, None], [False, False, None]),
        "coded": tuple(pa.array(list(letters)).dictionary_encode() for letters in ("aab", "ccd")),
    }
    first = {name: values[0] for name, values in changes.items()}
    tables = [pa.table(first), *(pa.table(first | {name: v}) for name, values in changes.items() for v in values[1:])]
    assert len(set(map(digest, tables))) == len(tables)
    assert all(digest(table[:1], table[1:1], table[1:]) == digest(table) for table in tables)


def test_datasets_finds_no_data_until_the_job_is_complete(cli, monkeypatch):
    write_texts(BROKEN)
    cli(f"{TAGGED} -o out/", status=2)
    assert shards()
    assert_no_data()

    write_texts(BROKEN[:10])
    rename = Path.rename
    with monkeypatch.context() as patch:  # stopped with some shards in sight
        stop = "out/part-000002.parquet"
        patch.setattr(Path, "rename", lambda path, new: 1 / 0 if str(new) == stop else rename(path, new))
        cli(f"{TAGGED} -o out/", status=2)
    assert Path("out/part-000001.parquet").exists()
    assert "'.unfinished' may or may not be data" in cli("encode MODEL out -o again.parquet", status=2).stderr
    assert_no_data()

    cli(f"{TAGGED} -o out/")
    assert datasets.load_dataset("out", split="train", cache_dir="cache")["text"][:] == BROKEN[:10]
    assert sorted(name for name in os.listdir("out") if name[0] != ".") == ["_SUCCESS", *sorted(shards())]


@pytest.mark.parametrize("size", [0, 100, -1])
def test_a_truncated_shard_is_named_and_written_again(cli, size):
    cli(ENCODE)
    expected, shard = pq.read_table("out"), Path("out/part-000001.parquet")
    shard.write_bytes(shard.read_bytes()[:size])
    assert f"{shard} is dropped and its rows are done again, because it is cut" in cli(f"{ENCODE} --resume").stderr
    assert pq.read_table("out") == expected


@pytest.mark.parametrize("content", [b"", b"{", b"{}", b"[]", b"\xff"])
def test_damaged_settings_are_named_and_the_remedy_works(cli, content):
    cli(ENCODE)
    Path("out/.job.json").write_bytes(content)
    message = cli(f"{ENCODE} --resume", status=2).stderr
    assert "out/.job.json is missing, empty or damaged" in message
    assert "delete out and run the command again" in message
    shutil.rmtree("out")
    cli(f"{ENCODE} --resume")


@pytest.mark.parametrize("output", ["out.parquet", "out.jsonl", "out.npy --pack 4 --no-segment-ids", "out/"])
def test_a_write_that_the_system_refuses_names_the_file_and_what_to_do(cli, output):
    resource = pytest.importorskip("resource")
    write_texts(f"ada {row * 7919}" for row in range(3000))
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (2000, limits[1]))
    try:
        message = cli(f"encode MODEL a.txt -o {output}", status=None).stderr
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert re.search(rf"error: Cannot write {output.split()[0]}\S*: File too large. Make room", message)


def test_packed_rows_are_the_texts_ids_in_order_and_npy_pads_the_last(cli, tiny_stock):
    ids = [token for row in ROWS for token in tiny_stock(row["text"])["input_ids"]]
    rows = [ids[start : start + 9] for start in range(0, len(ids), 9)]
    cli("encode MODEL in?.json --pack 9 -o out.parquet")
    assert pq.read_table("out.parquet")["input_ids"].to_pylist() == rows
    assert pq.read_schema("out.parquet").names == ["input_ids", "token_type_ids", "attention_mask", "segment_ids"]
    assert "--no-segment-ids" in cli("encode MODEL in?.json --pack 9 -o out.npy", status=2).stderr
    assert not Path("out.npy").exists()
    result = cli("encode MODEL in?.json --pack 9 -o out.npy --no-segment-ids")
    assert f"{-len(ids) % 9} tokens of padding" in result.stderr
    assert np.load("out.npy").tolist() == [row + [tiny_stock.pad_token_id] * (9 - len(row)) for row in rows]


@pytest.mark.parametrize("output", ["out.parquet", "out/"])
def test_the_command_ends_each_packed_text_too(cli, output):
    write_texts(["the end", "less is more"])
    cli(f"encode openai-community/gpt2 a.txt --pack 50 -o {output}")
    assert pq.read_table(output)["input_ids"].to_pylist() == [[1169, 886, 50256, 1203, 318, 517, 50256]]


def test_packing_takes_tags_only_as_spans(cli, tiny_stock):
    Path("a.txt").write_text("<PER>ada met bo</PER>\n")
    line = "encode MODEL a.txt --pack 3 --tags PER"
    assert "Pass --no-tag-tokens" in cli(f"{line} -o out.parquet", status=2).stderr
    assert "cannot hold tags" in cli(f"{line} --no-tag-tokens -o out.npy", status=2).stderr
    cli(f"{line} --no-tag-tokens -o out.parquet")
    tag = len(tiny_stock)
    assert pq.read_table("out.parquet")["tag_spans"].to_pylist() == [[[1, 3, tag]], [[0, 1, tag]]]


def test_float16_is_the_rounded_vector_and_never_infinite(cli):
    cli("embed MODEL in.jsonl -o whole.npy")
    cli("embed MODEL in.jsonl -o half.npy --dtype float16")
    np.testing.assert_array_equal(np.load("half.npy"), np.load("whole.npy").astype(np.float16), strict=True)
    model = transformers.AutoModel.from_pretrained("tagger")
    torch.nn.init.constant_(model.encoder.layer[0].output.LayerNorm.bias, 1e5)
    model.save_pretrained("tagger")
    assert "line 1: its vector holds" in cli("embed tagger in.jsonl -o half.npy --dtype float16", status=2).stderr


def test_a_model_whose_version_cannot_be_recorded_is_refused_with_a_remedy():
    with pytest.raises(ValueError, match="Give its full hub name"):
        model_files("all-MiniLM-L6-v2", Path("out"))  # which sentence-transformers completes by itself
