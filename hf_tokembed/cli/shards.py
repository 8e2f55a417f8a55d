"""A folder of Parquet shards, which a job that was stopped can finish.

Shard k holds the results of a fixed range of input rows, and has its name only once it is whole. So the names alone
say what is done, and no record of progress can disagree with them.
"""

import hashlib
import json
import shutil
from collections.abc import Container, Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager
from dataclasses import dataclass
from importlib.metadata import version
from pathlib import Path
from typing import Any

import filelock
import pyarrow as pa
import pyarrow.parquet as pq
from huggingface_hub import constants

from hf_tokembed.cli.parquet import ParquetFile, common_schema, join, note_json_columns, with_span_types
from hf_tokembed.cli.terminal import counted, note
from hf_tokembed.cli.writing import SCRATCH, new_file

# Readers of a folder pass over hidden files, and over Spark's mark of a finished job.
_RECORD, _LOCK, _FINISHED = ".job.json", ".job.lock", "_SUCCESS"
# Every other argument must stay the same, whichever are added. The first two are compared by their contents.
_NOT_COMPARED = ("model", "files", "output", "resume", "ray", "device")


@dataclass(frozen=True)
class Output:
    """Where a command's rows go: a file, or with `shard_rows` a folder."""

    path: Path
    shard_rows: int | None
    arguments: dict[str, Any]  # all of the command's

    @property
    def suffix(self) -> str:
        return ".parquet" if self.shard_rows else self.path.suffix.lower()


class Shards(ExitStack):
    """Takes the results in the order of the input. Leaving the `with` block ends the open shard, or drops it."""

    def __init__(self, folder: Path, rows: int, record: dict[str, Any]) -> None:
        super().__init__()
        self.folder, self.rows, self.record = folder, rows, record
        self.finished = set(_shards_in(folder))
        self.open: tuple[Path, ParquetFile] | None = None

    def _path(self, row: int) -> Path:
        return self.folder / f"part-{row // self.rows:06}.parquet"

    def has(self, row: int) -> bool:
        return self._path(row) in self.finished

    def write(self, table: pa.Table, row: int) -> None:
        """`table` comes from input rows that are in the same shard as `row`."""
        if self.open is None or self.open[0] != self._path(row):
            self.close()
            self.open = self._path(row), self.enter_context(self._shard(self._path(row)))
        self.open[1].write(table)

    @contextmanager
    def _shard(self, path: Path) -> Iterator[ParquetFile]:
        with new_file(path, ()) as scratch:
            with closing(ParquetFile(scratch)) as file:
                yield file
            file.finish()
            if not self.finished:  # Only now, so that a job that fails at once can be run again with other options.
                with new_file(self.folder / _RECORD, ()) as record:
                    record.write_text(json.dumps(self.record, indent=1))
            (self.folder / _FINISHED).unlink(missing_ok=True)
        self.finished.add(path)


@contextmanager
def shard_folder(
    output: Output, shard_rows: int, inputs: Sequence[str], spans_columns: Container[str]
) -> Iterator[Shards]:
    folder, resume = output.path, output.arguments["resume"]
    record = _record(output, inputs)
    if resume and None in record["inputs"]:
        raise ValueError("--resume cannot tell whether a pipe gives the same rows again. Save them to a file first.")
    if folder.is_dir():
        own = {*_shards_in(folder), folder / _FINISHED} if (folder / _RECORD).exists() else set()
        if other := sorted(path.name for path in set(folder.iterdir()) - own if not path.name.startswith(".")):
            raise ValueError(f"{folder} holds other files, such as {other[0]!r}. Choose a new or empty folder.")
    folder.mkdir(exist_ok=True)
    with _locked(folder), Shards(folder, shard_rows, record) as shards:
        if shards.finished:
            if not resume:
                raise ValueError(f"{folder} has shards already. Add --resume to finish them, or choose another folder.")
            _check_same(json.loads((folder / _RECORD).read_bytes()), record, folder)
            note(f"{folder}: keeping {counted(len(shards.finished), 'finished shard')}.")
        for scratch in folder.glob(f"{SCRATCH}*"):  # of a process that was killed
            shutil.rmtree(scratch)
        yield shards
        shards.close()
        _give_one_schema(folder, spans_columns)
        (folder / _FINISHED).touch()


@contextmanager
def _locked(folder: Path) -> Iterator[None]:
    try:
        held = filelock.FileLock(folder / _LOCK).acquire(blocking=False)
    except filelock.Timeout:
        raise ValueError(f"Another job is writing to {folder}. Wait for it, or choose another folder.") from None
    with held:
        yield


def _shards_in(folder: Path) -> list[Path]:
    return sorted(folder.glob(f"part-{'[0-9]' * 6}*.parquet"))


def _give_one_schema(folder: Path, spans_columns: Container[str]) -> None:
    """`datasets` takes the first shard's columns for all. If this is stopped halfway, the next run finds the same."""
    schemas = {path: pq.read_schema(path) for path in _shards_in(folder)}
    first, *others = schemas.values()
    if not all(schema.equals(first, check_metadata=True) for schema in others):
        first = common_schema(schemas)
    common = with_span_types(first, spans_columns)
    for path, schema in schemas.items():
        if schema != common or (schema.metadata or {}) != (common.metadata or {}):
            with new_file(path, ()) as scratch:
                join([path], common, scratch)
    note_json_columns(common)


def _record(output: Output, inputs: Sequence[str]) -> dict[str, Any]:
    """What the results depend on. Files go by their contents, so that a job may move to another machine."""
    arguments = output.arguments | output.arguments["reading"]
    options = {name: value for name, value in arguments.items() if name not in (*_NOT_COMPARED, "reading")}
    record = {
        "version": version("hf-tokembed"),
        "options": options,
        "model": _model_files(arguments["model"], output.path),
        "inputs": [_input_digest(name) for name in inputs],
    }
    return json.loads(json.dumps(record, default=str))


def _input_digest(name: str) -> Any:
    path = Path(name)
    if name == "-" or not (path.is_file() or path.is_dir()):
        return None
    # The suffix decides how a file is read. A folder is a saved dataset, into which `map` puts its caches.
    files = [path] if path.is_file() else sorted(set(path.rglob("*.arrow")) - set(path.rglob("cache-*.arrow")))
    return [["".join(file.suffixes[-2:]), _digest(file)] for file in files]


def _model_files(name: str, output: Path) -> dict[str, str]:
    path = Path(name)
    if not path.exists():  # it has just been loaded, so the cache knows its commit
        reference = Path(constants.HF_HUB_CACHE, f"models--{name.replace('/', '--')}/refs/main")
        if not reference.is_file():
            raise ValueError(
                f"Shards record their model's version, and that of {name!r} is unknown. "
                "Give its full hub name, as in owner/model, or a folder."
            )
        return {"commit": reference.read_text()}
    if path.is_file():
        return {"contents": _digest(path)}
    files = {file.relative_to(path): file for file in sorted(path.rglob("*")) if file.is_file()}
    return {
        inner.as_posix(): _digest(file)
        for inner, file in files.items()
        if not any(part.startswith((".", "checkpoint-")) for part in inner.parts)  # Trainer's are other models
        and output.resolve() not in file.resolve().parents
    }


def _digest(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def _check_same(then: dict[str, Any], now: dict[str, Any], folder: Path) -> None:
    def changed(part: str) -> list[str]:
        return [name for name in then[part] | now[part] if then[part].get(name) != now[part].get(name)]

    if then["version"] != now["version"]:
        change = f"by hf-tokembed {then['version']}"
    elif names := changed("options"):
        flag, value = f"--{names[0].replace('_', '-')}", then["options"].get(names[0])
        shown = "" if value is True else f" {','.join(value) if isinstance(value, list) else value}"
        change = f"without {flag}" if value is None or value is False or value == [] else f"with {flag}{shown}"
    elif names := changed("model"):
        change = f"with another model (its {names[0]} differs)"
    elif then["inputs"] != now["inputs"]:
        change = "from other input"
    else:
        return
    raise ValueError(f"Cannot resume {folder}: it was written {change}. Restore that, or choose another folder.")
