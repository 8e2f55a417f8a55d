"""The last layer of both tokenizers: saving a folder and loading one."""

import inspect
import json
import os
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from transformers.models.auto.tokenization_auto import tokenizer_class_from_name
from transformers.utils import cached_file

from hf_tokembed.errors import check_choice
from hf_tokembed.saving import FORMAT_KEY, SHIM_MODULE, check_format_version, format_entry, staged_folder, write_shim
from hf_tokembed.tokenization.calls import CallMethods
from hf_tokembed.tokenization.document import Document, document_of
from hf_tokembed.tokenization.options import ON_BAD_TAGS
from hf_tokembed.tokenization.spec import CharacterModel, Spec, WordPieceModel
from hf_tokembed.vocab import Vocab

_HUB_OPTIONS = ("cache_dir", "force_download", "local_files_only", "proxies", "revision", "subfolder", "token")
_NEUTRAL = {*_HUB_OPTIONS, "_commit_hash", "_from_auto", "_from_pipeline", "trust_remote_code"}  # change no setting
_AUTO_OPTIONS = ("config", "use_fast", "code_revision")  # AutoTokenizer takes them, and passes none on
_SAVED_ATTRIBUTES = (
    "model_input_names",
    "padding_side",
    "truncation_side",
    "clean_up_tokenization_spaces",
    "split_special_tokens",
)
# Arguments of transformers' constructor that are also attributes, which users may set later.
SETTINGS = (*_SAVED_ATTRIBUTES, "model_max_length", "chat_template")

# What a folder names as its `tokenizer_class`. AutoTokenizer refuses a folder that has an `auto_map` and a class it
# does not know, so our own names would shut out everyone without this package. It knows these two, by dropping each
# "Fast", as its generic class, and no stock folder has them. Once we are imported they stand for our classes.
SAVED_CLASS_NAMES = {
    "WordPieceTokenizer": "TokenizersBackendFastFast",
    "CharacterTokenizer": "PreTrainedTokenizerFastFastFast",
}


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

    def owns(self, error: Exception) -> bool:
        """Whether an error that names no file must come from our own tokenizer_config.json, not from the caller."""
        return FORMAT_KEY in self.settings and self.given <= _NEUTRAL and ".json" not in str(error)

    def model_config(self) -> dict[str, Any]:
        if self.model is not None:
            return self.model.to_dict()
        if os.path.isfile(self.name):
            return {}
        path = cached_file(self.name, "config.json", _raise_exceptions_for_missing_entries=False, **self.hub_options)
        return Document.from_file(path).json if path else {}

    def own_spec(self, kind: type[WordPieceModel | CharacterModel]) -> Spec:
        """The spec of a folder that we saved, checked against the ids in its tokenizer_config.json."""
        if self.document is None or self.config is None:
            raise OSError(f"{self.name} has no tokenizer.json. Restore it, or save the tokenizer again.")
        spec = self.document.spec(kind)
        listed = self.settings.get("added_tokens_decoder")
        # Stock saves our keys again but not that one, and may have added tokens.
        by_stock = listed is None and self.settings.get("tokenizer_class") not in SAVED_CLASS_NAMES.values()
        size = self.settings.get("tokembed_vocab_size")
        if type(size) is int and size < spec.pieces.size:  # see document_of on vocabularies with gaps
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


class FolderMethods(CallMethods):
    can_save_slow_tokenizer = True

    @classmethod
    def from_pretrained(cls, pretrained_model_name_or_path: Any, *init_inputs: Any, **kwargs: Any) -> Any:
        """Load from a hub name, a folder, or a single vocabulary file or tokenizer.json."""
        hub_options = {name: kwargs[name] for name in _HUB_OPTIONS if name in kwargs}
        auto = {name: kwargs.pop(name, None) for name in _AUTO_OPTIONS}
        folder = Folder(os.fspath(pretrained_model_name_or_path), hub_options, frozenset(kwargs), auto["config"])
        try:
            return super().from_pretrained(pretrained_model_name_or_path, *init_inputs, _folder=folder, **kwargs)
        except (json.JSONDecodeError, UnicodeDecodeError) as error:
            # transformers parses the small files itself, and does not say which one failed.
            for path in sorted(Path(folder.name, kwargs.get("subfolder") or "").glob("*token*.json")):
                Document.from_file(path)
            raise ValueError(
                f"A tokenizer file in {folder.name} is not UTF-8 JSON ({error}). Save it as that."
            ) from None
        except (TypeError, ValueError, AttributeError) as error:
            if folder.config is None or not folder.owns(error):
                raise
            raise ValueError(f"{folder.config.source} has a setting that cannot be used: {error}") from error

    @classmethod
    def _from_pretrained(cls, resolved_vocab_files: dict[str, Any], *args: Any, **kwargs: Any) -> Any:
        folder: Folder = kwargs["_folder"]
        if config_file := resolved_vocab_files.get("tokenizer_config_file"):
            folder.config = Document.from_file(config_file)
            if FORMAT_KEY in folder.settings:
                check_format_version(folder.settings[FORMAT_KEY], config_file)
        if tokenizer_file := kwargs.pop("tokenizer_file", None) or resolved_vocab_files.get("tokenizer_file"):
            folder.document = Document.from_file(tokenizer_file)
        elif folder.name.endswith(".json") and os.path.isfile(folder.name):
            # transformers takes a tokenizer.json under any other name for a bare vocabulary.
            document = Document.from_file(folder.name)
            folder.document = document if isinstance(document.json.get("model"), dict) else None
        # Without the file's name, transformers does not parse it a second time.
        return super()._from_pretrained(resolved_vocab_files | {"tokenizer_file": None}, *args, **kwargs)

    @classmethod
    def convert_to_native_format(cls, **kwargs: Any) -> dict[str, Any]:
        folder: Folder = kwargs.pop("_folder")
        stale = {"add_bos_token", "add_eos_token"} - folder.given  # tokenizer.json's template settles them
        for name in (*stale, "tokenizer_file", "auto_map", FORMAT_KEY, "tokembed_vocab_size"):
            kwargs.pop(name, None)
        return cls._arguments_for(folder, kwargs)

    @classmethod
    def _arguments_for(cls, folder: Folder, kwargs: dict[str, Any]) -> dict[str, Any]:
        """The constructor's arguments, given those read from the folder's tokenizer_config.json."""
        raise NotImplementedError

    @classmethod
    def _check_settings(cls, kwargs: dict[str, Any]) -> None:
        """The constructor must take any key of a tokenizer_config.json, so it cannot catch a wrong name itself."""
        own = (name for kind in cls.__mro__ for name in inspect.signature(kind.__init__).parameters)  # type: ignore[misc]
        for name in sorted(kwargs.keys() - {*own, *SETTINGS, "additional_special_tokens", "extra_special_tokens"}):
            if not name.endswith("_token"):
                remedy = "Name them extra_special_tokens=." if name == "special_tokens" else "Remove or correct it."
                raise TypeError(f"{name}={kwargs[name]!r:.60} is not an argument of {cls.__name__}.train. {remedy}")

    @classmethod
    def register_for_auto_class(cls, auto_class: Any = "AutoTokenizer") -> None:
        """Does nothing: a saved folder points at the installed package, and never carries a copy of its source."""

    def save_pretrained(
        self,
        save_directory: str | os.PathLike[str],
        legacy_format: bool | None = None,
        filename_prefix: str | None = None,
        push_to_hub: bool = False,
        **kwargs: Any,
    ) -> tuple[str, ...]:
        """Save the tokenizer. No file of an earlier save is replaced until all the new ones are on disk."""
        check_choice("on_bad_tags", self.on_bad_tags, ON_BAD_TAGS)  # or the folder would not load
        jinja = {"save_jinja_files": kwargs.pop("save_jinja_files", True)}
        with staged_folder(save_directory) as stage:
            files = super().save_pretrained(stage, filename_prefix=filename_prefix, **jinja)
        if push_to_hub:
            self.push_to_hub(kwargs.pop("repo_id", Path(save_directory).name), **kwargs)
        return tuple(str(Path(save_directory, Path(file).relative_to(stage))) for file in files)

    def _save_pretrained(
        self, save_directory: Any, file_names: tuple[str, ...], legacy_format: Any = None, filename_prefix: Any = None
    ) -> tuple[str, ...]:
        spec = self._spec
        config_file = Path(file_names[0])
        config = json.loads(config_file.read_bytes())
        for name in ("is_local", "local_files_only"):
            config.pop(name, None)
        config |= {name: getattr(self, name) for name in _SAVED_ATTRIBUTES}
        name = next(cls.__name__ for cls in type(self).__mro__ if cls.__module__.startswith("hf_tokembed."))
        # A subclass goes by its own name only if AutoTokenizer knows it.
        subclass = type(self).__name__
        registered = subclass != name and tokenizer_class_from_name(subclass) is type(self)
        config |= {
            **format_entry(),
            "auto_map": {"AutoTokenizer": [f"{SHIM_MODULE}.{name}", None]},
            "tokenizer_class": subclass if registered else SAVED_CLASS_NAMES[name],
            "tokembed_tags": [tag.name for tag in spec.tags],
            "tokembed_vocab_size": spec.pieces.size,
        }
        _write_json(config_file, dict(sorted(config.items())))
        tokenizer_file = prefixed(save_directory, filename_prefix, "tokenizer.json")
        _write_json(tokenizer_file, document_of(spec))
        write_shim(Path(save_directory))
        return (*file_names, str(tokenizer_file), *self.save_vocabulary(save_directory, filename_prefix))


def prefixed(folder: str | os.PathLike[str], prefix: str | None, name: str) -> Path:
    return Path(folder, f"{prefix}-{name}" if prefix else name)


def _write_json(path: Path, contents: Any) -> None:
    path.write_bytes(json.dumps(contents, indent=2, ensure_ascii=False).encode() + b"\n")
