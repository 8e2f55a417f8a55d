"""Reads a job's input columns as a row of the dataset shows them, which is how `map` would hand them over."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from typing import Any

import pyarrow as pa
from datasets import Dataset, Features, IterableDataset

_JSON = pa.json_().extension_name


@dataclass(frozen=True)
class ColumnReader:
    """With no arguments, it reads a plain table."""

    features: Features | None = None
    transform: Callable[[dict[str, Any]], Any] | None = None
    transformed: tuple[str, ...] = ()  # the columns that `transform` is given

    @classmethod
    def of(cls, dataset: Dataset | IterableDataset) -> "ColumnReader":
        if isinstance(dataset, Dataset) and (format := dataset.format)["type"] == "custom":
            return cls(dataset.features, format["format_kwargs"]["transform"], tuple(format["columns"]))
        return cls(dataset.features)

    def read(self, batch: pa.Table | Mapping[str, Any], names: Iterable[str]) -> dict[str, Any]:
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

    def _features(self, table: pa.Table, name: str) -> Features:
        return self.features or Features.from_arrow_schema(table.select([name]).schema)

    def _decoded(self, table: pa.Table, name: str) -> list[Any]:
        return self._features(table, name).decode_column(table[name].to_pylist(), name)


def check_column(name: str, names: Iterable[str]) -> str:
    if name not in (names := list(dict.fromkeys(names))):
        raise ValueError(f"There is no column {name!r}. Choose one of {names}.")
    return name
