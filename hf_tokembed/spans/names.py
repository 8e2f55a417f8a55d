"""The names of tags: finding them and checking them. Only the core parses and pairs the tags themselves."""

import re
from collections.abc import Iterable, Mapping
from itertools import islice
from typing import Any

from hf_tokembed import _core
from hf_tokembed.inputs import iter_texts

ON_BAD_TAGS = ("error", "repair", "keep")
_NAME = re.compile(r"""[^\s<>/"'=]+""")
_FOUND_NAME = re.compile(rf"(?=[^\W\d]){_NAME.pattern}")  # unless it is declared, `<3` starts no tag


def find_tags(strings: Any) -> list[str]:
    """List the names of the tags that occur in some texts, or among the tokens of a vocabulary or a tokenizer.

    The names are sorted. A name counts only if it is seen both opened and closed, or as an empty tag such as `<X/>`. So
    neither `<unk>` nor `a <b and c> d` gives one. If you need a name that is never closed, such as HTML's `<br>`,
    declare it yourself.
    """
    if hasattr(strings, "get_vocab"):
        specials = set(strings.all_special_tokens)
        strings = [token for token in strings.get_vocab() if token not in specials]
    opened, closed = names_in(iter_texts(list(strings) if isinstance(strings, Mapping) else strings))
    folded = {name.lower() for name in closed}
    return sorted(name for name in opened if name.lower() in folded)


def names_in(texts: Iterable[str]) -> tuple[set[str], set[str]]:
    """The names that open a tag, and those that close one."""
    opened: set[str] = set()
    closed: set[str] = set()
    remaining = iter(texts)
    while batch := list(islice(remaining, 1000)):
        for names, found in zip((opened, closed), _core.markup_names(batch), strict=True):
            names.update(filter(_FOUND_NAME.fullmatch, found))
    return opened, closed


def as_tag_name(label: str) -> str:
    """A tag's name holds no space or slash, so in a label those stand for `_`."""
    return re.sub(r"[\s/]", "_", label)


def tag_names(names: str | Iterable[str]) -> list[str]:
    """Checked names without repeats, in the order in which they get their ids."""
    # A set has no order of its own, and the ids must not change from run to run.
    listed = [names] if isinstance(names, str) else sorted(names) if isinstance(names, set | frozenset) else list(names)
    for name in listed:
        if not isinstance(name, str):
            raise TypeError(f"The tag name {name!r:.60} is not a string. Give names such as 'PER'.")
        if not _NAME.fullmatch(name):
            raise ValueError(
                f"{name!r:.60} cannot name a tag. Give a bare name such as 'PER', without spaces or <>/\"'=. "
                "In char_spans, a label's spaces and slashes stand for _."
            )
    return [str(name) for name in dict.fromkeys(listed)]
