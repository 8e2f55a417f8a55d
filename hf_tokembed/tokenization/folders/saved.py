"""`from_pretrained` and `save_pretrained`, through the hooks that transformers gives a subclass."""

import json
import os
from pathlib import Path
from typing import Any

from hf_tokembed._compat import SAVED_CLASS_NAMES, tokenizer_class
from hf_tokembed.errors import check_choice
from hf_tokembed.saving import FORMAT_KEY, FORMAT_VERSION, SHIM_MODULE, staged_folder, write_shim
from hf_tokembed.tokenization.base import OUR_SETTINGS, SETTINGS, BaseTokenizer
from hf_tokembed.tokenization.engine.document import flags_of, text_of
from hf_tokembed.tokenization.folders.files import Folder, loading, prefixed, whole_folder


class SavedTokenizer(BaseTokenizer):
    can_save_slow_tokenizer = True

    @classmethod
    def from_pretrained(
        cls,
        pretrained_model_name_or_path: Any,
        *init_inputs: Any,
        cache_dir: str | os.PathLike[str] | None = None,
        force_download: bool = False,
        local_files_only: bool = False,
        token: str | bool | None = None,
        revision: str = "main",
        trust_remote_code: bool = False,
        **kwargs: Any,
    ) -> Any:
        """Load from a hub name, a folder, or a single vocabulary file or tokenizer.json."""
        kwargs |= {"cache_dir": cache_dir, "force_download": force_download, "local_files_only": local_files_only}
        kwargs |= {"token": token, "revision": revision, "trust_remote_code": trust_remote_code}
        tags = kwargs.pop("tags", ())
        tokenizer = cls._load(whole_folder(pretrained_model_name_or_path), init_inputs, kwargs)
        tokenizer.add_tags(tags)
        return tokenizer

    @classmethod
    def _load(cls, name: Any, inputs: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        with loading(name, kwargs) as folder:
            return super().from_pretrained(name, *inputs, _folder=folder, **kwargs)

    @classmethod
    def _from_pretrained(cls, resolved_vocab_files: dict[str, Any], *args: Any, **kwargs: Any) -> Any:
        kwargs["_folder"].read(resolved_vocab_files, kwargs.pop("tokenizer_file", None))
        # Without the file's name, transformers does not parse it a second time.
        return super()._from_pretrained(resolved_vocab_files | {"tokenizer_file": None}, *args, **kwargs)

    @classmethod
    def convert_to_native_format(cls, trust_remote_code: bool = False, **kwargs: Any) -> dict[str, Any]:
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
    def register_for_auto_class(cls, auto_class: Any = "AutoTokenizer") -> None:
        """Does nothing: a saved folder points at the installed package, and never carries a copy of its source."""

    def save_pretrained(
        self,
        save_directory: str | os.PathLike[str],
        legacy_format: bool | None = None,
        filename_prefix: str | None = None,
        push_to_hub: bool = False,
        save_format: str | None = None,
        **kwargs: Any,
    ) -> tuple[str, ...]:
        """Save the tokenizer. No file of an earlier save is replaced until all the new ones are on disk.

        The folder gets tokenizer.json, tokenizer_config.json, the vocabulary, and a one-line module that imports this
        package. `AutoTokenizer` refuses a class name that it does not know. So the folder names transformers' generic
        class, in an unusual spelling that leads to our class once this package is imported. Your own subclass is saved
        under its own name only if you have registered it with `AutoTokenizer`.
        """
        for name, choices in OUR_SETTINGS.items():
            check_choice(name, getattr(self, name), choices)  # or the folder would not load
        check_choice("save_format", save_format, (None, "hf"))
        jinja = {"save_jinja_files": kwargs.pop("save_jinja_files", True)}
        with staged_folder(save_directory) as stage:
            files = super().save_pretrained(stage, filename_prefix=filename_prefix, **jinja)
        if push_to_hub:
            self.push_to_hub(kwargs.pop("repo_id", Path(save_directory).name), **kwargs)
        return tuple(str(Path(save_directory, Path(file).relative_to(stage))) for file in files)

    def _save_pretrained(
        self, save_directory: Any, file_names: tuple[str, ...], legacy_format: Any = None, filename_prefix: Any = None
    ) -> tuple[str, ...]:
        """Add our keys to the tokenizer_config.json that transformers wrote, and write the other files."""
        config_file = Path(file_names[0])
        config = json.loads(config_file.read_bytes()) | self._own_config()
        for name in ("is_local", "local_files_only"):
            config.pop(name, None)
        config_file.write_bytes(json.dumps(dict(sorted(config.items())), indent=2, ensure_ascii=False).encode() + b"\n")
        tokenizer_file = prefixed(save_directory, filename_prefix, "tokenizer.json")
        tokenizer_file.write_bytes(text_of(self._spec) + b"\n")
        write_shim(config_file.parent)
        return (*file_names, str(tokenizer_file), *self.save_vocabulary(save_directory, filename_prefix))

    def _own_config(self) -> dict[str, Any]:
        name = next(cls.__name__ for cls in type(self).__mro__ if cls.__module__.startswith("hf_tokembed."))
        # A subclass goes by its own name only if AutoTokenizer knows it.
        subclass = type(self).__name__
        registered = subclass != name and tokenizer_class(subclass) is type(self)
        return {
            # transformers has saved the length, and the chat template in a file of its own.
            **{key: getattr(self, key) for key in SETTINGS if key not in ("model_max_length", "chat_template")},
            FORMAT_KEY: FORMAT_VERSION,
            # transformers leaves these out for a fast tokenizer. Loading checks tokenizer.json against them.
            "added_tokens_decoder": {
                token.id: {"content": token.content, **flags_of(token)} for token in self._spec.added
            },
            "auto_map": {"AutoTokenizer": [f"{SHIM_MODULE}.{name}", None]},
            "tokenizer_class": subclass if registered else SAVED_CLASS_NAMES[name],
            "tokembed_pad_type": self.pad_token_type_id,
            "tokembed_tags": list(self.tag_ids),
            "tokembed_vocab_size": self.vocab_size,
        }
