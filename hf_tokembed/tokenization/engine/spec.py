"""Everything that decides a tokenizer's output, as immutable data. The core reads these fields by name."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from functools import cached_property
from operator import attrgetter
from typing import ClassVar, NamedTuple

from hf_tokembed.inputs import SURROGATE
from hf_tokembed.vocab import Vocab
from hf_tokembed.vocab_files import ID_LIMIT


class Added(NamedTuple):
    """A token that is cut out of the text before the rest is split."""

    content: str
    id: int = -1
    single_word: bool = False
    lstrip: bool = False
    rstrip: bool = False
    normalized: bool = False
    special: bool = False


class Tag(NamedTuple):
    name: str
    opener: int
    closer: int


class Slot(NamedTuple):
    """One part of a row: a text, or else (`is_second` None) a special token."""

    is_second: bool | None
    type: int = 0
    id: int = 0
    token: str = ""
    # The type id of a text's later windows, with and without special tokens. Stock ignores its template there.
    overflow_type: int = 0
    bare_overflow_type: int = 0


def text_slot(is_second: bool, type: int) -> Slot:
    return Slot(is_second, type, overflow_type=int(is_second), bare_overflow_type=int(is_second))


@dataclass(frozen=True)
class Template:
    single: tuple[Slot, ...] = (text_slot(False, 0),)
    pair: tuple[Slot, ...] = (text_slot(False, 0), text_slot(True, 1))
    is_roberta: bool = False
    trim_offsets: bool = False
    keep_first_space: bool = False

    @classmethod
    def bert(cls, first: Slot | None, separator: Slot | None) -> "Template":
        """[CLS] A [SEP] B [SEP], leaving out a token that is None."""
        single = _present(first, text_slot(False, 0), separator)
        return cls(single, single + _present(text_slot(True, 1), separator and separator._replace(type=1)))

    @classmethod
    def roberta(cls, first: Slot, separator: Slot, trim_offsets: bool, keep_first_space: bool) -> "Template":
        single = (first, text_slot(False, 0), separator)
        pair = (*single, separator, Slot(True, bare_overflow_type=1), separator)
        return cls(single, pair, True, trim_offsets, keep_first_space)

    @classmethod
    def framed(cls, begin: Slot | None, end: Slot | None, separator: Slot | None = None) -> "Template":
        """BOS A EOS. A pair is two of those, or BOS A SEP B EOS where there is a separator."""
        single = _present(begin, text_slot(False, 0), end)
        head = _present(begin, text_slot(False, 0), separator) if separator else single
        tail = _present(None if separator else begin, text_slot(True, 1), end)
        return cls(single, head + tuple(slot._replace(type=1) for slot in tail))


def _present(*slots: Slot | None) -> tuple[Slot, ...]:
    return tuple(slot for slot in slots if slot is not None)


@dataclass(frozen=True)
class WordPieceModel:
    clean_text: bool = True
    pad_chinese: bool = True
    strip_accents: bool | None = None
    lower_case: bool = True
    prefix: str = "##"
    max_word_length: int = 100
    unknown: str = "[UNK]"
    lowers_first: bool = False  # `lower_case` comes before the other steps, which changes only some offsets

    @property
    def strips_accents(self) -> bool:
        return self.lower_case if self.strip_accents is None else self.strip_accents


@dataclass(frozen=True)
class CharacterModel:
    on_unknown: str = "error"
    seed: int = 0
    unknown: str | None = None


@dataclass(frozen=True)
class LibraryModel:
    """A pipeline as the `tokenizers` library saves it. Its model is the spec's `pieces`, and this is the rest."""

    STEPS: ClassVar[tuple[str, ...]] = ("normalizer", "pre_tokenizer", "post_processor", "decoder")
    unknown: ClassVar[None] = None

    steps: str  # as JSON


Model = WordPieceModel | CharacterModel | LibraryModel


class Joining(NamedTuple):
    """How decoding joins tokens. A later token that starts with `prefix` loses it, and takes no separator."""

    separator: str
    prefix: str | None = None
    cleanup: bool = False


@dataclass(frozen=True, eq=False)
class Spec:
    pieces: Vocab
    model: Model
    joining: Joining
    template: Template = Template()
    added: tuple[Added, ...] = ()  # in id order
    tags: tuple[Tag, ...] = ()  # their openers and closers are among `added`
    # Stock goes on treating a token as special after it is added again as an ordinary one.
    once_special: tuple[str, ...] = ()

    @cached_property
    def added_ids(self) -> dict[str, int]:
        return {token.content: token.id for token in self.added}

    @cached_property
    def added_contents(self) -> dict[int, str]:
        return {token.id: token.content for token in self.added}

    @cached_property
    def tag_token_ids(self) -> frozenset[int]:
        return frozenset(id for tag in self.tags for id in (tag.opener, tag.closer))

    @cached_property
    def special_contents(self) -> frozenset[str]:
        return frozenset([*self.once_special, *(token.content for token in self.added if token.special)])

    @property
    def matched_tokens(self) -> list[Added]:
        """The added tokens that the core searches for, a tie's winner first. Tags have a syntax of their own."""
        tags = self.tag_token_ids
        tokens = (token for token in self.added if token.id not in tags)
        return sorted(map(self.as_matched, tokens), key=attrgetter("special"), reverse=True)

    def as_matched(self, token: Added) -> Added:
        return token._replace(special=True) if token.content in self.once_special else token

    @cached_property
    def size(self) -> int:
        return max(self.pieces.size, self.added[-1].id + 1 if self.added else 0)

    @property
    def unknown_id(self) -> int:
        return 0 if self.model.unknown is None else self.id_of(self.model.unknown) or 0

    def id_of(self, token: str) -> int | None:
        found = self.added_ids.get(token)
        return self.pieces.get(token) if found is None else found

    def slot(self, token: str | None) -> Slot | None:
        """The template slot of a special token, if there is one."""
        id = None if token is None else self.id_of(token)
        return None if token is None or id is None else Slot(None, 0, id, token)

    def with_tokens(self, tokens: Iterable[Added]) -> tuple["Spec", int]:
        """Add tokens, or change their flags, and count those that changed anything. A known token keeps its id."""
        by_content = {token.content: token for token in self.added}
        size, count, once_special = self.size, 0, set(self.special_contents)
        for token in tokens:
            if SURROGATE.search(token.content):
                raise ValueError(f"The token {token.content!r} holds half a surrogate pair. Remove or correct it.")
            old = by_content.get(token.content)
            token = token._replace(id=old.id if old else self.pieces.get(token.content, size))
            if not token.content or token == old:
                continue
            if token.id >= ID_LIMIT:
                raise ValueError(f"There is no id left for {token.content!r}: ids end at {ID_LIMIT - 1}.")
            by_content[token.content] = token
            size, count = max(size, token.id + 1), count + 1
            if token.special:
                once_special.add(token.content)
        added = tuple(sorted(by_content.values(), key=lambda token: token.id))
        demoted = tuple(sorted(content for content in once_special if not by_content[content].special))
        return replace(self, added=added, once_special=demoted), count

    def with_pieces(self, pieces: Vocab) -> "Spec":
        """Swap the pieces. Added tokens below the highest join them, or stock would renumber those on load."""
        below = {t.content: t.id for t in self.added if t.id < pieces.size and t.content not in pieces}
        return replace(self, pieces=Vocab({**dict(pieces.items()), **below}) if below else pieces)
