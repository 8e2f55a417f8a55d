"""Tags on the Python side: finding their names, declaring them, and reading their spans back."""

import re
from collections.abc import Iterable, Mapping
from dataclasses import replace
from typing import Any

from hf_tokembed.tokenization.spec import Added, Spec, Tag
from hf_tokembed.tokenization.training import iter_texts

_NAME = r"""[^\s<>/"'=]+"""
# What the core takes for a tag, for names that start as words do. No quantifier gives back, so a failure is quick.
_MARKUP = re.compile(rf"""<(/?)((?=[^\W\d]){_NAME}+)(?:\s(?:[^<>"']|"[^"]*+"|'[^']*+')*+|/)?>""")


def find_tags(strings: Any) -> list[str]:
    """The sorted names of the tags in some texts, or in the tokens of a vocabulary or a tokenizer.

    A name counts once it is seen both opened and closed (`<X/>` is both), so `<unk>` and `a <b and c> d` give none.
    """
    if hasattr(strings, "get_vocab"):
        specials = set(strings.all_special_tokens)
        strings = [token for token in strings.get_vocab() if token not in specials]
    opened, closed = set(), set()
    for text in iter_texts(list(strings) if isinstance(strings, Mapping) else strings):
        for match in _MARKUP.finditer(text):
            if not match[1]:
                opened.add(match[2])
            if match[1] or match[0].endswith("/>"):
                closed.add(match[2].lower())
    return sorted(name for name in opened if name.lower() in closed)


def tag_names(names: str | Iterable[str]) -> list[str]:
    """Checked names without repeats, in the order in which they get their ids."""
    # A set has no order of its own, and the ids must not change from run to run.
    listed = [names] if isinstance(names, str) else sorted(names) if isinstance(names, set | frozenset) else list(names)
    for name in listed:
        if not isinstance(name, str):
            raise TypeError(f"The tag name {name!r:.60} is not a string. Give names such as 'PER'.")
        if not re.fullmatch(_NAME, name):
            raise ValueError(
                f"{name!r:.60} cannot name a tag. Give a bare name such as 'PER', without spaces or <>/\"'=."
            )
    return [str(name) for name in dict.fromkeys(listed)]


def with_tags(spec: Spec, names: str | Iterable[str]) -> Spec:
    declared = {tag.name for tag in spec.tags}
    new = [name for name in tag_names(names) if name not in declared]
    tokens = [token for name in new for token in (f"<{name}>", f"</{name}>")]
    in_template = {slot.token for slot in spec.template.pair}
    for token in tokens:
        if token in in_template or token == spec.model.unknown:
            raise ValueError(f"{token} is one of the tokenizer's own special tokens. Give the tag another name.")
    spec, _ = spec.with_tokens(map(Added, tokens))
    tags = (Tag(name, spec.added_ids[f"<{name}>"], spec.added_ids[f"</{name}>"]) for name in new)
    return replace(spec, tags=(*spec.tags, *tags))


def written_spans(
    text: str, ids: list[int], offsets: list[tuple[int, int]], tags: tuple[Tag, ...]
) -> list[tuple[int, int, str]]:
    """The characters between each opener and its closer, or the end of the text, given the text's tokens."""
    openers = {tag.opener: tag for tag in tags}
    spans: list[tuple[int, int, str]] = []
    waiting: dict[int, list[int]] = {}
    for id, (start, end) in zip(ids, offsets, strict=True):
        if id in openers:
            waiting.setdefault(openers[id].closer, []).append(len(spans))
            spans.append((end, len(text), openers[id].name))
        elif waiting.get(id):
            index = waiting[id].pop()
            spans[index] = (spans[index][0], start, spans[index][2])
    return spans
