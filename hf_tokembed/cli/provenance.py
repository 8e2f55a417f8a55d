"""What a shard's rows depend on: the job's settings, and its own input. All goes by contents, so files may move."""

import hashlib
import json
from collections import defaultdict
from importlib.metadata import version
from pathlib import Path
from typing import Any
from zlib import crc32

import pyarrow as pa
import pyarrow.compute as pc
from huggingface_hub import constants

from hf_tokembed.cli.loading import library_cache
from hf_tokembed.cli.values import values_of

# Every other argument must stay the same, whichever are added. The first three are compared by what they give.
_NOT_COMPARED = ("model", "files", "reading", "output", "resume", "ray", "device", "batch_size")
_BYTES = (pa.string(), pa.large_string(), pa.string_view(), pa.binary(), pa.large_binary(), pa.binary_view())


def settings_of(arguments: dict[str, Any], output: Path) -> dict[str, Any]:
    """`arguments` are all of the command's. The result is as JSON reads it back."""
    options = {name: value for name, value in arguments.items() if name not in _NOT_COMPARED}
    model = model_files(arguments["model"], output, library_cache() if arguments.get("sentence_transformer") else None)
    settings = {"version": version("hf-tokembed"), "options": options, "model": model}
    return json.loads(json.dumps(settings, default=str))


def difference(then: dict[str, Any], now: dict[str, Any]) -> str | None:
    """How the job was run `then`, as in "with --stride 3", if its settings differ."""

    def changed(part: str) -> list[str]:
        return [name for name in then[part] | now[part] if then[part].get(name) != now[part].get(name)]

    if then["version"] != now["version"]:
        return f"by hf-tokembed {then['version']}"
    if names := changed("options"):
        flag, value = f"--{names[0].replace('_', '-')}", then["options"].get(names[0])
        shown = "" if value is True else f" {','.join(value) if isinstance(value, list) else value}"
        return f"without {flag}" if value is None or value is False or value == [] else f"with {flag}{shown}"
    return f"with another model (its {names[0]} differs)" if (names := changed("model")) else None


def model_files(name: str, output: Path, cache_dir: str | None = None) -> dict[str, str]:
    path = Path(name)
    if not path.exists():  # it has just been loaded, so the cache knows its commit
        reference = Path(
            cache_dir or constants.HF_HUB_CACHE, f"models--{name.replace('/', '--')}/refs/main"
        ).expanduser()
        if not reference.is_file():
            raise ValueError(
                f"Shards record their model's version, and that of {name!r} is unknown. "
                "Give its full hub name, as in owner/model, or a folder."
            )
        return {"commit": reference.read_text()}
    if path.is_file():
        return {"contents": _file_digest(path)}
    files = {file.relative_to(path): file for file in sorted(path.rglob("*")) if file.is_file()}
    return {
        inner.as_posix(): _file_digest(file)
        for inner, file in files.items()
        if not any(part.startswith((".", "checkpoint-")) for part in inner.parts)  # Trainer's are other models
        and output.resolve() not in file.resolve().parents
    }


def _file_digest(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


class RowsDigest:
    """A hash of rows, wherever their tables begin and end: mending one line moves every later block of a file.

    So each sequence of values, lengths or nulls in a column has a running hash of its own.
    """

    def __init__(self) -> None:
        self._hashes: dict[tuple[Any, ...], Any] = defaultdict(hashlib.sha256)

    def add(self, table: pa.Table) -> None:
        # Which rows have which columns, since the columns of JSON may come and go.
        heading = repr([table.column_names, table.schema.metadata or {}])
        self._hashes[None, "headings"].update(crc32(heading.encode()).to_bytes(4) * len(table))
        for name in table.column_names:
            for chunk in table[name].chunks:
                self._add((name, "column"), chunk)

    def of(self, column: str | None = None, after: str = "") -> str:
        """The hash of one column or of all, and of whatever they come `after`."""
        parts = sorted((str(key), each.hexdigest()) for key, each in self._hashes.items() if column in (key[0], None))
        return hashlib.sha256(json.dumps([after, parts]).encode()).hexdigest()

    def _add(self, key: tuple[Any, ...], array: pa.Array) -> None:
        kind = array.type
        self._hashes[*key, "types"].update(crc32(str(kind).encode()).to_bytes(4) * len(array))
        self._hashes[*key, "nulls"].update(_buffer(array.is_null().cast(pa.int8())))
        if kind in _BYTES:
            array = array.cast(pa.large_binary())
            self._hashes[*key, "lengths"].update(_buffer(pc.binary_length(array).drop_null()))
            starts = memoryview(array.buffers()[1]).cast("B").cast("q")[array.offset :]
            self._hashes[key].update(array.buffers()[2][starts[0] : starts[len(array)]] if len(array) else b"")
        elif pa.types.is_struct(kind):
            for field, values in zip(kind, array.flatten(), strict=True):
                self._add((*key, field.name, "field"), values)
        elif pa.types.is_list(kind) or pa.types.is_large_list(kind) or pa.types.is_fixed_size_list(kind):
            self._add((*key, "lengths of lists"), pc.list_value_length(array))
            self._add((*key, "items"), array.flatten())
        elif pa.types.is_integer(kind) or pa.types.is_floating(kind) or pa.types.is_temporal(kind):
            self._hashes[key].update(_buffer(array.drop_null()))
        else:
            self._hashes[key].update("".join(f"{value!a}\n" for value in values_of(array)).encode())


def _buffer(array: pa.Array) -> Any:
    """The bytes of values that all have one size."""
    width = array.type.byte_width
    return array.buffers()[1].slice(array.offset * width, len(array) * width) if len(array) else b""
