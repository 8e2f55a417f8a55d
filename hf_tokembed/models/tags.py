"""Declaring tags on any Hugging Face tokenizer, ours or stock, and telling whether it fits a model."""

import json
import warnings
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

from transformers import AddedToken, PreTrainedTokenizerBase

_MOST_SPARE_ROWS = 1024  # Tables are padded to a round size for speed, but seldom by more.


def check_tokenizer(tokenizer: object) -> None:
    if not isinstance(tokenizer, PreTrainedTokenizerBase):
        raise TypeError(f"Expected a Hugging Face tokenizer, got {tokenizer!r:.80}. Load one with from_pretrained().")


def tag_names(argument: str, names: Iterable[str] | None) -> list[str]:
    """`names` as a list, refusing what is usually a slip: a bare string, or a name with its brackets."""
    if isinstance(names, str):
        raise TypeError(f"{argument} must be a list of names: write {argument}=[{names!r}].")
    listed = list(() if names is None else names)
    for name in listed:
        if not isinstance(name, str) or not name or any(c in "<>/" or c.isspace() for c in name):
            raise ValueError(f'{argument} holds {name!r}, which is not a tag name. Write "PER" for <PER> and </PER>.')
    return listed


def declare_tags(tokenizer: Any, names: Iterable[str] | None) -> dict[str, list[int]]:
    """Add `names` to the tokenizer, and return the opener and closer ids of all the tags it is known to have."""
    check_tokenizer(tokenizer)
    names = tag_names("tags", names)
    if hasattr(tokenizer, "add_tags"):
        if names:
            tokenizer.add_tags(names)
        return tags_of(tokenizer, names)
    tokens = [token for name in names for token in (f"<{name}>", f"</{name}>")]
    for token in tokens:
        if token in tokenizer.special_tokens_map.values():
            raise ValueError(f"{token} is one of the tokenizer's special tokens. Rename the tag.")
    # Not special, so that decoding in a pipeline keeps them; not normalised, so that <PER> stays upper case.
    tokenizer.add_tokens([AddedToken(token, normalized=False) for token in tokens])
    return tags_of(tokenizer, names)


def rows_needed(tokenizer: Any) -> int:
    """The rows a table needs for every id. A stock tokenizer's `len` falls short where its ids have gaps."""
    return len(tokenizer) if hasattr(tokenizer, "add_tags") else max(tokenizer.get_vocab().values()) + 1


def tags_of(tokenizer: Any, names: Iterable[str]) -> dict[str, list[int]]:
    """All the tags of one of our tokenizers. A stock one declares none, so it is asked for the tokens of `names`."""
    if hasattr(tokenizer, "tag_ids"):
        return {name: list(pair) for name, pair in tokenizer.tag_ids.items()}
    return {name: tokenizer.convert_tokens_to_ids([f"<{name}>", f"</{name}>"]) for name in names}


def warn_of_another_vocabulary(tokenizer: Any, rows: int, checkpoint: object) -> None:
    """The sizes are all that a checkpoint's weights tell of its tokenizer."""
    if tokenizer.vocab_size > rows:
        outcome = "The extra rows start at random; merge_vocab(tokenizer, other, model=model) starts new pieces better."
    elif rows - rows_needed(tokenizer) > _MOST_SPARE_ROWS:
        outcome = "If not, its ids and its tags' ids stand for other tokens there."
    else:
        return
    warnings.warn(
        f"The tokenizer has {tokenizer.vocab_size} pieces, but {checkpoint} was trained with {rows}. "
        f"Is it this checkpoint's tokenizer? {outcome}",
        stacklevel=3,
    )


def warn_of_other_tags(folder: Path, tag_ids: Mapping[str, Sequence[int]]) -> None:
    """A pipeline pairs the model with the tokenizer in its folder, and no later call sees both.

    Not an error, because the remedy needs the model loaded.
    """
    try:
        settings = json.loads((folder / "tokenizer_config.json").read_bytes())
        ids = {token["content"]: int(id_) for id_, token in settings["added_tokens_decoder"].items()}
        found = {name: [ids[f"<{name}>"], ids[f"</{name}>"]] for name in settings["tokembed_tags"]}
    except (OSError, ValueError, LookupError, TypeError, AttributeError):
        return  # No tokenizer of ours, or a damaged one, which says so when it is loaded.
    if found != (expected := {name: list(pair) for name, pair in tag_ids.items()}):
        warnings.warn(f"In {str(folder)!r}: {tags_disagree(expected, found)}", stacklevel=3)


def tags_disagree(model_tags: object, tokenizer_tags: object) -> str:
    return (
        f"The model's tags are {model_tags}, but the tokenizer's are {tokenizer_tags}. Use the tokenizer that the "
        "model was built with, or give the model new tags with tokenizer.add_tags(names, model=model)."
    )
