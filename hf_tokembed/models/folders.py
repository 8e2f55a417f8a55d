"""The weight files in a model's folder."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from safetensors import SafetensorError, safe_open


@contextmanager
def naming_damage(folder: Path) -> Iterator[None]:
    try:
        yield
    except SafetensorError as error:
        file = next(filter(_is_damaged, sorted(folder.glob("*.safetensors"))), folder)
        raise OSError(f"Cannot read the weights in {str(file)!r}: {error}. Restore the file.") from error


def _is_damaged(path: Path) -> bool:
    try:
        with safe_open(path, "pt"):
            return False
    except SafetensorError:
        return True


def remove_stale_shards(folder: Path, written: set[str]) -> None:
    """An earlier save may have been sharded differently, and its files would be loaded in place of those `written`."""
    weights = {_unsharded(name) for name in written if ".safetensors" in name}
    for path in folder.iterdir():
        if path.name not in written and _unsharded(path.name) in weights:
            path.unlink()


def _unsharded(file_name: str) -> str:
    """`model-00001-of-00002.safetensors` and `model.safetensors.index.json` both give `model.safetensors`."""
    if index := re.fullmatch(r"(.+)\.safetensors\.index(\..+)?\.json", file_name):
        return f"{index[1]}{index[2] or ''}.safetensors"
    return re.sub(r"-\d{5}-of-\d{5}", "", file_name)
