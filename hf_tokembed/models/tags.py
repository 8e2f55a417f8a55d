"""What a model takes from a tokenizer, ours or stock, and telling whether the two fit."""

import copy
import json
import warnings
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple, cast

from transformers import AddedToken, PreTrainedTokenizerBase

from hf_tokembed.tokenization.tags import tag_names
from hf_tokembed.tokenization.tokenizer import Tokenizer

_MOST_SPARE_ROWS = 1024  # Tables are padded to a round size for speed, but seldom by more.


class Needs(NamedTuple):
    """What a model must have to read a tokenizer's output."""

    rows: int
    tag_ids: dict[str, list[int]]
    tag_tokens: bool


@contextmanager
def declaring_tags(tokenizer: PreTrainedTokenizerBase, names: str | Iterable[str] | None) -> Iterator[Needs]:
    """Yield what the tokenizer needs once it has the tags `names`. It gets them only if the block succeeds."""
    if not isinstance(tokenizer, PreTrainedTokenizerBase):
        raise TypeError(f"Expected a Hugging Face tokenizer, got {tokenizer!r:.80}. Load one with from_pretrained().")
    declare: Callable[..., Needs] = _declare_on_ours if isinstance(tokenizer, Tokenizer) else _declare_on_stock
    listed = tag_names(() if names is None else names)
    yield declare(copy.deepcopy(tokenizer) if listed else tokenizer, listed)
    if listed:
        declare(tokenizer, listed)


def _declare_on_ours(tokenizer: Tokenizer, names: list[str]) -> Needs:
    if names:
        tokenizer.add_tags(names)
    return Needs(len(tokenizer), tags_of(tokenizer, names), tokenizer.tag_tokens)


def _declare_on_stock(tokenizer: PreTrainedTokenizerBase, names: list[str]) -> Needs:
    tokens = [token for name in names for token in (f"<{name}>", f"</{name}>")]
    for token in tokens:
        if token in tokenizer.special_tokens_map.values():
            raise ValueError(f"{token} is one of the tokenizer's special tokens. Rename the tag.")
    # Not special, so that decoding in a pipeline keeps them; not normalised, so that <PER> stays upper case.
    tokenizer.add_tokens([AddedToken(token, normalized=False) for token in tokens])
    # `len` falls short where the ids have gaps.
    return Needs(max(tokenizer.get_vocab().values()) + 1, tags_of(tokenizer, names), tag_tokens=True)


def tags_of(tokenizer: PreTrainedTokenizerBase, names: Iterable[str]) -> dict[str, list[int]]:
    """All the tags of one of our tokenizers. A stock one declares none, so it is asked for the tokens of `names`."""
    if isinstance(tokenizer, Tokenizer):
        return {name: list(pair) for name, pair in tokenizer.tag_ids.items()}
    return {name: cast(list[int], tokenizer.convert_tokens_to_ids([f"<{name}>", f"</{name}>"])) for name in names}


def warn_of_another_vocabulary(tokenizer: PreTrainedTokenizerBase, needs: Needs, rows: int, checkpoint: object) -> None:
    """The sizes are all that a checkpoint's weights tell of its tokenizer."""
    pieces = tokenizer.vocab_size
    if not set(range(rows, pieces)) <= set(tokenizer.all_special_ids):  # bart-large-cnn has no row for <mask>.
        outcome = "The extra rows start at random; merge_vocab(tokenizer, other, model=model) starts new pieces better."
    elif rows - needs.rows > _MOST_SPARE_ROWS:
        outcome = "If not, its ids and its tags' ids stand for other tokens there."
    else:
        return
    warnings.warn(
        f"The tokenizer has {pieces} pieces, but {checkpoint} was trained with {rows}. "
        f"Is it this checkpoint's tokenizer? {outcome}",
        stacklevel=5,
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
