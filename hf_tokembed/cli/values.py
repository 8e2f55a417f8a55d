"""Carried values between Python, Arrow and JSON. What no Arrow type holds exactly travels as JSON text."""

import datetime
import decimal
import json
import uuid
from collections import defaultdict
from contextlib import suppress
from functools import partial
from itertools import chain
from typing import Any

import pyarrow as pa

JSON = pa.json_()

_SCALARS = {str: pa.string(), bool: pa.bool_(), int: pa.int64(), float: pa.float64(), type(None): pa.null()}
_DEEPEST = 24  # Arrow's readers refuse a schema that is nested much deeper
_MOST_CELLS_PER_VALUE = 100


def array_of(values: list[Any] | pa.ChunkedArray, nested: bool) -> pa.Array | pa.ChunkedArray:
    """Arrow's own inference takes true for 1.0, and gives every row a cell for the keys of every other."""
    if not isinstance(values, list):
        return values
    spare = 0

    def type_of(values: list[Any], rows: int, depth: int) -> pa.DataType:
        nonlocal spare
        spare += _MOST_CELLS_PER_VALUE * len(values) - rows
        kinds = set(map(type, values)) - {type(None)} or {type(None)}
        [kind] = {float} if kinds == {int, float} else kinds
        if kind is list and depth:
            items = list(chain.from_iterable(filter(None, values)))
            return pa.list_(type_of(items, len(items), depth - 1))
        if kind is dict and depth and any(values):  # Parquet has no struct without fields
            fields = defaultdict(list)
            for key, value in chain.from_iterable(map(dict.items, filter(None, values))):
                fields[key].append(value)
            return pa.struct({key: type_of(field, rows, depth - 1) for key, field in fields.items()})
        return _SCALARS[kind]

    # Mixed kinds fail above. Arrow refuses an integer that the type would round, and a lone surrogate.
    with suppress(KeyError, ValueError, OverflowError):
        found = type_of(values, len(values), _DEEPEST * nested)
        if spare >= 0:
            return pa.array(values, found)
    return json_array(values)


def arrow_name(key: str) -> str:
    """A JSON key may hold a lone surrogate, which Arrow cannot."""
    return key.encode(errors="backslashreplace").decode()


def json_array(values: list[Any]) -> pa.Array:
    return JSON.wrap_array(pa.array([None if value is None else json_text(value) for value in values], pa.string()))


def values_of(array: list[Any] | pa.Array | pa.ChunkedArray) -> list[Any]:
    """Python values, with JSON text parsed and dates that Python cannot hold spelled out."""
    if isinstance(array, list):
        return array
    if array.type == JSON:
        return [text and json.loads(text) for text in array.to_pylist()]
    with suppress(OverflowError, ValueError):
        if JSON.extension_name not in str(array.type):
            return array.to_pylist()
    return [_value_of(scalar) for scalar in array]


def _value_of(scalar: pa.Scalar) -> Any:
    if not scalar.is_valid:
        return None
    if isinstance(scalar, pa.StructScalar):
        return {key: _value_of(item) for key, item in scalar.items()}
    if isinstance(scalar, pa.ListScalar):
        return values_of(scalar.values)
    try:
        return json.loads(scalar.as_py()) if isinstance(scalar, pa.JsonScalar) else scalar.as_py()
    except (OverflowError, ValueError):
        return scalar.cast(pa.string()).as_py()


def _spelled(value: object) -> str:
    if isinstance(value, datetime.date | datetime.time):
        return value.isoformat()
    if isinstance(value, decimal.Decimal | datetime.timedelta | uuid.UUID):
        return str(value)
    raise TypeError(f"JSON cannot hold a value of type {type(value).__name__}, such as {value!r:.30}")


_encoder = partial(json.JSONEncoder, ensure_ascii=False, separators=(",", ":"), default=_spelled)
_ENCODERS = {True: _encoder(), False: _encoder(allow_nan=False)}


def json_text(value: Any, *, allow_nan: bool = True) -> bytes:
    # For a lone surrogate, Python's escape is also JSON's.
    return _ENCODERS[allow_nan].encode(value).encode(errors="backslashreplace")
