"""What MODEL names: a tokenizer, the stock tokenizer to compare it with, or weights."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import transformers
from transformers.models.auto.tokenization_auto import get_tokenizer_config

import hf_tokembed
from hf_tokembed.tokenization.character import CharacterTokenizer
from hf_tokembed.tokenization.wordpiece import WordPieceTokenizer

Tokenizer = WordPieceTokenizer | CharacterTokenizer


@contextmanager
def _loading(name: str, what: str) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        if Path(name).exists():
            raise OSError(f"Cannot load {what} from {name}: {error}") from error
        reason = str(error).strip().splitlines()[0]
        raise OSError(
            f"{name!r} is not a folder here, and the hub did not give {what} of that name: {reason}"
        ) from error


def _is_character(name: str) -> bool:
    return get_tokenizer_config(name).get("tokenizer_class") == CharacterTokenizer.__name__


def load_tokenizer(name: str, tags: Sequence[str] = (), bad_tags: str | None = None) -> Tokenizer:
    settings: dict[str, Any] = {"on_bad_tags": bad_tags} if bad_tags else {}
    tokenizer: Tokenizer
    with _loading(name, "a tokenizer"):
        if Path(name).is_file():
            source = "tokenizer_file" if name.lower().endswith(".json") else "vocab_file"
            tokenizer = WordPieceTokenizer(**{source: name}, **settings)
        else:
            kind = CharacterTokenizer if _is_character(name) else WordPieceTokenizer
            tokenizer = kind.from_pretrained(name, **settings)
    if tags:
        tokenizer.add_tags(list(tags))
    return tokenizer


def load_any_tokenizer(name: str, tags: Sequence[str] = (), bad_tags: str | None = None) -> Any:
    """Ours where it can be; else the stock one, as for GPT-2, which knows no tags."""
    try:
        return load_tokenizer(name, tags, bad_tags)
    except ValueError as refusal:
        if tags or Path(name).is_file():
            raise
        try:
            return transformers.AutoTokenizer.from_pretrained(name, trust_remote_code=False)
        except ValueError:
            raise refusal from None


def load_stock_tokenizer(name: str) -> Any:
    """What `AutoTokenizer` gives someone who has not imported this package."""
    if Path(name).is_file():
        raise ValueError(f"AutoTokenizer cannot load the single file {name}. Give a hub name or a saved folder.")
    with _loading(name, "a tokenizer"):
        saved_class = get_tokenizer_config(name).get("tokenizer_class")
        if saved_class in (WordPieceTokenizer.__name__, CharacterTokenizer.__name__):
            return transformers.PreTrainedTokenizerFast.from_pretrained(name)
        return transformers.AutoTokenizer.from_pretrained(name, trust_remote_code=False)


def length_limit(tokenizer: Any) -> int | None:
    return tokenizer.model_max_length if tokenizer.model_max_length < 2**31 else None


def load_config(name: str) -> Any:
    if Path(name).exists() and not (Path(name) / "config.json").is_file():
        raise ValueError(f"{name} has no config.json, so it holds no model. Give a model's folder or hub name.")
    with _loading(name, "a model"):
        return transformers.AutoConfig.from_pretrained(name, trust_remote_code=False)


def load_base_model(name: str) -> Any:
    config = load_config(name)
    with _loading(name, "a model"):
        return transformers.AutoModel.from_pretrained(name, config=config, trust_remote_code=False)


def load_whole_model(name: str) -> Any:
    """With the head it was saved with, which `AutoModel` would drop."""
    [saved_class, *_] = load_config(name).architectures or ["AutoModel"]
    kind = getattr(hf_tokembed, saved_class, None) or getattr(transformers, saved_class, None)
    if kind is None:
        raise ValueError(
            f"{name} holds a {saved_class}, which transformers does not have. Call merge_vocab from Python."
        )
    with _loading(name, "a model"):
        return kind.from_pretrained(name)
