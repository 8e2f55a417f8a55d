"""From parsed arguments to an exit status, with every fault of the user's as one line."""

import warnings
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import datasets
import torch
import transformers

from hf_tokembed.cli.embed import embed, predict
from hf_tokembed.cli.encode import encode
from hf_tokembed.cli.reading import InputError, ReadOptions
from hf_tokembed.cli.show import show
from hf_tokembed.cli.terminal import in_flags, note
from hf_tokembed.cli.verify import verify
from hf_tokembed.cli.vocabularies import merge, train

_COMMANDS: dict[str, Callable[..., int | None]] = {
    "encode": encode,
    "embed": embed,
    "predict": predict,
    "show": show,
    "verify": verify,
    "train": train,
    "merge": merge,
}

# 1 is kept for a difference found by `verify`, as with diff and cmp.
FAILED = 2


def dispatch(command: str, arguments: dict[str, Any]) -> int:
    typed = [str(value) for value in arguments.values() if isinstance(value, str | Path)] + arguments.get("files", [])
    if "reading" in arguments:
        arguments = arguments | {"reading": ReadOptions(**arguments["reading"])}
    return reporting_faults(lambda: _COMMANDS[command](**arguments), typed)


def reporting_faults(work: Callable[[], int | None], typed: Sequence[str] = ()) -> int:
    """`typed` is what the user wrote, which a message must repeat unchanged."""
    # The libraries' own bars and advice would run through ours, and they print them to log files too.
    datasets.disable_progress_bars()
    transformers.logging.disable_progress_bar()
    transformers.logging.set_verbosity_error()
    try:
        with warnings.catch_warnings():
            warnings.showwarning = lambda message, *_, **__: note(f"warning: {in_flags(str(message), typed)}")
            return work() or 0
    except BrokenPipeError:
        raise  # `| head`: typer ends quietly
    except InputError as error:
        message = str(error)
    except (ValueError, TypeError, OSError, ImportError) as error:
        message = in_flags(str(error), typed)
    except (MemoryError, torch.OutOfMemoryError):
        message = "out of memory. Split very long rows or a large .json file, or lower --max-length."
    except Exception as error:  # safetensors, torch and Arrow each have their own way to say that the disk is full
        message = f"{type(error).__name__}: {error}"
    note(f"error: {' '.join(message.splitlines())}", style="red")
    return FAILED
