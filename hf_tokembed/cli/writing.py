"""Output that appears under its name only when it is complete, and never in place of an input."""

import datetime
import decimal
import gzip
import json
import os
import tempfile
import uuid
from collections.abc import Callable, Iterable, Iterator
from contextlib import AbstractContextManager, closing, contextmanager
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from hf_tokembed.saving import staged_folder


def _refuse_inputs(output: Path, inputs: Iterable[str]) -> None:
    for name in inputs if output.exists() else ():
        # `< file` makes the file behind standard input an input too.
        path = Path("/dev/stdin" if name == "-" else name)
        if path.exists() and output.samefile(path):
            raise ValueError(f"{output} is also an input, and would be overwritten. Choose another name for it.")


@contextmanager
def _scratch(output: Path) -> Iterator[Path]:
    """A path beside `output`, so that moving it there is one rename. Whatever is left at the end is removed."""
    if not output.absolute().parent.is_dir():
        raise FileNotFoundError(f"Cannot write {output}: there is no folder {output.parent}. Create it first.")
    with tempfile.TemporaryDirectory(prefix=".hf-tokembed-", dir=output.absolute().parent) as folder:
        yield Path(folder) / output.name


@contextmanager
def new_file(output: Path, inputs: Iterable[str]) -> Iterator[Path]:
    _refuse_inputs(output, inputs)
    with _scratch(output) as path:
        yield path
        with path.open("r+b") as file:
            os.fsync(file.fileno())
        path.replace(output)


@contextmanager
def new_folder(output: Path, inputs: list[str]) -> Iterator[Path]:
    """In a folder that exists, files of the same names are replaced and the others stay."""
    _refuse_inputs(output, inputs)
    if output.exists():
        with staged_folder(output) as path:
            yield path
            for file in path.iterdir():
                _refuse_inputs(output / file.name, inputs)
    else:
        with _scratch(output) as path:
            path.mkdir()
            yield path
            path.rename(output)


Write = Callable[[pa.Table], None]


def table_writer(path: Path) -> AbstractContextManager[Write]:
    """For the format that the name gives. The file is whole when the `with` block ends."""
    suffix = path.suffix.lower()
    return (_parquet if suffix == ".parquet" else _npy if suffix == ".npy" else _jsonl)(path)


class _ParquetFile:
    """A Parquet file whose columns may widen: JSON rows bring new keys, and values where there were only nulls.

    Each wider schema starts a part of its own, and `finish` joins the parts. With one schema nothing is copied.
    """

    def __init__(self, path: Path) -> None:
        self.path = path
        self.parts: list[Path] = []
        self.writer: pq.ParquetWriter | None = None

    def write(self, table: pa.Table) -> None:
        if self.writer is not None and not table.schema.equals(self.writer.schema):
            table = _widened(table, self.writer.schema)
        if self.writer is None or not table.schema.equals(self.writer.schema):
            self.close()
            self.parts.append(self.path.with_name(f"part-{len(self.parts)}"))
            self.writer = _parquet_writer(self.parts[-1], table.schema)
        self.writer.write_table(table)

    def close(self) -> None:
        if self.writer is not None:
            self.writer.close()

    def finish(self) -> None:
        if len(self.parts) == 1:
            self.parts[0].rename(self.path)
        elif self.writer is not None:
            with _parquet_writer(self.path, self.writer.schema) as whole:
                for part in self.parts:
                    with pq.ParquetFile(part) as file:
                        for group in range(file.num_row_groups):
                            whole.write_table(_widened(file.read_row_group(group), whole.schema))


def _parquet_writer(path: Path, schema: pa.Schema) -> pq.ParquetWriter:
    # For lists of tokens, statistics and dictionaries take a third of the time. Quick zstd wins the size back.
    flat = [field.name for field in schema if not field.type.num_fields]
    try:
        return pq.ParquetWriter(
            path, schema, write_statistics=flat, use_dictionary=flat, compression="zstd", compression_level=-1
        )
    except pa.ArrowNotImplementedError as error:
        raise ValueError(
            f"Parquet cannot hold one of the columns ({error}). Write to .jsonl, or name the columns you need with "
            "--keep."
        ) from None


def _widened(table: pa.Table, schema: pa.Schema) -> pa.Table:
    try:
        return pa.concat_tables([schema.empty_table(), table], promote_options="permissive")
    except pa.ArrowException as error:
        raise ValueError(
            f"a column has another type here than in earlier rows ({error}). Make its values alike, or name the "
            "columns you need with --keep."
        ) from None


@contextmanager
def _parquet(path: Path) -> Iterator[Write]:
    with closing(_ParquetFile(path)) as file:
        yield file.write
    file.finish()


def _spelled(value: object) -> str:
    if isinstance(value, datetime.date | datetime.time):
        return value.isoformat()
    if isinstance(value, decimal.Decimal | datetime.timedelta | uuid.UUID):
        return str(value)
    raise ValueError(
        f"JSON cannot hold a value of type {type(value).__name__}. Write to .parquet, or name the columns you need "
        "with --keep."
    )


@contextmanager
def _jsonl(path: Path) -> Iterator[Write]:
    encode = json.JSONEncoder(ensure_ascii=False, separators=(",", ":"), default=_spelled).encode

    def write(table: pa.Table) -> None:
        for batch in table.to_batches(256):
            file.write("".join(f"{encode(row)}\n" for row in batch.to_pylist()).encode())

    with gzip.open(path, "wb", compresslevel=1) if path.suffix.lower() == ".gz" else path.open("wb") as file:
        yield write


@contextmanager
def _npy(path: Path) -> Iterator[Write]:
    rows = width = 0

    def write_header() -> None:
        # NumPy pads the header, so that its length does not depend on the number of rows.
        file.seek(0)
        np.lib.format.write_array_header_1_0(file, {"descr": "<f4", "fortran_order": False, "shape": (rows, width)})

    def write(table: pa.Table) -> None:
        nonlocal rows, width
        vectors = table["embedding"].combine_chunks()
        rows, width = rows + len(vectors), vectors.type.list_size
        if not file.tell():
            write_header()
        file.write(vectors.flatten().to_numpy().astype("<f4", copy=False).tobytes())

    with path.open("wb") as file:
        yield write
        write_header()
