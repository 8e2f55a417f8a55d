"""From parsed arguments to an exit status, with every fault of the user's as one line."""

import re
import warnings
from collections.abc import Callable
from typing import Any

import datasets
import torch
import transformers

from hf_tokembed.cli.embed import embed
from hf_tokembed.cli.encode import encode
from hf_tokembed.cli.show import show
from hf_tokembed.cli.sources import ReadOptions
from hf_tokembed.cli.terminal import note
from hf_tokembed.cli.verify import verify
from hf_tokembed.cli.vocabularies import merge, train

_COMMANDS: dict[str, Callable[..., int | None]] = {
    "encode": encode,
    "embed": embed,
    "show": show,
    "verify": verify,
    "train": train,
    "merge": merge,
}

# The library's remedies name its arguments. Here the user needs the flags.
_FLAGS = {
    r"""\b(?:on_)?bad_tags=["'](\w+)["']""": r"--bad-tags \1",
    r"""\bformat=["'](\w+)["']""": r"--format \1",
    r"\bmax_length=": "--max-length ",
    r"(?<= )max_length(?=\.?$|[.,]? )": "--max-length",
    r"\bstride=": "--stride ",
    r"\badd_special_tokens=False": "--no-special-tokens",
}

# 1 is kept for a difference found by `verify`, as with diff and cmp.
FAILED = 2


def dispatch(command: str, arguments: dict[str, Any]) -> int:
    if "reading" in arguments:
        arguments = arguments | {"reading": ReadOptions(**arguments["reading"])}
    return reporting_faults(lambda: _COMMANDS[command](**arguments))


def _in_flags(message: str) -> str:
    for argument, flag in _FLAGS.items():
        message = re.sub(argument, flag, message)
    return message


def reporting_faults(work: Callable[[], int | None]) -> int:
    # The libraries' own bars and advice would run through ours, and they print them to log files too.
    datasets.disable_progress_bars()
    transformers.logging.disable_progress_bar()
    transformers.logging.set_verbosity_error()
    try:
        with warnings.catch_warnings():
            warnings.showwarning = lambda message, *_, **__: note(f"warning: {message}")
            return work() or 0
    except BrokenPipeError:
        raise  # `| head`: typer ends quietly
    except (ValueError, TypeError, OSError, ImportError) as error:
        note(f"error: {_in_flags(' '.join(str(error).splitlines()))}", style="red")
    except (MemoryError, torch.OutOfMemoryError):
        note("error: out of memory. Split very long rows or a large .json file, or lower --max-length.", style="red")
    return FAILED
