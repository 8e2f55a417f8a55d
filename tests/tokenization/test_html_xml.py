import re
from html import escape
from xml.etree import ElementTree

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from hf_tokembed.spans.html_xml import read_html, read_xml

both = pytest.mark.parametrize("read", [read_html, read_xml])
lenient = pytest.mark.parametrize("mode", ["repair", "keep"])


def covered(read, source, names=None, mode="error"):
    """The plain text, then each span as label:text."""
    text, spans = read(source, names, mode)
    return [text, *(f"{label}:{text[start:end]}" for start, end, label in spans)]


def test_cells_are_words_of_their_own():
    assert read_html("<tr><td>12</td><td>34</td></tr>", ["td"], "error") == ("12\n34", [(0, 2, "td"), (3, 5, "td")])


def test_entities_comments_void_elements_and_bare_attributes():
    source = "<p>a &amp; b<!-- <b> --><br><a href=/docs/>c</a></p>"
    assert read_html(source, None, "error") == ("a & b\nc", [(0, 7, "p"), (5, 5, "br"), (6, 7, "a")])


@pytest.mark.parametrize(
    ("source", "text"),
    [
        ("", ""),
        ("un<b>believ</b><i>able</i>", "unbelievable"),
        ("a<div>b</div>c<hr>d<br/>e</br>f<wbr>g", "a\nb\nc\nd\ne\nfg"),
        ("<p>a</p> <p>b </p><p>c</p>", "a b c"),
        ("a < b, AT&T", "a < b, AT&T"),
        ("a <", "a <"),
        ("&lt;b&gt;&#x1F989;&amp;lt;&eacute", "<b>🦉&lt;é"),
        ("a <script>if (a<b) c('</p>')</script><STYLE>p{}</STYLE><script src='x'/>b", "a b"),
        ("<?xml version='1.0'?><!DOCTYPE html><![if x]>a<![endif]><![odd]><![ ]>b", "ab"),
        (" a ", " a "),
        ("a</p>b</BR >c", "a\nb\nc"),
        ("<meta charset=latin1>é", "é"),
        ("a <!-- b", "a "),
        ("a <script>b", "a "),
        ("<i>a</i> <b and c", "a <b and c"),
        ("a <iframe src=x><p>No frames</p></iframe>b", "a b"),
        ("<textarea><b>a</b></textarea>", "<b>a</b>"),
        ("<script><!-- document.write('<script>x</script>'); --></script>", ""),
        ("\ufeffa\r\nb\rc", "a\nb\nc"),
        ("<a title='x>y'>a</a><img src=x></img>", "a"),
        ("<table><tr><td>a</tbody></table></body></html>", "a"),
    ],
)
def test_html_text(source, text):
    assert read_html(source, None, "error")[0] == text


@pytest.mark.parametrize(
    "source",
    [
        "<html><head><title>t</title>[/head]<body><p>a[/p]<p>b[/p]<div>c</div>[/body][/html]",
        "<div><p>a <b>b</b>[/p]</div>c",
        "<ul><li>a<ol><li><p>b[/p][/li]<li>c[/li]</ol>d[/li]<li>e[/li]</ul>f",
        "<dl><dt>a[/dt]<dd>b<dl><dt>c[/dt]</dl>[/dd]<dt>d[/dt]</dl>",
        "<table><caption>a[/caption]<colgroup><col>[/colgroup]<thead><tr><th>b[/th]<th>c[/th][/tr][/thead]"
        "<tbody><tr><td><table><tr><td>d[/td][/tr]</table>e[/td]<td><p>f[/p][/td][/tr]<tr><td>g[/td][/tr][/tbody]</table>",
        "<p>a<select><optgroup><option>b[/option]<option>c[/option][/optgroup]<optgroup>[/optgroup]</select>d[/p]",
        "<p>a[/p]<section>b</section><dl><dd>c[/dd]<dd>d[/dd]<dt>e[/dt]<dt>f[/dt]</dl>",
        "<ruby>漢<rp>([/rp]<rt>kan[/rt]<rp>)[/rp]</ruby>字",
    ],
)
def test_optional_closers_may_be_left_out(source):
    written, left_out = re.sub(r"\[(/\w+)]", r"<\1>", source), re.sub(r"\[/\w+]", "", source)
    assert read_html(left_out, None, "error") == read_html(written, None, "error")


@pytest.mark.parametrize("mode", ["error", "repair", "keep"])
@pytest.mark.parametrize(
    ("source", "expected"),
    [
        ("<title>List<T> in C#</title>", ["List<T> in C#", "title:List<T> in C#"]),
        ("<ruby><rb>東<rt>とう</ruby>", ["東\nとう", "ruby:東\nとう", "rb:東", "rt:とう"]),
        ("<p>a</p></p><p>b</p>", ["a\nb", "p:a", "p:b"]),
        ("<p><div>a</div></p>", ["a", "p:", "div:a"]),
        ("<tr><td>12</td></tr>", ["12", "tr:12", "td:12"]),
        ("in <loc>Paris</per> <b>Oslo</b>", ["in Paris Oslo", "loc:Paris Oslo", "b:Oslo"]),
        ("<div><loc>Paris</div>now", ["Paris\nnow", "div:Paris", "loc:Paris"]),
        ("a<wbr>b<source>c", ["abc", "wbr:", "source:"]),
        ("<html><body>a</body></html>b<p>c", ["a\nb\nc", "html:a", "body:a", "p:c"]),
    ],
)
def test_html_is_never_refused_and_has_the_elements_that_it_writes(source, expected, mode):
    assert covered(read_html, source, mode=mode) == expected


def test_html_keeps_every_word_however_many_tags_stay_open():
    words = [f"w{number}" for number in range(3000)]
    text, spans = read_html("".join(f"<font>{word} " for word in words), None, "error")
    assert (text.split(), len(spans)) == (words, 3000)


def test_an_empty_element_stays_within_its_parent():
    source = "<tr><td>a</td><td></td></tr><tr><td></td><td>b</td></tr>"
    spans = [(0, 1, "tr"), (0, 1, "td"), (1, 1, "td"), (2, 3, "tr"), (2, 2, "td"), (2, 3, "td")]
    assert read_html(source, None, "error")[1] == read_xml(source, None, "error")[1] == spans


@both
def test_names_choose_the_spans_and_their_spelling(read):
    assert covered(read, "<per>Ada</PER> met <b>Bo</b>", ["PER"]) == ["Ada met Bo", "PER:Ada"]
    assert covered(read, "<b>a</b>", []) == ["a"]


def test_without_names_html_labels_are_lower_case_and_xml_labels_as_written():
    assert covered(read_html, "<P>a</p>") == ["a", "p:a"]
    assert covered(read_xml, "<tei:persName>a</tei:persName> <名>b</名>") == ["a b", "tei:persName:a", "名:b"]
    source = "<a xmlns='urn:a' xmlns:t='urn:a'><t:b>1:2</t:b></a>"
    assert covered(read_xml, source) == ["1:2", "a:1:2", "t:b:1:2"]
    assert covered(read_xml, "<X>a</X> <x>b</x>", {"X", "x"}) == ["a b", "X:a", "x:b"]


def test_xml_tags_may_overlap():
    assert covered(read_xml, "<b>é <p>b</b> c</p>") == ["é b c", "b:é b", "p:b c"]
    source = "<!DOCTYPE b [<!ENTITY e '<i>é</i>'>]><b\nn='>'>&e; <p><![CDATA[</b>]]></b><!-- </p> --> c<br/></p>"
    assert covered(read_xml, source) == ["é </b> c", "b:é </b>", "i:é", "p:</b> c", "br:"]


@pytest.mark.parametrize(
    ("source", "message"),
    [
        ("é\r\n🦉 <loc>Paris", "line 2, column 3, <loc> is never closed"),
        ("<div>é <loc>Paris</div>", "line 1, column 8, <loc> is never closed"),
        ("\ufeffé <loc>a</loc></per >", "line 1, column 15, </per> closes no open tag"),
        ("<?xml version='1.0'?>\n<!DOCTYPE a><a></other></per></a>", "line 2, column 24, </per> closes no open tag"),
    ],
)
def test_a_bad_tag_in_xml_is_refused_with_its_place(source, message):
    with pytest.raises(ValueError, match=f"{message}.*on_bad_tags='repair'"):
        read_xml(source, ["per", "loc"], "error")


@both
@lenient
def test_repair_drops_a_stray_closer_and_closes_an_opener_at_the_end(read, mode):
    assert covered(read, "in <loc>Paris</per> &amp; <b>Oslo</b>", mode=mode) == [
        "in Paris & Oslo",
        "loc:Paris & Oslo",
        "b:Oslo",
    ]


@both
def test_bad_tags_of_other_names_are_no_fault(read):
    assert covered(read, "<font><per>Ada</per></b> met", ["per"]) == ["Ada met", "per:Ada"]


@pytest.mark.parametrize("mode", ["error", "repair"])
def test_a_script_that_swallows_an_xml_document_is_a_fault_whatever_the_names(mode):
    with pytest.raises(ValueError, match="column 7, <script> is never closed"):
        read_xml("<html><script>f()<p>a</p></html>", ["p"], mode)


def test_xml_names_that_differ_only_in_case_pair_apart():
    assert read_xml("<A>x<a>y</A>z</a>", ["A", "a"], "error") == ("xyz", [(0, 2, "A"), (1, 3, "a")])


@pytest.mark.parametrize(
    ("source", "expected"),
    [
        ("", [""]),
        (" a ", [" a "]),
        ("<a>x</a><b>y</b>", ["x y", "a:x", "b:y"]),
        ("<a>x</a>\r\n<b>y</b>", ["x\ny", "a:x", "b:y"]),
        ("un<a>believ</a>ab<lb/>le", ["unbelievable", "a:believ", "lb:"]),
        ("\ufeff<?xml version='1.0' encoding='UTF-16'?>\n<!-- c -->\n<a>é<?pi x?></a>\n", ["é", "a:é"]),
        ("\n  <?xml version='1.0'?>so <a>x</a>.", ["so x.", "a:x"]),
        ("<a><![CDATA[<b>&amp;]]>&lt;&#233;&uuml;</a>", ["<b>&amp;<éü", "a:<b>&amp;<éü"]),
        ("<!-- é --><!DOCTYPE a [<!ENTITY who '<b>Ada</b>'>] >\n<a>&who;!</a>", ["Ada!", "a:Ada!", "b:Ada"]),
        ("<html><script>f()</script><p>a</p><style>p{}</style></html>", ["a", "html:a", "p:a"]),
        ("<font><style>bold</style></font>", ["bold", "font:bold", "style:bold"]),
    ],
)
def test_xml_documents_and_fragments(source, expected):
    assert covered(read_xml, source) == expected


@pytest.mark.parametrize("mode", ["error", "repair"])
@pytest.mark.parametrize(
    ("source", "message"),
    [
        ("<a>\né & b</a>", "line 2, near column 3.*&amp;.*markup='html'"),
        ("<?xml version='1.0'?><a b=c>x</a>", "line 1, near column 27"),
        ("<a\n></b>\n&</a>", "line 3"),
        ("a <!-- b", "line 1.*Comment"),
        ("a\ud800", "line 1, near column 2"),
        ("<a>&mine;</a>", "line 1.*'mine' not defined"),
        ("<!DOCTYPE a [\n<!ODD>]><a/>", "DOCTYPE"),
        ("<!DOCTYPE a [<!ENTITY e '&e;'>]><a>&e;</a>", "loop"),
    ],
)
def test_other_faults_in_xml_are_refused_in_any_mode(source, message, mode):
    with pytest.raises(ValueError, match=message) as raised:
        read_xml(source, [], mode)
    assert type(raised.value) is ValueError


@pytest.mark.parametrize(
    ("seed", "body"),
    [("ha ha ha", "<a>&e9;</a>"), ("<b/>", "<a>&e9;</a>"), ("", "<a>&e9;</a>"), ("h", "<a b='&e9;'/>&e9;")],
)
def test_entity_expansion_is_bounded(seed, body):
    entities = "".join(f"<!ENTITY e{level + 1} '{f'&e{level};' * 10}'>" for level in range(9))
    with pytest.raises(ValueError, match="amplification"):
        read_xml(f"<!DOCTYPE a [<!ENTITY e0 '{seed}'>{entities}]>{body}", None, "repair")


def test_a_long_chain_of_entities_is_refused():
    entities = "".join(f"<!ENTITY e{level + 1} '&e{level};'>" for level in range(2000))
    with pytest.raises(ValueError, match="entity nesting depth"):
        read_xml(f"<!DOCTYPE a [<!ENTITY e0 'x'>{entities}]><a>&e2000;</a>", None, "error")


def test_nothing_external_is_read(tmp_path):
    dtd = tmp_path / "outside.dtd"
    dtd.write_text("<!ENTITY e 'outside'>")
    address = dtd.as_uri()
    assert covered(read_xml, f"<!DOCTYPE a SYSTEM '{address}'><a>x</a>") == ["x", "a:x"]
    outside = f"[<!ENTITY % p SYSTEM '{address}'>%p;]"
    assert covered(read_xml, f"<!DOCTYPE a {outside}><a>&eacute;</a>") == ["é", "a:é"]
    for doctype in (f"[<!ENTITY e SYSTEM '{address}'>]", f"SYSTEM '{address}'", outside):
        with pytest.raises(ValueError, match=r"'e' not defined.*nothing external is fetched"):
            read_xml(f"<!DOCTYPE a {doctype}><a>&e;</a>", None, "repair")


@both
def test_nesting_has_no_limit(read):
    assert read("<div>" * 20_000 + "a</b>" + "</div>" * 20_000, None, "repair") == ("a", [(0, 1, "div")] * 20_000)


TREES = st.recursive(
    st.text("a é🦉<&\n", max_size=3).map(escape),
    lambda inner: st.builds(
        lambda name, children: f"<{name}>{''.join(children)}</{name}>",
        st.sampled_from(["div", "b", "per"]),
        st.lists(inner, max_size=4),
    ),
)


@both
@settings(derandomize=True, deadline=None, max_examples=200)
@given(TREES)
def test_each_span_holds_what_its_element_holds(read, tree):
    source = f"<doc>{tree}</doc>"
    text, spans = read(source, None, "error")
    for (start, end, label), element in zip(spans, ElementTree.fromstring(source).iter(), strict=True):
        held = "".join(element.itertext())
        assert label == element.tag
        assert "".join(text[start:end].split()) == "".join(held.split())
        assert (text[start:end][:1], text[start:end][-1:]) == (held[:1], held[-1:])


SCRAPS = "<p> </p> <li> <td> </td> <table> </table> <b> </b> <br> <html> <script> </script> <!-- --> <![ < > & ; é x"


@both
@settings(derandomize=True, deadline=None, max_examples=300)
@given(st.lists(st.sampled_from(SCRAPS.split()), max_size=12).map("".join), st.sampled_from(["error", "repair"]))
def test_any_markup_gives_spans_in_order_or_a_fault_with_its_place(read, source, mode):
    try:
        text, spans = read(source, None, mode)
    except ValueError as error:
        outcome = str(error)
    else:
        assert all(0 <= start <= end <= len(text) for start, end, _ in spans)
        assert spans == sorted(spans, key=lambda span: span[0])
        return
    assert outcome.startswith("At line 1, ")
    assert read is read_xml
