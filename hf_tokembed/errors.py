"""Errors about one row of a batch, and the checks that arguments of every part share."""

import operator
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any, Self, TypeVar

Choice = TypeVar("Choice")
_first_row = ContextVar("first_row", default=0)


class RowError(Exception):
    """A fault in one row. Whoever cut the batch out of something larger reads `row` and `problem`, not the message."""

    def __init__(self, row: int, problem: str) -> None:
        super().__init__(f"Row {row}: {problem}")
        self.row = row
        self.problem = problem

    def at(self, row: int) -> Self:
        return type(self)(row, self.problem)

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self.row, self.problem), self.__dict__


class RowValueError(RowError, ValueError):
    pass


class RowTypeError(RowError, TypeError):
    pass


@contextmanager
def rows_counted_from(first_row: int) -> Iterator[None]:
    token = _first_row.set(_first_row.get() + first_row)
    try:
        yield
    except RowError as error:
        raise error.at(error.row + first_row) from None
    finally:
        _first_row.reset(token)


def warn_about_row(row: int, problem: str) -> None:
    warnings.warn(f"Row {_first_row.get() + row}: {problem}", stacklevel=2)


def check_choice(name: str, value: Choice, choices: tuple[Any, ...]) -> Choice:
    if value not in choices:
        raise ValueError(f"{name}={value!r:.60} is not valid. Use one of {', '.join(map(repr, choices))}.")
    return value


def check_whole(name: str, value: Any, least: int = 0, most: int | None = None) -> int:
    try:
        number = operator.index(value)
    except TypeError:
        raise TypeError(f"{name}={value!r:.60} is not an integer. Give a whole number.") from None
    if number < least or (most is not None and number > most):
        wanted = f"at least {least}" if most is None else f"from {least} to {most}"
        raise ValueError(f"{name}={number} is out of range. Give a whole number, {wanted}.")
    return number
