"""Declaring tags on any Hugging Face tokenizer, ours or stock, and giving them rows in a model."""

from collections.abc import Iterable
from typing import Any

from transformers import AddedToken, PreTrainedModel, PreTrainedTokenizerBase

from hf_tokembed.grow import grow, table_size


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
        return {name: list(pair) for name, pair in tokenizer.tag_ids.items()}
    pairs = {name: [f"<{name}>", f"</{name}>"] for name in names}
    # Not special, so that decoding in a pipeline keeps them; not normalised, so that <PER> stays upper case.
    tokenizer.add_tokens([AddedToken(token, normalized=False) for pair in pairs.values() for token in pair])
    return {name: tokenizer.convert_tokens_to_ids(pair) for name, pair in pairs.items()}


def rows_needed(tokenizer: Any) -> int:
    """The rows a table needs for every id. A stock tokenizer's `len` falls short where its ids have gaps."""
    return len(tokenizer) if hasattr(tokenizer, "add_tags") else max(tokenizer.get_vocab().values()) + 1


def make_room(model: PreTrainedModel, tokenizer: Any, new_tags: Iterable[list[int]]) -> None:
    """Grow `model` for all the tokenizer's ids, so that each of `new_tags` has rows of its own.

    A tag that is inside the table already keeps its rows, since the checkpoint may have been trained with it. The
    exception is a tag whose opener and closer are all but equal, as the spare rows of a padded table are.
    """
    inside = [pair for pair in new_tags if max(pair) < table_size(model)]
    spare = []
    if inside:
        weight = model.get_input_embeddings().get_parameter("weight").detach()
        spread = weight.var(0).sum().sqrt()
        spare = [pair for pair in inside if (weight[pair[0]] - weight[pair[1]]).norm() < 0.1 * spread]
    grow(model, rows_needed(tokenizer), {id_: [] for pair in spare for id_ in pair})
