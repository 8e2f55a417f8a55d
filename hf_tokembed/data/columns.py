"""Reads a job's input columns as a row of the dataset shows them, which is how `map` would hand them over."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import chain
from typing import TYPE_CHECKING, Any, TypeAlias

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from hf_tokembed.errors import RowValueError
from hf_tokembed.loaded import is_instance
from hf_tokembed.spans.by_row import class_names
from hf_tokembed.spans.records import LEFT_OUT

if TYPE_CHECKING:
    from datasets import Features

# Rows that are made in Python stay so, since they may hold what Arrow cannot.
Batch: TypeAlias = pa.Table | Mapping[str, Any]

READ_ROWS = 256
VERDICT_COLUMNS = ("_task_hash", "answer")  # Prodigy's
_JSON = pa.json_().extension_name
_STRINGS = (pa.string(), pa.large_string())
WITHOUT_VIEWS = {pa.string_view(): pa.large_string(), pa.binary_view(): pa.large_binary()}


@dataclass(frozen=True)
class ColumnReader:
    """With no arguments, it reads a plain table."""

    features: "Features | None" = None
    transform: Callable[[dict[str, Any]], Any] | None = None
    transformed: tuple[str, ...] = ()  # the columns that `transform` is given

    @classmethod
    def of(cls, dataset: Any) -> "ColumnReader":
        is_stored = is_instance(dataset, "datasets", "Dataset")
        if is_stored and (format := dataset.format)["type"] == "custom":
            return cls(dataset.features, format["format_kwargs"]["transform"], tuple(format["columns"]))
        return cls(dataset.features if is_stored or is_instance(dataset, "datasets", "IterableDataset") else None)

    def read(self, batch: Batch, names: Iterable[str]) -> dict[str, Any]:
        """Arrow columns where what is stored is what is shown, and otherwise lists."""
        if not isinstance(batch, pa.Table):
            return {name: batch[check_column(name, batch)] for name in names}
        shown = {}
        if self.transform is not None:
            shown = self.transform({name: self._decoded(batch, name) for name in self.transformed})
            shown = shown if isinstance(shown, Mapping) else {}
        columns = {}
        for name in names:
            if check_column(name, [*batch.column_names, *shown]) not in shown:
                columns[name] = self._decoded(batch, name) if _JSON in str(batch[name].type) else batch[name]
            elif len(shown[name]) == len(batch):
                columns[name] = shown[name]
            else:
                raise ValueError(
                    f"The dataset's transform gives {len(shown[name])} values of {name!r} for {len(batch)} rows. "
                    "Apply it with map() first."
                )
        return columns

    def label_names(self, batch: object, name: str) -> list[str] | None:
        """The names of the `ClassLabel` in a column of spans or word labels. A table may have them in its metadata."""
        features = self.features
        if (
            isinstance(batch, pa.Table)
            and b"huggingface" in (batch.schema.metadata or {})
            and name in batch.schema.names
        ):
            features = self._features(batch, name)
        return class_names((features or {}).get(name))

    def _features(self, table: pa.Table, name: str) -> "Features":
        from datasets import Features

        return self.features or Features.from_arrow_schema(table.select([name]).schema)

    def _decoded(self, table: pa.Table, name: str) -> list[Any]:
        return self._features(table, name).decode_column(table[name].to_pylist(), name)


def check_column(name: str, names: Iterable[str]) -> str:
    if name not in (names := list(dict.fromkeys(names))):
        raise ValueError(f"There is no column {name!r}. Choose one of {names}.")
    return name


def check_accepted(batch: Batch) -> None:
    """Prodigy exports the rows that an annotator rejected or passed over too, with whatever spans they were shown."""
    if not set(VERDICT_COLUMNS) <= set(batch.column_names if isinstance(batch, pa.Table) else batch):
        return
    for row, (task, answer) in enumerate(zip(*(as_values(batch[name]) for name in VERDICT_COLUMNS), strict=True)):
        if task is not None and isinstance(answer, str) and answer in LEFT_OUT:
            raise RowValueError(
                row,
                f"its answer in Prodigy is {answer!r}, so its spans are not annotations. Keep only the rows whose "
                "'answer' is 'accept', or remove the column '_task_hash' to use every row.",
            )


def as_names(argument: str, names: str | Iterable[str] | None) -> list[str]:
    listed = [] if names is None else [names] if isinstance(names, str) else list(names)
    if isinstance(names, set | frozenset) or not all(isinstance(name, str) for name in listed):
        raise TypeError(f"{argument} is {names!r:.60}. Give a list of columns' names, in the order of the texts.")
    return listed


def as_values(column: Any) -> Any:
    return column.to_pylist() if isinstance(column, pa.Array | pa.ChunkedArray) else column


def each_value(column: Any) -> Iterator[Any]:
    """Python values, of which few exist at a time."""
    if not isinstance(column, pa.Array | pa.ChunkedArray):
        return iter(column)
    return chain.from_iterable(column[at : at + READ_ROWS].to_pylist() for at in range(0, len(column), READ_ROWS))


def row_count(batch: Batch) -> int:
    return len(batch if isinstance(batch, pa.Table) else next(iter(batch.values())))


def take(table: pa.Table, rows: np.ndarray) -> dict[str, pa.ChunkedArray]:
    """The `rows` of each column. They ascend."""
    if len(rows):  # Arrow joins a column's chunks before it takes from them
        table, rows = table[rows[0] : rows[-1] + 1], rows - rows[0]
    if len(rows) == len(table) and (np.diff(rows) == 1).all():
        return columns_of(table)

    def taken(column: pa.ChunkedArray) -> pa.ChunkedArray:
        try:
            return column.take(rows) if len(rows) else column[:0]
        except pa.ArrowNotImplementedError:  # view types, at any depth
            values = column.to_pylist()
            return pa.chunked_array([pa.array([values[row] for row in rows.tolist()], column.type)])

    return {name: taken(column) for name, column in columns_of(table).items()}


def row_bytes(column: pa.ChunkedArray, wanted: np.ndarray) -> np.ndarray:
    """What a copy of each wanted row takes, and 0 for the others."""
    column = column.cast(WITHOUT_VIEWS[column.type]) if column.type in WITHOUT_VIEWS else column
    sizes = np.zeros(len(column), np.int64)
    # A slice counts whole the buffers that rows share, such as a dictionary's, and so does an empty one.
    sizes[wanted] = [column.slice(row, 1).nbytes - column.slice(row, 0).nbytes for row in np.flatnonzero(wanted)]
    return sizes


def columns_of(table: pa.Table) -> dict[str, pa.ChunkedArray]:
    return dict(zip(table.column_names, table.columns, strict=True))


def segments_of(columns: Sequence[Any], *, words: bool = False) -> Any:
    """Each row's texts, from columns that hold one or a list of them. With `words`, a text is a list itself."""
    if not words and all(map(_holds_texts, columns)):
        texts, rows = [], []
        for column in columns:
            is_list = column.type not in _STRINGS
            texts += (pc.list_flatten(column) if is_list else column).cast(pa.large_string()).chunks
            rows.append(np.repeat(np.arange(len(column)), pc.list_value_length(column).to_numpy() if is_list else 1))
        owners = np.concatenate(rows)
        starts = np.append(0, np.bincount(owners, minlength=len(columns[0])).cumsum())
        ordered = pa.chunked_array(texts, pa.large_string()).take(owners.argsort(kind="stable"))
        return pa.LargeListArray.from_arrays(starts, ordered.combine_chunks())

    def texts_in(value: Any) -> list[Any]:
        value = value.tolist() if isinstance(value, np.ndarray) else value
        is_list = isinstance(value, list | tuple) and not (words and value and isinstance(value[0], str))
        return list(value) if is_list and (value or not words) else [value]

    return [[text for value in row for text in texts_in(value)] for row in zip(*map(as_values, columns), strict=True)]


def _holds_texts(column: Any) -> bool:
    if not isinstance(column, pa.ChunkedArray) or column.null_count:
        return False
    is_list = pa.types.is_list(column.type) or pa.types.is_large_list(column.type)
    return (column.type.value_type if is_list else column.type) in _STRINGS
