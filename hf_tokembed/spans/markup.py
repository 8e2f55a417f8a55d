"""`read_tags` and `write_tags`: marked-up text to plain text and spans, and back, with no tokenizer."""

import re
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping
from functools import lru_cache
from typing import Any

from hf_tokembed import _core
from hf_tokembed.errors import RowError, RowTypeError, RowValueError, check_choice
from hf_tokembed.inputs import as_list, without_surrogates
from hf_tokembed.spans.by_row import Span, is_result, spans_in
from hf_tokembed.spans.html_xml import read_html, read_xml
from hf_tokembed.spans.names import ON_BAD_TAGS, as_tag_name, names_in, tag_names

_KINDS = ("inline", "html", "xml")
_engine = lru_cache(maxsize=256)(_core.Engine.of_tags)


def read_tags(
    text: Any, names: str | Iterable[str] | None = None, *, markup: str = "inline", on_bad_tags: str = "error"
) -> tuple[Any, Any]:
    """Separate a text from its tags, and return the plain text and a list of (start, end, label) spans.

    An outer span comes before the spans inside it.

    Args:
        text: A string, or a batch of strings. A batch gives a list of texts and a list of their spans.
        names: The names of the tags that become spans. By default, all do.
        markup: With "inline", which is the tokenizers' own syntax, any other tags stay in the text. With "html" or
            "xml", all markup is removed and entities are decoded.
        on_bad_tags: What to do with a tag that is never opened or never closed: "error", "repair" or "keep". It has no
            effect on HTML, which is never refused. In XML it applies to the chosen names, and "keep" acts as "repair".
            Other faults in XML, such as a bare `&` in the text, are always errors.
    """
    read = {"inline": _read_inline, "html": read_html, "xml": read_xml}[check_choice("markup", markup, _KINDS)]
    check_choice("on_bad_tags", on_bad_tags, ON_BAD_TAGS)
    chosen = None if names is None else tuple(tag_names(names))
    texts, spans = [], []
    for row, item in enumerate(_texts(text)):
        try:
            plain, found = read(item, chosen, on_bad_tags)
        except ValueError as error:
            raise (error.at(row) if isinstance(error, RowError) else RowValueError(row, str(error))) from None
        texts.append(plain)
        spans.append(found)
    return (texts[0], spans[0]) if isinstance(text, str) else (texts, spans)


def _texts(text: Any) -> list[str]:
    if is_result(text):
        raise TypeError(f'text is a {type(text).__name__}. Give its column of strings, as in dataset["text"].')
    texts = [text] if isinstance(text, str) else list(as_list(text, "text"))
    for row, item in enumerate(texts):
        if not isinstance(item, str):
            raise RowTypeError(row, f'expected a string, got {item!r:.60}. Replace it with "", or drop the row.')
    return texts


def _read_inline(text: str, names: Any, on_bad_tags: str) -> tuple[str, list[tuple[int, int, str]]]:
    if names is None:
        opened, closed = names_in([text])
        folded = {name.lower() for name in opened}
        names = tuple(sorted(opened | {name for name in closed if name.lower() not in folded}))
    [(plain, spans)] = _engine(names).read_markup([text], on_bad_tags)
    return plain, sorted(((start, end, name) for start, end, _, _, name in spans), key=lambda s: (s[0], -s[1]))


def write_tags(text: Any, spans: Any, *, replace: str | Callable[[dict[str, Any]], str] | None = None) -> Any:
    """Write spans into a text as tags, as in `<PER>Ada</PER>`, or replace them to redact the text.

    `read_tags` gives the text and the spans back. Where it could not, writing the tags is an error. That happens if two
    spans with the same label cross, or if the text already holds a tag with one of the labels.

    Args:
        text: A string, or a batch of strings. A batch gives a list.
        spans: The text's spans, a list of spans for each text of a batch, or a result of `predict_spans`.
        replace: What takes the place of each span's characters. It is a template such as "[{label}]", or a function
            that takes a dict. Both get the span's `start`, `end`, `label` and `text`. Spans that overlap are replaced
            as one, with the label of the longest.
    """
    texts = _texts(text)
    is_table = "row" in spans if isinstance(spans, Mapping) else is_result(spans)  # A row's spans may be a mapping too.
    given = [spans] if isinstance(text, str) and not is_table else spans
    rows = spans_in(texts, "spans", given, labelled=replace is None)
    if replace is None:
        names = {label: as_tag_name(label) for label in sorted({span.label for row in rows for span in row})}
        declared = tuple(tag_names(names.values()))
        rows = [[span._replace(label=names[span.label]) for span in row] for row in rows]
        written = [_tagged(row, *pair, declared) for row, pair in enumerate(zip(texts, rows, strict=True))]
    else:
        stand_in = _replacer(replace)
        written = [_redacted(*pair, stand_in) for pair in zip(texts, rows, strict=True)]
    return written[0] if isinstance(text, str) else written


def _outer_first(spans: list[Span]) -> list[Span]:
    return sorted(spans, key=lambda span: (span.start, -span.end))


def _tagged(row: int, text: str, spans: list[Span], names: tuple[str, ...]) -> str:
    spans = _outer_first(spans)
    # At one position, inner tags close first, and then outer ones open first. An empty span has one edge.
    edges = [(span.start, True, at) for at, span in enumerate(spans)]
    edges += [(span.end, False, -at) for at, span in enumerate(spans) if span.start < span.end]
    pieces, done, unclosed = [], 0, defaultdict(list)
    for position, opens, at in sorted(edges):
        span = spans[abs(at)]
        if opens and span.start < span.end:
            unclosed[span.label].append(span)
        elif not opens and (latest := unclosed[span.label].pop()) != span:
            problem = f"the spans {span} and {latest} cross, so their tags would pair wrongly. Join them, or drop one."
            raise RowValueError(row, problem)
        pieces += [text[done:position], f"<{'/' * (not opens)}{span.label}{'/' * (span.start == span.end)}>"]
        done = position
    written = "".join(pieces) + text[done:]
    if "<" in text and _read_inline(written, names, "repair") != (without_surrogates(text), [s[:3] for s in spans]):
        found = re.search(rf"(?i)</?({'|'.join(map(re.escape, names))})(?![^\s/>]).?", text)
        raise RowValueError(
            row,
            f"its text holds {found[0] if found else '<'!r}, which would be read back as a tag. Rename that label, or "
            "keep its spans beside the text.",
        )
    return written


def _replacer(replace: Any) -> Callable[[dict[str, Any]], str]:
    if callable(replace):
        return replace
    try:
        replace.format_map({"start": 0, "end": 99, "label": "x" * 99, "text": "x" * 99})
    except (AttributeError, LookupError, TypeError, ValueError):
        raise ValueError(
            f"replace is {replace!r:.60}. Give a function, or a string whose fields are {{label}}, {{start}}, {{end}} "
            "or {text}. A brace that is only text is written twice."
        ) from None
    return replace.format_map


def _redacted(text: str, spans: list[Span], replace: Callable[[dict[str, Any]], str]) -> str:
    runs: list[tuple[int, int, Span]] = []  # each stretch of spans that overlap, and the longest of them
    for span in _outer_first([span for span in spans if span.start < span.end]):
        start, end, longest = runs.pop() if runs and span.start < runs[-1][1] else (span.start, span.end, span)
        runs.append((start, max(end, span.end), max(longest, span, key=lambda each: each.end - each.start)))
    pieces, done = [], 0
    for start, end, longest in runs:
        stand_in = replace({"start": start, "end": end, "label": longest.label, "text": text[start:end]})
        if not isinstance(stand_in, str):
            raise TypeError(f"replace gave a {type(stand_in).__name__} for the span {longest}. Return a string.")
        pieces += [text[done:start], stand_in]
        done = end
    return "".join(pieces) + text[done:]
