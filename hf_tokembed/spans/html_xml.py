"""HTML and XML to plain text and spans. lxml finds the elements; this places them in the text.

The parsers get a target and build no tree, since lxml's tree drops text past a depth limit and after `</html>`.
"""

import re
from collections import defaultdict
from collections.abc import Collection
from dataclasses import dataclass
from html.entities import html5
from itertools import dropwhile
from typing import Any, NoReturn

TextAndSpans = tuple[str, list[tuple[int, int, str]]]


@dataclass(slots=True)
class _Element:
    name: str
    label: str | None
    start: int
    end: int | None = None
    place: int = 0  # in the source, where that is known


class _PlainText:
    """Collects text and elements. Where `gap_due` is set, it keeps the words on either side apart."""

    def __init__(self, names: Collection[str] | None, gap: str) -> None:
        self.elements: list[_Element] = []
        self.length, self.gap_due = 0, False
        self.spellings: defaultdict[str, list[str]] = defaultdict(list)
        self._names, self._gap = None if names is None else set(names), gap
        self._parts: list[str] = []
        self._first_without_text = 0
        for name in self._names or ():
            self.spellings[name.lower()].append(name)

    def label(self, name: str) -> str | None:
        if self._names is None or name in self._names:
            return name
        spellings = self.spellings[name.lower()]
        return spellings[0] if len(spellings) == 1 else None

    def open(self, name: str) -> _Element:
        self.elements.append(_Element(name, self.label(name), self.length))
        return self.elements[-1]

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
        self._first_without_text, self.gap_due = len(self.elements), False

    def result(self) -> TextAndSpans:
        spans = [(e.start, self.length if e.end is None else e.end, e.label) for e in self.elements if e.label]
        return "".join(self._parts), spans


def _normalized(text: str) -> str:
    return text.removeprefix("\ufeff").replace("\r\n", "\n").replace("\r", "\n")


def _words(names: str) -> frozenset[str]:
    return frozenset(names.split())


_CODE = _words("script style")
_NOT_SHOWN = _CODE | _words("iframe noembed noframes")  # what these hold is raw markup
_BLOCKS = _words(
    "address article aside blockquote body caption center col colgroup dd details dialog dir div dl dt fieldset "
    "figcaption figure footer form h1 h2 h3 h4 h5 h6 head header hgroup hr html legend li main menu nav ol p pre "
    "search section summary table tbody td tfoot th thead tr ul"
)
_APART = _BLOCKS | _words("br button datalist optgroup option rp rt select textarea title")
# libxml2 nests elements as HTML 4 did. Since then these have no content, and these end at one of their siblings.
_VOID = _words("embed keygen source track wbr")
_ENDED_BY = {"p": _BLOCKS, "optgroup": _words("optgroup hr")} | {
    name: group for group in (_words("dd dt"), _words("rb rp rt")) for name in group
}
_BREAK = "\ufdd0"  # a code point that Unicode keeps for a program's own use


def read_html(text: str, names: Collection[str] | None, on_bad_tags: str) -> TextAndSpans:
    """The text of a page or a fragment, and a span for each element in `names`, in the order of their openers.

    `on_bad_tags` has no effect, since HTML gives any markup a meaning.
    """
    from lxml import etree  # which the tokenizers alone do not need

    # libxml2 drops these closers where they close nothing, but a browser breaks the line there.
    text = re.sub(r"(?i)</(?:br|p)\s*>", rf"\g<0>{_BREAK}", _normalized(text))
    # A tag that never ends would take the rest of the text with it, as in "a <b and c".
    end = text.rfind(">") + 1
    source = text[:end] + re.sub("<(?!!--)", "&lt;", text[end:])
    target = _HtmlTarget(source, names)
    parser = etree.HTMLParser(target=target, encoding="utf-8", huge_tree=True)
    return etree.fromstring(source.lstrip().encode(errors="surrogatepass"), parser)


class _HtmlTarget:
    def __init__(self, source: str, names: Collection[str] | None) -> None:
        self._plain = _PlainText(names, "\n")
        self._plain.write(source[: len(source) - len(source.lstrip())])  # the parser would drop it
        self._open: list[_Element] = []  # as the parser sees them
        self._unended: list[_Element] = []
        # The parser makes these up where the source lacks them.
        self._implied = {name: not re.search(rf"(?i)<{name}[\s/>]", source) for name in ("html", "head", "body")}

    def start(self, tag: str, attributes: Any) -> None:
        while self._unended and tag in _ENDED_BY.get(self._unended[-1].name, ()):
            self._end_last()
        self._plain.gap_due |= tag in _APART
        element = self._plain.open(tag)
        if tag in _CODE or self._implied.get(tag):
            element.label = None
        elif tag in self._implied:
            self._implied[tag] = True
        self._open.append(element)
        self._unended.append(element)
        if tag in _VOID:
            self._end_last()

    def end(self, tag: str) -> None:
        if self._open.pop().end is None:
            self._end_last()

    def _end_last(self) -> None:
        element = self._unended.pop()
        element.end = self._plain.length
        self._plain.gap_due |= element.name in _APART

    def data(self, text: str) -> None:
        if not (self._open and self._open[-1].name in _NOT_SHOWN):
            for number, part in enumerate(text.split(_BREAK)):
                self._plain.gap_due |= number > 0
                self._plain.write(part)

    def close(self) -> TextAndSpans:
        return self._plain.result()


# Two code points that are no characters, so no text has them, and yet legal in a name.
_ROOT = "\U000efffe"  # put around the input, so that a fragment is a document
_COLON = "\U000effff"  # or lxml would put a namespace in the place of each prefix
_QUOTED = r""""[^"]*"|'[^']*'"""
_ASIDE = r"<!--.*?(?:-->|\Z)|<\?.*?(?:\?>|\Z)"
# The text is decoded already, so nothing in the declaration applies. Of a DOCTYPE, only the part in brackets does.
_PROLOG = re.compile(
    rf"(?:\s*+<\?xml\s[^>]*+>)?(?:(?:\s|{_ASIDE})*+<!DOCTYPE(?:{_QUOTED}|[^\[>])*+"
    rf"(?:\[((?:{_ASIDE}|{_QUOTED}|[^\]])*+)]\s*)?>)?",
    re.DOTALL,
)
_PARAMETER_ENTITIES = re.compile(r"(?:^|(?<=>))(?:\s*+%[^\s;<>]++;)+")
_TAG = re.compile(
    rf"{_ASIDE}|<!\[CDATA\[.*?(?:]]>|\Z)|<(?P<closes>/)?(?P<name>[^\W\d][^\s<>/&]*+)"
    r"""(?:\s++[^\s<>=]++\s*+=\s*+(?:"[^<"]*+"|'[^<']*+'))*+\s*+(?P<empty>/)?>""",
    re.DOTALL,
)


def read_xml(text: str, names: Collection[str] | None, on_bad_tags: str) -> TextAndSpans:
    """The same for an XML document, or for any run of text and elements."""
    from lxml import etree

    text = _normalized(text).replace(":", _COLON)
    prolog: Any = _PROLOG.match(text)
    # The DTDs that documents refer to are never fetched. Mostly they declare HTML's entities, so those are added.
    used = {name for name in re.findall(r"&(\w+;)", text) if name in html5} - {"lt;", "gt;", "amp;", "quot;", "apos;"}
    entities = (f"<!ENTITY {name[:-1]} '{''.join(f'&#38;#{ord(c)};' for c in html5[name])}'>" for name in used)
    head = f"<!DOCTYPE {_ROOT} [{_PARAMETER_ENTITIES.sub('', prolog[1] or '')}{''.join(entities)}]><{_ROOT}\n>"

    def parse(target: _XmlTarget, body: str) -> TextAndSpans:
        parser = etree.XMLParser(target=target, encoding="utf-8", resolve_entities="internal", huge_tree=True)
        etree.fromstring(f"{head}{body}</{_ROOT}>".encode(errors="surrogatepass"), parser)
        return target.result()

    try:
        return parse(_XmlTarget(text, names, on_bad_tags), text[prolog.end() :])
    except etree.XMLSyntaxError as error:
        fault = error
    # libxml2 wants tags to nest, and 2,048 deep at most. Hidden from it in instructions, they are paired by name.
    try:
        hidden = _TAG.sub(lambda tag: _instruction(tag, prolog.end()), text[prolog.end() :])
        return parse(_XmlTarget(text, names, on_bad_tags), hidden)
    except etree.XMLSyntaxError as error:
        is_same = (error.code, error.lineno) == (fault.code, fault.lineno)
        line, column = error.lineno - head.count("\n"), fault.position[1] - 1
        reason = re.sub(r"(, see xml.*)?, line \d+, column \d+$", "", error.msg).strip().replace(_COLON, ":")
    if line < 1:
        raise ValueError(f"The DOCTYPE cannot be used: {reason}. Correct it, or write out its entities and remove it.")
    first_line, first_column = _position(text, prolog.end())
    place = f"line {first_line + line - 1}" + f", near column {column + (first_column - 1) * (line == 1)}" * is_same
    remedy = "Correct it (a literal & is &amp; and < is &lt;), or pass markup='html'"
    if "entity" in reason.lower().split():
        remedy = "Write the text in place of the entity: nothing external is fetched, and growth is limited"
    raise ValueError(f"At {place}, the XML cannot be read: {reason}. {remedy}.")


def _instruction(tag: re.Match[str], shift: int) -> str:
    lines = "\n" * tag[0].count("\n")
    return f"<?{_ROOT} {tag.start() + shift}{lines}?>" if tag["name"] else tag[0]


def _position(text: str, index: int) -> tuple[int, int]:
    return text.count("\n", 0, index) + 1, index - text.rfind("\n", 0, index)


class _XmlTarget:
    """As in inline markup, a closer ends the latest open element of its name, in any letter case."""

    def __init__(self, source: str, names: Collection[str] | None, on_bad_tags: str) -> None:
        self._source, self._strict, self._plain = source, on_bad_tags == "error", _PlainText(names, " ")
        self._open: defaultdict[str, list[_Element]] = defaultdict(list)
        self._depth, self._just_closed = 0, False
        self._code: _Element | None = None  # the script or style that is open
        self._outside: list[str] = []  # text in no element, held until it is known whether it only surrounds a root

    def start(self, tag: str, attributes: Any) -> None:
        if tag != _ROOT:
            self._write_outside(at_edge=not self._plain.elements)
            self._plain.gap_due |= self._just_closed
            self._depth += 1
            element = self._plain.open(tag.rpartition("}")[2].replace(_COLON, ":"))
            self._open[self._key(element.name)].append(element)
            # Outside XHTML and SVG, an element called script or style holds text like any other.
            if self._code or (element.name.lower() in _CODE and (self._open["html"] or self._open["svg"])):
                self._code, element.label = self._code or element, None

    def end(self, tag: str, place: int = 0) -> None:
        name = tag.rpartition("}")[2].replace(_COLON, ":")
        if waiting := self._open[self._key(name)]:
            element = waiting.pop()
            element.end, self._depth, self._just_closed = self._plain.length, self._depth - 1, True
            self._code = None if element is self._code else self._code
        elif self._strict and tag != _ROOT and (self._plain.label(name) or self._plain.spellings[name.lower()]):
            self._refuse(place, f"</{name:.60}> closes no open tag. Remove it")

    def pi(self, target: str, data: str) -> None:
        if target == _ROOT:
            tag: Any = _TAG.match(self._source, int(data))
            if not tag["closes"]:
                self.start(tag["name"], None)
                self._plain.elements[-1].place = tag.start()
            if tag["closes"] or tag["empty"]:
                self.end(tag["name"], tag.start())

    def data(self, text: str) -> None:
        text, self._just_closed = text.replace(_COLON, ":"), False
        if not self._depth:
            self._outside.append(text)
        elif not self._code:
            self._plain.write(text)

    def close(self) -> None:
        """lxml calls this after a fault too, so the result is asked for apart."""

    def result(self) -> TextAndSpans:
        if code := self._code:  # No repair can tell where its code ends and the text goes on.
            self._refuse(code.place, f"<{code.name:.60}> is never closed. Close it", can_repair=False)
        for element in self._plain.elements if self._strict else ():
            if element.end is None and element.label:
                self._refuse(element.place, f"<{element.name:.60}> is never closed. Close it")
        self._write_outside(at_edge=bool(self._plain.elements))
        return self._plain.result()

    def _key(self, name: str) -> str:
        """Letter case tells tags apart only where several chosen names differ in nothing else."""
        is_cased = len(self._plain.spellings[name.lower()]) > 1 and name.lower() not in ("html", "svg")
        return name if is_cased else name.lower()

    def _write_outside(self, at_edge: bool) -> None:
        text = "".join(self._outside)
        self._outside.clear()
        if not (at_edge and text.isspace()):
            self._plain.write(text)

    def _refuse(self, place: int, problem: str, can_repair: bool = True) -> NoReturn:
        line, column = _position(self._source, place)
        repair = ", or pass on_bad_tags='repair'" if can_repair else ""
        raise ValueError(f"At line {line}, column {column}, {problem}{repair}.")
