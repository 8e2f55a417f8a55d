"""A job is a function from table to table. It needs neither `datasets` nor torch.

It runs alike in memory (`collect.py`), under `datasets`' `map` (`mapping.py`), on Ray (`ray.py`) and in the command.
"""

import copy
import warnings
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from itertools import pairwise
from typing import Any, NamedTuple, Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from hf_tokembed.data.columns import (
    VERDICT_COLUMNS,
    Batch,
    ColumnReader,
    as_names,
    check_accepted,
    check_column,
    columns_of,
    row_bytes,
    segments_of,
    take,
)
from hf_tokembed.errors import Message, RowValueError, about, rows_counted_from

OnProgress = Callable[[int], object]  # gets each count of rows finished

PIECE_BYTES = 2**26
_MOST_BYTES_PER_ROW = 2**35
# Copies draw a warning when they are this many times their source, and at least a quarter of a piece.
_DWARFING = 10


class Inputs(NamedTuple):
    """What a job computes on: for each argument, such as `text` or `char_spans`, a value for each row."""

    arguments: dict[str, Any]
    label_names: dict[str, list[str]]  # for those arguments whose column has a `ClassLabel`
    on_progress: OnProgress = lambda count: None


class Job:
    """Reads some columns of a table, computes new ones, and copies the others beside them.

    A kind of job defines `compute`. Building one checks its options, and it is pickled whole to each worker.
    """

    noun = "row"  # what one result is
    row_column: str | None = None  # the new column that says which row a result is for, unless each row has one
    splits_words = False  # a text is a list of words
    gpus = 0

    def __init__(self, column: str, segment_columns: str | Sequence[str] | None, columns: Mapping[str, Any]) -> None:
        """`segment_columns` take the place of the text's `column`. `columns` names those of the other arguments."""
        self.column, self.segment_columns = column, as_names("segment_columns", segment_columns)
        self.columns: dict[str, str] = {argument: name for argument, name in columns.items() if name is not None}
        self.source = ColumnReader()
        self.keep: Sequence[str] | None = ()  # the input's columns to copy, or None for all
        self.removed: list[str] = []  # those not to copy
        self.counts: Counter[str] = Counter()  # for `report`. The command adds up those of Ray's workers.

    def compute(self, inputs: Inputs) -> pa.Table:
        """The new columns, even for no rows. Rows count from 0, in `row_column` and in errors."""
        raise NotImplementedError

    def runs(self, arguments: dict[str, Any]) -> Iterator[dict[str, Any]]:
        """The rows in one run or more, each small enough to compute at once. A column may be an iterator."""
        yield {name: list(values) if isinstance(values, Iterator) else values for name, values in arguments.items()}

    def report(self) -> None:
        """Warn of what is in `counts`, and take it out."""

    def carried(self, names: Sequence[str], new: Sequence[str]) -> list[str]:
        """Which of the input's columns are copied beside the `new` ones."""
        gone = {check_column(name, names) for name in self.removed}
        return [name for name in (names if self.keep is None else self.keep) if name in names and name not in gone]

    def joined(self, names: Sequence[str], carried: Mapping[str, Any], new: Mapping[str, Any]) -> dict[str, Any]:
        """The output's columns, from an input with `names`. Both stay where a carried one's name is taken."""
        columns = dict(new)
        for name, values in carried.items():
            while name in columns:
                name = f"source_{name}"
            columns[name] = values
        return columns

    def leave_out(self, name: str) -> Message:
        """How to stop a column from being carried."""
        return about("Leave it out of {keep}.", keep=...)

    def __call__(self, table: pa.Table, first_row: int = 0) -> Iterator[pa.Table]:
        """The output as one table or more. The rows of `table` count from `first_row`."""
        for results in self.results_of(table, first_row):
            carried = table.select(self.carried(table.column_names, results.column_names))
            if not carried.num_columns:
                yield pa.table(self.joined(table.column_names, {}, columns_of(results)))
                continue
            rows = self.rows_of(results, first_row)
            for piece in self.pieces(carried, rows, first_row):
                columns = self.joined(table.column_names, take(carried, rows[piece]), columns_of(results[piece]))
                yield pa.table(columns, metadata=table.schema.metadata)

    def results_of(self, batch: Batch, first_row: int = 0) -> Iterator[pa.Table]:
        """The new columns alone."""
        return self.tables(Inputs(self.read(batch, first_row), self.label_names(batch)), first_row)

    def tables(self, inputs: Inputs, first_row: int = 0) -> Iterator[pa.Table]:
        """The new columns for each run of `inputs`."""
        for run in self.runs(inputs.arguments):
            with rows_counted_from(first_row):
                results = self.compute(inputs._replace(arguments=run))
            if self.row_column:
                results = pa.table(columns_of(results) | {self.row_column: pc.add(results[self.row_column], first_row)})
            yield results
            first_row += len(run[self.text_argument])

    def no_results(self) -> pa.Table:
        """The new columns with no rows."""
        return next(self.results_of({name: [] for name in self.reads}))

    def reading(self, source: ColumnReader) -> Self:
        job = copy.copy(self)
        job.source = source
        return job

    @property
    def text_argument(self) -> str:
        return "segments" if self.segment_columns else "text"

    @property
    def reads(self) -> list[str]:
        return list(dict.fromkeys([*(self.segment_columns or [self.column]), *self.columns.values()]))

    @property
    def reads_spans(self) -> bool:
        return any(argument.endswith("_spans") for argument in self.columns)

    def needs(self, names: Iterable[str]) -> list[str]:
        """`reads`, and whichever others of a table's `names` it looks at."""
        return list(dict.fromkeys([*self.reads, *(n for n in names if self.reads_spans and n in VERDICT_COLUMNS)]))

    def read(self, batch: Batch, first_row: int = 0) -> dict[str, Any]:
        """Each argument's column."""
        columns = self.source.read(batch, self.reads)
        if self.reads_spans:
            with rows_counted_from(first_row):
                check_accepted(batch)
        texts = [columns[name] for name in self.segment_columns or [self.column]]
        text = segments_of(texts, words=self.splits_words) if self.segment_columns else texts[0]
        return {self.text_argument: text} | {argument: columns[name] for argument, name in self.columns.items()}

    def label_names(self, batch: Batch | None = None) -> dict[str, list[str]]:
        found = {argument: self.source.label_names(batch, name) for argument, name in self.columns.items()}
        return {argument: names for argument, names in found.items() if names is not None}

    def rows_of(self, results: pa.Table, first_row: int) -> np.ndarray:
        """For each result, its place in the table that starts at `first_row`."""
        return results[self.row_column].to_numpy() - first_row if self.row_column else np.arange(len(results))

    def pieces(self, carried: pa.Table, rows: np.ndarray, first_row: int) -> list[slice]:
        """`rows` cut so that the copies of `carried` in one piece take about `PIECE_BYTES` at most.

        A long text has many results, and each would hold the whole text, so copies grow with the square of its length.
        """
        if are_small(carried, rows):
            return [slice(0, len(rows))]
        counts = np.bincount(rows, minlength=len(carried))
        sizes = np.array([row_bytes(column, counts > 1) for column in carried.columns])  # [columns, rows]
        copies = sizes * counts
        row = int(copies.sum(0).argmax())
        name, size = carried.column_names[copies[:, row].argmax()], copies[:, row].sum()
        if size > _MOST_BYTES_PER_ROW:
            problem = (
                f"the column {name!r} would be copied for each of {counts[row]:,} {self.noun}s, which makes "
                f"{size / 2**30:,.0f} GiB. The limit for one row is {_MOST_BYTES_PER_ROW >> 30} GiB. "
            )
            raise RowValueError(first_row + row, Message(problem, self.leave_out(name)))
        if copies.sum() > max(_DWARFING * carried.nbytes, PIECE_BYTES // 4):
            # Without figures, so that Python shows it once and not for every batch.
            waste = f"The column {name!r} is copied for each {self.noun}, which takes over {_DWARFING} times its size. "
            warnings.warn(Message(waste, self.leave_out(name)), stacklevel=2)
        starts = np.flatnonzero(np.diff(sizes.sum(0)[rows].cumsum() // PIECE_BYTES)) + 1
        return [slice(*edges) for edges in pairwise([0, *starts.tolist(), len(rows)])]


def are_small(carried: pa.Table, rows: np.ndarray) -> bool:
    """Whether the copies of these `rows` are sure to fit in one piece."""
    most = int(np.bincount(rows).max(initial=0))
    return most <= 1 or carried.nbytes * most <= PIECE_BYTES // 4
