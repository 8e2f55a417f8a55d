"""Everything the command prints. Users' text reaches the terminal through here, and only ever as text."""

import shlex
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import cache

from rich.console import Console
from rich.progress import BarColumn, Progress, TaskProgressColumn, TextColumn, TimeRemainingColumn

from hf_tokembed.errors import Message, Option
from hf_tokembed.tokenization.calls.picture import visible

# The library's messages name its arguments. Here the user needs the flags.
FLAGS = {
    "answer_spans_column": "--answers-column",
    "bad_tags": "--bad-tags",
    "batch_size": "--batch-size",
    "by": "--by",
    "char_spans": "--spans-column",
    "char_spans_column": "--spans-column",
    "column": "--column",
    "format": "--format",
    "keep": "--keep",
    "label_column": "--label-column",
    "long_text": "--long-text",
    "max_length": "--max-length",
    "messages_column": "--messages-column",
    "min_frequency": "--min-frequency",
    "on_bad_tags": "--bad-tags",
    "pack": "--pack",
    "pair_column": "--pair-column",
    "pooling": "--pooling",
    "prompt": "--prompt",
    "prompt_name": "--prompt-name",
    "remove_columns": "--drop",
    "segment_columns": "--segment-column",
    "stride": "--stride",
    "tags": "--tags",
    "target_spans": "--targets-column",
    "task": "--task",
    "threshold": "--threshold",
    "train_on": "--train-on",
    "truncate_dim": "--truncate-dim",
    "vocab_size": "--vocab-size",
    "word_column": "--word-column",
    "words": "--word-ranges-column",
}
# These flags stand for one value of an argument.
SWITCHES = {
    "add_special_tokens=False": "--no-special-tokens",
    "normalize=True": "--normalize",
    "return_overflowing_tokens=True": "--windows",
    "tag_tokens=False": "--no-tag-tokens",
    "truncation=True": "--cut longest",
    "truncation='only_first'": "--cut first",
    "truncation='only_second'": "--cut second",
}


@cache  # a line printed through another console would break the progress bar
def console(*, stderr: bool = False) -> Console:
    return Console(stderr=stderr, markup=False, emoji=False, highlight=False)


def say(message: str = "", *, style: str | None = None) -> None:
    """Print one line of the result."""
    console().print(visible(message), style=style, soft_wrap=True)


def note(message: str, *, style: str | None = None) -> None:
    """Print one line about the run, on standard error."""
    console(stderr=True).print(visible(message), style=style, soft_wrap=True)


@contextmanager
def silence() -> Iterator[None]:
    """No notes."""
    errors = console(stderr=True)
    errors.quiet = True
    try:
        yield
    finally:
        errors.quiet = False


def in_flags(problem: str | BaseException) -> str:
    """A message, an error or a warning, with flags for the options that it is about. All other text stays as it is."""
    message = problem.args[0] if isinstance(problem, BaseException) and len(problem.args) == 1 else problem
    if not isinstance(message, Message):
        return str(problem)
    return "".join(_flag(part) if isinstance(part, Option) else part for part in message.parts)


def _flag(option: Option) -> str:
    if str(option) in SWITCHES:
        return SWITCHES[str(option)]
    if option.name not in FLAGS:
        return str(option)
    if option.value is ...:
        return FLAGS[option.name]
    value = ",".join(map(str, option.value)) if isinstance(option.value, list) else str(option.value)
    return f"{FLAGS[option.name]} {shlex.quote(value[:60])}"


def listed(names: Sequence[str]) -> str:
    return ", ".join(repr(name[:40]) for name in names[:30]) + (", ..." if len(names) > 30 else "")


def counted(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def progress_bar() -> Progress:
    errors = console(stderr=True)
    shown = errors.file.isatty()  # Not `is_terminal`: FORCE_COLOR sets that for log files too.
    return Progress(
        BarColumn(),
        TaskProgressColumn(),
        TextColumn("{task.description}", markup=False),
        TimeRemainingColumn(),
        console=errors if shown else Console(quiet=True),  # Before rich 14.3, a disabled bar prints an empty line.
        transient=True,
        redirect_stdout=False,
        disable=not shown,
    )
