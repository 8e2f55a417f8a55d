"""An immutable mapping between tokens and ids."""

import operator
import os
from collections.abc import ItemsView, Iterable, Iterator, KeysView, Mapping, Set, ValuesView
from itertools import pairwise
from numbers import Integral
from typing import Any

from hf_tokembed.vocab_files import ID_LIMIT, read_vocab_file


class Vocab(Mapping[str, int]):
    """A read-only mapping from tokens to ids, which is iterated in the order of the ids.

    Build it from a mapping, or from a list of tokens in the order of their ids. The ids may have gaps, but no two
    tokens may share one. A token that is listed twice takes its last position and leaves a gap at the earlier one, as
    it does when transformers reads a `vocab.txt`.
    """

    __slots__ = ("_ids", "_tokens")

    def __init__(self, tokens: Mapping[str, int] | Iterable[str] = ()) -> None:
        self._ids: dict[str, int] = tokens._ids if isinstance(tokens, Vocab) else _in_id_order(_as_dict(tokens))
        # The reverse map is built on first use, since encoding never needs it.
        self._tokens: list[str] | dict[int, str] | None = None

    @classmethod
    def from_file(cls, path: str | os.PathLike[str], *, format: str | None = None) -> "Vocab":
        """Read a vocabulary from a text file, a `vocab.json` or a `tokenizer.json`.

        `format` is "lines" for a token on each line, "ids" for `token<TAB>id`, "scores" for `token<TAB>score`, or
        "json". If you leave it out, the contents decide. If they cannot, the error asks for it. A second column is
        taken for ids if it holds each number from 0 to n - 1 and does not simply count down. It is taken for scores if
        a value is negative or fractional, or if the values fall and some are equal.

        With "lines" and "scores", a token's id is its line number, counted from 0, and a repeated token takes its last
        line. With "lines", a line of whitespace is a token, and a blank line is the empty token. Spaces and tabs after
        a token are dropped, unless the file also lists that token without them.
        """
        tokens = read_vocab_file(path, format)
        try:
            return cls(tokens)
        except (TypeError, ValueError) as error:
            raise ValueError(f"{os.fspath(path)}: {error}") from None

    @property
    def size(self) -> int:
        """The number of rows that an embedding table needs, which is the highest id plus 1. `len` counts the tokens."""
        return next(reversed(self._ids.values()), -1) + 1

    def token(self, id: int) -> str | None:
        """The token with this id, or None in a gap or outside the vocabulary."""
        if self._tokens is None:
            has_gaps = len(self) < self.size
            self._tokens = {index: token for token, index in self.items()} if has_gaps else list(self._ids)
        id = operator.index(id)
        if isinstance(self._tokens, dict):
            return self._tokens.get(id)
        return self._tokens[id] if 0 <= id < len(self._tokens) else None

    def merge(self, other: Mapping[str, int] | Iterable[str]) -> "Vocab":
        """Return a vocabulary that keeps these ids, and gives the next ones to the new tokens of `other`, in order."""
        unseen = (token for token in Vocab(other) if token not in self._ids)
        return Vocab(self._ids | {token: index for index, token in enumerate(unseen, self.size)})

    def __getitem__(self, token: str) -> int:
        return self._ids[token]

    def __iter__(self) -> Iterator[str]:
        return iter(self._ids)

    def __len__(self) -> int:
        return len(self._ids)

    # Mapping's own versions of the next five run Python code for each token.
    def __contains__(self, token: object) -> bool:
        return token in self._ids

    def get(self, token: str, default: Any = None) -> Any:
        return self._ids.get(token, default)

    def keys(self) -> KeysView[str]:
        return self._ids.keys()

    def values(self) -> ValuesView[int]:
        return self._ids.values()

    def items(self) -> ItemsView[str, int]:
        return self._ids.items()

    def __reduce__(self) -> tuple[Any, ...]:
        # Without the reverse map, so that a pickle, and so a datasets fingerprint, does not change with use.
        return type(self), (self._ids,)

    def __repr__(self) -> str:
        return f"Vocab({len(self)} tokens, size {self.size})"


def _as_dict(tokens: Mapping[str, int] | Iterable[str]) -> dict[str, int]:
    if isinstance(tokens, Mapping):
        return dict(tokens)
    if isinstance(tokens, str | bytes | os.PathLike):
        raise TypeError(f"Got {tokens!r:.80} in place of a list of tokens. To read a file, use Vocab.from_file.")
    if isinstance(tokens, Set) and not isinstance(tokens, KeysView):
        raise TypeError("A set has no fixed order, so its tokens would get other ids each run. Pass sorted(tokens).")
    # Iterating a table would give its column names.
    if not isinstance(tokens, Iterable) or hasattr(tokens, "columns"):
        raise TypeError(f"A vocabulary is a mapping of tokens to ids or a list of tokens, not {tokens!r:.80}.")
    listed = tokens.to_pylist() if hasattr(tokens, "to_pylist") else list(tokens)
    try:
        return dict(zip(listed, range(len(listed)), strict=True))
    except TypeError:
        for index, token in enumerate(listed):
            _check_token(token, index)
        raise


def _in_id_order(ids: dict[str, int]) -> dict[str, int]:
    """Check every entry and sort by id. Each test runs in bulk, and only a failed one walks the entries."""
    if not _are_plain(ids):
        ids = dict(_plain_entry(token, index) for token, index in ids.items())
    values = list(ids.values())
    if not all(map(operator.lt, values, values[1:])):
        entries = sorted(ids.items(), key=operator.itemgetter(1))
        if len(set(values)) < len(values):
            (first, index), (second, _) = next(pair for pair in pairwise(entries) if pair[0][1] == pair[1][1])
            raise ValueError(f"Tokens {first!r} and {second!r} share id {index}. Give each token its own id.")
        ids = dict(entries)
    for token in (next(iter(ids)), next(reversed(ids))) if ids else ():
        if not 0 <= ids[token] < ID_LIMIT:
            raise ValueError(f"Token {token!r} has id {ids[token]}. Use ids from 0 to {ID_LIMIT - 1}.")
    return ids


def _are_plain(ids: dict[str, int]) -> bool:
    if set(map(type, ids)) - {str} or set(map(type, ids.values())) - {int}:
        return False
    try:
        "".join(ids).encode()
    except UnicodeEncodeError:
        return False
    return True


def _plain_entry(token: Any, index: Any) -> tuple[str, int]:
    """Turn NumPy's strings and integers into Python's, and refuse anything else."""
    _check_token(token, index)
    if isinstance(index, bool) or not isinstance(index, Integral):
        raise TypeError(f"Token {token!r} has id {index!r:.80}, which is not an integer. Map each token to its id.")
    return str(token), int(index)


def _check_token(token: object, index: object) -> None:
    if not isinstance(token, str):
        raise TypeError(f"The token with id {index!r:.80} is {token!r:.80}. Tokens must be strings.")
    try:
        token.encode()
    except UnicodeEncodeError:
        raise ValueError(f"Token {token!r} (id {index!r}) holds half a surrogate pair. Remove or correct it.") from None
