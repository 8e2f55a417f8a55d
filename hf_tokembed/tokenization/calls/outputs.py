"""The forms that a call's result takes: lists, NumPy, torch and Arrow."""

from typing import Any

import numpy as np
import pyarrow as pa
from transformers import BatchEncoding

from hf_tokembed import _core
from hf_tokembed.tokenization.calls.columns import COLUMNS, NOTHING, Column

_INT64 = pa.int64()
_MAX_ARROW_ITEMS = 2**31 - 1


class RowList(list[Any]):
    """A plain list of rows that Arrow converts natively, which is most of what makes `datasets.map` fast."""

    __slots__ = ()

    def __arrow_array__(self, type: pa.DataType | None = None) -> pa.Array:
        flat = _core.flatten(self)  # of the present contents, since users edit rows in place
        if flat is None or not 0 < len(flat[1]) // 8 <= _MAX_ARROW_ITEMS:
            return pa.array(list(self), type=type)
        array = _list_array(np.frombuffer(flat[0], np.int64), _flat_array(pa.py_buffer(flat[1]), _INT64), flat[2])
        try:
            return array if type is None else array.cast(type)
        except pa.ArrowException:
            return pa.array(list(self), type=type)  # so that the result, or the error, is a plain list's

    def __reduce_ex__(self, protocol: Any) -> tuple[Any, ...]:
        return list, (), None, iter(self)


def from_numpy(array: np.ndarray, tensors: str) -> Any:
    if tensors == "mlx":
        return BatchEncoding({"": array.tolist()}, tensor_type=tensors)[""]
    if tensors == "np":
        return array
    import torch

    return torch.from_numpy(array)


def as_tensors(encoded: _core.Encoded, columns: tuple[str, ...], tensors: str, pads_left: bool) -> dict[str, Any]:
    rows, length = len(encoded), encoded.longest
    ragged = encoded.shortest != length
    if ragged and tensors != "np":
        raise ValueError(
            f"Unable to create tensor from rows of {encoded.shortest} to {length} tokens. "
            "Pass padding=True, and truncation=True if there is a max_length."
        )
    data = {}
    for name in columns:
        column = COLUMNS[name]
        if column.per == "token" and ragged:
            data[name] = _ragged(encoded, name)
            continue
        items = length if column.per == "token" else encoded.total_items(name) // max(rows, 1)
        shape = (rows,) if column.per == "row" else (rows, items, column.width) if column.width else (rows, items)
        array = np.empty(shape, np.int64)
        encoded.write(name, array, 8)
        if pads_left and name == "tag_spans" and rows and encoded.row("overflow_to_sample_mapping", rows - 1) == 0:
            # A pipeline encodes each sample alone, then pads it without moving its spans. By this a model sees that.
            notes = [[[NOTHING, NOTHING, encoded.row("attention_mask", row).count(0)]] for row in range(rows)]
            array = np.concatenate([array, notes], axis=1)
        data[name] = from_numpy(array, tensors)
    return data


def flat(encoded: _core.Encoded, name: str, kind: type = np.int64) -> tuple[np.ndarray, np.ndarray]:
    """A column's values end to end, with -1 for None, and where each row starts and the last ends."""
    values: np.ndarray = np.empty((encoded.total_items(name), *COLUMNS[name].shape), kind)
    encoded.write(name, values, values.itemsize)
    return values, row_starts(encoded, name).astype(np.int64)


def row_starts(encoded: _core.Encoded, name: str = "input_ids") -> np.ndarray:
    starts = np.empty(len(encoded) + 1, np.int32)
    encoded.write_row_starts(name, starts)
    return starts


def target_ranges(encoded: _core.Encoded) -> np.ndarray:
    """[spans, 2]: for each of `target_spans` in turn, the range of `token_index` that it covers in its text."""
    return np.frombuffer(encoded.target_ranges(), np.int64).reshape(-1, 2)


def _ragged(encoded: _core.Encoded, name: str) -> np.ndarray:
    """An array of arrays, as stock gives for rows of different lengths."""
    values, starts = flat(encoded, name)
    bounds = starts.tolist()
    return np.fromiter(map(values.__getitem__, map(slice, bounds, bounds[1:])), object, len(encoded))


def as_table(encoded: _core.Encoded, columns: tuple[str, ...], types: dict[str, pa.DataType]) -> pa.Table:
    """`types` take the place of those columns' own."""
    for name in columns:
        if (count := encoded.total_items(name) * COLUMNS[name].width) > _MAX_ARROW_ITEMS:
            raise ValueError(
                f"{name} would hold {count} numbers, more than one Arrow list can. Pass fewer texts at a time."
            )
    arrays = [_arrow_column(encoded, COLUMNS[name], types.get(name, COLUMNS[name].type)) for name in columns]
    return pa.Table.from_arrays(arrays, names=list(columns))


def _arrow_column(encoded: _core.Encoded, column: Column, kind: pa.DataType) -> pa.Array:
    name, width = column.name, column.width
    count = encoded.total_items(name) * max(width, 1)
    values = pa.allocate_buffer(count * kind.byte_width)
    encoded.write(name, values, kind.byte_width)
    if column.per == "row":
        return _flat_array(values, kind)
    return _list_array(row_starts(encoded, name), _flat_array(values, kind), width)


def list_array(starts: np.ndarray, values: np.ndarray) -> pa.Array:
    """The Arrow column of what `flat` gives."""
    width = values.shape[1] if values.ndim > 1 else 0
    return _list_array(starts, pa.array(values.ravel()), width)


def _flat_array(values: pa.Buffer, kind: pa.DataType) -> pa.Array:
    return pa.Array.from_buffers(kind, values.size // kind.byte_width, [None, values], 0)


def _list_array(starts: np.ndarray, values: pa.Array, width: int = 0) -> pa.Array:
    """Lists of `values`, or with a `width` lists of lists of that many."""
    if width:
        values = _list_array(np.arange(0, len(values) + 1, width, dtype=np.int32), values)
    buffers = [None, pa.py_buffer(starts.astype(np.int32, copy=False))]
    return pa.Array.from_buffers(pa.list_(values.type), len(starts) - 1, buffers, 0, children=[values])
