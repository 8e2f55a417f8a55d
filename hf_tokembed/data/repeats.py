"""Copies of a row's other columns for each of its windows, words or spans, made in pieces of bounded size.

A long text has many windows, and each would hold the whole text, so the copies grow with the square of its length.
"""

import warnings
from dataclasses import dataclass
from itertools import pairwise

import numpy as np
import pyarrow as pa

from hf_tokembed.data.columns import WITHOUT_VIEWS, columns_of
from hf_tokembed.errors import RowValueError

PIECE_BYTES = 2**26
_MOST_BYTES_PER_ROW = 2**35
# Copies draw a warning when they are this many times their source, and at least a quarter of a piece.
_DWARFING = 10


@dataclass(frozen=True)
class Repeats:
    noun: str  # what each copy goes with
    remedy: str  # how to leave out the column `name`

    def pieces(self, source: pa.Table, rows: np.ndarray) -> list[slice]:
        """Cut `rows`, ascending indices into `source`, into one piece or more. Warns of waste, and refuses excess."""
        counts = np.bincount(rows, minlength=len(source))
        if _are_small(source, counts):
            return [slice(0, len(rows))]
        sizes = np.array([_sizes(column, counts > 1) for column in source.columns])  # [columns, rows]
        copies = sizes * counts
        if (per_row := copies.sum(0)).max() > _MOST_BYTES_PER_ROW:
            row = int(per_row.argmax())
            name = source.column_names[copies[:, row].argmax()]
            problem = (
                f"the column {name!r} would be copied for each of {counts[row]:,} {self.noun}s, which makes "
                f"{per_row[row] / 2**30:,.0f} GiB. The limit for one row is {_MOST_BYTES_PER_ROW >> 30} GiB."
            )
            raise RowValueError(row, f"{problem} {self.remedy.format(name=name)}")
        if copies.sum() > max(_DWARFING * source.nbytes, PIECE_BYTES // 4):
            name = source.column_names[copies.sum(1).argmax()]
            # Without figures, so that Python shows it once and not for every batch.
            waste = f"The column {name!r} is copied for each {self.noun}, to over {_DWARFING} times its size."
            warnings.warn(f"{waste} {self.remedy.format(name=name)}", stacklevel=2)
        starts = np.flatnonzero(np.diff(sizes.sum(0)[rows].cumsum() // PIECE_BYTES)) + 1
        return [slice(*edges) for edges in pairwise([0, *starts.tolist(), len(rows)])]


def repeated(source: pa.Table, rows: np.ndarray) -> dict[str, pa.ChunkedArray]:
    """The `rows` of each column. They ascend."""
    if not len(rows):
        return columns_of(source.slice(0, 0))
    source, rows = source.slice(rows[0], rows[-1] + 1 - rows[0]), rows - rows[0]
    if len(rows) == len(source) and (np.diff(rows) == 1).all():
        return columns_of(source)
    return {name: _take(column, rows) for name, column in columns_of(source).items()}


def shared(source: pa.Table, rows: np.ndarray) -> dict[str, pa.ChunkedArray]:
    """As `repeated`, but where the copies could be large, each is a view of its row."""
    if _are_small(source, np.bincount(rows)):
        return repeated(source, rows)
    views = [source.slice(row, 1) for row in range(len(source))]
    return columns_of(pa.concat_tables([views[row] for row in rows.tolist()]))


def _are_small(source: pa.Table, counts: np.ndarray) -> bool:
    most = int(counts.max(initial=0))
    return most <= 1 or source.nbytes * most <= PIECE_BYTES // 4


def _take(column: pa.ChunkedArray, rows: np.ndarray) -> pa.ChunkedArray:
    try:
        return column.take(rows)
    except pa.ArrowNotImplementedError:  # view types, at any depth
        values = column.to_pylist()
        return pa.chunked_array([pa.array([values[row] for row in rows.tolist()], column.type)])


def _sizes(column: pa.ChunkedArray, wanted: np.ndarray) -> np.ndarray:
    """The bytes that a copy of each wanted row takes, and 0 for the others."""
    if pa.types.is_dictionary(column.type):  # copies share the values
        return wanted * column.type.index_type.byte_width
    if column.type in WITHOUT_VIEWS:
        column = column.cast(WITHOUT_VIEWS[column.type])
    sizes = np.zeros(len(column), np.int64)
    # A slice counts whole the buffers that rows share, and so does an empty one.
    sizes[wanted] = [column.slice(row, 1).nbytes - column.slice(row, 0).nbytes for row in np.flatnonzero(wanted)]
    return sizes
