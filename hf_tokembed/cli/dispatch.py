"""From parsed arguments to an exit status, with every fault of the user's as one line."""

import importlib
import warnings
from collections.abc import Callable
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import transformers

from hf_tokembed.cli.reading import ReadOptions
from hf_tokembed.cli.shards import Output
from hf_tokembed.cli.terminal import in_flags, note
from hf_tokembed.loaded import is_instance

# Where a command is not in the module of its name. Only its own is imported, since some need torch.
_MODULES = {"predict": "embed", "train": "vocabularies", "merge": "vocabularies"}

# 1 is kept for a difference found by `verify`, as with diff and cmp.
FAILED = 2


def dispatch(command: str, arguments: dict[str, Any]) -> int:
    """Call the function of the command's name with its flags, which `_hf_tokembed_cli.py` declares."""
    flags = SimpleNamespace(**arguments)
    if "resume" in arguments:
        flags.output = Output(Path(flags.output), flags.shard_rows, arguments)
    if "reading" in arguments:
        flags.reading = ReadOptions(**flags.reading)
    module = f"hf_tokembed.cli.{_MODULES.get(command, command)}"
    return reporting_faults(lambda: getattr(importlib.import_module(module), command)(flags))


def reporting_faults(work: Callable[[], int | None]) -> int:
    # The libraries' own bars and advice would run through ours, and they print them to log files too.
    transformers.logging.disable_progress_bar()
    transformers.logging.set_verbosity_error()
    try:
        with warnings.catch_warnings():
            warnings.showwarning = lambda message, *_, **__: note(f"warning: {in_flags(message)}")
            return work() or 0
    except BrokenPipeError:
        raise  # `| head`: typer ends quietly
    except (ValueError, TypeError, OSError, ImportError) as error:
        message = in_flags(error)
    except Exception as error:  # safetensors, torch and Arrow each have their own way to say that the disk is full
        message = f"{type(error).__name__}: {error}"
        if isinstance(error, MemoryError) or is_instance(error, "torch", "OutOfMemoryError"):
            message = "out of memory. Split very long rows or a large .json file, or lower --max-length."
    note(f"error: {' '.join(message.splitlines())}", style="red")
    return FAILED
