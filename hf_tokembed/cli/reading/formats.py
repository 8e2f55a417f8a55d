"""Which files to read and with which reader, and those that have nothing to decide here: text, CoNLL and Arrow's."""

import json
import re
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq

from hf_tokembed.cli.reading import delimited, json_rows, workbooks
from hf_tokembed.cli.reading.source import BLOCK_BYTES, Block, InputError, Source, in_blocks
from hf_tokembed.cli.terminal import in_flags
from hf_tokembed.errors import RowError
from hf_tokembed.spans.conll.reader import as_table, read_sentences
from hf_tokembed.text_files import encoding_of


def _read_text(source: Source) -> Iterator[Block]:
    lines = (line for line in source.lines() if not line[1].isspace() or source.keeps_blank(line[0]))
    for places, texts in in_blocks(lines):
        yield places, pa.table({"text": [text.rstrip("\r\n") for text in texts]})


def _read_conll(source: Source) -> Iterator[Block]:
    source.has_words = True
    try:
        sentences = read_sentences(source.lines(), source.options.word_column, source.options.label_column)
        for places, rows in in_blocks(((row.line, row) for row in sentences), lambda row: 8 * len(row.text)):
            yield places, as_table(rows)
    except RowError as error:
        raise source.error(in_flags(error.problem), error.row) from None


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
            raise source.error(
                f"it has several splits. Name the ones to read: {' or '.join(map(str, [folder, *others]))}."
            )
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
    "conll": _read_conll,
}
_SUFFIXES = {f".{name}": name for name in _READERS}
_SUFFIXES |= {".txt": "text", ".tab": "tsv", ".ndjson": "jsonl", ".feather": "arrow", ".xlsm": "xlsx"}
_SUFFIXES |= dict.fromkeys([".conllu", ".iob", ".iob2", ".bio"], "conll")
_SIGNATURES = {b"PAR1\x15": "parquet", b"ARROW1\0\0": "arrow", b"\xff\xff\xff\xff": "arrow", b"PK\x03\x04": "xlsx"}
# Hidden files, the "~$" lock beside a workbook that Excel has open, a finished job's mark, and a data set's own papers.
# `.unfinished` has the shards of a job that was stopped.
_NO_DATA = re.compile(r"(?is)(\.(?!unfinished$)|~\$).*|_SUCCESS|(readme|licen[cs]e)(\.md)?")
_LABELLED_WORD = re.compile(r"(\S+[ \t]+){1,3}(O|[BIMELSU]-\S+)([ \t]*|\t.*)")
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
    # The name settles nothing: Excel saves its "Unicode text" tables as .txt, as many corpora do their CoNLL,
    # and a pipe has no name.
    start = head.decode(encoding_of(head, options.encoding), "ignore").lstrip()
    header = re.split("[,;\t]", re.split("[\r\n]", start)[0].casefold().replace('"', ""))
    is_json = re.match(r'(\[\s*)?\{\s*"[^"\r\n]*"\s*:', start)
    is_table = (len(header) > 1 and "text" in header) or options.delimiter or options.column not in (None, "text")
    lines = [line for line in start.splitlines()[:200] if line.strip() and not line.startswith("#")]
    is_conll = sum(map(bool, map(_LABELLED_WORD.fullmatch, lines))) > max(0.9 * len(lines), 2)
    is_conll = is_conll or (options.word_column, options.label_column) != (None, None)
    if not (is_json or is_table or is_conll):
        return "text"
    name, what = ("json", "JSON") if is_json else ("csv", "a table") if is_table else ("conll", "CoNLL")
    source.note(f"read as {what}. Pass --format text if it is plain text.")
    return name
