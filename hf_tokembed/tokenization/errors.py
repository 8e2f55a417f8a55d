"""Errors about one row of a batch. They carry `.row`, so that a caller who cut the batch out can renumber them."""

from collections.abc import Iterator
from contextlib import contextmanager


def row_error(kind: type[Exception], row: int, problem: str) -> Exception:
    error = kind(f"Row {row}: {problem}")
    error.row = row  # type: ignore[attr-defined]
    return error


@contextmanager
def rows_counted_from(first_row: int) -> Iterator[None]:
    try:
        yield
    except (TypeError, ValueError) as error:
        if not hasattr(error, "row"):
            raise
        raise row_error(type(error), error.row + first_row, str(error).partition(": ")[2]) from None
