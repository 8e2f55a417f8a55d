"""A checkpoint's sentence-transformers files, which say how its hidden states become a text's vector.

They lie beside the weights, where transformers leaves them. Our models carry them from loading to saving.
"""

import json
import os
import posixpath
import traceback
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

from huggingface_hub import constants, get_cached_repo_tree, hf_hub_download, snapshot_download, try_to_load_from_cache
from huggingface_hub.errors import (
    CachedRepoTreeNotFoundError,
    HfHubHTTPError,
    HFValidationError,
    LocalEntryNotFoundError,
    RemoteEntryNotFoundError,
)
from transformers import PreTrainedConfig

from hf_tokembed import _compat
from hf_tokembed.saving import hub_options_in

Files = dict[str, bytes]  # by their paths in the checkpoint

MODULES = "modules.json"
MODEL_SETTINGS = "config_sentence_transformers.json"
# Of each of these two, the library reads the first that exists.
TRANSFORMER_SETTINGS = tuple(
    f"sentence_{family}_config.json"
    for family in ("bert", "roberta", "distilbert", "camembert", "albert", "xlm-roberta", "xlnet")
)
WEIGHTS = ("model.safetensors", "pytorch_model.bin")
_MODULE_SETTINGS = ("config.json", "cnn_config.json", "lstm_config.json")
_CARRIED = "tokembed_recipe_files"  # an attribute of the model, so that copies and pickles have it too
# A module that sentence-transformers fails to import. Its name is what that library's error shows.
_UNREAD = "sentence_transformers.(The backbone's own modules were not read: see 'reason' in modules_json)"
# The encoder-decoders that make their decoder's input from `input_ids`.
_SELF_DECODING = ("bart", "bigbird_pegasus", "fsmt", "led", "mbart", "mvp", "plbart")


def runs_decoder(config: PreTrainedConfig) -> bool:
    """Whether sentence-transformers pools the decoder's states of such a model. Of the others it runs the encoder."""
    return config.model_type in _SELF_DECODING


def carry_recipe(model: Any, name: str | os.PathLike[str] | None, options: Mapping[str, Any]) -> None:
    """Have `model` keep the files of the checkpoint that `from_pretrained(name, **options)` reads.

    Weights may load where these cannot be read, and most uses need none. The model then carries a list of modules that
    says so, since without any it would be saved as one that is pooled by the mean.
    """
    try:
        vars(model)[_CARRIED] = _read(os.fspath(name or ""), hub_options_in(options))
    except OSError as error:
        reason = (
            f"{error} If this model has been saved since, put the sentence-transformers files of {name} in its folder, "
            f"or if there are none, delete its {MODULES}."
        )
        vars(model)[_CARRIED] = {MODULES: json.dumps([{"path": "", "type": _UNREAD, "reason": reason}]).encode()}


def share_recipe(model: Any, view: Any) -> None:
    """Have `view`, another model on the same weights, carry what `model` does."""
    if _CARRIED in vars(model):
        vars(view)[_CARRIED] = vars(model)[_CARRIED]


def save_recipe(model: Any, folder: Path) -> None:
    if _library_is_saving():
        return
    for path, contents in vars(model).get(_CARRIED, {}).items():
        (folder / path).parent.mkdir(parents=True, exist_ok=True)
        (folder / path).write_bytes(contents)


def remove_stale_recipe(model: Any, folder: Path) -> None:
    """What an earlier model left in the folder would be applied to the one that has been saved over it."""
    if not _library_is_saving():
        for path in {MODULES, MODEL_SETTINGS, *TRANSFORMER_SETTINGS} - vars(model).get(_CARRIED, {}).keys():
            (folder / path).unlink(missing_ok=True)


def _library_is_saving() -> bool:
    """A SentenceTransformer writes some of its own files before it has its model saved, and ours may be out of date."""
    callers = ((frame.f_globals.get("__name__", ""), frame.f_code.co_name) for frame, _ in traceback.walk_stack(None))
    return any(module.startswith("sentence_transformers.") and function == "save" for module, function in callers)


def recipe_files(model: Any) -> Files:
    """What a model carries, or else the files of its checkpoint, which are read once. Empty if it has no recipe."""
    if _CARRIED not in vars(model):
        name, options = _compat.source_of(model)
        vars(model)[_CARRIED] = _of_any_revision(name, model) if options is None else _read(name, options)
    files = vars(model)[_CARRIED]
    if files and (first := json.loads(files[MODULES])[0])["type"] == _UNREAD:
        raise OSError(first.get("reason"))
    return files


def _of_any_revision(name: str, model: Any) -> Files:
    """A model that was loaded before this package has no note of its revision. It is taken for one that is cached."""
    if not name or os.path.isdir(name):
        files = _read(name, {})
        if name and not (files or Path(name, "config.json").exists()) and any(Path(name).glob(f"**/{MODULES}")):
            raise OSError(f"The model does not record which subfolder of {name} it is from. Load it by that path.")
        return files
    snapshots = Path(constants.HF_HUB_CACHE, f"models--{name.replace('/', '--')}", "snapshots")
    folders = [config.parent for config in snapshots.glob("*/config.json")]
    commits = [each.name for each in folders if any(file.suffix in (".safetensors", ".bin") for file in each.iterdir())]
    first, *others = [_read(name, {"revision": commit}) for commit in commits or ["main"]]
    if any(files != first for files in others) or (not commits and (first or _compat.was_loaded(model))):
        problem = "the cached ones differ in these files" if commits else "its weights are not in the default cache"
        raise OSError(
            f"The model does not record which revision of {name} it is, and {problem}. Import hf_tokembed before you "
            "load it, or load it from the folder that huggingface_hub.snapshot_download gives."
        )
    return first


def _read(name: str, hub_options: dict[str, Any]) -> Files:
    files: Files = {}
    subfolder = hub_options.pop("subfolder", None) or ""

    def read_first(folder: str, *names: str) -> None:
        for path in (posixpath.join(folder, each) for each in names):
            if found := _find(name, posixpath.join(subfolder, path), hub_options):
                files[path] = Path(found).read_bytes()
                return

    if name:
        read_first("", MODULES)
    if not (folders := _module_folders(files.get(MODULES, b"[]"), name)):
        return {}
    read_first("", MODEL_SETTINGS)
    read_first("", *TRANSFORMER_SETTINGS)
    for folder, kind in folders[1:]:
        read_first(folder, *_MODULE_SETTINGS[: 1 if kind == "Normalize" else None])
        if kind not in ("Pooling", "Normalize", "Dropout"):  # Each file that is asked for takes a call to the hub.
            read_first(folder, *WEIGHTS)
    return files


def _find(name: str, path: str, hub_options: dict[str, Any]) -> str | None:
    """None only for a file that is known not to exist. transformers would take a hub that is out of reach for that."""
    if os.path.isdir(name):
        return file if os.path.isfile(file := os.path.join(name, path)) else None
    # Loading the weights has brought the cache's revisions up to date, so what it knows needs no call to the hub.
    where = {key: hub_options.get(key) for key in ("cache_dir", "revision")}
    try:
        if (cached := try_to_load_from_cache(name, path, **where)) is not None:
            return cached if isinstance(cached, str) else None
        with suppress(CachedRepoTreeNotFoundError):
            if all(file.path != path for file in get_cached_repo_tree(name, **where)):
                return None
        return hf_hub_download(name, path, **hub_options)
    except RemoteEntryNotFoundError:
        return None
    except HFValidationError:
        raise OSError(f"There is no folder {name}.") from None
    except LocalEntryNotFoundError as error:
        if not (isinstance(error.__cause__, HfHubHTTPError) and error.__cause__.response.status_code == 404):
            raise OSError(
                f"The hub is out of reach or switched off, and the cache does not say if {name} has a {path}. To fill "
                "the cache, run this once with the hub in reach and without local_files_only."
            ) from error
    # A mirror's 404 does not say if the repository exists, and the cache forgets it. This caches the list of its files.
    snapshot_download(name, allow_patterns="config.json", **hub_options)
    return None


def _module_folders(listing: bytes, name: str) -> list[tuple[str, str]]:
    """Each module's folder, and the name of its class."""
    try:
        folders = [(module["path"], module["type"].rpartition(".")[2]) for module in json.loads(listing)]
        for folder, _ in folders[1:]:
            # Saving writes into it, so it must lie inside the checkpoint, and not where the model's own files do.
            if Path(folder).anchor or ".." in Path(folder).parts or not Path(folder).parts:
                raise ValueError(f"{folder!r} is not a folder inside the checkpoint")
    except (AttributeError, KeyError, TypeError, ValueError) as error:
        raise OSError(f"{MODULES} in {name} does not list sentence-transformers modules: {error}") from error
    return folders
