"""Everything the command prints. Users' text reaches the terminal through here, and only ever as text."""

import re
from collections.abc import Sequence
from functools import cache

from rich.console import Console
from rich.progress import BarColumn, Progress, TaskProgressColumn, TextColumn, TimeRemainingColumn

from hf_tokembed.tokenization.picture import visible

# The library's remedies name its arguments. Here the user needs the flags.
_FLAGS = {
    r"""\b(?:on_)?bad_tags=["'](\w+)["']""": r"--bad-tags \1",
    r"""\bformat=["'](\w+)["']""": r"--format \1",
    r"""\b(by|pooling)=["'](\w+)["']""": r"--\1 \2",
    r"""\blong_text=["'](\w+)["']""": r"--long-text \1",
    r"\bprompt_name=": "--prompt-name ",
    r"\bprompt=(?=[ .])": "--prompt",
    r"\bprompt=": "--prompt ",
    r"\btruncate_dim=": "--truncate-dim ",
    r"\bmax_length=": "--max-length ",
    r"(?<= )max_length(?=\.?$|[.,]? )": "--max-length",
    r"\bchar_spans=(?= marks)": "--spans-column",
    r"\btarget_spans=": "--targets-column NAME",
    r"\bstride=": "--stride ",
    r"\bpack=": "--pack ",
    r"\btag_tokens=False": "--no-tag-tokens",
    r"\buse truncation=True": "use --cut longest",
    r"\badd_special_tokens=False": "--no-special-tokens",
}
_QUOTED = r"(?<![\w=])'[^']*'(?!\w)"


@cache  # a line printed through another console would break the progress bar
def console(*, stderr: bool = False) -> Console:
    return Console(stderr=stderr, markup=False, emoji=False, highlight=False)


def say(message: str = "", *, style: str | None = None) -> None:
    """Print one line of the result."""
    console().print(visible(message), style=style, soft_wrap=True)


def note(message: str, *, style: str | None = None) -> None:
    """Print one line about the run, on standard error."""
    console(stderr=True).print(visible(message), style=style, soft_wrap=True)


def in_flags(message: str, typed: Sequence[str] = ()) -> str:
    """A message of the library's with flags for its arguments. Quoted values and `typed` paths are the user's own."""
    paths = [re.escape(text) for text in sorted(typed, key=len, reverse=True) if "=" in text]
    parts = re.split(f"({'|'.join([*paths, _QUOTED])})", message)
    for argument, flag in _FLAGS.items():
        parts[::2] = [re.sub(argument, flag, part) for part in parts[::2]]
    return "".join(parts)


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
