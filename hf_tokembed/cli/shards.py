"""A folder of Parquet shards, which a job that was stopped can finish.

Shard k holds the results of a fixed range of input rows. It has its name only once it is whole, and its footer has the
hash of those rows. So the files alone say what is done, and no record of progress can disagree with them.
"""

import json
import shutil
from collections.abc import Container, Iterable, Iterator
from contextlib import AbstractContextManager, ExitStack, closing, contextmanager, suppress
from dataclasses import dataclass, replace
from itertools import groupby, pairwise
from pathlib import Path
from typing import Any

import filelock
import pyarrow as pa
import pyarrow.parquet as pq

from hf_tokembed.cli.parquet import ParquetFile, common_schema, join, note_json_columns, with_span_types
from hf_tokembed.cli.provenance import RowsDigest, difference, settings_of
from hf_tokembed.cli.reading import Batch, Corpus
from hf_tokembed.cli.terminal import counted, note, silence
from hf_tokembed.cli.writing import naming_full_disk, new_file
from hf_tokembed.saving import SCRATCH

# Readers of a folder pass over what is hidden, and over Spark's mark of a finished job.
_SETTINGS, _LOCK, _UNFINISHED, _FINISHED = ".job.json", ".job.lock", ".unfinished", "_SUCCESS"
_INPUT = b"hf_tokembed.input"
# While shards move into sight or out of it, this card points `datasets` at a file that is not there.
_CARD = "README.md"
_CARD_TEXT = b"---\nconfigs:\n- {config_name: default, data_files: finish-the-job-with--resume}\n---\n"
_AGAIN = "run the command again with --resume"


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
    """Takes the results in the order of the input. Leaving the `with` block ends the open shard, or drops it.

    With `packs`, a shard also depends on the rows before its own, and on whether any follow.
    """

    def __init__(self, folder: Path, rows: int, settings: dict[str, Any], packs: bool) -> None:
        super().__init__()
        self.folder, self.rows, self.settings, self.packs = folder, rows, settings, packs
        self.finished = _shards_in(folder) | _shards_in(folder / _UNFINISHED)
        self.inputs: dict[int, str] = {}  # for each shard that is read to its end, the hashes of its texts and its rows
        self.open: tuple[int, ParquetFile] | None = None

    def cut(self, corpus: Corpus, batches: Iterable[Batch]) -> Iterator[Batch]:
        """Their parts, each within one shard."""
        self.inputs = {}
        parts = (part for batch in batches for part in _cut(batch, self.rows))
        for index, own in groupby(parts, lambda part: part.first_row // self.rows):
            digest = RowsDigest()
            for part in own:
                digest.add(part.table)
                yield part
            earlier = self.inputs.get(index - 1, "") if self.packs else ""
            self.inputs[index] = f"{digest.of(corpus.column)} {digest.of(after=earlier)}"
        if self.packs:
            self.inputs[index] += " and no more"

    def has(self, row: int) -> bool:
        return row // self.rows in self.finished

    def keep_unchanged(self, corpus: Corpus) -> None:
        """Drop the shards that this input would not give."""
        self._check_settings()
        inputs = {index: _input_of(path) for index, path in self.finished.items()}
        with silence(), closing((again := replace(corpus)).batches()) as batches:  # the next reading gives the notes
            for part in self.cut(again, batches):
                if part.first_row // self.rows > max(inputs):
                    break
        whole = {index: digests for index, digests in inputs.items() if digests}
        kept = [index for index in whole if whole[index] == self.inputs.get(index)]
        shares_texts = any(self.inputs.get(index, "").startswith(whole[index].split()[0]) for index in whole)
        # Results are not written over for what may be a slip in naming the files.
        if len(kept) < len(whole) and (not shares_texts or (self.folder / _FINISHED).exists()):
            self._refuse("from other input")
        for index in sorted(inputs.keys() - kept):
            why = "its input has changed" if inputs[index] else "it is cut short or damaged"
            note(f"{self.finished[index]} is dropped and its rows are done again, because {why}.")
        if len(kept) < len(inputs):
            self._move_to(self.folder / _UNFINISHED)
        for index in inputs.keys() - kept:
            self.finished.pop(index).unlink()
        note(f"{self.folder}: keeping {counted(len(kept), 'finished shard')}.")

    def write(self, table: pa.Table, row: int) -> None:
        """`table` comes from input rows that are in the same shard as `row`."""
        if self.open is None or self.open[0] != row // self.rows:
            self.close()
            self.open = row // self.rows, self.enter_context(self._shard(row // self.rows))
        self.open[1].write(table)

    def finish(self, spans_columns: Container[str]) -> None:
        """Give the shards one schema, since `datasets` takes the first one's for all, and bring them into sight."""
        self.close()
        schemas = {path: pq.read_schema(path) for _, path in sorted(self.finished.items())}
        first, *others = schemas.values()
        if not all(schema.equals(first, check_metadata=True) for schema in others):
            first = common_schema(schemas)
        common = with_span_types(first, spans_columns)
        for index, path in self.finished.items():
            if schemas[path] != common or (schemas[path].metadata or {}) != (common.metadata or {}):
                with _new_file(path) as scratch:
                    join([path], common, scratch, {_INPUT: self.inputs[index]})
        note_json_columns(common)
        self._move_to(self.folder)
        with suppress(OSError):
            (self.folder / _UNFINISHED).rmdir()
        (self.folder / _FINISHED).touch()

    @contextmanager
    def _shard(self, index: int) -> Iterator[ParquetFile]:
        if self.open is None:
            self._move_to(self.folder / _UNFINISHED)
        path = self.folder / _UNFINISHED / f"part-{index:06}.parquet"
        with _new_file(path) as scratch:
            with closing(ParquetFile(scratch)) as file:
                yield file
                file.finish(footer={_INPUT: self.inputs[index]})
            if not self.finished:  # Only now, so that a job that fails at once can be run again with other options.
                with _new_file(self.folder / _SETTINGS) as settings:
                    settings.write_text(json.dumps(self.settings, indent=1))
        self.finished[index] = path

    def _move_to(self, target: Path) -> None:
        target.mkdir(exist_ok=True)
        if target != self.folder:
            (self.folder / _FINISHED).unlink(missing_ok=True)
        for index, path in self.finished.items():
            if path.parent != target:
                if not (self.folder / _CARD).exists():
                    with _new_file(self.folder / _CARD) as card:
                        card.write_bytes(_CARD_TEXT)
                self.finished[index] = path.rename(target / path.name)
        (self.folder / _CARD).unlink(missing_ok=True)

    def _check_settings(self) -> None:
        path = self.folder / _SETTINGS
        try:
            change = difference(json.loads(path.read_bytes()), self.settings)
        except (FileNotFoundError, ValueError, LookupError, TypeError):
            raise ValueError(
                f"Cannot resume {self.folder}: {path} is missing, empty or damaged, so nothing says how its shards "
                f"were made. Restore that file, or delete {self.folder} and run the command again."
            ) from None
        if change:
            self._refuse(change)

    def _refuse(self, change: str) -> None:
        raise ValueError(
            f"Cannot resume {self.folder}: it was written {change}. Run the job as it was run then, or choose another "
            "folder."
        )


@contextmanager
def shard_folder(output: Output, shard_rows: int, corpus: Corpus, *, packs: bool) -> Iterator[Shards]:
    folder, resume = output.path, output.arguments["resume"]
    settings = settings_of(output.arguments, folder)
    if resume and not all(name != "-" and (Path(name).is_file() or Path(name).is_dir()) for name in corpus.paths):
        raise ValueError("--resume cannot tell whether a pipe gives the same rows again. Save them to a file first.")
    if other := _other_files(folder):
        raise ValueError(f"{folder} holds other files, such as {other[0]!r}. Choose a new or empty folder.")
    with naming_full_disk(folder, _AGAIN):
        folder.mkdir(exist_ok=True)
        with _locked(folder), Shards(folder, shard_rows, settings, packs) as shards:
            if shards.finished and not resume:
                raise ValueError(f"{folder} has shards already. Add --resume to finish them, or choose another folder.")
            if shards.finished:
                shards.keep_unchanged(corpus)
            for scratch in [*folder.rglob(f"{SCRATCH}*")]:  # of a process that was killed
                shutil.rmtree(scratch)
            yield shards
            shards.finish(set(filter(None, corpus.spans_columns)))


def _other_files(folder: Path) -> list[str]:
    own = {*_shards_in(folder).values(), folder / _FINISHED} if (folder / _SETTINGS).exists() else set()
    if (card := folder / _CARD).is_file() and card.read_bytes() == _CARD_TEXT:
        own.add(card)
    return sorted(path.name for path in set(folder.glob("*")) - own if not path.name.startswith("."))


@contextmanager
def _locked(folder: Path) -> Iterator[None]:
    try:
        held = filelock.FileLock(folder / _LOCK).acquire(blocking=False)
    except filelock.Timeout:
        raise ValueError(f"Another job is writing to {folder}. Wait for it, or choose another folder.") from None
    with held:
        yield


def _new_file(path: Path) -> AbstractContextManager[Path]:
    return new_file(path, (), _AGAIN)


def _shards_in(folder: Path) -> dict[int, Path]:
    paths = sorted(folder.glob("part-??????*.parquet"))
    return {int(number): path for path in paths if (number := path.stem.removeprefix("part-")).isdecimal()}


def _input_of(shard: Path) -> str | None:
    """None for a shard whose footer cannot be read."""
    with shard.open("rb") as file, suppress(pa.ArrowInvalid, OSError, KeyError):
        return (pq.read_metadata(file).metadata or {})[_INPUT].decode()
    return None


def _cut(batch: Batch, shard_rows: int) -> Iterator[Batch]:
    edges = range(shard_rows - batch.first_row % shard_rows, len(batch.table), shard_rows)
    for start, end in pairwise([0, *edges, len(batch.table)]):
        yield Batch(batch.table[start:end], batch.first_row + start, batch.source, batch.places[start:end])
