"""`read_tags`: marked-up text to plain text and spans, with no tokenizer."""

from collections.abc import Iterable
from functools import lru_cache
from typing import Any

from hf_tokembed import _core
from hf_tokembed.errors import RowError, RowTypeError, RowValueError, check_choice
from hf_tokembed.inputs import as_list
from hf_tokembed.spans.html_xml import read_html, read_xml
from hf_tokembed.spans.names import ON_BAD_TAGS, names_in, tag_names

_KINDS = ("inline", "html", "xml")
_engine = lru_cache(maxsize=256)(_core.Engine.of_tags)


def read_tags(
    text: Any, names: str | Iterable[str] | None = None, *, markup: str = "inline", on_bad_tags: str = "error"
) -> tuple[Any, Any]:
    """The text without its markup, and its tags as (start, end, label) spans, outer ones first.

    For a batch it gives a list of texts and a list of their spans. `names=None` takes every tag. `markup` is "inline",
    the tokenizers' own syntax, in which other tags stay as text; or "html" or "xml", in which all markup goes.

    `on_bad_tags` has no effect on HTML, which is never refused. In XML it applies to the chosen names, and "keep" acts
    as "repair". Other malformed XML, such as a bare `&` in the text, is always an error.
    """
    read = {"inline": _read_inline, "html": read_html, "xml": read_xml}[check_choice("markup", markup, _KINDS)]
    check_choice("on_bad_tags", on_bad_tags, ON_BAD_TAGS)
    chosen = None if names is None else tuple(tag_names(names))
    texts, spans = [], []
    for row, item in enumerate([text] if isinstance(text, str) else as_list(text, "text")):
        if not isinstance(item, str):
            raise RowTypeError(row, f'expected a string, got {item!r:.60}. Replace it with "", or drop the row.')
        try:
            plain, found = read(item, chosen, on_bad_tags)
        except ValueError as error:
            raise (error.at(row) if isinstance(error, RowError) else RowValueError(row, str(error))) from None
        texts.append(plain)
        spans.append(found)
    return (texts[0], spans[0]) if isinstance(text, str) else (texts, spans)


def _read_inline(text: str, names: Any, on_bad_tags: str) -> tuple[str, list[tuple[int, int, str]]]:
    if names is None:
        opened, closed = names_in([text])
        folded = {name.lower() for name in opened}
        names = tuple(sorted(opened | {name for name in closed if name.lower() not in folded}))
    [(plain, spans)] = _engine(names).read_markup([text], on_bad_tags)
    return plain, sorted(((start, end, name) for start, end, _, _, name in spans), key=lambda s: (s[0], -s[1]))
