"""What a model takes from a tokenizer, and telling whether the two fit."""

import copy
import json
import os
import warnings
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, NamedTuple

from transformers import AddedToken, PreTrainedTokenizerBase

from hf_tokembed import _compat
from hf_tokembed.grow import listed, table_size, tags_disagree
from hf_tokembed.saving import FORMAT_KEY
from hf_tokembed.spans.names import tag_names
from hf_tokembed.tokenization import door
from hf_tokembed.tokenization.calls.options import boundary_of
from hf_tokembed.tokenization.classes.tokenizer import Tokenizer
from hf_tokembed.tokenization.engine.boundary import Boundary
from hf_tokembed.vocab_files import read_vocab_file

_MOST_SPARE_ROWS = 1024  # Tables are padded to a round size for speed, but seldom by more.
_PIECES_COMPARED = 1000


class Needs(NamedTuple):
    """What a model must have to read a tokenizer's output."""

    rows: int
    tag_ids: dict[str, list[int]]
    special_token_ids: list[int]  # those that stand in texts
    boundary: Boundary
    tag_tokens: bool = True
    segment_column: bool = False

    def settings(self, given: Mapping[str, Any]) -> dict[str, Any]:
        """The config's fields that follow from the tokenizer, under those that were `given`."""
        separator = given.get("sep_token_id", self.boundary.id)
        count = given.get("sep_count", self.boundary.width if separator == self.boundary.id else 1)
        return {
            "tag_ids": self.tag_ids,
            "tag_tokens": self.tag_tokens,
            "special_token_ids": self.special_token_ids,
            "sep_token_id": separator,
            "sep_count": count,
            "segments_from": self.segments_from(separator, count),
            **given,
        }

    def segments_from(self, sep_token_id: int | None, sep_count: int) -> str | None:
        """Where a model that counts by these gets the segments that this tokenizer means."""
        if self.segment_column:
            return "column"
        return "separators" if self.boundary == (sep_token_id, sep_count, True) else None


@contextmanager
def declaring_tags(
    tokenizer: PreTrainedTokenizerBase, names: str | Iterable[str] | None, saved: Sequence[str] = ()
) -> Iterator[Needs]:
    """Yield what the tokenizer needs once it has a checkpoint's `saved` tags and then `names`.

    It gets them only if the block succeeds.
    """
    if not isinstance(tokenizer, PreTrainedTokenizerBase):
        raise TypeError(f"Expected a Hugging Face tokenizer, got {tokenizer!r:.80}. Load one with load_tokenizer().")
    new = tag_names(() if names is None else names)
    yield _declare(copy.deepcopy(tokenizer) if new or saved else tokenizer, saved, new)
    if new or saved:
        _declare(tokenizer, saved, new)


def _declare(tokenizer: Any, saved: Sequence[str], new: Sequence[str]) -> Needs:
    """The one place where a stock tokenizer differs from ours: it can hold tags only as plain added tokens."""
    roles = ("bos", "eos", "unk", "cls", "sep", "mask")
    special_ids = sorted({getattr(tokenizer, f"{role}_token_id") for role in roles} - {None})
    names = [*saved, *new]
    if isinstance(tokenizer, Tokenizer):
        if names:
            tokenizer.add_tags(names)
        modes = tokenizer.tag_tokens, tokenizer.return_segment_ids
        return Needs(len(tokenizer), listed(tokenizer.tag_ids), special_ids, boundary_of(tokenizer), *modes)

    pairs = {name: [f"<{name}>", f"</{name}>"] for name in names}
    tokens = [token for pair in pairs.values() for token in pair]
    if door.refusal(tokenizer) is None:
        # A folder that was saved with such tokens goes on with them.
        if new or not set(tokens) <= tokenizer.get_added_vocab().keys():
            raise ValueError(
                f"{type(tokenizer).__name__} would take the tags {names} as plain added tokens, which change the "
                "tokens around them and lose their closing tags under truncation. Give "
                "hf_tokembed.load_tokenizer(tokenizer) in its place, and tokenize with that."
            )
        boundary = boundary_of(door.admit(tokenizer))
    else:
        for token in set(tokens).intersection(map(str, tokenizer.special_tokens_map.values())):
            raise ValueError(f"{token} is one of the tokenizer's special tokens. Rename the tag.")
        # Not special, so that decoding in a pipeline keeps them; not normalised, so that <PER> stays upper case.
        tokenizer.add_tokens([AddedToken(token, normalized=False) for token in tokens])
        boundary = _boundary_by_count(tokenizer)
    tag_ids = {name: tokenizer.convert_tokens_to_ids(pair) for name, pair in pairs.items()}
    rows = max(tokenizer.get_vocab().values()) + 1  # `len` falls short where the ids have gaps.
    return Needs(rows, tag_ids, special_ids, boundary)


def _boundary_by_count(tokenizer: Any) -> Boundary:
    """For a tokenizer whose template cannot be read. It gives no column, so its ids are all that there is."""
    between = tokenizer.num_special_tokens_to_add(pair=True) - tokenizer.num_special_tokens_to_add()
    if between > 0 and tokenizer.sep_token_id is not None:
        return Boundary(tokenizer.sep_token_id, between, in_template=True)
    ends_texts = between > 0 and getattr(tokenizer, "add_eos_token", True)
    return Boundary(tokenizer.eos_token_id if ends_texts else None, in_template=True)


def check_vocabulary(tokenizer: PreTrainedTokenizerBase, needs: Needs, model: Any, **hub_options: Any) -> None:
    """Refuse another checkpoint's tokenizer. Without a vocabulary beside the weights, only the sizes can tell."""
    checkpoint, rows, pieces = os.fspath(model.name_or_path), table_size(model), tokenizer.vocab_size
    if tokenizer.name_or_path == checkpoint:
        return
    if theirs := _saved_pieces(model, hub_options):
        ours, sample = tokenizer.get_vocab(), theirs[:: len(theirs) // _PIECES_COMPARED + 1]
        # Not all need agree, since people rename unused pieces.
        if 2 * len(moved := [(token, id_) for token, id_ in sample if ours.get(token) != id_]) > len(sample):
            token, id_ = moved[0]
            raise ValueError(
                f"{checkpoint} was trained with another vocabulary: there {token!r} has the id {id_}, and in this "
                f"tokenizer {ours.get(token)}. Use load_tokenizer({checkpoint!r}), and add new tokens to it with "
                "merge_vocab."
            )
        return
    if not set(range(rows, pieces)) <= set(tokenizer.all_special_ids):  # bart-large-cnn has no row for <mask>.
        outcome = (
            "The extra embeddings start at random. merge_vocab(tokenizer, other, model=model) gives new tokens a "
            "better start."
        )
    elif rows - needs.rows > _MOST_SPARE_ROWS:
        outcome = "If not, its ids and its tags' ids stand for other tokens there."
    else:
        return
    warnings.warn(
        f"The tokenizer has {pieces} tokens, but {checkpoint} was trained with {rows}. Is it this checkpoint's "
        f"tokenizer? {outcome}",
        stacklevel=5,
    )


def _saved_pieces(model: Any, hub_options: dict[str, Any]) -> list[tuple[str, int]]:
    for name in ("tokenizer.json", "vocab.txt", "vocab.json"):
        if file := _compat.checkpoint_file(model, name, **hub_options):
            with suppress(ValueError):  # BERTweet's vocab.txt lists counts, and gives no ids.
                vocab = read_vocab_file(file, None)
                return list(vocab.items()) if isinstance(vocab, dict) else [(each, i) for i, each in enumerate(vocab)]
    return []


def check_folders_tags(folder: Path, tag_ids: Mapping[str, Sequence[int]]) -> None:
    """A pipeline pairs the model with the tokenizer in its folder, and no later call sees both.

    A tag that only the tokenizer has is a plain token to the model, as it was in training, and the remedy needs the
    model loaded. So that draws only a warning, and so does a folder of an earlier format, which must open.
    """
    try:
        settings = json.loads((folder / "tokenizer_config.json").read_bytes())
        ids = {token["content"]: int(id_) for id_, token in settings["added_tokens_decoder"].items()}
        found = {name: [ids[f"<{name}>"], ids[f"</{name}>"]] for name in settings["tokembed_tags"]}
        is_earlier = json.loads((folder / "config.json").read_bytes())[FORMAT_KEY] < 3
    except (OSError, ValueError, LookupError, TypeError, AttributeError):
        return  # No tokenizer of ours, or a damaged one, which says so when it is loaded.
    if not (is_earlier or listed(tag_ids).items() <= found.items()):
        raise ValueError(
            f"In {str(folder)!r}, the model's tags are {listed(tag_ids)}, but the tokenizer's are {found}. Save the "
            "tokenizer that the model was built with into that folder."
        )
    if found != listed(tag_ids):
        warnings.warn(f"In {str(folder)!r}: {tags_disagree(tag_ids, found)}", stacklevel=3)
