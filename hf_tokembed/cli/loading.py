"""What MODEL names: a tokenizer, the stock tokenizer to compare it with, or weights."""

import importlib
import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import transformers
from safetensors import SafetensorError

from hf_tokembed._compat import SAVED_CLASS_NAMES, tokenizer_config
from hf_tokembed.cli.terminal import counted
from hf_tokembed.tokenization import door
from hf_tokembed.tokenization.classes.tokenizer import Tokenizer


@contextmanager
def _loading(name: str, what: str) -> Iterator[None]:
    try:
        yield
    except (OSError, SafetensorError, RuntimeError) as error:
        if Path(name).exists():
            raise OSError(f"Cannot load {what} from {name}: {error}") from error
        reason = str(error).strip().splitlines()[0]
        raise OSError(
            f"{name!r} is not a folder here, and the hub did not give {what} of that name: {reason}"
        ) from error


def load_tokenizer(name: str, tags: Sequence[str] = (), bad_tags: str | None = None) -> Tokenizer:
    with _loading(name, "a tokenizer"):
        return door.load_tokenizer(name, tags=tags or (), **({"on_bad_tags": bad_tags} if bad_tags else {}))


def load_any_tokenizer(name: str, tags: Sequence[str] = (), bad_tags: str | None = None) -> Tokenizer:
    """For commands that need only a text's tokens, which a stock class with rules of its own can give too."""
    if tags:
        return load_tokenizer(name, tags, bad_tags)
    with _loading(name, "a tokenizer"):
        tokenizer = door.admit_folder(name)
    tokenizer.on_bad_tags = bad_tags or tokenizer.on_bad_tags
    return tokenizer


def load_stock_tokenizer(name: str) -> Any:
    """What `AutoTokenizer` gives someone who has not imported this package."""
    if Path(name).is_file():
        raise ValueError(f"AutoTokenizer cannot load the single file {name}. Give a hub name or a saved folder.")
    with _loading(name, "a tokenizer"):
        if tokenizer_config(name).get("tokenizer_class") in SAVED_CLASS_NAMES.values():
            return transformers.PreTrainedTokenizerFast.from_pretrained(name)
        return transformers.AutoTokenizer.from_pretrained(name, trust_remote_code=False)


def length_limit(tokenizer: transformers.PreTrainedTokenizerBase) -> int | None:
    return tokenizer.model_max_length if tokenizer.model_max_length < 2**31 else None


def _load_config(name: str) -> Any:
    if Path(name).exists() and not (Path(name) / "config.json").is_file():
        if (Path(name) / "modules.json").is_file():
            raise ValueError(f"{name} holds only sentence-transformers modules. Run embed with --sentence-transformer.")
        raise ValueError(f"{name} has no config.json, so it holds no model. Give a model's folder or hub name.")
    with _loading(name, "a model"):
        return transformers.AutoConfig.from_pretrained(name, trust_remote_code=False)


def load_embedder(
    name: str, sentence_transformer: bool, tags: Sequence[str], bad_tags: str | None, dtype: str | None
) -> tuple[Any, Tokenizer | None]:
    """The model and the tokenizer for `embed`. Another library's model needs one only to declare tags."""
    if sentence_transformer:
        kind, cache = _optional("sentence_transformers").SentenceTransformer, library_cache()
        with _loading(name, "a model"):
            model = kind(name, device="cpu", trust_remote_code=False, model_kwargs={"dtype": dtype} if dtype else None)
        if model.transformers_model is not None and _model_type(name, cache) is not None:
            # The library does not say what it lacked.
            _load_weights(type(model.transformers_model), name, head=False, cache_dir=cache)
    elif _model_type(name) == "model2vec":
        with _loading(name, "a model"):
            model = _optional("model2vec").StaticModel.from_pretrained(name)
    else:
        _load_config(name)
        model = _load_weights(transformers.AutoModel, name, head=False, dtype=dtype or "auto")
        return model, load_any_tokenizer(name, tags, bad_tags)
    if dtype and getattr(model, "transformers_model", None) is None:
        raise ValueError(f"{name} has no transformer for --model-dtype to apply to. Leave it out.")
    return model, door.load_tokenizer(model.tokenizer, tags=tags) if tags else None


def library_cache() -> str | None:
    """Where sentence-transformers keeps its models, if that is not in the hub's own cache."""
    return os.environ.get("SENTENCE_TRANSFORMERS_HOME")


def _model_type(name: str, cache_dir: str | None = None) -> str | None:
    if Path(name).exists() and not (Path(name) / "config.json").is_file():
        return None
    with _loading(name, "a model"):
        settings = transformers.PreTrainedConfig.get_config_dict(name, cache_dir=cache_dir)[0]
    # Of model2vec's folders, only a distilled model's names its type.
    return settings.get("model_type", "model2vec" if "embedding_dtype" in settings else None)


def _optional(module: str) -> Any:
    try:
        return importlib.import_module(module)
    except ModuleNotFoundError as error:
        package = module.replace("_", "-")
        raise ImportError(f"This model needs {package} ({error}). Install it with: pip install {package}") from None


def load_whole_model(name: str, dtype: str | None = None) -> Any:
    """With the head it was saved with, which `AutoModel` would drop."""
    from hf_tokembed import models  # which loads torch

    [saved_class, *_] = _load_config(name).architectures or ["AutoModel"]
    kind = getattr(models, saved_class, None) or getattr(transformers, saved_class, None)
    if kind is None:
        raise ValueError(
            f"{name} holds a {saved_class}, which transformers does not have. Load it yourself, in Python."
        )
    head = not saved_class.endswith("Model") or saved_class.endswith("HeadModel")
    return _load_weights(kind, name, head=head, dtype=dtype or "auto")


def _load_weights(kind: Any, name: str, *, head: bool, **options: Any) -> Any:
    """transformers draws a missing weight at random. Without a `head`, nothing runs BERT's pooler or a decoder."""
    from hf_tokembed.data.reader import has_decoder  # which loads torch

    with _loading(name, "a model"):
        model, report = kind.from_pretrained(name, output_loading_info=True, trust_remote_code=False, **options)
    unused = set() if head else {"pooler", "decoder"} if has_decoder(model) else {"pooler"}
    if missing := sorted(key for key in report["missing_keys"] if unused.isdisjoint(key.split("."))):
        raise ValueError(
            f"{name} lacks {counted(len(missing), 'weight')} of a {type(model).__name__}, such as {missing[0]}, so its "
            "results would be random. Give a checkpoint that was trained as such a model, or restore its files."
        )
    return model
