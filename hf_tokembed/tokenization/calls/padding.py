"""Pads rows that were encoded earlier: for `pad`, which collators call, and for jobs that feed a model."""

from collections.abc import Mapping
from numbers import Number
from typing import Any

import numpy as np
from transformers import BatchEncoding

from hf_tokembed import _core
from hf_tokembed._compat import batch_encoding, strategies
from hf_tokembed.errors import RowValueError
from hf_tokembed.inputs import is_list
from hf_tokembed.loaded import is_tensor
from hf_tokembed.tokenization.base import BaseTokenizer
from hf_tokembed.tokenization.calls.columns import COLUMNS, Column
from hf_tokembed.tokenization.calls.options import Options, check_count, pads_left, tensor_kind
from hf_tokembed.tokenization.calls.outputs import RowList, from_numpy

_LABELS = ("labels", "label", "label_ids")  # the names that Trainer and its collators take for one column
_MAX_TOKENS = 2**31 - 1  # the core's limit on a call's output


def padded(
    values: np.ndarray,
    starts: np.ndarray,
    fill: int,
    rows: np.ndarray | None = None,
    *,
    length: int | None = None,
    left: bool = False,
) -> np.ndarray:
    """A rectangle of the chosen `rows`, or of all, of a column whose `values` lie end to end between `starts`.

    Without `length` it is as wide as the longest of them, and at least 1.
    """
    counts = np.diff(starts) if rows is None else starts[rows + 1] - starts[rows]
    places = np.arange(counts.max(initial=1) if length is None else length)
    inside = places < counts[:, None]
    array = np.full(inside.shape + values.shape[1:], fill, np.int64)
    chosen = values if rows is None else values[(starts[rows, None] + places)[inside]]
    array[inside[:, ::-1] if left else inside] = chosen
    return array


def shifted(spans: np.ndarray, by: np.ndarray | int) -> np.ndarray:
    """Items of a column that `moves`, with `by` more tokens before each. Spans of padding stay as they are."""
    moved = spans.copy()
    moved[..., :2] += np.where(spans[..., 0] >= 0, by, 0)[..., None]
    return moved


def pad(tokenizer: BaseTokenizer, columns: Mapping[str, Any], options: Options) -> BatchEncoding:
    """`columns` holds one row or a batch, and is not empty."""
    main = tokenizer.model_input_names[0]
    given_as = _tensors_in(columns[main])
    tensors = tensor_kind(options.return_tensors) or given_as
    # As in stock, ids in arrays turn every column into lists, and otherwise one that is not padded keeps its type.
    columns = {name: _as_lists(values) if given_as else values for name, values in columns.items()}
    batched = is_list(columns[main][0])
    if not batched:
        columns = {name: [values] for name, values in columns.items()}
    lengths = [len(row) for row in columns[main]]
    for name, rows in columns.items():
        if len(rows) != len(lengths):
            raise ValueError(f"{name} has {len(rows)} rows, but {main} has {len(lengths)}. Give each column every row.")
    if options.wants("attention_mask", tokenizer) and "attention_mask" not in columns:
        columns["attention_mask"] = [[1] * length for length in lengths]

    target = _target_length(tokenizer, lengths, options)
    padder = _Padder(lengths, target, pads_left(tokenizer, options.padding_side), tensors if batched else None)
    own_fills = {main: tokenizer.pad_token_id, "token_type_ids": tokenizer.pad_token_type_id}
    data: dict[str, Any] = {}
    for name, rows in columns.items():
        column = COLUMNS.get("labels" if name in _LABELS else "input_ids" if name == main else name)
        if column and column.moves and column.per == "row":
            data[name] = padder.positions(_as_lists(rows))
        elif column and column.moves:
            data[name] = padder.spans(_as_lists(rows), column) if target or tensors else rows
        elif column and column.per == "span" and "target_spans" in columns:
            data[name] = _per_span(_as_lists(rows), columns["target_spans"], column) if target or tensors else rows
        elif column and column.per == "token" and name not in _LABELS and all(map(is_list, rows)):
            data[name] = padder.tokens(_as_lists(rows), own_fills.get(name, column.listed_padding))
        elif _is_per_token(rows, lengths) and not (
            name in _LABELS and _is_per_class(tokenizer, name, rows, columns[main], target)
        ):
            listed = _as_lists(rows)
            data[name] = padder.tokens(listed, column.padding if column else _blank_like(_first_item(listed)))
        elif tensors == "pt" and batched and all(is_tensor(r) and r.shape == rows[0].shape for r in rows):
            import torch

            data[name] = torch.stack(list(rows))  # which stock refuses
        else:
            data[name] = list(rows)
    if not batched:
        data = {name: rows[0] for name, rows in data.items()}
    if tensors and data.keys() >= {"span_labels", "target_spans"} and data.keys().isdisjoint(_LABELS):
        data["labels"] = data["span_labels"]  # the only name under which Trainer counts and smooths them
    return batch_encoding(BatchEncoding, data, None, None).convert_to_tensors(tensors)


def _target_length(tokenizer: BaseTokenizer, lengths: list[int], options: Options) -> int:
    strategy, _, max_length = strategies(
        tokenizer, padding=options.padding, max_length=options.max_length, verbose=options.verbose
    )
    target = {"do_not_pad": 0, "longest": max(lengths)}.get(strategy, check_count("max_length", max_length))
    target += -target % (check_count("pad_to_multiple_of", options.pad_to_multiple_of) or 1)
    if target * len(lengths) > _MAX_TOKENS:
        raise ValueError(f"{len(lengths)} rows of {target} tokens are past the limit of {_MAX_TOKENS}. Pad less.")
    return target


class _Padder:
    """Pads the columns of one batch, each a list of rows."""

    def __init__(self, lengths: list[int], target: int, left: bool, tensors: str | None) -> None:
        self.lengths, self.left = lengths, left
        self.missing = [max(target - length, 0) for length in lengths]
        self.width = max(target, *lengths)
        self.tensors = tensors if max(target, min(lengths)) == self.width else None  # only if it is a rectangle

    def tokens(self, rows: list[Any], fill: Any) -> Any:
        is_whole = self.tensors and fill is not None and list(map(len, rows)) == self.lengths
        if is_whole and self.tensors and (flat := _core.flatten(rows)):
            starts, values = np.frombuffer(flat[0], np.int64), np.frombuffer(flat[1], np.int64)
            items = values.reshape(-1, flat[2]) if flat[2] else values
            number = fill[0] if is_list(fill) else fill
            return from_numpy(padded(items, starts, number, length=self.width, left=self.left), self.tensors)
        pairs = zip(rows, self.missing, strict=True)
        return RowList([*[fill] * n, *row] if self.left else [*row, *[fill] * n] for row, n in pairs)

    def positions(self, rows: list[Any]) -> list[Any]:
        """One for each row, or a list of them. Those below 0 are in no token, and stay so."""
        if not self.left:
            return list(rows)
        return [
            np.where(np.less(own, 0), own, np.add(own, n)).tolist() for own, n in zip(rows, self.missing, strict=True)
        ]

    def spans(self, rows: list[Any], column: Column) -> list[Any]:
        starts = np.cumsum([0, *map(len, rows)])
        items = np.array([item for row in rows for item in row], np.int64).reshape(starts[-1], *column.shape)
        items[items[:, 0] < 0] = column.padding  # a call may have noted the row's old padding there
        array = padded(items, starts, column.padding)
        return (shifted(array, np.array(self.missing)[:, None]) if self.left else array).tolist()


def _tensors_in(ids: Any) -> str | None:
    if is_tensor(ids) or is_tensor(ids[0]):
        return "pt"
    return "np" if isinstance(ids, np.ndarray) or isinstance(ids[0], np.ndarray) else None


def _as_lists(values: Any) -> Any:
    if hasattr(values, "tolist"):
        values = values.tolist()
    if isinstance(values, list | tuple) and any(hasattr(kind, "tolist") for kind in set(map(type, values))):
        return [_as_lists(value) for value in values]
    return values


def _first_item(rows: list[Any]) -> Any:
    return next((item for row in rows for item in row if item is not None), None)


def _blank_like(item: Any) -> Any:
    if isinstance(item, list | tuple):
        return type(item)([0] * len(item))
    return type(item)() if isinstance(item, Number | str) else None


def _is_per_token(rows: list[Any], lengths: list[int]) -> bool:
    return all(is_list(row) and len(row) == length for row, length in zip(rows, lengths, strict=True))


def _is_per_class(tokenizer: BaseTokenizer, name: str, labels: list[Any], ids: list[Any], target: int) -> bool:
    """Whether rows have a label for each class, and only by chance as many classes as tokens."""
    if isinstance(_as_lists(_first_item(labels)), float):
        return True
    values = (value for row in labels for value in _as_lists(row))
    if len(set(map(len, ids))) > 1 or not len(ids[0]) or not all(v in (0, 1) or isinstance(v, float) for v in values):
        return False
    # Labels of tokens would have -100 at a special token. Without one nothing tells the two kinds apart.
    if target > len(ids[0]) and set(tokenizer.all_special_ids).isdisjoint(id for row in ids for id in row):
        raise ValueError(
            f"{name} holds {len(ids[0])} zeros and ones for rows of as many tokens, so they may be labels of tokens or "
            "of classes. Give labels of classes as floats, and pad those of tokens with "
            "DataCollatorForTokenClassification."
        )
    return True


def _per_span(rows: list[Any], spans: Any, column: Column) -> list[Any]:
    """A column with an item for each target span. Users bring scores and lists there too, so no item is converted."""
    for row, (own, places) in enumerate(zip(rows, spans, strict=True)):
        if len(own) != len(places):
            problem = f"there are {len(own)} {column.name} for {len(places)} target_spans. Give one for each span."
            raise RowValueError(row, problem)
    count = max(1, *map(len, rows))
    return [[*own, *[column.padding] * (count - len(own))] for own in rows]
