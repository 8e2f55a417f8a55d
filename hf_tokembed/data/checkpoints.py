"""What the files beside a plain model's weights say of it: its tags, and a sentence-transformers recipe."""

import functools
import json
import posixpath
import warnings
import weakref
from typing import Any

from hf_tokembed._compat import checkpoint_file

# sentence-transformers' poolings, by our names.
MODES = {"mean": "mean", "max": "max", "cls": "first", "lasttoken": "last", "mean_sqrt_len_tokens": "root"}
# Older folders have a switch for each pooling.
_SWITCHES = {
    "cls_token": "cls",
    "max_tokens": "max",
    "mean_tokens": "mean",
    "mean_sqrt_len_tokens": "mean_sqrt_len_tokens",
    "weightedmean_tokens": "weightedmean",
    "lasttoken": "lasttoken",
}
_warned: set[str] = set()
# Each model's files are read once, since asking the hub for one takes longer than embedding a query.
_files: weakref.WeakKeyDictionary[Any, dict[str, Any]] = weakref.WeakKeyDictionary()


def saved_tags(model: Any) -> list[str] | None:
    """The tags of the tokenizer in the model's folder. In format 1, a stock model has no other record."""
    return _read(model, "tokenizer_config.json").get("tokembed_tags")


def warn_of_other_recipe(
    model: Any, pooling: str, normalize: bool, prompt: str | None, long_text: str | None, max_length: int
) -> None:
    """Once for a checkpoint. Whoever gave a prompt or asked for windows has made that choice."""
    name = str(model.name_or_path)
    if not name or name in _warned:
        return
    read = functools.partial(_read, model)
    steps = []
    try:
        modules = read("modules.json")
        if not modules:
            return
        settings = read("config_sentence_transformers.json")
        if prompt is None and (own := settings.get("prompts", {}).get(settings.get("default_prompt_name"))):
            steps.append(f"puts {own!r:.60} before each text")
        limit = read("sentence_bert_config.json").get("max_seq_length")
        if long_text is None or (long_text == "truncate" and limit not in (None, max_length)):
            steps.append(f"cuts texts at {limit} tokens" if limit else "cuts long texts")
        for module in modules[1:]:
            kind = module["type"].rpartition(".")[2]
            if kind == "Pooling":
                steps += _pooling_steps(read(posixpath.join(module["path"], "config.json")), pooling, prompt)
            elif kind != "Normalize":
                steps.append(f"has a {kind} module")
            elif not normalize:
                steps.append("normalises")
    except (AttributeError, KeyError, TypeError):  # files of these names that are not that library's
        return
    if steps:
        _warned.add(name)
        warnings.warn(
            f"{name} is a sentence-transformers checkpoint, and these vectors are not its own: it {', '.join(steps)}. "
            "To get those, give embed a SentenceTransformer, or the command --sentence-transformer.",
            stacklevel=2,
        )


def _pooling_steps(settings: dict[str, Any], pooling: str, prompt: str | None) -> list[str]:
    modes = settings.get("pooling_mode") or [
        mode for key, mode in _SWITCHES.items() if settings.get(f"pooling_mode_{key}")
    ]
    modes = [modes] if isinstance(modes, str) else modes or ["mean"]
    steps = [] if list(map(MODES.get, modes)) == [pooling] else [f"pools by {' and '.join(modes)}"]
    return steps + ["leaves the prompt out of the pooling"] * bool(prompt and not settings.get("include_prompt", True))


def _read(model: Any, file: str) -> Any:
    files = _files.setdefault(model, {})
    if file not in files:
        path = checkpoint_file(model, file)
        try:
            files[file] = json.loads(path.read_bytes()) if path else {}
        except (OSError, ValueError):
            files[file] = {}
    return files[file]
