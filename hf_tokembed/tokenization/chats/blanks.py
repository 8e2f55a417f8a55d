"""A stand-in for a message's text, which a template can join, trim and write, but cannot look at.

What a template writes with blanks, it writes with any texts in their place, unless those hold one of its keywords.
"""

from typing import Any, NoReturn, Self

from hf_tokembed.tokenization.chats.marks import as_piece

FILLER = "x"  # stands for all that is inside a text's outer whitespace


class Looked(BaseException):
    """The template asked what depends on the text. Jinja would swallow an `Exception` in places."""


class Blank:
    """Each operation gives what it would on the text, or raises. The sandbox hides names that start with `_`."""

    def __init__(self, marked: str, keywords: frozenset[str]) -> None:
        self._marked, self._keywords = marked, keywords

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        return str  # for `isinstance`, so that each filter and test takes the way that it takes for a string

    def _look(self, *_: Any) -> NoReturn:
        raise Looked

    __getattr__ = __getitem__ = __len__ = __eq__ = __hash__ = __repr__ = __float__ = _look

    def __bool__(self) -> bool:
        return True

    def __add__(self, other: Any) -> "Blank":
        return Blank(self._marked + self._string(shown(other)), self._keywords)

    def __radd__(self, other: Any) -> "Blank":
        return Blank(self._string(other) + self._marked, self._keywords)

    def strip(self, spaces: Any = None, /) -> "Blank":
        return self.lstrip(spaces).rstrip(spaces)

    def lstrip(self, spaces: Any = None, /) -> "Blank":
        return Blank(self._marked.lstrip(self._spaces(spaces)), self._keywords)

    def rstrip(self, spaces: Any = None, /) -> "Blank":
        return Blank(self._marked.rstrip(self._spaces(spaces)), self._keywords)

    def __contains__(self, keyword: Any, /) -> bool:
        """No text has a keyword, but one that is joined to more than whitespace could complete one."""
        is_alone = len(self._marked.strip()) == len(as_piece(FILLER, 0))
        return False if is_alone and self._string(keyword).strip() in self._keywords else self._look()

    startswith = endswith = __contains__

    def replace(self, keyword: Any, new: Any, /) -> Self:
        self._string(new)
        return self._look() if keyword in self else self

    def split(self, keyword: Any, /) -> list[Self]:
        return self._look() if keyword in self else [self]

    def _string(self, value: Any) -> str:
        return value if type(value) is str else self._look()  # `Markup`, for one, would escape the text

    def _spaces(self, spaces: Any) -> str | None:
        return spaces if spaces is None or self._string(spaces).isspace() else self._look()


def shown(value: Any) -> Any:
    """For output that does not return to the template."""
    return value._marked if type(value) is Blank else value


def is_same(one: Any, other: Any) -> bool:
    """Jinja's `sameas`, which asks nothing of a blank. Whether two texts are one object differs between chats."""
    if Blank in (type(one), type(other)):
        raise Looked
    return one is other
