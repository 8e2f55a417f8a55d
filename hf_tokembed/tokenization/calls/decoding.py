"""Reads ids, however they are held, into the flat form that the core decodes."""

from collections.abc import Iterable, Mapping
from numbers import Real
from typing import Any

import numpy as np

from hf_tokembed import _core
from hf_tokembed.errors import RowTypeError, RowValueError
from hf_tokembed.loaded import is_tensor


def flat_ids(ids: Any) -> tuple[Any, Any, bool]:
    """Where each row starts and the ids, as int64 buffers, and whether there were rows."""
    if type(ids) is not list:
        if isinstance(ids, Mapping):
            ids = ids["input_ids"]
        if is_tensor(ids):
            ids = ids.detach().cpu()
            ids = (ids.double() if ids.is_floating_point() else ids).numpy()
        if isinstance(ids, np.ndarray) and ids.dtype.kind == "i" and ids.ndim in (1, 2):
            rows = np.ascontiguousarray(np.atleast_2d(ids), np.int64)
            return np.arange(len(rows) + 1, dtype=np.int64) * rows.shape[1], rows, ids.ndim == 2
        ids = _as_list(ids)
    batched = bool(ids) and type(ids[0]) is not int and _is_row(ids[0])
    listed = ids if batched else [ids]
    flat = _core.flatten(listed)
    if flat is None or flat[2]:
        flat = _core.flatten([[_whole(id, row) for id in _as_list(items)] for row, items in enumerate(listed)])
        assert flat is not None
    return flat[0], flat[1], batched


def _is_row(value: Any) -> bool:
    return isinstance(value, Iterable) and not isinstance(value, str | bytes) and getattr(value, "ndim", 1) > 0


def _as_list(values: Any) -> list[Any] | tuple[Any, ...]:
    if isinstance(values, list | tuple):
        return values
    if hasattr(values, "to_pylist"):
        return values.to_pylist()
    values = values.tolist() if hasattr(values, "tolist") else values
    return list(values) if _is_row(values) else [values]


def _whole(id: Any, row: int) -> int:
    value = id.item() if getattr(id, "ndim", None) == 0 else id
    if not isinstance(value, Real):
        raise RowTypeError(row, f"{value!r:.60} is not an id. Give integers, or a list of them for each text.")
    if not abs(float(value)) < 2**63 or value % 1:
        raise RowValueError(row, f"{value!r:.60} is not an id. Give whole numbers from the vocabulary.")
    return int(value)  # type: ignore[call-overload]
