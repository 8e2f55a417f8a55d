"""A sheet of an .xlsx workbook, as the text that its owner sees."""

import datetime
import re
from collections.abc import Iterator
from itertools import islice
from typing import Any, BinaryIO
from zipfile import ZipFile

from hf_tokembed.cli.reading.source import Block, Source
from hf_tokembed.cli.reading.tables import PlacedCells, filled, table_blocks


def _sheets(file: BinaryIO) -> dict[str, Any]:
    from openpyxl.reader import excel, strings  # a quarter of a second that other formats need not pay

    book = excel.ExcelReader(file, read_only=True, data_only=True)
    book.read_strings = lambda: None  # it deletes every `x005F_`, after which an escaped escape looks like a real one
    book.read()
    if (part := book.package.find(excel.SHARED_STRINGS)) is not None:
        for _, node in strings.iterparse(book.archive.open(part.PartName[1:])):
            if node.tag.endswith("}si"):
                book.shared_strings.append(strings.Text.from_tree(node).content)
                node.clear()
    return {sheet.title: sheet for sheet in book.wb.worksheets}


def read_xlsx(source: Source) -> Iterator[Block]:
    source.unit, file, wanted = "row", source.seekable(), source.options.sheet
    if not any(name.startswith("xl/") for name in ZipFile(file).namelist()):
        raise source.error("this is a zip archive, not an Excel workbook. Unpack it, or save it as .xlsx or CSV.")
    sheets = _sheets(file)
    if wanted is None:
        names = [name for name, sheet in sheets.items() if any(filled(cells) for _, cells in _rows(sheet))]
    else:
        names = [name for name in sheets if name.casefold() == wanted.casefold()]
    if len(names) > 1 or (not names and wanted is not None):
        raise source.error(f"choose a sheet with --sheet: {', '.join(map(repr, names or sheets))}.")
    for name in names:
        yield from table_blocks(source, islice(_rows(sheets[name]), source.options.skip_lines, None), ragged=True)


def _rows(sheet: Any) -> Iterator[PlacedCells]:
    sheet.reset_dimensions()  # some programs store a wrong size, which would cut rows off
    for number, cells in enumerate(sheet.iter_rows(), 1):
        texts = [_text(cell) for cell in cells]
        while texts and not texts[-1]:
            texts.pop()
        yield number, texts


def _text(cell: Any) -> str:
    value = cell.value
    if isinstance(value, str):  # ECMA-376 22.9.2.19: _xHHHH_ is one UTF-16 code unit
        units = re.sub("_x([0-9A-Fa-f]{4})_", lambda match: chr(int(match[1], 16)), value)
        return units.encode("utf-16", "surrogatepass").decode("utf-16", "replace")
    if isinstance(value, bool):
        return str(value).upper()
    if isinstance(value, datetime.datetime) and value.time() == datetime.time():
        return value.date().isoformat()
    if isinstance(value, int) and set(cell.number_format) == {"0"}:
        return str(value).zfill(len(cell.number_format))  # the 7 that its owner sees as 007
    return "" if value is None else str(value)
