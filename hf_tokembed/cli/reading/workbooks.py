"""A sheet of an .xlsx workbook, as the text that its owner sees."""

import datetime
import re
from collections.abc import Iterator
from itertools import islice
from typing import Any, BinaryIO
from zipfile import ZipFile

from hf_tokembed.cli.reading.source import Block, Source
from hf_tokembed.cli.reading.tables import Row, table_blocks, width


def _sheets(file: BinaryIO) -> dict[str, tuple[Any, Any]]:
    """Each sheet with its formulas and with their saved values, since openpyxl gives only one or the other."""
    from openpyxl.reader import excel, strings  # a quarter of a second that other formats need not pay

    books = [excel.ExcelReader(file, read_only=True, data_only=saved) for saved in (False, True)]
    shared: list[str] = []
    for book in books:
        # Its own reading deletes every `x005F_`, after which an escaped escape looks like a real one.
        book.read_strings, book.shared_strings = lambda: None, shared
        book.read()
    if (part := book.package.find(excel.SHARED_STRINGS)) is not None:
        for _, node in strings.iterparse(book.archive.open(part.PartName[1:])):
            if node.tag.endswith("}si"):
                shared.append(strings.Text.from_tree(node).content)
                node.clear()
    return {sheet.title: (sheet, books[1].wb[sheet.title]) for sheet in books[0].wb.worksheets}


def read_xlsx(source: Source) -> Iterator[Block]:
    source.unit, file, wanted = "row", source.seekable(), source.options.sheet
    if not any(name.startswith("xl/") for name in ZipFile(file).namelist()):
        raise source.error("this is a zip archive, not an Excel workbook. Unpack it, or save it as .xlsx or CSV.")
    sheets = _sheets(file)
    if wanted is None:
        names = [name for name in sheets if any(width(cells) for _, cells in _rows(*sheets[name], set()))]
    else:
        names = [name for name in sheets if name.casefold() == wanted.casefold()]
    if len(names) > 1 or (not names and wanted is not None):
        raise source.error(f"choose a sheet with --sheet: {', '.join(map(repr, names or sheets))}.")
    for name in names:
        rows = _rows(*sheets[name], source.uncalculated)
        yield from table_blocks(source, islice(rows, source.options.skip_lines, None), is_sheet=True)


def _rows(sheet: Any, saved: Any, uncalculated: set[tuple[int, str]]) -> Iterator[Row]:
    """A formula gives its saved value, or else itself. A script that writes one saves no value for it, or a zero."""
    for each in (sheet, saved):
        each.reset_dimensions()  # some programs store a wrong size, which would cut rows off
    saved_rows = enumerate(saved.iter_rows(), 1)  # read only as far as there are formulas
    for number, cells in enumerate(sheet.iter_rows(), 1):
        texts = [_text(cell) for cell in cells]
        if formulas := [index for index, cell in enumerate(cells) if cell.data_type == "f"]:
            values = next(row for place, row in saved_rows if place == number)
            for index in formulas:
                value, is_number = values[index].value, values[index].data_type == "n"
                if not is_number or value is not None:
                    texts[index] = _text(values[index])
                if is_number and not value:
                    uncalculated.add((number, texts[index]))
        while texts and not texts[-1]:
            texts.pop()
        yield number, texts


def _text(cell: Any) -> str:
    value = getattr(cell.value, "text", cell.value)  # an array formula is an object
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
