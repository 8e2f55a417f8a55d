"""Files as people keep them give the right rows, or a message that names the line and the flag."""

import datetime
import gzip
import json
import random
import re
import zipfile

import datasets
import openpyxl
import pandas as pd
import pyarrow as pa
import pyarrow.feather
import pyarrow.parquet as pq
import pytest

from hf_tokembed.cli.reading import Corpus, InputError, ReadOptions, source

ROWS = [{"id": "007", "text": "a cat, sat"}, {"id": "8", "text": "NA"}, {"id": "null", "text": "2024-01-02"}]
TEXTS = [row["text"] for row in ROWS]


def rows_of(*paths, **options):
    corpus = Corpus([str(path) for path in paths], ReadOptions(**options), keep=None)
    return [row for batch in corpus.batches() for row in batch.table.to_pylist()]


def texts_of(*paths, **options):
    corpus = Corpus([str(path) for path in paths], ReadOptions(**options))
    return [text for batch in corpus.batches() for text in batch.table[corpus.column].to_pylist()]


@pytest.fixture
def saved(tmp_path):
    def save(name, content):
        (tmp_path / name).write_bytes(content.encode() if isinstance(content, str) else content)
        return tmp_path / name

    return save


def save_workbook(path, **sheets):
    book = openpyxl.Workbook()
    for name, rows in sheets.items():
        sheet = book.create_sheet(name)
        for row in rows:
            sheet.append(row)
    book.save(path)
    return path


def save_arrow_stream(frame, path):
    table = pa.Table.from_pandas(frame)
    with pa.ipc.new_stream(path, table.schema) as writer:
        writer.write_table(table)


WRITERS = {
    "a.csv": lambda frame, path: frame.to_csv(path, index=False),
    "a.tsv": lambda frame, path: frame.to_csv(path, index=False, sep="\t"),
    "unicode_text.txt": lambda frame, path: frame.to_csv(path, index=False, sep="\t", encoding="utf-16"),
    "a.jsonl": lambda frame, path: frame.to_json(path, orient="records", lines=True),
    "lines.json": lambda frame, path: frame.to_json(path, orient="records", lines=True),
    "no_suffix": lambda frame, path: frame.to_json(path, orient="records", lines=True),
    "records.json": lambda frame, path: frame.to_json(path, orient="records", indent=1),
    "columns.json": lambda frame, path: frame.to_json(path),
    "split.json": lambda frame, path: frame.to_json(path, orient="split"),
    "table.json": lambda frame, path: frame.to_json(path, orient="table", index=False),
    "lists.json": lambda frame, path: path.write_text(json.dumps(frame.to_dict("list"))),
    "a.parquet": lambda frame, path: frame.to_parquet(path),
    "a.feather": pyarrow.feather.write_feather,
    "stream.arrow": save_arrow_stream,
    "a.xlsx": lambda frame, path: frame.to_excel(path, index=False),
}


@pytest.mark.parametrize("zipped", [False, True])
@pytest.mark.parametrize("name", WRITERS)
def test_every_format_gives_the_same_rows_with_nothing_retyped(tmp_path, saved, name, zipped):
    path = tmp_path / name
    WRITERS[name](pd.DataFrame(ROWS), path)
    assert rows_of(saved(f"{name}.gz", gzip.compress(path.read_bytes())) if zipped else path) == ROWS


def test_a_saved_dataset_is_read_in_its_own_order_and_splits_are_not_mixed(tmp_path):
    dataset = datasets.Dataset.from_list(ROWS).select([2, 0])
    datasets.DatasetDict(train=dataset, test=dataset).save_to_disk(tmp_path / "set")
    assert rows_of(tmp_path / "set" / "train") == [ROWS[2], ROWS[0]]
    with pytest.raises(InputError, match=r"several splits.*train or .*test"):
        rows_of(tmp_path / "set")


def test_a_folder_is_its_files_in_order_and_none_is_left_out(tmp_path, saved, capsys):
    saved("b.csv", "Text\nsecond\n")
    saved("a.jsonl", '{"text": "first"}\n')
    saved("c.txt", "")
    for name in (".DS_Store", "README.md", "LICENSE"):
        saved(name, "no data")
    assert rows_of(tmp_path) == [{"text": "first"}, {"text": "second"}]
    assert "c.txt: there are no rows" in capsys.readouterr().err
    (tmp_path / "more").mkdir()
    with pytest.raises(InputError, match=r"'more' may or may not be data.*\*\.jsonl"):
        rows_of(tmp_path)
    for name in ("d.md", "README.txt"):
        saved(name, "third")
        with pytest.raises(InputError, match=f"'{name}' may or may not be data"):
            rows_of(tmp_path)


def test_the_glob_that_is_offered_for_a_downloaded_dataset_leaves_out_its_card(tmp_path, saved):
    (tmp_path / "data").mkdir()
    saved("README.md", "# A card")
    with pytest.raises(InputError, match=r"as with '.*data.\*'"):
        rows_of(tmp_path)


@pytest.mark.parametrize(
    ("content", "options", "expected"),
    [
        ("note,TEXT\nx,y\n", {}, ["y"]),
        ("id,day,review\n1,2024-01-02T10:00Z,good\n2,2024-01-03,bad\n", {}, ["good", "bad"]),
        ("a,b\nx,y\n", {"column": "B"}, ["y"]),
        (",text\n0,x\n", {}, ["x"]),
        ("text\nHello, world\nOh; well, then\n", {}, ["Hello, world", "Oh; well, then"]),
        ("review\nHello, world\nfine\n", {"column": "review"}, ["Hello, world", "fine"]),
        (",review\n0,good\n1,bad\n", {}, ["good", "bad"]),
        ("Report\nid,review\n1,good\n2,bad\n", {}, ["good", "bad"]),
        ("Title,,\nid,day,review\n1,2024-01-02,good\n", {}, ["good"]),
        ("Details,,Values,\nid,day,price,text\n1,2024-01-02,4,good\n", {}, ["good"]),
        ("id,2023,text\n1,5,good\n", {}, ["good"]),
        ("id,text\n1,a\n2,b\n3,c\n4,\n", {}, ["a", "b", "c", ""]),
        ('text\na\n""\nb\n', {}, ["a", "", "b"]),
        ("id,n,text\n1,NA,\n2,4,a\n3,5,b\n4,-,\n", {}, ["", "a", "b", ""]),
        ("id,text\n1,first\n2,007\n3,last\n", {}, ["first", "007", "last"]),
        ("text\nfirst\n42\nlast\n", {}, ["first", "42", "last"]),
        ('text,label\n"好，\n很好",1\n', {}, ["好，\n很好"]),
        ('id,text,n\n1,"Up\nby far\nagain",4\n', {}, ["Up\nby far\nagain"]),
        ("id,text\n" + '1,"All:\nSpeak, speak."\n' * 3, {}, ["All:\nSpeak, speak."] * 3),
        ("text\n" + '"All:\nSpeak, speak."\n' * 3, {}, ["All:\nSpeak, speak."] * 3),
        ("id;text\n1,5;a, b, c\n2,5;d, e, f\n", {}, ["a, b, c", "d, e, f"]),
        ('id, text\n1, "a, b"\n2, c\n', {}, ["a, b", "c"]),
        ("id,text\n1, a\n2, b\n", {}, [" a", " b"]),
        ("sep=;\nid;review\n1;good\n", {}, ["good"]),
        ("text\na\uffffb\nc\uffff\n", {}, ["a\uffffb", "c\uffff"]),
        ("Report,\n,\nid,review\n1,good\n", {}, ["good"]),
        ("body,kind\nhello,x\nbye,text\n", {"column": "body"}, ["hello", "bye"]),
        ("Report\nid,review\n1,good\n2,bad\n3,fair\n", {"skip_lines": 1}, ["good", "bad", "fair"]),
        ("1,good\n2,bad\n", {"no_header": True}, ["good", "bad"]),
        ('id\ttext\n1\t"No," she said\n', {"no_quotes": True}, ['"No," she said']),
        ("text\na\n\nb\n", {"keep_blank": True}, ["a", "", "b"]),
        (f"text\n{'long ' * 100_000}\n", {}, ["long " * 100_000]),
    ],
    ids=lambda value: repr(value)[:40],
)
def test_the_header_the_delimiter_and_the_text_column_are_found(saved, content, options, expected):
    assert texts_of(saved("a.csv", content), **options) == expected


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("a.csv", "title,body\nx,y\n", "--column with one of 'title', 'body'"),
        ("a.csv", "text,Text\nx,y\n", "--column with one of 'text', 'Text'"),
        ("a.csv", "body,kind\nhello,x\nbye,text\n", "line 1: the header could be here or on line 3.*--column"),
        ("a.csv", 'id,text\n1,"two\nlines"\n2,a, b\n', "line 4: this row has 3 cells"),
        ("a.csv", 'id,text\n1,a\n2,"never closed\n3,c\n', "line 3: .*--no-quotes"),
        ("a.csv", "a,b;c\nx,y;z\n", "--delimiter"),
        ("a.csv", "id,text\n", "no rows"),
        ("a.jsonl", '```json\n{"text": "a"}\n```\n', "line 1: .*delete this line"),
        ("a.jsonl", '[{"text": "a"},\n{"text": "b"}]\n', "line 1: .*--format json"),
        ("a.jsonl", 'Title\n{"text": "a"}\n', "line 1: .*--skip-lines 1"),
        ("a.jsonl", '{"text": "a"}\nPart two\n{"text": "b"}\n', r"line 2: .*--format json\.$"),
        ("a.jsonl", '{"title": "A long title", "meta": {"body": "b"}}\n', "--column with one of .*'meta.body'"),
        ("a.json", '{"about": "A long description", "rows": [{"body": "a"}]}', "rows in 'rows'.*--column"),
        ("a.json", '{"text": "Title", "data": [{"text": "a"}]}', "one row, or hold its rows in 'data'"),
        ("a.txt", b"fine\r\n" * 5000 + b"caf\xe9\r\n", "line 5001: byte 0xE9.*--encoding windows-1252"),
        ("a.jsonl", '{"text": "a"}\n\n{"text": "b\n', "line 3: this is not JSON"),
        ("a.jsonl", '{"text": "a"}\n{"text": 7}\n', "line 2: column 'text' holds 7"),
        ("a.jsonl", '[\n{"text": "a"}\n]\n', "line 1: .*--format json"),
        ("a.json", '[\n{"text": "a"},\n{"text" "b"}\n]', "line 3: this is not JSON"),
        ("a.json", '[\r{"text": "a"},\r{"text" "b"}\r]', "line 3: this is not JSON .*column 9"),
        ("a.json", '{"columns": ["id", "text"], "data": [[1, "a"], [2]]}', r"\[2\] is not a list with a cell"),
        ("a.json", '{"columns": ["id", "text"], "data": [[1, "a"], "bc"]}', "is not a list with a cell"),
        ("a.json", '{"columns": ["text"], "data": [{"text": "a"}]}', "save only the rows"),
        ("a.txt.gz", gzip.compress(b"some text\n" * 99, mtime=0)[:-9], "cannot be read"),
        ("a.parquet", b"PAR1\x15 cut short", "cannot be read"),
        ("a.xlsx", b"PK\x03\x04 cut short", "cannot be read"),
        ("a.xlsx", b"", "the file is empty"),
        ("a.xls", b"\xd0\xcf\x11\xe0", "Save it as .xlsx"),
    ],
    ids=lambda value: repr(value)[:40],
)
def test_a_fault_names_the_file_the_place_and_the_remedy(saved, name, content, message):
    with pytest.raises(InputError, match=f"{name}.*{message}"):
        rows_of(saved(name, content))


DOUBTS = [
    # A line as wide as the table is no note, and a header is not narrower than its table.
    ("kind,note\nclip,one\n\ntext,two\nphoto,three\n", 1, {"skip_lines": 0, "column": "note"}, ["one", "two", "three"]),
    ("Exported,today\nBy,us\n\nid,text\n1,good\n", 1, {"skip_lines": 3}, ["good"]),
    ("Text\n\nid,text\n1,good\n", 1, {"skip_lines": 2}, ["good"]),
    ("Text,\n,\nid,review\n1,good\n", 1, {"skip_lines": 2}, ["good"]),
    ("# Exported\n# By us\ntext\ngood\n", 1, {"skip_lines": 2}, ["good"]),
    ("word\napple\ntext\nplum\n", 1, {"column": "word"}, ["apple", "text", "plum"]),
    # Nothing shows that the first line is a header.
    ("4,the lid is loose\n5,works well\n", 1, {"no_header": True}, ["the lid is loose", "works well"]),
    (
        "NA,the lid is loose\n5,works well\n",
        1,
        {"no_header": True, "column": "column_2"},
        ["the lid is loose", "works well"],
    ),
    ("4,,loose\n5,3,works\n", 1, {"no_header": True}, ["loose", "works"]),
    ("loose,\nworks,\nfine,4\n", 1, {"no_header": True}, ["loose", "works", "fine"]),
    ("loose\nworks\n", 1, {"no_header": True}, ["loose", "works"]),
    ("1,text,hi\n2,photo,bye\n", 1, {"no_header": True, "column": "column_3"}, ["hi", "bye"]),
    ("text,hi\nphoto,so\ntext,bye\n", 1, {"no_header": True, "column": "column_2"}, ["hi", "so", "bye"]),
    ("review\ngood\n", 1, {"column": "review"}, ["good"]),
    ("Exported,today\ntext,kind,2024\ngood,text,1\n", 2, {"column": "text"}, ["good"]),
    # A line that may be no row.
    ("id,text\n1,broken\nin two\n2,b\n", 3, {"keep_blank": True}, ["broken", "", "b"]),
    ("```csv\nid,text\n1,a\n2,b\n```\n", 5, {"keep_blank": True}, ["a", "b", ""]),
    ("id,text\n1,a\nid,text\n2,b\n", 3, {"keep_blank": True}, ["a", "text", "b"]),
    ("id,n,text\n1,2,a\n2,3,b\nTotal,5,\n", 4, {"keep_blank": True}, ["a", "b", ""]),
    ("id,n,text\n,kg,\n1,2,a\n2,3,b\n", 2, {"keep_blank": True}, ["", "a", "b"]),
    # Two stray quotation marks, or one cell.
    ('text\n"Best\n27"\n', 2, {"no_quotes": True}, ['"Best', '27"']),
    ('text\r"a\rb"\r', 2, {"quotes": True}, ["a\rb"]),
    ('id,text\n1,"Up\nby 45,000 men"\n', 2, {"quotes": True}, ["Up\nby 45,000 men"]),
]


@pytest.mark.parametrize(("content", "line", "options", "expected"), DOUBTS, ids=lambda value: repr(value)[:40])
def test_a_table_that_could_mean_two_things_stops_and_names_the_flag_that_reads_it(
    saved, content, line, options, expected
):
    path = saved("a.csv", content)
    with pytest.raises(InputError, match=f"line {line}: ") as raised:
        texts_of(path)
    assert f"--{next(iter(options)).replace('_', '-')}" in str(raised.value)
    assert texts_of(path, **options) == expected


def test_skipping_a_title_does_not_settle_what_follows(saved):
    with pytest.raises(InputError, match=r"line 2: .*--no-header"):
        texts_of(saved("a.csv", "Title\n4,loose\n5,works\n"), skip_lines=1)


def test_any_text_column_that_is_asked_for_names_the_header(saved):
    path = str(saved("a.csv", "q,a\nwho,ada\n"))
    for roles in ({"other_texts": ["a"]}, {"segment_columns": ["q", "a"]}):
        [batch] = Corpus([path], ReadOptions(), **roles).batches()
        assert batch.table.to_pylist() == [{"q": "who", "a": "ada"}]


def test_no_row_is_lost_whatever_stands_above_the_table_and_in_its_cells(saved):
    read = 0
    for seed in range(400):
        rng = random.Random(seed)
        kinds, has_numbers = rng.choice([["clip", "photo"], ["clip", "text"]]), rng.random() < 0.7
        rows = [[str(row)] * has_numbers + [rng.choice(kinds), f"row{row}x"] for row in range(rng.randint(2, 6))]
        header = rng.choice([None, [rng.choice(["id", ""])] * has_numbers + ["kind", rng.choice(["text", "note"])]])
        if header is None and rows[0][0] == "text":  # which is a header, to any reader
            continue
        lines = [*rng.choice([[], [["Report"]], [["Report", ""], []], [["By", "us"]]]), *[header] * bool(header), *rows]
        lines.insert(rng.randrange(len(lines)), [])
        delimiter = rng.choice(",;\t|")
        try:
            found = rows_of(saved("a.csv", "".join(delimiter.join(line) + "\n" for line in lines)))
        except InputError as error:
            message = str(error)
        else:
            assert [list(row.values()) for row in found] == rows, (seed, lines)
            read += 1
            continue
        assert re.search("--(column|skip-lines|no-header)", message), (seed, lines)
    assert read > 50


def test_an_empty_cell_keeps_its_row_and_whatever_is_skipped_is_counted(saved, capsys):
    rows = rows_of(saved("a.csv", "Title\nid,text,\n1,,\n\n,,\n2,b,\n3,c\n"))
    assert rows == [{"id": "1", "text": ""}, {"id": "2", "text": "b"}, {"id": "3", "text": "c"}]
    notes = capsys.readouterr().err
    assert "skipped 1 line above the header on line 2" in notes
    assert "2 blank lines skipped" in notes
    assert "1 row with nothing in 'text', kept as empty text (first at line 3)" in notes


def test_null_missing_and_broken_json_text_keep_their_rows(saved, capsys, monkeypatch):
    monkeypatch.setattr(source, "BLOCK_ROWS", 1)
    content = '{"text": "cut \\ud83d"}\n{"text": null}\n{"id": 3}\n\ufeff"bare"\n'
    assert texts_of(saved("a.jsonl", content)) == ["cut \ufffd", "", "", "bare"]
    assert "1 broken character replaced" in capsys.readouterr().err


@pytest.mark.parametrize("block_rows", [1, 100])
@pytest.mark.parametrize(
    "later", ['{"Review": "b"}', '{"id": "x", "content": "b"}', '{"data": {"review": "b"}}', '"b"']
)
def test_a_json_row_with_its_text_under_another_key_is_not_taken_for_empty(saved, monkeypatch, later, block_rows):
    monkeypatch.setattr(source, "BLOCK_ROWS", block_rows)
    path = saved("a.jsonl", f'{{"id": "w", "review": "a"}}\n{later}\n')
    with pytest.raises(InputError, match=r"line 2: this row has no 'review'.*--keep-blank"):
        texts_of(path, column="review")
    assert texts_of(path, column="review", keep_blank=True) == ["a", ""]


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
@pytest.mark.parametrize("size", range(1, 8))
def test_rows_and_line_numbers_do_not_depend_on_where_reads_end(saved, monkeypatch, size, encoding):
    monkeypatch.setattr(source, "BLOCK_BYTES", size)
    content = "title\r\nsub\ré\r\n猫😀\rb\n\r\nlast".encode(encoding)
    corpus = Corpus([str(saved("a.txt", content))], ReadOptions(skip_lines=2))
    rows = [
        row for batch in corpus.batches() for row in zip(batch.places, batch.table["text"].to_pylist(), strict=True)
    ]
    assert rows == [(3, "é"), (4, "猫😀"), (5, "b"), (7, "last")]
    with pytest.raises(InputError, match="line 7: byte 0xFF"):
        texts_of(saved("a.txt", content + b"\xff"))


@pytest.mark.parametrize("encoding", ["utf-16-le", "utf-16-be", "utf-32-le"])
@pytest.mark.parametrize("first", ["привет", "一二", "一还", "ĀB", "ada", "café"])
@pytest.mark.parametrize("name", ["a.txt", "a.csv"])
def test_unicode_with_no_mark_stops_until_its_encoding_is_named(saved, name, first, encoding):
    path = saved(name, f"{first}\nмир\n".encode(encoding))
    for named in (None, "utf-16"):
        with pytest.raises(InputError, match=r"line \d: .*--encoding utf-16-le or utf-16-be"):
            texts_of(path, encoding=named)
    assert texts_of(path, encoding=encoding, no_header=True) == [first, "мир"]


@pytest.mark.parametrize(("order", "other"), [("le", "be"), ("be", "le")])
def test_naming_the_wrong_byte_order_gives_no_garbage(saved, order, other):
    with pytest.raises(InputError, match=r"other byte order.*--encoding"):
        texts_of(saved("a.txt", "привет\nмир\n".encode(f"utf-16-{order}")), encoding=f"utf-16-{other}")


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "utf-32"])
def test_a_byte_order_mark_holds_against_the_flag_that_other_files_need(saved, encoding):
    paths = saved("a.txt", "café\n".encode(encoding)), saved("b.txt", "café\n".encode("cp1252"))
    assert texts_of(*paths, encoding="cp1252") == ["café", "café"]


@pytest.mark.parametrize("encoding", ["utf-8", "utf-16"])
def test_a_zero_character_is_kept_once_an_encoding_is_named(saved, encoding):
    path = saved("a.txt", "a\0b\nc\n".encode(encoding))
    with pytest.raises(InputError, match=r"line 1: it holds a zero character.*utf-8 to keep"):
        texts_of(path)
    assert texts_of(path, encoding="utf-8") == ["a\0b", "c"]


def test_keys_named_columns_and_data_are_not_always_pandas_layout(saved):
    assert texts_of(saved("a.json", '{"columns": 2, "data": "a cat"}')) == ["a cat"]


def test_the_key_of_the_text_may_hold_half_a_surrogate_pair(saved):
    assert rows_of(saved("a.jsonl", '{"\\ud83d": "a cat"}\n')) == [{"\\ud83d": "a cat"}]


def test_only_line_ends_end_a_line_of_text(saved):
    assert texts_of(saved("a.txt", ' a\u2028b\x0cc\x85 \r"d, e"\r\nf')) == [" a\u2028b\x0cc\x85 ", '"d, e"', "f"]


def test_a_workbook_is_read_as_its_owner_sees_it(tmp_path):
    rows = [["Survey"], [], [None, " code ", "day", "Text"], [None, 7, datetime.date(2024, 1, 2), 42], [None, 1.5]]
    path = save_workbook(tmp_path / "a.xlsx", answers=rows)
    book = openpyxl.load_workbook(path)
    book["answers"]["B4"].number_format = "000"
    book.save(path)
    assert rows_of(path) == [{"code": "007", "day": "2024-01-02", "Text": "42"}, {"code": "1.5", "day": "", "Text": ""}]


def with_saved_values(path, *values):
    """Each formula gets the next (type, value), as a program that calculates would save it."""
    with zipfile.ZipFile(path) as old:
        parts = {name: old.read(name).decode() for name in old.namelist()}
    saved = iter(values)
    with zipfile.ZipFile(path, "w") as new:
        for name, part in parts.items():
            fill = lambda cell: ' t="{1}">{0}<v>{2}</v>'.format(cell[1], *next(saved))  # noqa: E731
            new.writestr(name, re.sub(r">(<f>[^<]*</f>)(?:<v ?/>|<v></v>)", fill, part))
    return path


def test_a_formula_gives_its_saved_value_or_else_itself(tmp_path):
    rows = [["n", "text"], ["=1+1", '="a"&"b"'], [], [3, "plain"], ["=1-1", '=""']]
    path = with_saved_values(save_workbook(tmp_path / "a.xlsx", a=rows), ("n", 2), ("str", "ab"), ("n", 0), ("str", ""))
    assert rows_of(path) == [{"n": "2", "text": "ab"}, {"n": "3", "text": "plain"}, {"n": "0", "text": ""}]
    save_workbook(path, a=[["n", "text"], ["=1+1", "plain"]])
    assert rows_of(path) == [{"n": "=1+1", "text": "plain"}]


@pytest.mark.parametrize("zero", [False, True])
def test_a_formula_that_was_never_calculated_is_not_taken_for_the_text(tmp_path, zero):
    path = save_workbook(tmp_path / "a.xlsx", a=[["text"], ["fine"], ["=) so good"]])
    with pytest.raises(InputError, match="row 3: column 'text' holds a formula for which no text was saved"):
        texts_of(with_saved_values(path, ("n", 0)) if zero else path)


def test_a_workbook_with_two_filled_sheets_asks_which(tmp_path):
    path = save_workbook(tmp_path / "a.xlsx", one=[["text"], ["a"]], two=[["text"], ["b"]])
    with pytest.raises(InputError, match="--sheet: 'one', 'two'"):
        rows_of(path)
    assert texts_of(path, sheet="two") == ["b"]


def test_a_column_of_numbers_is_refused_as_text_and_categories_are_not(tmp_path):
    pq.write_table(pa.table({"n": [None, 5], "kind": pa.array(["a", "b"]).dictionary_encode()}), tmp_path / "a.parquet")
    assert texts_of(tmp_path / "a.parquet") == ["a", "b"]
    with pytest.raises(InputError, match="row 2: column 'n' holds 5"):
        texts_of(tmp_path / "a.parquet", column="n")
