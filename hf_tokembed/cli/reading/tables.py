"""Tables as people keep them: find the delimiter and the header, and keep cells as text."""

import csv
import re
from collections.abc import Iterable, Iterator
from contextlib import suppress
from itertools import chain, dropwhile, islice, zip_longest
from typing import Any

import pyarrow as pa

from hf_tokembed.cli.reading.columns import is_text
from hf_tokembed.cli.reading.source import Block, InputError, Source, in_blocks
from hf_tokembed.cli.terminal import counted

PlacedCells = tuple[int, list[str]]  # the line on which it starts, and its cells

_SAMPLE_LINES = 200
# A one-column table has no delimiter, and spreadsheets leave its commas or its semicolons unquoted.
_NO_DELIMITER = "\ud800"  # half a surrogate pair, which no decoded file holds

csv.field_size_limit(2**31 - 1)


def filled(cells: list[str]) -> int:
    return sum(1 for cell in cells if cell and not cell.isspace())


def read_csv(source: Source, *, tabs: bool = False) -> Iterator[Block]:
    lines = source.lines()
    start = list(islice(lines, _SAMPLE_LINES))
    delimiter = source.options.delimiter
    if start and (hint := re.fullmatch("sep=([^\r\n])[\r\n]+", start[0][1])):  # Excel's convention
        delimiter, start = delimiter or hint[1], start[1:]
    delimiter = delimiter or _delimiter(source, start)
    sample = _sample(source, start, delimiter)
    # `1, "a, b"`: where the header and most rows have a space after the delimiter, it is only layout.
    gaps = [cells[1].startswith(" ") for _, cells in sample if len(cells) > 1]
    spaced = 2 * sum(gaps) > max(len(gaps), 2) and gaps[0]
    header = sample[_header(source, sample)[0]][1] if any(filled(cells) for _, cells in sample) else []
    # In one column every line looks like a row, so only a TSV, which seldom has quoting, is doubted.
    doubted = (len(header) > 1 or tabs) and not (source.options.quotes or _shows_quoting(start, sample, header))
    return table_blocks(source, _parse(source, chain(start, lines), delimiter, spaced, len(header) * doubted))


def _shows_quoting(lines: list[tuple[int, str]], rows: list[PlacedCells], header: list[str]) -> bool:
    """Only a program that writes CSV puts quotes around a name, or doubles those inside a quoted cell."""
    texts = dict(lines)
    cells = ((place, cell) for place, cells in rows for cell in cells if cell and (cells is header or '"' in cell))
    return any('"' + cell.replace('"', '""') + '"' in texts[place] for place, cell in cells)


def _parse(
    source: Source, lines: Iterable[tuple[int, str]], delimiter: str, spaced: bool = False, width: int = 0
) -> Iterator[PlacedCells]:
    """Given a `width`, stop at a quoted cell whose lines look like rows of that many cells."""
    taken: list[tuple[int, str]] = []
    feed = (taken.append(line) or line[1] for line in lines)  # type: ignore[func-returns-value]
    quoting: Any = csv.QUOTE_NONE if source.options.no_quotes else csv.QUOTE_MINIMAL
    try:
        for cells in csv.reader(feed, delimiter=delimiter, quoting=quoting, skipinitialspace=spaced, strict=True):
            if width and len(taken) > 1 and _are_rows(taken, cells, width, delimiter, spaced):
                raise source.error(
                    f'a cell opens with " and runs to line {taken[-1][0]}, over lines that look like rows. If '
                    "quotation marks are ordinary text in this file, pass --no-quotes; if it is one cell, --quotes.",
                    taken[0][0],
                )
            yield taken[0][0], cells
            taken.clear()
    except csv.Error:
        raise source.error(
            'a cell opens with " and does not end with one. If quotation marks are ordinary text in this file, pass '
            "--no-quotes; if the cells are split wrongly, pass --delimiter.",
            taken[0][0],
        ) from None


def _are_rows(lines: list[tuple[int, str]], cells: list[str], width: int, delimiter: str, spaced: bool) -> bool:
    """Whether most lines have the table's width. Prose has commas and semicolons too: those do not count, and a few
    lines must also resemble `cells` in where they have numbers and blanks.
    """
    is_prose = delimiter in ",;" and not spaced
    # With two columns, neither does one at the end of a line or inside 1,000.
    prose = r"""(?![ '’”—]|""|--""" + (r"|\s|(?<=\d,)\d{3})" if width == 2 else ")")
    split = [re.split(re.escape(delimiter) + prose * is_prose, line) for _, line in lines if line.strip()]
    least = 2 if delimiter == "\t" and len(split) > 3 else width  # rows of a TSV may stop short of their empty cells
    rows = [row for row in split if len(row) == width or (row[0] and least <= len(row) < width)]
    kinds = {tuple((is_text(cell), bool(cell.strip())) for cell in row) for row in (cells, *rows)}
    return len(rows) > 0.7 * len(split) and (len(rows) > 3 or not is_prose or len(kinds) == 1)


def _sample(source: Source, lines: list[tuple[int, str]], delimiter: str) -> list[PlacedCells]:
    """The rows up to the first fault, which may only be the sample ending inside a cell."""
    rows: list[PlacedCells] = []
    with suppress(InputError):
        rows.extend(_parse(source, lines, delimiter))
    return rows


def _delimiter(source: Source, lines: list[tuple[int, str]]) -> str:
    def fit(delimiter: str) -> tuple[bool, int, int]:
        """(the header names the text column, the rows that split as it does, their width)"""
        rows = _sample(source, lines, delimiter)
        named = _naming_row(source, rows)
        widths = [len(cells) for _, cells in rows[named or 0 :] if filled(cells)] or [1]
        width = widths[0] if named is not None else max(set(widths), key=lambda n: (widths.count(n), n))
        # Commas in the texts of a one-column table do not make it a wider one.
        splits = width > 1 and (widths[0] == width or widths.count(width) > 0.7 * len(widths[widths.index(width) :]))
        return named is not None, widths.count(width) * splits, width * splits

    fits = {delimiter: fit(delimiter) for delimiter in ",;\t|"}
    best = [delimiter for delimiter in fits if fits[delimiter] == max(fits.values()) and fits[delimiter][1]]
    if len(best) > 1:
        raise source.error(f"its cells could be separated by {' or '.join(map(repr, best))}. Pass --delimiter.")
    return best[0] if best else _NO_DELIMITER


def _size(cells: list[str]) -> int:
    return filled(cells) and filled(cells) + (not cells[0].strip())  # pandas leaves the first name empty


def _naming_row(source: Source, rows: list[PlacedCells]) -> int | None:
    """The first row that names the text column, unless it is one more row of a table that began above it."""
    naming = [index for index, (_, cells) in enumerate(rows) if any(map(source.options.names_text, cells))]
    if len(naming) > 1 and sum(filled(cells) for _, cells in rows[: naming[1]]) == 1 < filled(rows[naming[1]][1]):
        is_table = len({len(cells) for _, cells in rows[naming[1] :] if cells}) == 1
        naming = naming[is_table:]  # a title that happens to be the column's name
    for index in naming[:1]:
        above = [_size(cells) for _, cells in rows[:index]]
        if max(above, default=0) < _size(rows[index][1]) or (index <= 10 and (not above[-1] or max(above) == 1)):
            return index
    return None


def _header(source: Source, rows: list[PlacedCells]) -> tuple[int, bool]:
    """The index of the header, and whether that is sure. If not, it could as well be the first filled row."""
    first, *later = (index for index, (_, cells) in enumerate(rows) if filled(cells))
    index, widest = _naming_row(source, rows), max(filled(cells) for _, cells in rows)
    if index == first or not later or source.options.skip_lines is not None or source.options.no_header:
        return first, True
    above = [cells for _, cells in rows[: index or later[0]]]
    if widest == 1:  # only a gap, a note's punctuation or --column tells a title from a row
        text, is_apart = "\n".join(map("".join, above[first:])), not filled(above[-1])
        if index is None:
            is_title = (is_apart or text.startswith(("# ", "```"))) and not source.options.column
            return (later[0], False) if is_title else (first, True)
        if source.options.column or text.startswith("# ") or (is_apart and index == later[0]):
            return index, True
        return (index, False) if is_apart or index == later[0] or re.search("[,;:|\t]", text) else (first, True)
    if index is None:
        index = next(index for index in (first, *later) if _size(rows[index][1]) >= widest)
        return (first, True) if 2 * _size(rows[first][1]) > widest else (index, not filled(rows[index - 1][1]))
    header, below = rows[index][1], [cells for _, cells in rows[index + 1 :] if filled(cells)]
    if max(map(_size, above)) == 1 or max(map(len, above)) < len(header):
        return index, 2 * sum(len(cells) > 1 for cells in below) >= len(below)
    # A data row gives itself away by a number, or by sharing that word with its column.
    shared = (a for cells in below if cells != header for a, b in zip(header, cells, strict=False) if a == b)
    return index, not any(map(source.options.names_text, shared)) and all(is_text(c) for c in header if c.strip())


def table_blocks(source: Source, rows: Iterator[PlacedCells], *, ragged: bool = False) -> Iterator[Block]:
    """`ragged` is for a sheet, in which a cell has its column however long its row is."""
    rows = dropwhile(lambda row: not filled(row[1]), rows)
    if not (start := list(islice(rows, _SAMPLE_LINES))):
        return
    widest = max(len(cells) for _, cells in start) * ragged
    start = [(place, cells + [""] * (widest - len(cells))) for place, cells in start]
    index, is_sure = _header(source, start)
    (first, title), (place, header) = start[0], start[index]
    if not is_sure:
        raise source.error(
            f"{' '.join(title).strip()[:60]!r} could be a title or the header. Count the {source.unit}s above the "
            f"header with --skip-lines ({place - 1} if it is on {source.unit} {place}, {first - 1} if it is here).",
            first,
        )
    if above := sum(1 for _, cells in start[:index] if filled(cells)):
        source.note(f"skipped {counted(above, source.unit)} above the header on {source.unit} {place}.")
    if source.options.no_header:
        header, index = [""] * len(header), index - 1
    width = len(header)

    def body() -> Iterator[PlacedCells]:
        for place, cells in chain(start[index + 1 :], rows):
            # A line with only "" is how a one-column table holds an empty cell.
            is_empty_cell = cells == [""] and width == 1 and not ragged
            if not any(map(str.strip, cells)) and not is_empty_cell and not source.keeps_blank(place):
                continue
            if len(cells) > width and filled(cells[width:]) and not ragged:
                raise source.error(
                    f"this row has {len(cells)} cells and the header has {width}. Put quotes around cells that hold "
                    "the delimiter, or pass --delimiter or --skip-lines if the header was misread.",
                    place,
                )
            if len(cells) < width and not ragged and filled(cells):
                source.tally("row", "with fewer cells than the header, filled up with empty ones", place)
            if width == 1 and cells and ("\n" in cells[0] or "\r" in cells[0]) and not ragged:
                source.tally("cell", "of several lines, which --no-quotes would read as rows", place)
            if cells == header and width > 1:
                source.tally("row", "the same as the header, kept as data", place)
            yield place, cells

    names: list[str] = []
    for places, block in in_blocks(body(), lambda cells: sum(map(len, cells))):
        columns = [(title.strip(), cells) for title, *cells in zip_longest(header, *block, fillvalue="")]
        if len(names) < len(columns):
            names = source.distinct(title or f"column_{number}" for number, (title, _) in enumerate(columns, 1))
        # A column with no name and no content is a margin or a trailing delimiter.
        kept = {name: cells for name, (title, cells) in zip(names, columns, strict=False) if title or filled(cells)}
        yield places, pa.table(kept)
