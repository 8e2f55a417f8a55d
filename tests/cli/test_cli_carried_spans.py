"""The column of `--spans-column`, as `encode` writes it."""

import json
from pathlib import Path

import datasets
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from hf_tokembed.cli.reading import source

ADA = {"start": 0, "end": 3, "label": "PER"}
SPANS = pa.list_(pa.struct({"start": pa.int64(), "end": pa.int64(), "label": pa.string()}))


@pytest.fixture
def encoded(cli, carried):
    def encode(cells, output="out.parquet"):
        """The written cells, for those of JSON Lines or of Parquet. `...` stands for a missing key."""
        if isinstance(cells, pa.Array):
            pq.write_table(pa.table({"text": ["ada"] * len(cells), "s": cells}), name := "in.parquet")
        else:
            rows = [{"text": "ada"} | ({} if cell is ... else {"s": cell}) for cell in cells]
            Path(name := "in.jsonl").write_text("".join(f"{json.dumps(row)}\n" for row in rows))
        cli(f"encode MODEL {name} -o {output} --tags PER --spans-column s")
        return [row["s"] for row in carried(output)]

    return encode


def written_type():
    return pq.read_schema("out.parquet").field("s").type


@pytest.mark.parametrize("output", ["out.parquet", "out.jsonl"])
def test_a_null_or_missing_cell_is_written_as_no_spans(encoded, output):
    assert encoded([[[0, 3, "PER"]], None, ..., "", "null", {}], output) == [[ADA], [], [], [], [], []]
    assert encoded(pa.array([[ADA], None]), output) == [[ADA], []]


@pytest.mark.parametrize(
    "cells",
    [[[], None], pa.array([[], []]), pa.array([[], []], pa.large_list(pa.null())), pa.nulls(2), pa.nulls(2, SPANS)],
    ids=range(5),
)
def test_a_column_without_any_span_is_written_as_empty_lists(encoded, cells):
    assert encoded(cells) == [[], []]
    assert written_type() == SPANS


@pytest.mark.parametrize("output", ["{}.parquet", "{}/ --shard-rows 1"])
def test_an_output_without_any_span_loads_together_with_another(cli, output):
    for name, cell in {"none": [], "some": [ADA]}.items():
        Path(f"{name}.jsonl").write_text(f"{json.dumps({'text': 'ada', 's': cell})}\n" * 2)
        cli(f"encode MODEL {name}.jsonl -o {output.format(name)} --tags PER --spans-column s")
    files = sorted(map(str, Path().rglob("*.parquet")))
    assert datasets.Dataset.from_parquet(files, cache_dir="cache")["s"][:] == [[], [], [ADA], [ADA]]


@pytest.mark.parametrize("job", ["embed MODEL --by tag", "encode MODEL"])
@pytest.mark.parametrize("spelled", [str.lower, str.title])
def test_a_column_that_is_read_can_be_kept_in_any_letter_case(cli, carried, job, spelled):
    Path("in.jsonl").write_text(json.dumps({"Body": "ada", "Spans": [ADA]}))
    kept = f"--keep {spelled('body')} --keep {spelled('spans')}"
    cli(f"{job} in.jsonl -o out.parquet --tags PER --segment-column body --spans-column spans {kept}")
    [row] = carried("out.parquet")
    assert (row["body"], row["spans"]) == ("ada", [ADA])


def test_a_null_among_lists_of_a_fixed_size_is_written_as_no_spans(cli, carried):
    table = pa.table({"text": ["ada"] * 2, "s": pa.array([[ADA], None], pa.list_(SPANS.value_type, 1))})
    with pa.ipc.new_file("in.arrow", table.schema) as file:  # older pyarrow cannot read these from Parquet
        file.write_table(table)
    cli("encode MODEL in.arrow -o out.parquet --tags PER --spans-column s")
    assert [row["s"] for row in carried("out.parquet")] == [[ADA], []]


def test_a_null_cell_leaves_the_type_as_it_was(encoded):
    narrow = pa.list_(pa.struct({"start": pa.int32(), "end": pa.int32(), "label": pa.string()}))
    assert encoded(pa.array([[ADA], None], narrow)) == [[ADA], []]
    assert written_type() == narrow


@pytest.mark.parametrize("span", [ADA | {"label": ["PER"]}, {"start_offset": 0, "end_offset": 3, "label": "PER"}])
def test_a_block_without_spans_does_not_change_later_ones(encoded, monkeypatch, span):
    monkeypatch.setattr(source, "BLOCK_ROWS", 1)
    assert encoded([[], [span]]) == [[], [span]]
    assert written_type() == pa.array([[span]]).type


@pytest.mark.parametrize("cell", ["0", "0.0", "false"])
def test_a_zero_is_not_taken_for_no_spans(cli, cell):
    Path("in.jsonl").write_text(f'{{"text": "ada", "s": {cell}}}\n')
    assert (
        "char_spans holds" in cli("encode MODEL in.jsonl -o out.parquet --tags PER --spans-column s", status=2).stderr
    )


@pytest.mark.parametrize("block_rows", [1, 1000])
def test_a_fourth_item_is_written_as_the_segment(encoded, monkeypatch, block_rows):
    monkeypatch.setattr(source, "BLOCK_ROWS", block_rows)
    cells = [[], [[0, 3, "PER"]], [[0, 3, "PER", 0]]]
    assert encoded(cells, "out.jsonl") == [[], [ADA], [ADA | {"segment": 0}]]
    assert encoded(cells) == [[], [ADA | {"segment": None}], [ADA | {"segment": 0}]]
    assert written_type() == pa.list_(pa.struct([*SPANS.value_type, ("segment", pa.int64())]))


@pytest.mark.parametrize("job", ["encode MODEL --tags X", "embed MODEL --by tag"])
def test_a_row_that_prodigy_rejected_stops_a_command_that_reads_its_spans(cli, job):
    rows = [{"text": "ada", "spans": [[0, 3, "X"]], "_task_hash": 1, "answer": each} for each in ("accept", "reject")]
    Path("a.jsonl").write_text("\n".join(map(json.dumps, rows)))
    message = cli(f"{job} a.jsonl -o out.parquet --spans-column spans", status=2).stderr
    assert "a.jsonl, line 2: its answer in Prodigy is 'reject'" in message
    cli("encode MODEL a.jsonl -o out.parquet")
