"""CSV and TSV: lines to cells."""

import csv
from collections import Counter
from collections.abc import Iterable, Iterator
from itertools import chain, islice
from typing import Any

from hf_tokembed.cli.reading.source import Block, Line, Source
from hf_tokembed.cli.reading.tables import SAMPLE_ROWS, Row, table_blocks, width

# A one-column table has no delimiter, and spreadsheets leave its commas or its semicolons unquoted.
_NO_DELIMITER = "\ud800"  # half a surrogate pair, which no decoded file holds

csv.field_size_limit(2**31 - 1)


def read_csv(source: Source) -> Iterator[Block]:
    lines, options = source.lines(), source.options
    start = list(islice(lines, SAMPLE_ROWS))
    texts, quoting = [text for _, text in start], csv.QUOTE_NONE if options.no_quotes else csv.QUOTE_MINIMAL
    samples: dict[str, list[list[str]]] = {
        each: list(filter(width, csv.reader(texts, delimiter=each, quoting=quoting)))  # type: ignore[arg-type]
        for each in options.delimiter or f",;\t|{_NO_DELIMITER}"
    }
    delimiter = options.delimiter or _delimiter(source, samples)
    # `1, "a, b"`: where the header and most rows have a space after the delimiter, it is only layout.
    gaps = [cells[1].startswith(" ") for cells in samples[delimiter] if len(cells) > 1]
    spaced = 2 * sum(gaps) > max(len(gaps), 2) and gaps[0]
    dialect = {"delimiter": delimiter, "quoting": quoting, "skipinitialspace": spaced}
    trusted = options.quotes or _shows_quoting(source, "".join(texts), samples[delimiter], delimiter)
    return table_blocks(source, _rows(source, chain(start, lines), dialect, trusted))


def _delimiter(source: Source, samples: dict[str, list[list[str]]]) -> str:
    """The one that splits the most lines alike: as it splits a line that names the text, or else most of them."""
    fits = {}
    for delimiter, rows in samples.items():
        sizes = Counter(map(len, rows))
        headers = rows[: 0 if source.options.no_header else None if source.options.skip_lines is None else 1]
        named = max((len(cells) for cells in headers if any(map(source.names_text, cells))), default=0)
        size = named or next((size for size, count in sizes.items() if 2 * count > len(rows)), 0)
        if size > 1:
            fits[delimiter] = sizes[size], bool(named)
    best = [delimiter for delimiter in fits if fits[delimiter] == max(fits.values())]
    if len(best) > 1:
        raise source.error(f"its cells could be separated by {' or '.join(map(repr, best))}. Pass --delimiter.")
    return best[0] if best else _NO_DELIMITER


def _shows_quoting(source: Source, text: str, rows: list[list[str]], delimiter: str) -> bool:
    """Only a program that writes CSV doubles quotation marks, or puts them around a name or a delimiter.

    Two stray ones may pair up around a line break, but not time after time.
    """
    delimiter = delimiter.replace(_NO_DELIMITER, ",")
    cells = list(chain.from_iterable(rows))
    broken = [cell for cell in cells if "\n" in cell or "\r" in cell]
    return len(broken) > 2 or any(
        '"' + cell.replace('"', '""') + '"' in text
        for cell in cells
        if '"' in cell or source.names_text(cell) or (delimiter in cell and cell not in broken)
    )


def _rows(source: Source, lines: Iterable[Line], dialect: dict[str, Any], trusted: bool) -> Iterator[Row]:
    """Unless quotes are `trusted`, stop where two stray ones may have made one cell of several rows."""
    taken: list[Line] = []
    feed = (taken.append(line) or line[1] for line in lines)  # type: ignore[func-returns-value]
    if_text = "If quotation marks are ordinary text in this file, pass --no-quotes"
    try:
        for cells in csv.reader(feed, strict=True, **dialect):
            is_doubtful = len(taken) > 1 and not trusted
            if is_doubtful and sum(text.count(dialect["delimiter"]) + 1 >= len(cells) for _, text in taken) > 1:
                problem = f'a cell opens with " and runs to line {taken[-1][0]}, over lines that could be rows.'
                raise source.error(f"{problem} {if_text}. If it is one cell, pass --quotes.", taken[0][0])
            yield taken[0][0], cells
            taken.clear()
    except csv.Error:
        problem = 'a cell opens with " and does not end with one.'
        raise source.error(
            f"{problem} {if_text}. If the line is split wrongly, pass --delimiter.", taken[0][0]
        ) from None
