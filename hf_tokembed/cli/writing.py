"""Output that appears under its name only when it is complete, and never in place of an input."""

import errno
import gzip
import json
import os
from collections.abc import Callable, Container, Iterable, Iterator
from contextlib import AbstractContextManager, closing, contextmanager
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from hf_tokembed.cli.parquet import ParquetFile, note_json_columns
from hf_tokembed.cli.terminal import counted, note
from hf_tokembed.cli.values import json_text, values_of
from hf_tokembed.saving import copy_mode, staged_folder, staged_path

_AGAIN = "run the command again"
_OTHER_OUTPUT = "Write to .parquet, or leave that column out with --drop."


@contextmanager
def naming_full_disk(output: Path, again: str) -> Iterator[None]:
    """`again` says how to go on once there is room."""
    try:
        yield
    except (ValueError, TypeError):  # these may quote the user's text
        raise
    except Exception as error:
        for code in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG):
            reason = os.strerror(code)
            if error.errno == code if isinstance(error, OSError) else reason in str(error):  # as safetensors says it
                raise OSError(f"Cannot write {output}: {reason}. Make room on its disk, and {again}.") from error
        raise


def _refuse_inputs(output: Path, inputs: Iterable[str]) -> None:
    for name in inputs if output.exists() else ():
        # `< file` makes the file behind standard input an input too.
        path = Path("/dev/stdin" if name == "-" else name)
        if path.exists() and output.samefile(path):
            raise ValueError(f"{output} is also an input, and would be overwritten. Choose another name for it.")


@contextmanager
def new_file(output: Path, inputs: Iterable[str], again: str = _AGAIN) -> Iterator[Path]:
    _refuse_inputs(output, inputs)
    with naming_full_disk(output, again), staged_path(output) as path:
        yield path


@contextmanager
def new_folder(output: Path, inputs: list[str]) -> Iterator[Path]:
    """In a folder that exists, files of the same names are replaced and the others stay."""
    _refuse_inputs(output, inputs)
    if output.exists():
        with naming_full_disk(output, _AGAIN), staged_folder(output) as path:
            yield path
            for file in path.iterdir():
                _refuse_inputs(output / file.name, inputs)
                copy_mode(output / file.name, file)
    else:
        with naming_full_disk(output, _AGAIN), staged_path(output) as path:
            path.mkdir()
            yield path


Write = Callable[[pa.Table], None]


def table_writer(path: Path, spans_columns: Container[str]) -> AbstractContextManager[Write]:
    """For the format that the name gives. The file is whole when the `with` block ends."""
    suffix = path.suffix.lower()
    return _parquet(path, spans_columns) if suffix == ".parquet" else _npy(path) if suffix == ".npy" else _jsonl(path)


@contextmanager
def _parquet(path: Path, spans_columns: Container[str]) -> Iterator[Write]:
    with closing(ParquetFile(path)) as file:
        yield file.write
        note_json_columns(file.finish(spans_columns))


@contextmanager
def _jsonl(path: Path) -> Iterator[Write]:
    nulled = 0

    def null(constant: str) -> None:
        nonlocal nulled
        if constant != "NaN":  # which stands for a missing number
            raise ValueError(f"JSON cannot hold the number {constant}. {_OTHER_OUTPUT}")
        nulled += 1

    def line(row: dict[str, Any]) -> bytes:
        try:
            return json_text(row, allow_nan=False)
        except ValueError:
            return json_text(json.loads(json_text(row), parse_constant=null))
        except TypeError as error:
            raise ValueError(f"{error}. {_OTHER_OUTPUT}") from None

    def write(table: pa.Table) -> None:
        for batch in table.to_batches(256):
            rows = zip(*map(values_of, batch.columns), strict=True)
            names = batch.schema.names
            file.write(b"".join(line(dict(zip(names, row, strict=True))) + b"\n" for row in rows))

    with gzip.open(path, "wb", compresslevel=1) if path.suffix.lower() == ".gz" else path.open("wb") as file:
        yield write
    if nulled:
        note(f"JSON has no NaN, so the output has null for {counted(nulled, 'value')}.")


@contextmanager
def _npy(path: Path) -> Iterator[Write]:
    """One row for each vector, or for each packed row of ids."""
    header: dict[str, Any] = {"descr": "<f4", "fortran_order": False, "shape": (0, 0)}

    def write_header() -> None:
        # NumPy pads the header, so that its length does not depend on the number of rows.
        file.seek(0)
        np.lib.format.write_array_header_1_0(file, header)

    def write(table: pa.Table) -> None:
        rows = table["embedding" if "embedding" in table.column_names else "input_ids"].combine_chunks()
        values = rows.flatten().to_numpy()
        header.update(descr=values.dtype.str, shape=(header["shape"][0] + len(rows), rows.type.list_size))
        if not file.tell():
            write_header()
        file.write(values.tobytes())

    with path.open("wb") as file:
        yield write
        write_header()
