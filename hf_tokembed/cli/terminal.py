"""Everything the command prints. Users' text reaches the terminal through here, and only ever as text."""

from functools import cache

from rich.console import Console
from rich.progress import BarColumn, Progress, TaskProgressColumn, TextColumn, TimeRemainingColumn

from hf_tokembed.tokenization.picture import visible


@cache  # a line printed through another console would break the progress bar
def console(*, stderr: bool = False) -> Console:
    return Console(stderr=stderr, markup=False, emoji=False, highlight=False)


def say(message: str = "", *, style: str | None = None) -> None:
    """Print one line of the result."""
    console().print(visible(message), style=style, soft_wrap=True)


def note(message: str, *, style: str | None = None) -> None:
    """Print one line about the run, on standard error."""
    console(stderr=True).print(visible(message), style=style, soft_wrap=True)


def counted(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def progress_bar() -> Progress:
    errors = console(stderr=True)
    return Progress(
        BarColumn(),
        TaskProgressColumn(),
        TextColumn("{task.description}", markup=False),
        TimeRemainingColumn(),
        console=errors,
        transient=True,
        redirect_stdout=False,
        # Not `is_terminal`: FORCE_COLOR sets that for log files too.
        disable=not errors.file.isatty(),
    )
