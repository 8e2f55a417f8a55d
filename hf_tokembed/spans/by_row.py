"""Each row's spans as Python tuples, from a list for each row or from a result of `predict_spans`."""

import math
from collections.abc import Mapping, Sequence
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from hf_tokembed.errors import RowValueError
from hf_tokembed.loaded import is_instance
from hf_tokembed.spans.records import LABEL_KEYS, Spans, read_spans


class Span(NamedTuple):
    start: int
    end: int
    label: str  # empty if it has none
    segment: int = 0

    def __str__(self) -> str:
        return f"({self.start}, {self.end}, {self.label!r:.60})"


def class_names(feature: Any) -> list[str] | None:
    """The names of the `ClassLabel` in a dataset's column of spans or of word labels."""
    while feature is not None and not is_instance(feature, "datasets", "ClassLabel"):
        if isinstance(feature, dict):
            feature = next((feature[key] for key in LABEL_KEYS if key in feature), None)
        else:
            feature = getattr(feature, "feature", None)
    return None if feature is None else list(feature.names)


def is_result(given: Any) -> bool:
    """Whether it is a table with a row for each span. Such a table does not say how many texts there were."""
    kinds = [("datasets", "Dataset"), ("pandas", "DataFrame")]
    return isinstance(given, pa.Table | Mapping) or any(is_instance(given, *kind) for kind in kinds)


def spans_by_row(name: str, given: Any, rows: int | None = None, *, labelled: bool = True) -> list[list[Span]]:
    """Read the argument `name`. With `rows`, it must be about that many."""
    listed = _listed(_read(name, given, rows, labelled))
    for row, spans in enumerate(listed):
        for span in spans:
            if not 0 <= span.start <= span.end:
                raise RowValueError(row, f"the span {span} of {name} is not a range. Give 0 <= start <= end.")
    return listed


def spans_in(texts: Sequence[str], name: str, given: Any, *, labelled: bool = True) -> list[list[Span]]:
    """As `spans_by_row`, for spans that must lie in `texts`."""
    spans = _read(name, given, len(texts), labelled)
    rows, quotes = _listed(spans), iter(spans.quotes or ())
    for row, (text, listed) in enumerate(zip(texts, rows, strict=True)):
        for span in listed:
            if span.segment:
                problem = f"lies in segment {span.segment}, and each row is one text here. Leave such spans out"
            elif not 0 <= span.start <= span.end <= len(text):
                problem = f"does not lie in its text. Give 0 <= start <= end <= {len(text)}, counting characters"
            elif (quote := next(quotes, None)) not in (None, covered := text[span.start : span.end]):
                problem = (
                    f"gives its text as {quote!r:.60}, but those characters are {covered!r:.60}. Count positions in "
                    "Python's characters, not in UTF-16 units or bytes"
                )
            else:
                continue
            raise RowValueError(row, f"the span {span} {problem}.")
    return rows


def trimmed(text: str, span: Span) -> Span:
    """Without the whitespace at its ends, as a model is taught it."""
    start = span.end - len(text[span.start : span.end].lstrip())
    return span._replace(start=start, end=start + len(text[start : span.end].rstrip()))


def _read(name: str, given: Any, rows: int | None, labelled: bool) -> Spans:
    if is_result(given):
        given = _grouped(name, given, rows, labelled)
    spans = read_spans(name, given, class_names(getattr(given, "features", None)), labelled=labelled)
    if rows is not None and len(spans.ends) != rows:
        raise ValueError(f"{name} has {len(spans.ends)} rows, not {rows}. Give it one list of spans for each text.")
    return spans


def _grouped(name: str, result: Any, rows: int | None, labelled: bool) -> pa.Array:
    result = result.with_format("arrow")[:] if is_instance(result, "datasets", "Dataset") else result
    columns = list(getattr(result, "column_names", result))
    if not {"row", "start", "end", "label"} <= set(columns) or not np.ndim(result["row"]):
        raise TypeError(
            f"{name} is a table of {columns!s:.80}. Give a result of predict_spans, or one column that has "
            'a list of spans for each row, as in dataset["spans"].'
        )
    table = pa.table({key: result[key] for key in ("row", "start", "end", "label", "segment") if key in columns})
    for owner in table["row"].unique().to_pylist():
        if not isinstance(owner, int | float) or owner % 1 or not 0 <= owner < (math.inf if rows is None else rows):
            past = "" if rows is None else f", outside the {rows} rows"
            raise ValueError(
                f"{name} has a span in row {owner!r:.60}{past}. Predict on the same texts, and keep the column 'row' "
                "as predict_spans gave it."
            )
    if labelled:  # a target span that covers no token has no label
        table = table.filter(table["label"].is_valid())
    table = table.sort_by("row")
    owners = table["row"].to_numpy().astype(np.int64)
    counts = np.bincount(owners, minlength=rows or 0)
    records = pa.StructArray.from_arrays([column.combine_chunks() for column in table.columns], table.column_names)
    return pa.LargeListArray.from_arrays(np.append(0, counts.cumsum()), records)


def _listed(spans: Spans) -> list[list[Span]]:
    labels = ["" if label is None else str(label) for label in spans.labels]
    flat = [Span(start, end, labels[label], segment) for start, end, label, segment in spans.table.tolist()]
    return [flat[first:end] for first, end in pairwise([0, *spans.ends.tolist()])]
