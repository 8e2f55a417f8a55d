"""Readers for tables as people keep them, CSV and workbooks: find the delimiter and the header, keep cells as text."""

import csv
import datetime
import re
from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import closing, suppress
from itertools import chain, islice
from typing import Any

from hf_tokembed.cli.sources import Block, InputError, Source, in_blocks
from hf_tokembed.cli.terminal import counted

Row = tuple[int, list[str]]  # the line on which it starts, and its cells

_SAMPLE_LINES = 200
_DELIMITERS = ",;\t|"
# A one-column table has no delimiter, and spreadsheets leave its commas or its semicolons unquoted.
_NO_DELIMITER = "\uffff"

csv.field_size_limit(2**31 - 1)


def read_csv(source: Source) -> Iterator[Block]:
    lines = source.lines()
    start = list(islice(lines, _SAMPLE_LINES))
    delimiter = source.options.delimiter
    if start and (hint := re.fullmatch("sep=(.)[\r\n]+", start[0][1])):  # Excel's convention
        delimiter, start = delimiter or hint[1], start[1:]
    if not start:
        return iter(())
    delimiter = delimiter or _find_delimiter(source, start)
    # `1, "a, b"`: where the header and most rows have a space after the delimiter, it is only layout.
    gaps = [cells[1].startswith(" ") for _, cells in _sample(source, start, delimiter) if len(cells) > 1]
    spaced = 2 * sum(gaps) > max(len(gaps), 2) and gaps[0]
    return _blocks(source, _parse(source, chain(start, lines), start[0][0], delimiter, spaced=spaced))


def _parse(
    source: Source, lines: Iterable[tuple[int, str]], first: int, delimiter: str, *, spaced: bool = False
) -> Iterator[Row]:
    reader = csv.reader(
        (line for _, line in lines),
        delimiter=delimiter,
        quoting=csv.QUOTE_NONE if source.options.no_quotes else csv.QUOTE_MINIMAL,
        skipinitialspace=spaced,
        strict=True,
    )
    place = first
    try:
        for cells in reader:
            yield place, cells
            place = first + reader.line_num
    except csv.Error:
        raise source.error(
            'a cell opens with " and does not end with one. If quotation marks are ordinary text in this file, pass '
            "--no-quotes; if the cells are split wrongly, pass --delimiter.",
            place,
        ) from None


def _sample(source: Source, lines: list[tuple[int, str]], delimiter: str) -> list[Row]:
    """The rows up to the first fault, which may only be the sample ending inside a cell."""
    rows: list[Row] = []
    with suppress(InputError):
        rows.extend(_parse(source, lines, lines[0][0], delimiter))
    return rows


def _find_delimiter(source: Source, lines: list[tuple[int, str]]) -> str:
    def fit(delimiter: str) -> tuple[bool, bool, int, int]:
        """(the header names the text column, the header has several cells, rows as wide as it, its width)"""
        rows = _sample(source, lines, delimiter)
        named = _named_header(source, rows)
        widths = [len(cells) for _, cells in rows[named or 0 :] if _filled(cells)]
        if not widths:
            return False, False, 0, 0
        width = widths[0] if named is not None else max(Counter(widths).items(), key=lambda item: item[::-1])[0]
        # Commas in the texts of a one-column table do not make it a wider one.
        split = width > 1 and (widths[0] == width or widths.count(width) > 0.7 * len(widths[widths.index(width) :]))
        return named is not None, split, widths.count(width) if split else 0, width if split else 0

    fits = {delimiter: fit(delimiter) for delimiter in _DELIMITERS}
    best = max(fits.values())
    if not best[1]:
        return _NO_DELIMITER
    equal = [delimiter for delimiter in fits if fits[delimiter] == best]
    if len(equal) > 1:
        raise source.error(f"its cells could be separated by {' or '.join(map(repr, equal))}. Pass --delimiter.")
    return equal[0]


def _filled(cells: list[str]) -> int:
    return sum(1 for cell in cells if cell and not cell.isspace())


def _named_header(source: Source, rows: list[Row]) -> int | None:
    """The index of the row that names the text column, if nothing above it looks like a row of the table."""
    wanted = (source.options.column or "text").strip().casefold()
    naming = [index for index, (_, cells) in enumerate(rows) if wanted in (cell.strip().casefold() for cell in cells)]
    if len(naming) > 1 and _filled(rows[naming[0]][1]) == 1 < _filled(rows[naming[1]][1]):
        is_next = not any(_filled(cells) for _, cells in rows[naming[0] + 1 : naming[1]])
        if is_next and len({len(cells) for _, cells in rows[naming[1] :] if cells}) == 1:
            del naming[0]  # a title that happens to be the column's name
    if not naming:
        return None
    index = naming[0]
    above = [_filled(cells) for _, cells in rows[:index]]
    # Notes above a table are narrower than it, or else few and either single cells or set apart by a gap.
    if max(above, default=0) < _filled(rows[index][1]) or (index <= 10 and (max(above) == 1 or not above[-1])):
        return index
    return None


def _header_index(source: Source, rows: list[Row]) -> int | None:
    filled = [index for index, (_, cells) in enumerate(rows) if _filled(cells)]
    if not filled:
        return None
    if source.options.skip_lines is not None or source.options.no_header:
        return filled[0]
    if (named := _named_header(source, rows)) is not None:
        return named
    widest = max(_filled(cells) for _, cells in rows)
    # pandas leaves the first name empty.
    header = next(i for i in filled if _filled(cells := rows[i][1]) + (not cells[0].strip()) >= widest)
    first = rows[filled[0]][1]
    if header == filled[0] or 2 * _filled(first) > widest:
        header = filled[0]
        is_clear = widest > 1 or len(filled) < 2 or filled[1] == header + 1 or source.options.column is not None
    else:
        is_clear = not _filled(rows[header - 1][1])
    if not is_clear:
        below = rows[max(header, filled[1])][0]
        raise source.error(
            f"{' '.join(first).strip()[:60]!r} could be a title or the header. Name the text column with --column, "
            f"or count the lines above the header with --skip-lines ({below - 1} if the header is on line {below}).",
            rows[filled[0]][0],
        )
    return header


def _column_names(source: Source, header: list[str]) -> list[str]:
    names: list[str] = []
    for number, cell in enumerate(header, 1):
        name = cell.strip() or f"column_{number}"
        if name in names:
            source.note(f"two columns are named {name!r}; the later one is read as '{name}_{number}'.")
            name = f"{name}_{number}"
        names.append(name)
    return names


def _blocks(source: Source, rows: Iterator[Row], *, ragged: bool = False) -> Iterator[Block]:
    """`ragged` says that the file does not store a row's last cells when they are empty."""
    start = list(islice(rows, _SAMPLE_LINES))
    for row in rows if not any(_filled(cells) for _, cells in start) else ():
        start.append(row)
        if _filled(row[1]):
            break
    index = _header_index(source, start)
    if index is None:
        return
    place, header = start[index]
    if above := sum(1 for _, cells in start[:index] if _filled(cells)):
        source.note(f"skipped {counted(above, source.unit)} above the header on {source.unit} {place}.")
    if ragged:
        header = header + [""] * (max(len(cells) for _, cells in start[index:]) - len(header))
    if source.options.no_header:
        header, index = [""] * len(header), index - 1
    names = _column_names(source, header)
    width = len(names)

    def body() -> Iterator[tuple[int, int, list[str]]]:
        for place, cells in chain(start[index + 1 :], rows):
            # A line with only "" is how a one-column table holds an empty cell.
            if not any(map(str.strip, cells)) and not (cells == [""] and width == 1) and not source.keeps_blank(place):
                continue
            if len(cells) > width and _filled(cells[width:]):
                raise source.error(
                    f"this row has {len(cells)} cells and the header has {width}. Put quotes around cells that hold "
                    "the delimiter, or pass --delimiter or --skip-lines if the header was misread.",
                    place,
                )
            if len(cells) < width and not ragged and _filled(cells):
                source.tally("row", "with fewer cells than the header, filled up with empty ones", place)
            if cells == header and width > 1:
                source.tally("row", "the same as the header, kept as data", place)
            yield place, sum(map(len, cells)), cells if len(cells) == width else (cells + [""] * width)[:width]

    for places, block in in_blocks(body()):
        columns = zip(names, header, zip(*block, strict=True), strict=True)
        # A column with no name and no content is a margin or a trailing delimiter.
        kept = {name: list(cells) for name, title, cells in columns if title.strip() or any(map(str.strip, cells))}
        yield Block(dict(kept), places)


def read_xlsx(source: Source) -> Iterator[Block]:
    import openpyxl  # a quarter of a second that other formats need not pay

    source.unit = "row"
    with closing(openpyxl.load_workbook(source.seekable(), read_only=True, data_only=True)) as book:
        sheets = {sheet.title: sheet for sheet in book.worksheets}
        for sheet in sheets.values():
            sheet.reset_dimensions()  # some programs store a wrong size, which would cut rows off
        if source.options.sheet is None:
            names = [name for name, sheet in sheets.items() if any(_filled(cells) for _, cells in _sheet_rows(sheet))]
        else:
            names = [name for name in sheets if name.casefold() == source.options.sheet.casefold()]
        if len(names) > 1 or (not names and source.options.sheet is not None):
            raise source.error(f"choose a sheet with --sheet: {', '.join(map(repr, names or sheets))}.")
        for name in names:
            rows = islice(_sheet_rows(sheets[name]), source.options.skip_lines, None)
            yield from _blocks(source, rows, ragged=True)


def _sheet_rows(sheet: Any) -> Iterator[Row]:
    for number, cells in enumerate(sheet.iter_rows(), 1):
        texts = [_cell_text(cell) for cell in cells]
        while texts and not texts[-1]:
            texts.pop()
        yield number, texts


def _cell_text(cell: Any) -> str:
    value = cell.value
    if value is None:
        return ""
    if isinstance(value, str):
        # Workbooks store a control character as _x000D_.
        return re.sub("_x(00[01][0-9A-Fa-f])_", lambda match: chr(int(match[1], 16)), value)
    if isinstance(value, bool):
        return str(value).upper()
    if isinstance(value, datetime.datetime) and value.time() == datetime.time():
        return value.date().isoformat()
    if isinstance(value, int) and set(cell.number_format) == {"0"}:
        return str(value).zfill(len(cell.number_format))  # the 7 that its owner sees as 007
    return str(value)
