"""`read_conll` and `write_conll`."""

import gzip
import io
import os
import random
from pathlib import Path

import pytest
from datasets import Dataset

import hf_tokembed as te
from hf_tokembed.spans.conll import reader

CLEAN = "Ada\tB-PER\nLovelace\tI-PER\nmet\tO\nZoë\tB-PER\n\nIn\tO\nParis\tB-LOC\n"
ROWS = [("Ada Lovelace met Zoë", [("Ada Lovelace", "PER"), ("Zoë", "PER")]), ("In Paris", [("Paris", "LOC")])]


@pytest.fixture(autouse=True)
def in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def read(content, **options):
    Path("in.conll").write_bytes(content if isinstance(content, bytes) else content.encode())
    return te.read_conll("in.conll", **options)


def shown(rows):
    return [(r["text"], [(r["text"][s["start"] : s["end"]], s["label"]) for s in r["spans"]]) for r in rows]


def words(row):
    return [row["text"][start:end] for start, end in row["words"]]


def each_line(template):
    """`CLEAN` with other columns."""
    sentences = [[line.split("\t") for line in sentence.splitlines()] for sentence in CLEAN.split("\n\n")]
    lines = [[template.format(*cells, n=n, z=n - 1) for n, cells in enumerate(rows, 1)] for rows in sentences]
    return "\n\n".join(map("\n".join, lines))


def test_a_row_has_its_text_its_spans_and_its_words():
    assert read(CLEAN)[1] == {
        "text": "In Paris",
        "spans": [{"start": 3, "end": 8, "label": "LOC"}],
        "words": [[0, 2], [3, 8]],
    }


@pytest.mark.parametrize(
    "content",
    [
        CLEAN.encode("utf-8-sig"),
        CLEAN.encode("utf-16"),
        gzip.compress(CLEAN.encode(), mtime=0),
        CLEAN.replace("\n", "\r\n"),
        CLEAN.replace("\n", "\r"),
        CLEAN.replace("\n", " \t\n"),
        CLEAN.replace("\n\n", "\n\n\n\n\ufeff"),
        CLEAN.replace("\t", "   "),
        CLEAN.replace("\t", " ", 2).replace("\t", "\t\t", 1),
        f"\n# source\n#\n# a few notes\n{CLEAN}\n\n# end",
        each_line("{1}\t{0}"),
        each_line("{n}\t{0}\t{1}\t-\t-"),
        each_line("{z} {0} _ {1}"),
        each_line("doc7 {n} {0} {1}"),
        each_line('"{0}"\t"{1}"'),
    ],
)
def test_a_file_reads_alike_however_it_is_saved(content):
    assert shown(read(content)) == ROWS


@pytest.mark.parametrize(
    "labels",
    [
        "B-X I-X I-X B-X O B-X",
        "I-X I-X I-X B-X O I-X",
        "B-X I-X E-X S-X O S-X",
        "B-X I-X L-X U-X O U-X",
        "B-X M-X E-X S-X O S-X",
    ],
)
def test_every_scheme_gives_the_same_entities(labels):
    rows = read("\n".join(map(" ".join, zip("abcdef", labels.split(), strict=True))))
    assert shown(rows) == [("a b c d e f", [("a b c", "X"), ("d", "X"), ("f", "X")])]


def test_labels_may_lack_a_prefix_or_a_type():
    assert shown(read("New GPE\nYork GPE\nis O\nbig O\n")) == [("New York is big", [("New York", "GPE")])]
    assert shown(read("flu B\nskin B\ncancer I\n. O\n"))[0][1] == [("flu", "ENTITY"), ("skin cancer", "ENTITY")]


@pytest.mark.parametrize("other", ["O", "PER"])
def test_a_type_without_a_prefix_may_look_prefixed_and_may_label_a_hash(other):
    rows = read(f"to O\nada E-MAIL\n@ E-MAIL\nor O\nBo {other}\n\n# notes\n# E-MAIL\n1 O\n")
    assert (shown(rows)[0][1][0], shown(rows)[1]) == (("ada @", "E-MAIL"), ("# 1", [("#", "E-MAIL")]))


def test_a_type_that_starts_as_an_entity_does_stays_whole_beside_other_bare_types():
    rows = read("a B-CELL\nb B-CELL\nc O\nd T-CELL\n")
    assert shown(rows) == [("a b c d", [("a b", "B-CELL"), ("d", "T-CELL")])]


def test_the_label_may_be_the_third_of_five_columns_and_the_text_is_the_stated_one():
    content = "# sent_id = 1\n# text = To Bo's,  then.\n# text_en = no\n"
    cells = [
        ("To", "O", "-"),
        ("Bo", "B-PER", "ann"),
        ("'s", "O", "-"),
        (",", "O", "-"),
        ("then", "O", "-"),
        (".", "O", "-"),
    ]
    rows = read(content + "".join(f"{n}\t{word}\t{label}\t-\t{by}\n" for n, (word, label, by) in enumerate(cells, 1)))
    assert shown(rows) == [("To Bo's,  then.", [("Bo", "PER")])]
    assert words(rows[0]) == ["To", "Bo", "'s", ",", "then", "."]


def test_a_stated_text_is_found_among_the_no_break_spaces_of_a_web_page():
    assert read("# text = Ada, Bo\n".replace(" ", "\xa0") + "Ada O\n, O\nBo O\n")["text"][:] == ["Ada,\xa0Bo"]


@pytest.mark.parametrize("text", ["Ada met", "Ada met Bo today", "Ada, met Bo", "Ada met bo", ""])
def test_a_stated_text_that_the_words_do_not_spell_is_set_aside(text):
    assert read(f"# text = {text}\nAda O\nmet O\nBo O\n")["text"][:] == ["Ada met Bo"]


@pytest.mark.parametrize("comment", ["# text = 李华访问上海。\n", ""])
def test_chinese_words_get_no_spaces(comment):
    rows = read(
        f"{comment}1\t李华\tB-PER\n2\t访问\tO\n3\t上\tB-LOC\n4\t海\tI-LOC\n5\t。\tO\n\n1\t서울\tO\n2\t에서\tO\n"
    )
    assert shown(rows) == [("李华访问上海。", [("李华", "PER"), ("上海", "LOC")]), ("서울 에서", [])]


@pytest.mark.parametrize("gap", ["\t", " "])
def test_a_hash_is_a_word_and_types_hold_hyphens(gap):
    content = "#\tO\n#1\tO\nhit\tO\n\t\n#Dune\tB-creative-work\n#\tI-creative-work\n\u00a0\tO\n".replace("\t", gap)
    assert shown(read(content)) == [("# #1 hit", []), ("#Dune # \u00a0", [("#Dune #", "creative-work")])]


def test_words_may_hold_spaces_and_quotation_marks_or_be_numbers():
    assert words(read('New York\tB-LOC\n"so"\tO\n"\tO\n""""\tO\n')[0]) == ["New York", '"so"', '"', '""""']
    assert words(read('""""\tO\nso\tO\n","\tO\n')[0]) == ['"', "so", ","]
    assert words(read("1 O\n2 O\n2-3 O\n")[0]) == ["1", "2", "2-3"]


@pytest.mark.parametrize("comment", ["# text = I don't go al mar.\n", ""])
def test_conllu_gives_its_words_and_no_spans(comment):
    cells = ["1 I _", "2-3 don't _", "2 do _", "3 n't _", "4 go _", "4.1 went _", "5-6 al _", "5 a _", "6 el _"]
    cells += ["7 mar SpaceAfter=No", "8 . _"]
    [row] = read(comment + "".join("{}\t{}\t_\tX\t_\t_\t0\tdep\t_\t{}\n".format(*each.split()) for each in cells))
    assert (row["text"], row["spans"]) == ("I don't go al mar.", [])
    assert words(row) == ["I", "do", "n't", "go", "al", "mar", "."]


def test_conllu_parts_of_speech_are_not_taken_for_labels():
    cells = ["1 Casa S", "2 di E", "3 campagna S", "4 . FS"]
    rows = read("".join("{}\t{}\t_\tX\t{}\t_\t0\tdep\t_\t_\n".format(*each.split()) for each in cells))
    assert shown(rows) == [("Casa di campagna .", [])]


START = "-DOCSTART- -X- -X- O\n\n"
FOUR = f"{START}Ada NNP B-NP B-PER\nleft VBD B-VP O\n\n# # I-NP O\n\n{START}Oslo NNP B-NP I-LOC\n"


def test_the_label_is_the_last_column_and_not_the_chunk_tags_before_it():
    assert shown(read(FOUR)) == [("Ada left", [("Ada", "PER")]), ("#", []), ("Oslo", [("Oslo", "LOC")])]
    assert shown(read(FOUR, label_column=-2))[0] == ("Ada left", [("Ada", "NP"), ("left", "VP")])
    assert shown(read(FOUR, word_column=1))[0] == ("NNP VBD", [("NNP", "PER")])


@pytest.mark.parametrize("mark", ["-DOCSTART-\tO\n\n", "-DOCSTART-\n", "# newdoc id = 7\n"])
def test_documents_join_their_sentences(mark):
    rows = read(f"{mark}{CLEAN}\n{mark}Bo\tB-PER\n", by="document")
    assert shown(rows) == [("Ada Lovelace met Zoë\nIn Paris", ROWS[0][1] + ROWS[1][1]), ("Bo", [("Bo", "PER")])]
    assert words(rows[0]) == rows[0]["text"].split()


def test_two_columns_of_labels_are_a_question_whose_answers_work():
    content = each_line("{0}\t{1}\tO")
    with pytest.raises(
        ValueError, match=r"line 1: several columns .* label_column=1 for \['B-PER', .* or label_column=2"
    ):
        read(content)
    assert shown(read(content, label_column=1)) == ROWS


def test_two_columns_of_words_after_the_labels_are_a_question_too():
    content = each_line("{1}\tN{n}\t{0}")
    with pytest.raises(ValueError, match=r"line 1: the labels come first, .* or word_column=2 for \['Ada', "):
        read(content)
    assert shown(read(content, word_column=2)) == ROWS


@pytest.mark.parametrize(
    "template", ["{1}\t{n}", "{n}\t_\t{1}", "NN{z} B-NP {1}", "{n}\t-\t{1}\t-", "{n}\t_\t_\tX{z}\t_\t_\t0\tdep\t_\t_"]
)
def test_a_file_without_its_words_is_refused_unless_their_column_is_named(template):
    content = f"{each_line(template)}\n\n" * 3
    with pytest.raises(ValueError, match=r"line 1: the file seems to lack its words, .* word_column=1 for"):
        read(content)
    assert len(read(content, word_column=1)) == 6


def test_words_in_capitals_or_without_case_are_words():
    assert len(read("".join(f"W{n % 400}\tO\n" for n in range(2000)))[0]["words"]) == 2000
    assert read("上\tO\n" * 9)["text"][:] == ["上" * 9]


@pytest.mark.parametrize("sample", [4, 20_000])
@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("Bo", "line has 2 columns in this file, but 'Bo' has 1. Add what it lacks"),
        ("#tag", "'#tag' has 1"),
        ("New York B-LOC", "has 3. If the word holds a space, separate the columns with tabs"),
        *(
            (f"Bo\t{label}", "is not a label such as O or B-PER. Give")
            for label in ["0", "o", "PER", "B_PER", "B-", "B", "B-X|B-Y"]
        ),
        ("#\tPER", "is not a label"),
    ],
)
def test_a_malformed_line_is_named_with_its_file_and_a_remedy(monkeypatch, sample, line, message):
    monkeypatch.setattr(reader, "_SAMPLE_LINES", sample)
    with pytest.raises(ValueError, match=rf"^in\.conll, line 9: .*{message}"):
        read(f"{CLEAN}\n{line}\n")


@pytest.mark.parametrize(
    ("content", "options", "message"),
    [
        (f"word\tlabel\n{CLEAN}", {}, "line 1: 'label' is not a label .* header"),
        ("word\ttag\na\tO\nb\tO\nc\tPER\n", {}, "line 1: 'tag' is not a label .* header"),
        (CLEAN.replace("\t", ","), {}, "line 1: 'Ada,B-PER' is one column. Write each word, then a tab"),
        (CLEAN.replace("-", "_"), {}, "line 1: no column holds mostly labels .* label_column=1"),
        (CLEAN.replace("-", "_"), {"label_column": 1}, "line 1: 'B_PER' is not a label such as O or B-PER"),
        (CLEAN.replace("\n", "\r\r\n"), {}, "line 1: a blank line follows every word"),
        (each_line("{n} {0} {1}").replace("\n\n", "\n"), {}, "line 5: word '1' stands inside a sentence"),
        (each_line("{n} {0} {1}").replace("\n3", "\n\n3"), {}, "line 4: word '3' stands at the start"),
        (CLEAN.encode("cp1252"), {}, r'line 4: byte 0xEB is not utf-8. .*open\(path, encoding="windows-1252"\)'),
        (gzip.compress(CLEAN.encode(), mtime=0)[:-9], {}, "in.conll is cut short"),
        ("\n# notes\n", {}, "in.conll holds no words"),
        (CLEAN, {"label_column": 2}, "label_column=2 is not one of the file's columns. Give a number from 0 to 1"),
        (CLEAN, {"word_column": "form"}, "word_column='form' is not one of"),
        (CLEAN, {"word_column": 1, "label_column": -1}, "in one column"),
        (CLEAN, {"by": "word"}, "by='word' is not valid"),
    ],
)
def test_a_file_that_cannot_be_read_for_sure_is_refused_with_the_cause(content, options, message):
    with pytest.raises(ValueError, match=message):
        read(content, **options)


def test_an_open_file_brings_its_own_encoding():
    assert shown(te.read_conll(io.TextIOWrapper(io.BytesIO(CLEAN.encode("cp1252")), "cp1252"))) == ROWS
    with pytest.raises(TypeError, match="the path of one file"):
        te.read_conll(["a.conll", "b.conll"])


def test_writing_gives_words_and_iob2_labels_from_any_form_of_spans():
    rows = read(CLEAN.replace("B-LOC", "S-LOC"))
    result = {"row": [1, 0, 0], "start": [3, 0, 16], "end": [8, 12, 20], "label": ["LOC", "PER", "PER"]}
    for spans in ("spans", rows["spans"], Dataset.from_dict(result)):
        te.write_conll(rows, spans, "out.conll")
        assert Path("out.conll").read_text("utf-8") == CLEAN + "\n"
    te.write_conll(rows, "spans", Path("out.conll.gz"))
    assert gzip.decompress(Path("out.conll.gz").read_bytes()).decode() == CLEAN + "\n"
    te.write_conll(rows, "spans", "out.conll.zst")
    assert Path("out.conll.zst").read_bytes().startswith(b"\x28\xb5\x2f\xfd")
    assert te.read_conll("out.conll.zst").to_dict() == rows.to_dict()


@pytest.mark.parametrize(("by", "gaps"), [("sentence", ["", " ", " ", "  "]), ("document", ["", " ", " ", " ", "\n"])])
def test_what_is_written_reads_back(by, gaps):
    rng, rows = random.Random(0), []
    for _ in range(300):
        row = {"text": "", "spans": [], "words": []}
        for word in rng.choices(
            ["#", "#a", "O", "B-X", "1", "2-3", "李", "华", '"', "a b", "=", "\u3000"], k=rng.randint(1, 8)
        ):
            gap = rng.choice(gaps) if row["words"] else ""
            start = len(row["text"] + gap)
            row["text"] += gap + word
            row["words"].append([start, end := len(row["text"])])
            if row["spans"] and row["spans"][-1]["end"] + len(gap) == start and gap != "\n" and rng.random() < 0.4:
                row["spans"][-1]["end"] = end
            elif rng.random() < 0.4:
                row["spans"].append({"start": start, "end": end, "label": rng.choice(["X", "work of art"])})
        rows.append(row)
    te.write_conll(Dataset.from_list(rows), "spans", "out.conll")
    assert te.read_conll("out.conll", by=by).to_list() == rows


@pytest.mark.parametrize(
    ("spans", "message"),
    [
        ([(3, 6, "LOC")], r"Row 1: the span \(3, 6, 'LOC'\), 'Par', does not start and end .* words='words'"),
        ([(2, 3, "LOC")], "does not start and end"),
        ([(0, 8, "X"), (3, 8, "LOC")], r"Row 1: the span \(3, 8, 'LOC'\) overlaps another"),
        ([(3, 9, "LOC")], "Row 1: .* does not lie in its text"),
        ([(3, 8, "a\tb")], r"Row 1: a CoNLL line cannot hold 'B-a\\tb'"),
    ],
)
def test_spans_that_labels_cannot_hold_are_refused_and_nothing_is_written(spans, message):
    with pytest.raises(ValueError, match=message):
        te.write_conll(read(CLEAN), [[], spans], "in.conll")
    assert Path("in.conll").read_text("utf-8") == CLEAN


def test_writing_needs_words():
    with pytest.raises(TypeError, match="'text' and 'words'"):
        te.write_conll(read(CLEAN).remove_columns("words"), "spans", "out.conll")
    with pytest.raises(ValueError, match="Row 0: its words must be one or more ranges"):
        te.write_conll({"text": [""], "words": [[]]}, [[]], "out.conll")


def test_a_write_that_fails_leaves_the_earlier_file(monkeypatch):
    def fill_disk(path, data):
        path.write_text("Ada")
        raise OSError("No space left on device")

    Path("a.conll").write_text(CLEAN, encoding="utf-8")
    monkeypatch.setattr(Path, "write_bytes", fill_disk)
    with pytest.raises(OSError, match="No space"):
        te.write_conll(te.read_conll("a.conll"), "spans", "a.conll")
    assert [path.read_text(encoding="utf-8") for path in Path().iterdir()] == [CLEAN]


@pytest.mark.parametrize(("word", "label"), [("Ada", ""), ("Ada", "A|B"), ("Ada", "PER\xa0"), ("-DOCSTART-", "PER")])
def test_a_word_or_label_that_would_not_read_back_is_not_written(word, label):
    with pytest.raises(ValueError, match=r"Row 0: .* would not be read back"):
        te.write_conll({"text": [word], "words": [[(0, len(word))]]}, [[(0, len(word), label)]], "a.conll")


def test_a_label_with_a_no_break_space_is_no_new_type():
    with pytest.raises(ValueError, match=r"line 4: 'B-PER\\xa0' is not a label"):
        te.read_conll(io.StringIO(CLEAN.replace("ë\tB-PER", "ë\tB-PER\xa0")))


@pytest.mark.parametrize("head", [b"\xfd7zXZ\0", b"\x1f\x8b", gzip.compress(b"")[:10]])
def test_a_damaged_archive_is_named(head):
    Path("a.conll").write_bytes(head + b"\xff" * 40)
    with pytest.raises(ValueError, match=r"a\.conll is cut short or damaged"):
        te.read_conll("a.conll")


def test_half_a_surrogate_pair_is_written_as_the_tokenizers_read_it():
    te.write_conll({"text": ["a\ud83d"], "words": [[(0, 2)]]}, [[]], "a.conll")
    assert Path("a.conll").read_text(encoding="utf-8") == "a\ufffd\tO\n\n"


def test_half_a_surrogate_pair_in_an_open_file_is_read_as_the_tokenizers_read_it():
    assert shown(te.read_conll(io.StringIO("a\ud83d\tB-PER\nb\tO\n"))) == [("a\ufffd b", [("a\ufffd", "PER")])]


def test_a_written_file_is_on_disk_before_it_has_its_name(monkeypatch):
    seen = []
    monkeypatch.setattr(os, "fsync", lambda handle: seen.append((os.fstat(handle).st_size, Path("a.conll").exists())))
    te.write_conll({"text": ["a"], "words": [[(0, 1)]]}, [[]], "a.conll")
    assert seen == [(Path("a.conll").stat().st_size, False)]
