"""What a tokenizer's folder holds beyond transformers' own files, and how it is read back."""

import json
import os
import re
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from transformers import AutoTokenizer
from transformers.utils import cached_file

from hf_tokembed._compat import LOADING_KEYS, SAVED_CLASS_NAMES, optional_file, tokenizer_config
from hf_tokembed.saving import (
    FORMAT_KEY,
    HUB_OPTIONS,
    check_format_version,
    hub_options_in,
)
from hf_tokembed.tokenization.engine.document import Document
from hf_tokembed.tokenization.engine.pieces import collector_paused
from hf_tokembed.tokenization.engine.spec import LibraryModel, Model, Spec
from hf_tokembed.vocab import Vocab

_NEUTRAL = {*HUB_OPTIONS, *LOADING_KEYS, "trust_remote_code"}  # change no setting
_SUBWORDS = re.compile(rb'"model":\s*{\s*("type":\s*"(BPE|Unigram)"|"dropout")')
_AUTO_OPTIONS = ("config", "use_fast", "code_revision")  # AutoTokenizer takes them, and passes none on


@dataclass
class Folder:
    """What `from_pretrained` found, on its way through transformers to `convert_to_native_format`."""

    name: str
    hub_options: dict[str, Any]
    given: frozenset[str]  # the arguments that came from the caller, not from a file
    model: Any = None  # the model's config, if the caller gave it
    config: Document | None = None
    document: Document | None = None

    @property
    def settings(self) -> dict[str, Any]:
        return self.config.json if self.config else {}

    def read(self, found: dict[str, Any], given_file: Any) -> None:
        if config_file := found.get("tokenizer_config_file"):
            self.config = Document.from_file(config_file)
            if FORMAT_KEY in self.settings:
                check_format_version(self.settings[FORMAT_KEY], config_file)
        if tokenizer_file := given_file or found.get("tokenizer_file"):
            self.document = Document.from_file(tokenizer_file)
        elif self.name.endswith(".json") and os.path.isfile(self.name):
            # transformers takes a tokenizer.json under any other name for a bare vocabulary.
            document = Document.from_file(self.name)
            self.document = document if isinstance(document.json.get("model"), dict) else None
        elif not (found.get("vocab_file") or self.given & {"vocab", "vocab_file"} or os.path.exists(self.name)):
            # The search above is as silent about a hub out of reach as about a file that is not there. This says which.
            cached_file(self.name, "tokenizer.json", **self.hub_options)

    def owns(self, error: Exception) -> bool:
        """Whether an error that names no file must come from our own tokenizer_config.json, not from the caller."""
        return FORMAT_KEY in self.settings and self.given <= _NEUTRAL and ".json" not in str(error)

    def model_config(self) -> dict[str, Any]:
        if self.model is not None:
            return self.model.to_dict()
        if os.path.isfile(self.name):
            return {}
        path = optional_file(self.name, "config.json", **self.hub_options)
        return Document.from_file(path).json if path else {}

    def own_spec(self, kind: type[Model]) -> Spec:
        """The spec of a folder that we saved, checked against the ids in its tokenizer_config.json."""
        if self.document is None or self.config is None:
            raise OSError(f"{self.name} has no tokenizer.json. Restore it, or save the tokenizer again.")
        spec = self.document.spec(kind)
        listed = self.settings.get("added_tokens_decoder")
        # Stock saves our keys again but not that one, and may have added tokens.
        by_stock = listed is None and self.settings.get("tokenizer_class") not in SAVED_CLASS_NAMES.values()
        size = self.settings.get("tokembed_vocab_size")
        # See `document_of` on vocabularies with gaps.
        if type(size) is int and size < spec.pieces.size and kind is not LibraryModel:
            kept = {token: id for token, id in spec.pieces.items() if id < size or token not in spec.added_ids}
            spec = replace(spec, pieces=Vocab(kept))
        ids = {str(token.id): token.content for token in spec.added}
        if (
            size != spec.pieces.size
            or not all(f"</{name}>" in spec.added_ids for name in self.settings.get("tokembed_tags", ()))
            or not (by_stock or (isinstance(listed, dict) and ids == {i: t.get("content") for i, t in listed.items()}))
        ):
            raise ValueError(
                f"{self.document.source} and {self.config.source} do not describe the same tokens. "
                "Restore the one that was changed, or save the tokenizer again."
            )
        return spec


@contextmanager
def loading(name: str | os.PathLike[str], kwargs: dict[str, Any]) -> Iterator[Folder]:
    """Take AutoTokenizer's own options out of `kwargs`, and name the file at fault if loading fails."""
    auto = {key: kwargs.pop(key, None) for key in _AUTO_OPTIONS}
    folder = Folder(os.fspath(name), hub_options_in(kwargs), frozenset(kwargs), auto["config"])
    try:
        yield folder
    except (json.JSONDecodeError, UnicodeDecodeError) as error:
        # transformers parses the small files itself, and does not say which one failed.
        for path in sorted(Path(folder.name, kwargs.get("subfolder") or "").glob("*token*.json")):
            Document.from_file(path)
        raise ValueError(
            f"A tokenizer file in {folder.name} is not UTF-8 JSON ({error}). Restore it, or save it as UTF-8."
        ) from None
    except (TypeError, ValueError, AttributeError) as error:
        if folder.config is None or not folder.owns(error):
            raise
        raise ValueError(f"{folder.config.source} has a setting that cannot be used: {error}") from error


def saved_settings(name: str, kwargs: dict[str, Any]) -> dict[str, Any]:
    """The tokenizer_config.json of a folder or a hub name. What cannot be read is left for loading to report."""
    try:
        return tokenizer_config(name, **hub_options_in(kwargs))
    except (OSError, ValueError, TypeError):
        return {}


def has_subwords(name: str, kwargs: dict[str, Any]) -> bool:
    """Whether a tokenizer.json on this machine has BPE or Unigram. Parsing it would take a fifth of the load."""
    try:
        path = optional_file(name, "tokenizer.json", **hub_options_in(kwargs) | {"local_files_only": True})
        return bool(path and "tokenizer_file" not in kwargs and _SUBWORDS.search(Path(path).read_bytes()))
    except (OSError, ValueError, TypeError):
        return False


def whole_folder(name: str | os.PathLike[str]) -> str:
    """`name`, or for a tokenizer.json that we saved, its folder: the file alone lacks the tags and the settings."""
    path = Path(name)
    is_ours = path.name == "tokenizer.json" and path.is_file() and FORMAT_KEY in saved_settings(str(path.parent), {})
    return os.fspath(path.parent if is_ours else name)


def load_stock(name: str, *inputs: Any, **kwargs: Any) -> Any:
    with collector_paused():
        stock = AutoTokenizer.from_pretrained(name, *inputs, **{"trust_remote_code": False} | kwargs)
    # From a config.json alone, it makes a tokenizer that has nothing but special tokens.
    if stock.is_fast and stock.vocab_size <= len(stock.all_special_tokens) + 1:
        raise OSError(f"{name} has no tokenizer files. Give the folder that the tokenizer is in.")
    return stock


def prefixed(folder: str | os.PathLike[str], prefix: str | None, name: str) -> Path:
    return Path(folder, f"{prefix}-{name}" if prefix else name)
