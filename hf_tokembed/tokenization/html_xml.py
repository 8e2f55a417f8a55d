"""HTML and XML to plain text and spans. The standard library's parsers find the tags; this places them in the text."""

import re
from collections import defaultdict
from collections.abc import Callable, Collection
from dataclasses import dataclass
from html import unescape
from html.entities import html5
from html.parser import HTMLParser
from itertools import dropwhile
from typing import Any, NoReturn
from xml.parsers import expat

TextAndSpans = tuple[str, list[tuple[int, int, str]]]


def read_html(text: str, names: Collection[str] | None, on_bad_tags: str) -> TextAndSpans:
    """The text of a page or a fragment, and a span for each element in `names`, in the order of their openers."""
    return _HtmlReader(names, on_bad_tags).read(text)


def read_xml(text: str, names: Collection[str] | None, on_bad_tags: str) -> TextAndSpans:
    """The same for an XML document, or for any run of text and elements."""
    return _XmlReader(text, names, on_bad_tags).read()


@dataclass(slots=True)
class _Element:
    number: int
    name: str
    label: str | None
    place: Any  # in the source, as its reader counts
    start: int
    end: int | None = None


class _PlainText:
    """Collects text and elements. As in inline markup, a closer ends the latest open element of its name."""

    def __init__(
        self, names: Collection[str] | None, on_bad_tags: str, gap: str, locate: Callable[[Any], tuple[int, int]]
    ) -> None:
        self.strict = on_bad_tags == "error"
        self.elements: list[_Element] = []
        self.length = 0
        self.gap_due = False
        self._gap = gap
        self._locate = locate
        self._parts: list[str] = []
        self._first_without_text = 0
        self._open: defaultdict[str, list[_Element]] = defaultdict(list)
        self._names = None if names is None else set(names)
        self._spellings: defaultdict[str, list[str]] = defaultdict(list)
        for name in self._names or ():
            self._spellings[name.lower()].append(name)

    def _label(self, name: str) -> str | None:
        if self._names is None or name in self._names:
            return name
        spellings = self._spellings[name.lower()]
        return spellings[0] if len(spellings) == 1 else None

    def latest(self, *names: str) -> int:
        """The number of the last open element with one of these lower-case names, or -1."""
        return max((self._open[name][-1].number for name in names if self._open[name]), default=-1)

    def open(self, name: str, place: Any) -> _Element:
        element = _Element(len(self.elements), name, self._label(name), place, self.length)
        self.elements.append(element)
        self._open[name.lower()].append(element)
        return element

    def close(self, name: str, place: Any = None, hint: str = "") -> None:
        if waiting := self._open[name.lower()]:
            waiting.pop().end = self.length
        elif self.strict and (self._label(name) or self._spellings[name.lower()]):
            self.refuse(place, f"</{name:.60}> closes no open tag{hint}", "Remove it, or pass on_bad_tags='repair'")

    def write(self, text: str) -> None:
        if not text:
            return
        if self.gap_due and self._parts and not self._parts[-1][-1].isspace() and not text[0].isspace():
            self._parts.append(self._gap)
            self.length += 1
            # The gap is not the text of the elements that begin here, so it goes before them.
            for element in dropwhile(lambda fresh: fresh.end is not None, self.elements[self._first_without_text :]):
                element.start = self.length
                element.end = None if element.end is None else self.length
        self._parts.append(text)
        self.length += len(text)
        self._first_without_text = len(self.elements)
        self.gap_due = False

    def finish(self) -> TextAndSpans:
        spans = []
        for element in self.elements:
            if element.label is None:
                continue
            if element.end is None and self.strict:
                self.refuse_unclosed(element.place, f"<{element.name:.60}>")
            spans.append((element.start, self.length if element.end is None else element.end, element.label))
        return "".join(self._parts), spans

    def refuse_unclosed(self, place: Any, opener: str) -> NoReturn:
        self.refuse(place, f"{opener} is never closed", "Close it, or pass on_bad_tags='repair'")

    def refuse(self, place: Any, problem: str, remedy: str) -> NoReturn:
        line, column = self._locate(place)
        raise ValueError(f"At line {line}, column {column + 1}, {problem}. {remedy}.") from None


def _words(names: str) -> tuple[str, ...]:
    return tuple(names.split())


_NOT_TEXT = ("script", "style")
_VOID = _words("area base basefont br col embed frame hr img input keygen link meta param source track wbr")
_BLOCKS = _words(
    "address article aside blockquote body caption center col colgroup dd details dialog dir div dl dt fieldset "
    "figcaption figure footer form h1 h2 h3 h4 h5 h6 head header hgroup hr html legend li main menu nav ol p pre "
    "search section summary table tbody td tfoot th thead tr ul"
)
# Boxes may stand within a paragraph, yet their words do not run into its own.
_BOXES = _words("button datalist optgroup option rp rt select textarea title")
_APART = frozenset((*_BLOCKS, *_BOXES, "br"))
_ROW_GROUPS = _words("caption colgroup tbody tfoot thead")
# The elements whose closer may be left out: the openers that end each, and the elements that shield it from those.
_OPTIONAL_END = {
    "p": (_BLOCKS, _words("button object template")),
    "li": (("li",), _words("ul ol menu dir")),
    **dict.fromkeys(("dt", "dd"), (("dt", "dd"), ("dl",))),
    **dict.fromkeys(("rt", "rp"), (("rt", "rp"), ("ruby",))),
    "option": (_words("option optgroup hr"), ()),
    "optgroup": (("optgroup", "hr"), ()),
    **dict.fromkeys(("td", "th"), (("td", "th", "tr", *_ROW_GROUPS), ("table",))),
    "tr": (("tr", *_ROW_GROUPS), ("table",)),
    **dict.fromkeys(("tbody", "tfoot", "thead"), (_ROW_GROUPS, ("table",))),
    "caption": (("col", "td", "th", "tr", *_ROW_GROUPS), ("table",)),
    "colgroup": (("td", "th", "tr", *_ROW_GROUPS), ("table",)),
    "head": (_BLOCKS, ("noscript", "template")),
    **dict.fromkeys(("body", "html"), ((), ())),
}
_ENDED_BY = {opener: [name for name, (by, _) in _OPTIONAL_END.items() if opener in by] for opener in _APART}
# Closers that end such elements within them. That of <b> or <PER> does not, since it may overlap them.
_CONTAINERS = frozenset((*_BLOCKS, *_BOXES, *_words("noscript object ruby template")))
_OPTIONAL_START = _words("body colgroup head html tbody")


class _HtmlReader(HTMLParser):
    # Python versions differ on which other elements hold no tags.
    CDATA_CONTENT_ELEMENTS = _NOT_TEXT  # type: ignore[misc, assignment, unused-ignore]
    RCDATA_CONTENT_ELEMENTS = ()  # type: ignore[misc, assignment, unused-ignore]

    def __init__(self, names: Collection[str] | None, on_bad_tags: str) -> None:
        super().__init__()
        self._plain = _PlainText(names, on_bad_tags, "\n", lambda line_and_column: line_and_column)
        self._keeps_case = names is not None
        self._optional: list[_Element] = []  # open, and in no need of a closer
        self._dropping: tuple[tuple[int, int], str] | None = None

    def read(self, text: str) -> TextAndSpans:
        self.feed(text.removeprefix("\ufeff").replace("\r\n", "\n").replace("\r", "\n"))
        # close() would show an unfinished tag or comment as text in one Python version, and drop it in another.
        rest = self.rawdata
        if self._plain.strict and self._dropping:
            self._plain.refuse_unclosed(*self._dropping)
        if self._plain.strict and rest.startswith("<") and rest != "<":
            remedy = "Finish it, write a literal < as &lt;, or pass on_bad_tags='repair'"
            self._plain.refuse(self.getpos(), f"the markup {rest[:30]!r} never ends", remedy)
        if not rest.startswith("<!--"):
            self.handle_data(unescape(rest))
        self._end_optional_from(0)
        return self._plain.finish()

    def _end_optional_from(self, number: int) -> None:
        while self._optional and self._optional[-1].number >= number:
            name = self._optional.pop().name
            self._plain.gap_due |= name.lower() in _APART
            self._plain.close(name)

    def handle_starttag(self, tag: str, attrs: Any) -> None:
        plain = self._plain
        if tag in _NOT_TEXT:
            self._dropping = self.getpos(), f"<{tag}>"
            return
        for name in _ENDED_BY.get(tag, ()):
            number = plain.latest(name)
            if number >= 0 and number > plain.latest(*_OPTIONAL_END[name][1]):
                self._end_optional_from(number)
        plain.gap_due |= tag in _APART
        written = (self.get_starttag_text() or "")[1 : len(tag) + 1]
        element = plain.open(written if self._keeps_case and written.lower() == tag else tag, self.getpos())
        if tag in _VOID:
            plain.close(tag)
        elif tag in _OPTIONAL_END:
            self._optional.append(element)

    def handle_endtag(self, tag: str) -> None:
        plain = self._plain
        plain.gap_due |= tag in _APART
        number = plain.latest(tag)
        if tag in _NOT_TEXT:
            self._dropping = None
        elif number >= 0:
            if tag in _CONTAINERS:
                self._end_optional_from(number)
            if tag not in _OPTIONAL_END:
                plain.close(tag)
        elif tag not in _VOID and tag not in _OPTIONAL_START:
            plain.close(tag, self.getpos(), " (a block such as <div> or <ul> ends a paragraph)" if tag == "p" else "")

    def handle_data(self, data: str) -> None:
        if not self._dropping:
            self._plain.write(data)

    def unknown_decl(self, data: str) -> None:
        if data.startswith("CDATA["):
            self.handle_data(data.removeprefix("CDATA["))

    def parse_marked_section(self, i: int, report: Any = True) -> int:
        # HTML takes any other "<![" for a comment, where older Pythons fail an assertion.
        is_text = self.rawdata.startswith("<![CDATA[", i)
        return super().parse_marked_section(i, report) if is_text else self.parse_bogus_comment(i)


# The text is decoded already, so nothing in the declaration applies.
_DECLARATION = re.compile(rb"(?:\xef\xbb\xbf)?(?:\s*+<\?xml\s[^>]*+>)?")
_DOCTYPE = re.compile(rb"(?:\s|<!--.*?-->|<\?.*?\?>)*+<!DOCTYPE", re.DOTALL)
_ROOT = "hf-tokembed-root"  # put around the input, so that a fragment is a document
_MISMATCH = expat.errors.codes[expat.errors.XML_ERROR_TAG_MISMATCH]
_MOST_ENTITIES = 1000  # expat before 2.7 follows a chain of entities on the C stack
_MOST_GROWTH, _ALWAYS_ALLOWED = 10, 100_000
_WRITE_OUT = "Write the text in place of the entity"


class _XmlReader:
    """Places are counted in bytes of the source."""

    def __init__(self, text: str, names: Collection[str] | None, on_bad_tags: str) -> None:
        self._source = text.encode(errors="surrogatepass")
        self._plain = _PlainText(names, on_bad_tags, " ", self._locate)
        self._allowance = _ALWAYS_ALLOWED + _MOST_GROWTH * len(text)
        self._entities = 0
        self._depth = 0
        self._outside: list[str] = []  # text in no element, held until it is known whether it only surrounds a root
        self._just_closed = False
        self._code: list[_Element] = []  # scripts and styles

    def read(self) -> TextAndSpans:
        declaration = _DECLARATION.match(self._source)
        start = declaration.end() if declaration else 0
        body = self._doctype_end(start)
        # A closer that expat cannot pair stops it for good, so a new parser takes over after each.
        while (name_start := self._parse(start, body)) < len(self._source):
            if self._entities:
                problem = "the tags do not nest, which cannot be repaired in a document that declares entities"
                self._plain.refuse(name_start - 2, problem, "Close each tag within the one around it")
            start = body = self._source.index(b">", name_start) + 1
            self._close(self._source[name_start : body - 1].decode().rstrip(), name_start - 2)
        for element in self._code:
            if element.end is None and self._plain.strict:  # whatever the names, since it has swallowed text
                self._plain.refuse_unclosed(element.place, f"<{element.name:.60}>")
        self._write_outside(at_edge=bool(self._plain.elements))
        return self._plain.finish()

    def _doctype_end(self, start: int) -> int:
        if not _DOCTYPE.match(self._source, start):
            return start

        def stop() -> None:
            raise StopIteration(self._place() + 1)

        self._start_parser(start)
        self._parser.EntityDeclHandler = self._count_entity
        self._parser.EndDoctypeDeclHandler = stop
        try:
            self._parser.Parse(self._source[start:], True)
        except StopIteration as end:
            return end.value
        except expat.ExpatError as error:
            self._refuse_malformed(error, "Correct the DOCTYPE, or remove it")
        return start

    def _start_parser(self, shift: int) -> None:
        self._parser = expat.ParserCreate("utf-8")
        self._parser.specified_attributes = True
        # An undeclared entity then goes to its handler. expat itself never opens a file or an address.
        self._parser.UseForeignDTD(True)
        self._shift = shift

    def _parse(self, start: int, body: int) -> int:
        """Read up to the first closer that does not nest, and return the place of its name, or else the end."""
        root = f"<{_ROOT}>".encode()
        self._start_parser(start - len(root))
        parser = self._parser
        parser.StartElementHandler = self._open
        parser.EndElementHandler = self._close
        parser.CharacterDataHandler = self._write
        parser.SkippedEntityHandler = self._write_undeclared
        parser.ExternalEntityRefHandler = self._refuse_external
        try:
            parser.Parse(self._source[start:body] + root)
            # expat copies what it is given, so pieces start small, or many bad tags would take quadratic time.
            size = 1024
            while body < len(self._source):
                parser.Parse(self._source[body : body + size])
                body, size = body + size, size * 2
            parser.Parse(f"</{_ROOT}>", True)
        except expat.ExpatError as error:
            if error.code == _MISMATCH:
                return self._place()
            if "amplification" in str(error):
                self._refuse_growth()
            self._refuse_malformed(error, "Correct it (a literal & is &amp; and < is &lt;), or pass markup='html'")
        return len(self._source)

    def _open(self, name: str, attributes: Any) -> None:
        if name != _ROOT:
            self._spend(len(name) + 2)
            self._write_outside(at_edge=not self._plain.elements)
            self._plain.gap_due |= self._just_closed
            self._depth += 1
            element = self._plain.open(name, self._place())
            if self._in_code():
                element.label = None
                self._code.append(element)

    def _close(self, name: str, place: int | None = None) -> None:
        if name != _ROOT:
            if self._plain.latest(name.lower()) >= 0:
                self._depth -= 1
                self._just_closed = True
            self._plain.close(name, self._place() if place is None else place)

    def _write(self, text: str) -> None:
        self._spend(len(text))
        self._just_closed = False
        if not self._depth:
            self._outside.append(text)
        elif not self._in_code():
            self._plain.write(text)

    def _in_code(self) -> bool:
        # Outside XHTML and SVG, an element called script or style holds text like any other.
        return self._plain.latest(*_NOT_TEXT) > self._plain.latest("html", "svg") >= 0

    def _write_outside(self, at_edge: bool) -> None:
        text = "".join(self._outside)
        self._outside.clear()
        if not (at_edge and text.isspace()):
            self._plain.write(text)

    def _write_undeclared(self, name: str, is_parameter: bool) -> None:
        # The DTDs that documents refer to, which are not fetched, mostly declare HTML's entities.
        if f"{name};" not in html5:
            self._plain.refuse(self._place(), f"the entity &{name:.60}; is not declared in this text", _WRITE_OUT)
        self._write(html5[f"{name};"])

    def _refuse_external(self, context: Any, base: Any, address: str | None, public_id: Any) -> NoReturn:
        self._plain.refuse(self._place(), f"an entity stands for {address!r:.80}, which is never fetched", _WRITE_OUT)

    def _count_entity(self, *declaration: Any) -> None:
        self._entities += 1
        if self._entities > _MOST_ENTITIES:
            self._plain.refuse(self._place(), f"more than {_MOST_ENTITIES:,} entities are declared", _WRITE_OUT)

    def _spend(self, characters: int) -> None:
        self._allowance -= characters
        if self._allowance < 0:
            self._refuse_growth()

    def _refuse_growth(self) -> NoReturn:
        self._plain.refuse(self._place(), f"entities make the text over {_MOST_GROWTH} times as long", _WRITE_OUT)

    def _refuse_malformed(self, error: expat.ExpatError, remedy: str) -> NoReturn:
        self._plain.refuse(self._place(), f"the XML cannot be read: {expat.ErrorString(error.code)}", remedy)

    def _place(self) -> int:
        return self._parser.CurrentByteIndex + self._shift

    def _locate(self, place: int) -> tuple[int, int]:
        lines = re.split(r"\r\n?|\n", self._source[:place].decode("utf-8-sig", errors="replace"))
        return len(lines), len(lines[-1])
