"""What tokenizer and model folders share: a format version, the hub's options, the shim and safe writing."""

import os
import shutil
import tempfile
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

FORMAT_KEY = "tokembed_format"
FORMAT_VERSION = 3  # The one that is written, and the highest that can be read.
FIRST_FORMAT = 1

SCRATCH = ".hf-tokembed-"
SHIM_MODULE = "tokembed_shim"
HUB_OPTIONS = ("cache_dir", "force_download", "local_files_only", "proxies", "revision", "subfolder", "token")


def hub_options_in(options: Mapping[str, Any]) -> dict[str, Any]:
    """The arguments of a `from_pretrained` that say where its files come from."""
    return {key: options[key] for key in HUB_OPTIONS if key in options}


def check_format_version(version: object, source: object) -> None:
    """Refuse a folder that a later release wrote. `source` names the file in the message."""
    if type(version) is not int or version < 1:
        raise ValueError(f"{source} has {FORMAT_KEY}={version!r}, which is not a format version. Restore the file.")
    if version > FORMAT_VERSION:
        raise ValueError(
            f"{source} is in format {version}, but this hf_tokembed reads up to format {FORMAT_VERSION}. "
            "Upgrade hf_tokembed to open it."
        )


def write_shim(folder: Path) -> None:
    """Write the module that `auto_map` points at, so that `trust_remote_code=True` finds the installed classes."""
    (folder / f"{SHIM_MODULE}.py").write_text("from hf_tokembed import *  # noqa: F403\n", encoding="utf-8")


@contextmanager
def staged_path(output: Path) -> Iterator[Path]:
    """A path that becomes `output` in one rename when the block ends, and is removed if the block fails."""
    target = output.resolve()  # a link stays a link
    if not target.parent.is_dir():
        raise FileNotFoundError(f"Cannot write {output}: there is no folder {target.parent}. Create it first.")
    if target.exists() and not target.is_file():
        raise FileExistsError(f"Cannot write {output}: it is not an ordinary file. Choose another name.")
    with tempfile.TemporaryDirectory(prefix=SCRATCH, dir=target.parent) as folder:
        path = Path(folder) / output.name
        yield path
        _synced_files(path)
        copy_mode(target, path)
        path.replace(target)


def _synced_files(root: Path) -> list[Path]:
    """The file, or those in the folder, once they are on disk. A crash must not leave a name without its contents."""
    files = [root] if root.is_file() else sorted(path for path in root.rglob("*") if path.is_file())
    for path in files:
        with path.open("r+b") as file:
            os.fsync(file.fileno())
    return files


def copy_mode(earlier: Path, new: Path) -> None:
    if earlier.is_file():
        shutil.copymode(earlier, new)


@contextmanager
def staged_folder(folder: str | os.PathLike[str]) -> Iterator[Path]:
    """Yield an empty folder whose files replace those of `folder` only once all of them are on disk."""
    target = Path(folder)
    if target.is_file():
        raise NotADirectoryError(f"Cannot save into {str(target)!r}: it is a file. Give a folder.")
    target.mkdir(parents=True, exist_ok=True)
    # Inside the target, so that each move is a rename within one file system.
    with tempfile.TemporaryDirectory(prefix=".saving-", dir=target) as name:
        stage = Path(name)
        yield stage
        for path in _synced_files(stage):
            destination = target / path.relative_to(stage)
            destination.parent.mkdir(parents=True, exist_ok=True)
            os.replace(path, destination)
