"""Which files to read and with which reader, and the readers that have nothing to decide: text and Arrow's formats."""

import json
import re
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq

from hf_tokembed.cli.reading import delimited, json_rows, workbooks
from hf_tokembed.cli.reading.source import BLOCK_BYTES, Block, InputError, Source, in_blocks
from hf_tokembed.text_files import encoding_of


def _read_text(source: Source) -> Iterator[Block]:
    lines = (line for line in source.lines() if not line[1].isspace() or source.keeps_blank(line[0]))
    for places, texts in in_blocks(lines):
        yield places, pa.table({"text": [text.rstrip("\r\n") for text in texts]})


def _read_parquet(source: Source) -> Iterator[Block]:
    file = pq.ParquetFile(source.seekable(), buffer_size=1 << 20, pre_buffer=False)
    return _arrow_blocks(source, file.iter_batches(1024, use_threads=False), file.metadata.num_rows)


def _read_arrow(source: Source) -> Iterator[Block]:
    if source.stream.peek().startswith(b"ARROW1"):
        file = pa.ipc.open_file(source.seekable())
        return _arrow_blocks(source, map(file.get_batch, range(file.num_record_batches)))
    return _arrow_blocks(source, pa.ipc.open_stream(source.stream))


def _read_dataset(source: Source) -> Iterator[Block]:
    folder = source.path
    if (folder / "dataset_dict.json").is_file():
        folder, *others = (folder / name for name in json.loads((folder / "dataset_dict.json").read_bytes())["splits"])
        if others:
            raise source.error(f"it has several splits. Name some: {' or '.join(map(str, [folder, *others]))}.")
    files = (folder / file["filename"] for file in json.loads((folder / "state.json").read_bytes())["_data_files"])
    table = pa.concat_tables(pa.ipc.open_stream(pa.memory_map(str(file))).read_all() for file in files)
    return _arrow_blocks(source, table.to_batches(1024), len(table))


def _arrow_blocks(source: Source, batches: Iterable[pa.RecordBatch | pa.Table], rows: int = 0) -> Iterator[Block]:
    source.unit, done, names = "row", 0, None
    for batch in batches:
        names = names or source.distinct(batch.schema.names)
        # What `datasets` knows of the columns, such as the names of class labels, goes on to the output.
        metadata = {key: value for key, value in (batch.schema.metadata or {}).items() if key == b"huggingface"}
        table = pa.table(batch.columns, names=names, metadata=metadata)
        step = BLOCK_BYTES * len(table) // max(table.nbytes, 1) or 1
        for part in (table.slice(start, step) for start in range(0, len(table), step)):
            done += len(part)
            source.share_read = done / rows if rows else None
            yield range(done - len(part) + 1, done + 1), part


_READERS: dict[str, Callable[[Source], Iterator[Block]]] = {
    "text": _read_text,
    "csv": delimited.read_csv,
    "tsv": delimited.read_csv,
    "json": json_rows.read_json,
    "jsonl": json_rows.read_jsonl,
    "parquet": _read_parquet,
    "arrow": _read_arrow,
    "xlsx": workbooks.read_xlsx,
}
_SUFFIXES = {f".{name}": name for name in _READERS}
_SUFFIXES |= {".txt": "text", ".tab": "tsv", ".ndjson": "jsonl", ".feather": "arrow", ".xlsm": "xlsx"}
_SIGNATURES = {b"PAR1\x15": "parquet", b"ARROW1\0\0": "arrow", b"\xff\xff\xff\xff": "arrow", b"PK\x03\x04": "xlsx"}
# Hidden files, the "~$" lock beside a workbook that Excel has open, a finished job's mark, and a data set's own papers.
# `.unfinished` has the shards of a job that was stopped.
_NO_DATA = re.compile(r"(?is)(\.(?!unfinished$)|~\$).*|_SUCCESS|(readme|licen[cs]e)(\.md)?")
_UNREADABLE = {
    rb"\xd0\xcf\x11\xe0": "an old or password-protected Office file. Save it as .xlsx or CSV",
    rb"%PDF-": "a PDF. Extract its text first",
    rb"(?s).{257}ustar(\0|  \0)": "a tar archive. Unpack it, and name the files in it",
    rb"7z\xbc\xaf|Rar!\x1a": "a 7z or RAR archive. Unpack it, and name the files in it",
}


def _suffix_format(path: Path) -> str | None:
    return _SUFFIXES.get(Path(re.sub(r"\.(gz|bz2|xz|zst)$", "", path.name.lower())).suffix)


def files_in(name: str) -> list[str]:
    path = Path(name)
    marks = [(path / mark).is_file() for mark in ("dataset_dict.json", "state.json", "dataset_info.json")]
    if name == "-" or not path.is_dir() or marks[0] or all(marks[1:]):  # a saved dataset is one input
        return [name]
    entries = sorted(entry for entry in path.iterdir() if not _NO_DATA.fullmatch(entry.name))
    if not entries:
        raise InputError(f"{name}: this folder holds no data files.")
    data = {each for each in entries if each.is_file() and _suffix_format(each) and not _NO_DATA.fullmatch(each.stem)}
    if other := next((entry for entry in entries if entry not in data), None):
        glob = other / "*" if other.is_dir() and not data else path / f"*{min(data, default=other).suffix}"
        raise InputError(f"{name}: {other.name!r} may or may not be data. Name the files to read, as with '{glob}'.")
    return list(map(str, entries))


def blocks_of(source: Source) -> Iterator[Block]:
    return _read_dataset(source) if source.is_folder else _READERS[_format(source)](source)


def _format(source: Source) -> str:
    head, options = source.stream.peek(), source.options
    for signature, what in _UNREADABLE.items():
        if re.match(signature, head):
            raise source.error(f"this is {what}.")
    marked = next((name for signature, name in _SIGNATURES.items() if head.startswith(signature)), None)
    name = marked or options.format or _suffix_format(source.path) or "text"
    if not head and name in _SIGNATURES.values():
        raise source.error("the file is empty. Save or download it again.")
    if name != "text" or options.format:
        return name
    # The name settles nothing: Excel saves its "Unicode text" tables as .txt, and a pipe has no name.
    start = head.decode(encoding_of(head, options.encoding), "ignore").lstrip()
    header = re.split("[,;\t]", re.split("[\r\n]", start)[0].casefold().replace('"', ""))
    is_json = re.match(r'(\[\s*)?\{\s*"[^"\r\n]*"\s*:', start)
    is_table = (len(header) > 1 and "text" in header) or options.delimiter or options.column not in (None, "text")
    if is_json or is_table:
        source.note(f"read as {'JSON' if is_json else 'a table'}. Pass --format text if it is plain text.")
    return "json" if is_json else "csv" if is_table else "text"
