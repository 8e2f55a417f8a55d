"""Errors about one row of a batch, and the checks that arguments of every part share."""

import operator
from collections.abc import Iterator
from contextlib import contextmanager
from string import Formatter
from typing import Any, NamedTuple, Self, TypeVar

Choice = TypeVar("Choice")


class Option(NamedTuple):
    """An argument that a message is about, with the value to show, or `...` for none."""

    name: str
    value: Any = ...

    def __str__(self) -> str:
        return self.name if self.value is ... else f"{self.name}={self.value!r:.60}"


class Message(str):
    """The text of an error or a warning, which knows the options in it, so that the command can print its flags."""

    parts: tuple[str | Option, ...]

    def __new__(cls, *parts: str | Option) -> Self:
        message = super().__new__(cls, "".join(map(str, parts)))
        message.parts = tuple(each for part in parts for each in (part.parts if isinstance(part, Message) else [part]))
        return message

    def __reduce__(self) -> tuple[Any, ...]:
        return Message, self.parts


def about(template: str, /, *values: Any, **options: Any) -> Message:
    """As `str.format`, with each named field an option: `about("Row {0} needs {stride}.", 7, stride=...)`.

    The template must be a literal. Users' text goes in `values`, which are never parsed.
    """
    formatter = Formatter()
    parts: list[str | Option] = []
    for text, field, spec, conversion in formatter.parse(template):
        parts.append(text)
        if field in options:
            parts.append(Option(field, options[field]))
        elif field is not None:
            value = formatter.convert_field(values[int(field)], conversion)
            parts.append(value if isinstance(value, Message) else format(value, spec or ""))
    return Message(*parts)


class RowError(Exception):
    """A fault in one row. Whoever cut the batch out of something larger reads `row` and `problem`, not the message."""

    def __init__(self, row: int, problem: str) -> None:
        super().__init__(Message(f"Row {row}: ", problem))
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
    try:
        yield
    except RowError as error:
        raise error.at(error.row + first_row) from None


def check_choice(name: str, value: Choice, choices: tuple[Any, ...]) -> Choice:
    if value not in choices:
        raise ValueError(Message(Option(name, value), f" is not valid. Use one of {', '.join(map(repr, choices))}."))
    return value


def check_whole(name: str, value: Any, least: int = 0, most: int | None = None) -> int:
    try:
        # True would pass for 1, so that pack=True gave rows of one token.
        number = operator.index(None if value is True else value)  # type: ignore[arg-type]
    except TypeError:
        raise TypeError(Message(Option(name, value), " is not an integer. Give a whole number.")) from None
    if number < least or (most is not None and number > most):
        wanted = f"at least {least}" if most is None else f"from {least} to {most}"
        raise ValueError(Message(Option(name, number), f" is out of range. Give a whole number, {wanted}."))
    return number
