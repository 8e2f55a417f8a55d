"""Random files from the usual writers come out with every row and value, or are refused with a cause."""

import bz2
import csv
import gzip
import json
import lzma
import os
import random
from pathlib import Path

import pandas as pd
import pyarrow as pa
import pyarrow.csv
import pyarrow.feather
import pyarrow.parquet as pq
import pytest

from hf_tokembed.cli.reading import source

SEEDS = range(int(os.environ.get("ROUND_TRIP_SEEDS", "12")))
PARTS = [*"ab,;|\t\"' \n\\é猫😀", "\r\n", "text", "Text", "NA", "null", "007", "1.5", "2024-01-02", "a b", ", ", "sep="]
NAMES = ["id", "a", "a_2", "A", "kind", "column_1", "b c", "x,y", "猫", "data.text", "key", "2024"]
SCALARS = [
    None,
    True,
    False,
    0,
    1,
    -7,
    2.5,
    1e300,
    2**53 + 1,
    2**63,
    -(2**70),
    "",
    "2024-01-02",
    "NaN",
    "\ud83d",
    "a\n",
]
COMPRESSORS = {"": bytes, ".gz": gzip.compress, ".bz2": bz2.compress, ".xz": lzma.compress}
COMPRESSORS[".zst"] = lambda data: pa.compress(data, "zstd", asbytes=True)


def cell(rng):
    return "".join(rng.choices(PARTS, k=rng.choice([0, 1, 1, 1, 2, 6])))


def random_table(rng):
    """The text column's name, and rows of strings. None is all blank, since a blank line is not a row."""
    text = rng.choice(["text", "text", "body"])
    names = [text, *rng.sample(NAMES, rng.randrange(4))]
    rng.shuffle(names)
    rows = [{name: cell(rng) for name in names} for _ in range(rng.randint(1, 8))]
    return text, [row if "".join(row.values()).strip() else row | {text: "a"} for row in rows]


def random_value(rng, depth=0):
    kind = rng.randrange(5 if depth < 3 else 3)
    if kind == 3:
        return [random_value(rng, depth + 1) for _ in range(rng.randrange(3))]
    if kind == 4:
        return {key: random_value(rng, depth + 1) for key in rng.sample(["a", "a ", "text", ""], rng.randrange(3))}
    return rng.choice(SCALARS)


def similar(rng, value):
    """Mostly of the same shape, as the rows of real files are."""
    if rng.random() < 0.1:
        return random_value(rng)
    if isinstance(value, dict):
        return {key: similar(rng, item) for key, item in value.items() if rng.random() < 0.9}
    return [similar(rng, item) for item in value] if isinstance(value, list) else value


def random_records(rng):
    model = {name: random_value(rng) for name in rng.sample([*NAMES, "a "], rng.randrange(4))}
    rows = [{key: similar(rng, value) for key, value in model.items() if rng.random() < 0.9} for _ in range(6)]
    return "text", [row | {"text": cell(rng)} for row in rows[: rng.randint(1, 6)]]


def typed_records(rng):
    makers = [
        lambda: rng.choice([None, -1, 2**53 + 1]),
        lambda: rng.choice([0.1, -2.5, 1e-9]),
        lambda: rng.choices(range(9), k=rng.randrange(3)),
        lambda: {"text": cell(rng), "ok": rng.random() < 0.5, "in": [{"n": rng.randrange(9)}]},
    ]
    columns = dict(zip(rng.sample(NAMES, 3), rng.choices(makers, k=3), strict=True)) | {"text": lambda: cell(rng)}
    return "text", [{name: make() for name, make in columns.items()} for _ in range(rng.randint(1, 6))]


def stdlib_csv(rng, rows, path, delimiter):
    dialect = {"quoting": rng.choice([csv.QUOTE_MINIMAL, csv.QUOTE_ALL]), "lineterminator": rng.choice(["\n", "\r\n"])}
    with open(path, "w", newline="", encoding=rng.choice(["utf-8", "utf-8-sig", "utf-16"])) as file:
        writer = csv.DictWriter(file, list(rows[0]), delimiter=delimiter, **dialect)
        writer.writeheader()
        writer.writerows(rows)


def stdlib_json(rng, rows, path, layout):
    text = layout(rows, lambda value: json.dumps(value, ensure_ascii=rng.random() < 0.5))
    Path(path).write_text(text, encoding="utf-8", errors="backslashreplace")


def frame(rows):
    return pd.DataFrame(rows, dtype=object)


def arrow_stream(table, path):
    with pa.ipc.new_stream(path, table.schema) as writer:
        writer.write_table(table, max_chunksize=2)


# name -> (suffix, what it writes, how)
WRITERS = {
    "pandas xlsx": ("xlsx", random_table, lambda rng, rows, path: frame(rows).to_excel(path, index=False)),
    "pandas parquet": ("parquet", typed_records, lambda rng, rows, path: frame(rows).to_parquet(path)),
    "pandas lines": (
        "jsonl",
        typed_records,
        lambda rng, rows, path: frame(rows).to_json(path, orient="records", lines=True),
    ),
}
for name, delimiter in {"commas": ",", "semicolons": ";", "tabs": "\t", "bars": "|"}.items():
    for library, write in {
        "stdlib": lambda rng, rows, path, d=delimiter: stdlib_csv(rng, rows, path, d),
        "pandas": lambda rng, rows, path, d=delimiter: frame(rows).to_csv(path, sep=d, index=False),
        "pyarrow": lambda rng, rows, path, d=delimiter: pyarrow.csv.write_csv(
            pa.Table.from_pylist(rows), path, pyarrow.csv.WriteOptions(delimiter=d)
        ),
    }.items():
        WRITERS[f"{library} {name}"] = ("tsv" if name == "tabs" else "csv", random_table, write)
for name, (suffix, layout) in {
    "lines": ("jsonl", lambda rows, dumps: "".join(f"{dumps(row)}\n" for row in rows)),
    "lines as .json": ("json", lambda rows, dumps: "".join(f"{dumps(row)}\n" for row in rows)),
    "list": ("json", lambda rows, dumps: dumps(rows)),
    "wrapped list": ("json", lambda rows, dumps: dumps({"version": "v1", "data": rows})),
}.items():
    WRITERS[f"stdlib {name}"] = (suffix, random_records, lambda *file, layout=layout: stdlib_json(*file, layout))
for orient, index in {"records": None, "columns": None, "split": False, "table": False}.items():
    WRITERS[f"pandas {orient}"] = (
        "json",
        typed_records,
        lambda rng, rows, path, orient=orient, index=index: frame(rows).to_json(path, orient=orient, index=index),
    )
for suffix, save in {
    "parquet": pq.write_table,
    "feather": pyarrow.feather.write_feather,
    "arrow": arrow_stream,
}.items():
    WRITERS[f"pyarrow {suffix}"] = (
        suffix,
        typed_records,
        lambda rng, rows, path, save=save: save(pa.Table.from_pylist(rows), path),
    )


def comparable(value, *, nulls):
    """True is not 1, though 1.0 is. Without `nulls`, a null key counts as absent, as it must in a typed column."""
    if isinstance(value, dict):
        return {key: comparable(item, nulls=nulls) for key, item in value.items() if nulls or item is not None}
    if isinstance(value, list):
        return [comparable(item, nulls=nulls) for item in value]
    return (value,) if isinstance(value, bool) else value


@pytest.mark.parametrize("writer", WRITERS)
def test_every_row_and_value_comes_out_or_the_file_is_refused_with_a_cause(cli, carried, monkeypatch, writer):
    suffix, make, write = WRITERS[writer]
    refused = 0
    for seed in SEEDS:
        rng = random.Random(f"{writer} {seed}")
        text, rows = make(rng)
        if suffix == "xlsx":  # XML reads any line end as LF
            rows = [{name: value.replace("\r", "") for name, value in row.items()} for row in rows]
        write(rng, rows, f"in.{suffix}")
        ending, compress = rng.choice(list(COMPRESSORS.items()))
        name, output = f"in.{suffix}{ending}", rng.choice(["out.parquet", "out.jsonl"])
        Path(name).write_bytes(compress(Path(f"in.{suffix}").read_bytes()))
        monkeypatch.setattr(source, "BLOCK_ROWS", rng.choice([1, 2, 100]))
        command = f"encode MODEL {name} -o {output}" + f" --column {text}" * (text != "text")
        result = cli(command, status=None)
        if result.exit_code:
            # Only a table can mean two things, and the flags that the message may name settle it.
            message = result.stderr.splitlines()[-1]
            assert (result.exit_code, make) == (2, random_table), (seed, message)
            assert message.startswith(f"error: {name}"), seed
            flags = "--quotes", "--delimiter", "--skip-lines", "--keep-blank"
            assert any(flag in message for flag in flags), (seed, message)
            delimiter = {"commas": ",", "semicolons": ";", "tabs": "\t", "bars": "|"}.get(writer.split()[1], ",")
            cli(f"{command} --quotes --skip-lines 0 --keep-blank --column {text}", "--delimiter", delimiter)
            refused += 1
        found, expected = (
            [
                {key: comparable(value, nulls=output == "out.jsonl") for key, value in row.items() if value is not None}
                for row in side
            ]
            for side in (carried(output), rows)
        )
        assert found == expected, (seed, rows)
    assert refused <= len(SEEDS) / 3
