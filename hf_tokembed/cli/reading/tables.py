"""Rows of cells to a table, for CSV and workbooks alike: find the header, and stop at a line that may be no row."""

from collections.abc import Iterator
from itertools import chain, dropwhile, islice, zip_longest
from statistics import multimode

import pyarrow as pa
import pyarrow.csv

from hf_tokembed.cli.reading.columns import is_number, is_text
from hf_tokembed.cli.reading.source import Block, Source, in_blocks
from hf_tokembed.cli.terminal import counted, listed

Row = tuple[int, list[str]]  # the line on which it starts, and its cells

SAMPLE_ROWS = 200
_MISSING = {*pyarrow.csv.ConvertOptions().null_values, "-", "?"}  # "NA" and its like, which name no column or unit


def width(cells: list[str]) -> int:
    """Up to the last filled cell, so pandas' `,review` is two wide and a spreadsheet's `Title,,` is one."""
    return max((number for number, cell in enumerate(cells, 1) if cell.strip()), default=0)


def table_blocks(source: Source, rows: Iterator[Row], *, is_sheet: bool = False) -> Iterator[Block]:
    """In a sheet a cell has its column, however long or short its row is."""
    rows = dropwhile(lambda row: not width(row[1]), rows)
    if not (start := list(islice(rows, SAMPLE_ROWS))):
        return
    filled = [row for row in start if width(row[1])]
    top, header = (0, [""] * len(start[0][1])) if source.options.no_header else _header(source, filled)
    source.has_header = not source.options.no_header
    numbers = _columns_of_numbers([cells for place, cells in filled if place > top][1:-1])
    body = _body(source, chain((row for row in start if row[0] > top), rows), header, numbers, is_sheet)
    names: list[str] = []
    for places, block in in_blocks(body, lambda cells: sum(map(len, cells))):
        columns = [(title.strip(), cells) for title, *cells in zip_longest(header, *block, fillvalue="")]
        if len(names) < len(columns):
            names = source.distinct(title or f"column_{number}" for number, (title, _) in enumerate(columns, 1))
        # A column with no name and no content is a margin or a trailing delimiter.
        pairs = zip(names, columns, strict=False)
        yield places, pa.table({name: cells for name, (title, cells) in pairs if title or any(map(str.strip, cells))})


def _header(source: Source, rows: list[Row]) -> Row:
    """The first row that names the text column, or else the first that is as wide as most rows are."""
    candidates = [cells for _, cells in (rows if source.options.skip_lines is None else rows[:1])]
    usual = max(multimode(map(width, candidates)))
    index = next(i for i, cells in enumerate(candidates) if width(cells) >= usual)
    named = next((i for i, cells in enumerate(candidates) if any(map(source.names_text, cells))), None)
    if named is not None and named != index:
        first, second = sorted([rows[index][0], rows[named][0]])
        raise source.error(
            f"the header could be here or on {source.unit} {second}. If it is there, pass --skip-lines {second - 1}. "
            f"If it is here, pass --skip-lines {first - 1}, and name the text column with --column.",
            first,
        )
    place, header = rows[index]
    if _may_be_data(source, header, [cells for _, cells in rows[index + 1 :]], is_named=named is not None):
        missing = f"there is no column {source.options.column!r}, and " if source.options.column else ""
        raise source.error(
            f"{missing}this {source.unit} may not be the header. If it is, pass --column with one of "
            f"{listed(header)}. If it is data, pass --no-header. If it is a title, pass --skip-lines.",
            place,
        )
    if index:
        source.note(f"skipped {counted(index, source.unit)} above the header on {source.unit} {place}.")
    return place, header


def _may_be_data(source: Source, header: list[str], below: list[list[str]], is_named: bool) -> bool:
    """A header shows itself by a word above a column of numbers, or by the empty name that pandas gives its index."""
    titles = {i: header[i] for i in _columns_of_numbers(below) if i < len(header)}
    shows = any((is_text(cell) and cell not in _MISSING) or not width(header[: i + 1]) for i, cell in titles.items())
    has_number = any(map(is_number, titles.values()))
    if not is_named:
        return has_number or not shows
    # The word "text" may be a value, such as the type of a message.
    pairs = chain.from_iterable(zip(header, cells, strict=False) for cells in below if cells != header)
    recurs = any(title == cell and source.names_text(cell) for title, cell in pairs)
    return (has_number or recurs) and not shows and not source.options.column


def _columns_of_numbers(rows: list[list[str]]) -> set[int]:
    columns = enumerate(zip_longest(*rows, fillvalue=""))
    return {i for i, cells in columns if any(map(is_number, cells)) and not any(map(is_text, cells))}


def _body(source: Source, rows: Iterator[Row], header: list[str], numbers: set[int], is_sheet: bool) -> Iterator[Row]:
    least, most, last = width(header) or len(header), len(header), None

    def doubt(problem: str, place: int) -> None:
        if not source.options.keep_blank:
            raise source.error(f"{problem}. Correct or delete it, or pass --keep-blank to read it as a row.", place)

    def check_edge(place: int, cells: list[str]) -> None:
        held = {i: cell for i, cell in enumerate(cells) if cell.strip()}
        has_label = any(not is_number(cell) and cell not in _MISSING for cell in held.values())
        if has_label and held.keys() <= numbers and len(held) < least:
            doubt(f"this looks like units or a total, with only {listed([*held.values()])} among numbers", place)

    for row in rows:
        place, cells = row
        if not (cells and cells[0].strip()) and not any(map(str.strip, cells)):  # the first test is only for speed
            # A line with only "" is how a one-column table holds an empty cell.
            if (cells == [""] and most == 1 and not is_sheet) or source.keeps_blank(place):
                yield row
            continue
        if cells == header and least > 1:
            doubt("this repeats the header, as in files that were joined", place)
        if len(cells) != most and not is_sheet:
            problem = f"this row has {counted(len(cells), 'cell')} and the header has {most}"
            if width(cells) > most:
                remedy = "Put quotes around a cell that holds the delimiter"
                raise source.error(f"{problem}. {remedy}, or pass --delimiter or --skip-lines.", place)
            if len(cells) < least:
                doubt(f"{problem}, like a note, a code fence or the rest of a broken line", place)
        if last is None:
            check_edge(*row)
        yield (last := row)
    if last:
        check_edge(*last)
