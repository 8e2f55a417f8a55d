"""However a file was saved, `encode` gives the clean file's ids: at once, or with the flag that its message names."""

import csv
import io
import json
from pathlib import Path

import pyarrow.parquet as pq
import pytest

TEXTS = ["Ada met Bo, in Paris; the café", 'the "cat" sat – for 5 €', "NA", "null", "007", "“unaffable”"]


def table(texts=TEXTS, header=("id", "text"), **dialect):
    file = io.StringIO()
    csv.writer(file, lineterminator="\n", **dialect).writerows([header, *enumerate(texts)])
    return file.getvalue()


def json_lines(texts=TEXTS, key="text"):
    return "".join(json.dumps({"id": row, key: text}, ensure_ascii=False) + "\n" for row, text in enumerate(texts))


BROKEN = [text.replace(" ", "\n", 1) for text in TEXTS]
CLEAN = {"csv": table(), "jsonl": json_lines(), "txt": "\n".join(TEXTS) + "\n"}

# (format, way of saving) -> (bytes, the flags that its message must name)
WAYS = {
    ("csv", "semicolons"): (table(delimiter=";").encode(), ""),
    ("csv", "tabs"): (table(delimiter="\t").encode(), ""),
    ("csv", "line breaks in cells"): (table(BROKEN).encode(), ""),
    ("csv", "spaces around names"): (table(header=(" id ", " Text ")).encode(), ""),
    ("csv", "title"): (f"Reviews, by month\n\n{table()}".encode(), "--skip-lines 2"),
    ("csv", "padded title"): (f"Reviews,\n{table()}".encode(), ""),
    ("csv", "all at once"): (
        f"Reviews;\n\n{table(BROKEN, (' id', 'TEXT '), delimiter=';')}\n".replace("\n", "\r\n").encode("utf-16"),
        "",
    ),
    ("jsonl", "line breaks in cells"): (json_lines(BROKEN).encode(), ""),
    ("jsonl", "spaces around names"): (json_lines(key=" Text ").encode(), ""),
    ("jsonl", "title"): (f"Reviews\n{json_lines()}".encode(), "--skip-lines 1"),
}
for suffix, clean in CLEAN.items():
    WAYS |= {
        (suffix, "clean"): (clean.encode(), ""),
        (suffix, "BOM"): (clean.encode("utf-8-sig"), ""),
        (suffix, "UTF-16"): (clean.encode("utf-16"), ""),
        (suffix, "UTF-16 big-endian"): (f"\ufeff{clean}".encode("utf-16-be"), ""),
        (suffix, "UTF-16 without a BOM"): (clean.encode("utf-16-le"), "--encoding utf-16-le"),
        (suffix, "Windows-1252"): (clean.encode("cp1252"), "--encoding windows-1252"),
        (suffix, "CRLF"): (clean.replace("\n", "\r\n").encode(), ""),
        (suffix, "CR"): (clean.replace("\n", "\r").encode(), ""),
        (suffix, "blank lines"): (("\n" + clean.replace("\n", "\n\n") + "  \n").encode(), ""),
        (suffix, "no last line end"): (clean.rstrip().encode(), ""),
    }


@pytest.mark.parametrize(("suffix", "way"), WAYS)
def test_the_ids_are_the_clean_files(cli, tiny_stock, suffix, way):
    content, flags = WAYS[suffix, way]
    Path(f"in.{suffix}").write_bytes(content)
    command = f"encode MODEL in.{suffix} -o out.parquet"
    if flags:
        assert flags in cli(command, status=2).stderr
    cli(f"{command} {flags}")
    assert pq.read_table("out.parquet")["input_ids"].to_pylist() == tiny_stock(TEXTS)["input_ids"]
