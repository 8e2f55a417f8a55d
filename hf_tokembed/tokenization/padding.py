"""Pads rows that were encoded earlier, as collators do."""

from collections.abc import Mapping
from numbers import Number
from typing import TYPE_CHECKING, Any

import numpy as np
from transformers import BatchEncoding

from hf_tokembed import _core
from hf_tokembed._compat import batch_encoding, strategies
from hf_tokembed.errors import RowValueError
from hf_tokembed.loaded import is_tensor
from hf_tokembed.tokenization.inputs import is_list
from hf_tokembed.tokenization.options import check_count, pads_left, tensor_kind
from hf_tokembed.tokenization.outputs import SPAN_WIDTHS, RowList, from_numpy
from hf_tokembed.tokenization.spans import IGNORED

if TYPE_CHECKING:
    from hf_tokembed.tokenization.tokenizer import Tokenizer

_LABELS = ("labels", "label", "label_ids")
_MAX_TOKENS = 2**31 - 1  # the core's limit on a call's output


def pad(
    tokenizer: "Tokenizer",
    columns: Mapping[str, Any],
    *,
    padding: Any,
    max_length: int | None,
    pad_to_multiple_of: int | None,
    padding_side: str | None,
    return_attention_mask: bool | None,
    return_tensors: Any,
    verbose: bool,
) -> BatchEncoding:
    """`columns` holds one row or a batch, and is not empty."""
    main = tokenizer.model_input_names[0]
    given_as = _tensors_in(columns[main])
    tensors = tensor_kind(return_tensors) or given_as
    # As in stock, ids in arrays turn every column into lists, and otherwise one that is not padded keeps its type.
    columns = {name: _as_lists(values) if given_as else values for name, values in columns.items()}
    batched = is_list(columns[main][0])
    if not batched:
        columns = {name: [values] for name, values in columns.items()}
    lengths = [len(row) for row in columns[main]]
    for name, rows in columns.items():
        if len(rows) != len(lengths):
            raise ValueError(f"{name} has {len(rows)} rows, but {main} has {len(lengths)}. Give each column every row.")
    if return_attention_mask or (return_attention_mask is None and "attention_mask" in tokenizer.model_input_names):
        columns.setdefault("attention_mask", None)

    strategy, _, max_length = strategies(tokenizer, padding=padding, max_length=max_length, verbose=verbose)
    target = {"do_not_pad": 0, "longest": max(lengths)}.get(strategy, check_count("max_length", max_length))
    target += -target % (check_count("pad_to_multiple_of", pad_to_multiple_of) or 1)
    if target * len(lengths) > _MAX_TOKENS:
        raise ValueError(f"{len(lengths)} rows of {target} tokens are past the limit of {_MAX_TOKENS}. Pad less.")
    padder = _Padder(lengths, target, pads_left(tokenizer, padding_side), tensors if batched else None)

    fills = {"token_type_ids": tokenizer.pad_token_type_id, "special_tokens_mask": 1, "offset_mapping": (0, 0)}
    fills |= {main: tokenizer.pad_token_id, "attention_mask": 0, "word_ids": None, "sequence_ids": None}
    data = {}
    for name, rows in columns.items():
        if rows is None and name == "attention_mask":
            data[name] = padder.mask()
        elif name in SPAN_WIDTHS:
            data[name] = padder.spans(_as_lists(rows), SPAN_WIDTHS[name]) if target or tensors else rows
        elif name == "span_labels" and "target_spans" in columns:
            data[name] = _span_labels(_as_lists(rows), columns["target_spans"]) if target or tensors else rows
        elif name in fills and all(map(is_list, rows)):
            data[name] = padder.column(_as_lists(rows), fills[name])
        elif _is_per_token(name, rows, lengths):
            listed = _as_lists(rows)
            data[name] = padder.column(listed, _fill_for(name, listed))
        elif tensors == "pt" and batched and all(is_tensor(r) and r.shape == rows[0].shape for r in rows):
            import torch

            data[name] = torch.stack(list(rows))  # which stock refuses
        else:
            data[name] = list(rows)
    if not batched:
        data = {name: rows[0] for name, rows in data.items()}
    return batch_encoding(BatchEncoding, data, None, None).convert_to_tensors(tensors)


def _tensors_in(ids: Any) -> str | None:
    if is_tensor(ids) or is_tensor(ids[0]):
        return "pt"
    return "np" if isinstance(ids, np.ndarray) or isinstance(ids[0], np.ndarray) else None


def _as_lists(values: Any) -> Any:
    if hasattr(values, "tolist"):
        values = values.tolist()
    if isinstance(values, list | tuple) and any(hasattr(value, "tolist") for value in values):
        return [_as_lists(value) for value in values]
    return values


def _first_item(rows: list[Any]) -> Any:
    return next((item for row in rows for item in row if item is not None), None)


def _is_per_token(name: str, rows: list[Any], lengths: list[int]) -> bool:
    if not all(is_list(row) and len(row) == length for row, length in zip(rows, lengths, strict=True)):
        return False
    return not (name in _LABELS and _is_per_class(rows, lengths))


def _is_per_class(labels: list[Any], lengths: list[int]) -> bool:
    """Whether there only happen to be as many labels as tokens. Those of tokens have -100 at the special ones."""
    if isinstance(_as_lists(_first_item(labels)), float):
        return True
    values = (value for row in labels for value in _as_lists(row))
    return len(set(lengths)) == 1 and lengths[0] > 0 and all(v in (0, 1) or isinstance(v, float) for v in values)


def _span_labels(labels: list[Any], spans: Any) -> list[Any]:
    count = max(1, *map(len, spans))
    for row, (own, places) in enumerate(zip(labels, spans, strict=True)):
        if len(own) != len(places):
            raise RowValueError(row, f"{len(own)} span_labels for {len(places)} target_spans. Give one for each span.")
    return [[*own, *[IGNORED] * (count - len(own))] for own in labels]


def _fill_for(name: str, rows: list[Any]) -> Any:
    if name in _LABELS:
        return IGNORED
    if name == "segment_ids":
        return 0
    item = _first_item(rows)
    if isinstance(item, list | tuple):
        return type(item)([0] * len(item))
    return type(item)() if isinstance(item, Number | str) else None


class _Padder:
    def __init__(self, lengths: list[int], target: int, left: bool, tensors: str | None) -> None:
        self.lengths = lengths
        self.missing = [max(target - length, 0) for length in lengths]
        self.left = left
        self.tensors = tensors
        width = max(target, *lengths)
        # Where the tokens go, if the result is a rectangle of numbers.
        self.inside = None
        if tensors and max(target, min(lengths)) == width:
            positions = np.arange(width)
            self.inside = (positions[::-1] if left else positions) < np.array(lengths)[:, None]

    def mask(self) -> Any:
        if self.inside is not None and self.tensors:
            return from_numpy(self.inside.astype(np.int64), self.tensors)
        return self.column([[1] * length for length in self.lengths], 0)

    def column(self, rows: list[Any], fill: Any) -> Any:
        if self.inside is not None and self.tensors and fill is not None and list(map(len, rows)) == self.lengths:
            flat = _core.flatten(rows)
            if flat is not None:
                shape = (flat[2],) if flat[2] else ()
                array = np.full(self.inside.shape + shape, np.max(fill), np.int64)
                array[self.inside] = np.frombuffer(flat[1], np.int64).reshape(-1, *shape)
                return from_numpy(array, self.tensors)
        pairs = zip(rows, self.missing, strict=True)
        return RowList([*[fill] * n, *row] if self.left else [*row, *[fill] * n] for row, n in pairs)

    def spans(self, rows: list[Any], width: int) -> list[Any]:
        count = max(1, *map(len, rows))
        padded = []
        for row, missing in zip(rows, self.missing, strict=True):
            shift = missing if self.left else 0
            moved = [[start + shift, end + shift, *tag] if start >= 0 else [-1] * width for start, end, *tag in row]
            padded.append(moved + [[-1] * width for _ in range(count - len(row))])
        return padded
