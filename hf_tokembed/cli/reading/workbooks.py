"""A sheet of an .xlsx workbook, as the text that its owner sees."""

import datetime
from collections.abc import Iterator
from itertools import islice
from typing import Any
from zipfile import ZipFile

from openpyxl.cell.text import Text
from openpyxl.reader.excel import ExcelReader
from openpyxl.utils.escape import unescape
from openpyxl.xml.constants import SHARED_STRINGS, SHEET_MAIN_NS
from openpyxl.xml.functions import iterparse

from hf_tokembed.cli.reading.source import Block, Source
from hf_tokembed.cli.reading.tables import Row, filled, table_blocks


class _Workbook(ExcelReader):
    def read_strings(self) -> None:
        """openpyxl's own deletes every `x005F_`, after which an escaped escape cannot be told from a real one."""
        if (part := self.package.find(SHARED_STRINGS)) is not None:
            for _, node in iterparse(self.archive.open(part.PartName[1:])):
                if node.tag == f"{{{SHEET_MAIN_NS}}}si":
                    self.shared_strings.append(Text.from_tree(node).content)
                    node.clear()


def read_xlsx(source: Source) -> Iterator[Block]:
    source.unit, file, wanted = "row", source.seekable(), source.options.sheet
    if not any(name.startswith("xl/") for name in ZipFile(file).namelist()):
        raise source.error("this is a zip archive, not an Excel workbook. Unpack it, or save it as .xlsx or CSV.")
    book = _Workbook(file, read_only=True, data_only=True)
    book.read()
    sheets = {sheet.title: sheet for sheet in book.wb.worksheets}
    if wanted is None:
        names = [name for name, sheet in sheets.items() if any(filled(cells) for _, cells in _rows(sheet))]
    else:
        names = [name for name in sheets if name.casefold() == wanted.casefold()]
    if len(names) > 1 or (not names and wanted is not None):
        raise source.error(f"choose a sheet with --sheet: {', '.join(map(repr, names or sheets))}.")
    for name in names:
        yield from table_blocks(source, islice(_rows(sheets[name]), source.options.skip_lines, None), ragged=True)


def _rows(sheet: Any) -> Iterator[Row]:
    sheet.reset_dimensions()  # some programs store a wrong size, which would cut rows off
    for number, cells in enumerate(sheet.iter_rows(), 1):
        texts = [_text(cell) for cell in cells]
        while texts and not texts[-1]:
            texts.pop()
        yield number, texts


def _text(cell: Any) -> str:
    value = cell.value
    if isinstance(value, str):  # ECMA-376 22.9.2.19: _xHHHH_ is one UTF-16 code unit
        return unescape(value).encode("utf-16", "surrogatepass").decode("utf-16", "replace")
    if isinstance(value, bool):
        return str(value).upper()
    if isinstance(value, datetime.datetime) and value.time() == datetime.time():
        return value.date().isoformat()
    if isinstance(value, int) and set(cell.number_format) == {"0"}:
        return str(value).zfill(len(cell.number_format))  # the 7 that its owner sees as 007
    return "" if value is None else str(value)
