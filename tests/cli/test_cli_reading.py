"""Files as people keep them give the right rows, or a message that names the line and the flag."""

import datetime
import gzip
import json
import re

import datasets
import openpyxl
import pandas as pd
import pyarrow as pa
import pyarrow.feather
import pyarrow.parquet as pq
import pytest

from hf_tokembed.cli.reading import Corpus, InputError, ReadOptions, json_rows, source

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


def test_a_folder_is_its_data_files_in_order_and_the_rest_is_reported(tmp_path, saved, capsys):
    saved("b.csv", "Text\nsecond\n")
    saved("a.jsonl", '{"text": "first"}\n')
    saved("c.txt", "")
    saved("logo.png", b"\x89PNG")
    assert rows_of(tmp_path) == [{"text": "first"}, {"text": "second"}]
    notes = capsys.readouterr().err
    assert "'logo.png'" in notes
    assert "c.txt: there are no rows" in notes


@pytest.mark.parametrize(
    ("content", "options", "expected"),
    [
        ("note,TEXT\nx,y\n", {}, ["y"]),
        ("id,day,review\n1,2024-01-02T10:00Z,good\n2,2024-01-03,bad\n", {}, ["good", "bad"]),
        ("a,b\nx,y\n", {"column": "B"}, ["y"]),
        (",text\n0,x\n", {}, ["x"]),
        ("text\nHello, world\nOh; well, then\n", {}, ["Hello, world", "Oh; well, then"]),
        ("review\nHello, world\nfine\n", {}, ["Hello, world", "fine"]),
        ('text\na\n""\nb\n', {}, ["a", "", "b"]),
        ("id;text\n1,5;a, b, c\n2,5;d, e, f\n", {}, ["a, b, c", "d, e, f"]),
        ('id, text\n1, "a, b"\n2, c\n', {}, ["a, b", "c"]),
        ("id,text\n1, a\n2, b\n", {}, [" a", " b"]),
        ("sep=;\nid;review\n1;good\n", {}, ["good"]),
        ("sep=\r\n\r\ntext\r\ngood\r\n", {}, ["good"]),
        ("text\na\uffffb\nc\uffff\n", {}, ["a\uffffb", "c\uffff"]),
        ("Report,\n,\nid,review\n1,good\n", {}, ["good"]),
        ("Text\n\nid,text\n1,good\n", {}, ["good"]),
        ("Exported,today\nBy,us\n\nid,text\n1,good\n", {}, ["good"]),
        ("# Exported\n# By us\ntext\ngood\n", {}, ["good"]),
        ("Report\ntext\ngood\n", {"column": "text"}, ["good"]),
        ("Exported,today\ntext,kind,2024\ngood,text,1\n", {}, ["good"]),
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
        ("a.csv", "body,kind\nhello,x\nbye,text\n", "--column with one of 'body', 'kind'"),
        ("a.csv", 'id,text\n1,"two\nlines"\n2,a, b\n', "line 4: this row has 3 cells"),
        ("a.csv", 'id,text\n1,a\n2,"never closed\n3,c\n', "line 3: .*--no-quotes"),
        ("a.csv", "Report\nid,review\n1,good\n2,bad\n", r"line 1: 'Report' could be a title.*--skip-lines \(1 if"),
        ("a.csv", "a,b;c\nx,y;z\n", "--delimiter"),
        ("a.csv", "id,text\n", "no rows"),
        ("a.txt", b"fine\r\n" * 5000 + b"caf\xe9\r\n", "line 5001: byte 0xE9.*--encoding windows-1252"),
        ("a.jsonl", '{"text": "a"}\n\n{"text": "b\n', "line 3: not JSON"),
        ("a.jsonl", '{"text": "a"}\n{"text": 7}\n', "line 2: column 'text' holds 7"),
        ("a.jsonl", '[\n{"text": "a"}\n]\n', "line 1: .*--format json"),
        ("a.json", '[\n{"text": "a"},\n{"text" "b"}\n]', "line 3: not JSON"),
        ("a.json", '[\r{"text": "a"},\r{"text" "b"}\r]', "line 3: not JSON .*column 9"),
        ("a.json", '{"columns": ["id", "text"], "data": [[1, "a"], [2]]}', r"\[2\] is not a list with a cell"),
        ("a.json", '{"columns": ["id", "text"], "data": [[1, "a"], "bc"]}', "is not a list with a cell"),
        ("a.json", '{"columns": ["text"], "data": [{"text": "a"}]}', "save only the rows"),
        ("a.txt.gz", gzip.compress(b"some text\n" * 99, mtime=0)[:-9], "cannot be read"),
        ("a.parquet", b"PAR1\x15 cut short", "cannot be read"),
        ("a.xlsx", b"PK\x03\x04 cut short", "cannot be read"),
        ("a.xls", b"\xd0\xcf\x11\xe0", "Save it as .xlsx"),
    ],
    ids=lambda value: repr(value)[:40],
)
def test_a_fault_names_the_file_the_place_and_the_remedy(saved, name, content, message):
    with pytest.raises(InputError, match=f"{name}.*{message}"):
        rows_of(saved(name, content))


def test_an_empty_cell_keeps_its_row_and_whatever_is_skipped_is_counted(saved, capsys):
    rows = rows_of(saved("a.csv", "Title\nid,text,\n1,,\n\n,,\n2,b,\n3\n"))
    assert rows == [{"id": "1", "text": ""}, {"id": "2", "text": "b"}, {"id": "3", "text": ""}]
    notes = capsys.readouterr().err
    assert "skipped 1 line above the header on line 2" in notes
    assert "2 blank lines skipped" in notes
    assert "2 rows with nothing in 'text', kept as empty text (first at line 3)" in notes
    assert "1 row with fewer cells" in notes


def test_null_missing_and_broken_json_text_keep_their_rows(saved, capsys, monkeypatch):
    monkeypatch.setattr(source, "BLOCK_ROWS", 1)
    content = '{"text": "cut \\ud83d"}\n{"text": null}\n{"id": 3}\n\ufeff"bare"\n'
    assert texts_of(saved("a.jsonl", content)) == ["cut \ufffd", "", "", "bare"]
    assert "1 broken character replaced" in capsys.readouterr().err


LATER_LINES = [
    '{"text": "2024-01-02", "n": 2, "ok": false}',
    '{"text": "caf\\u00e9 \\ud83d\\ude00 \\u0000", "n": null}',
    '{"text": "\\ud83d"}',
    '{"text": "\\ude00"}',
    '{"text": "a", "text": "b"}',
    '{"text": 7}',
    *(f'{{"text": "a", "n": {value}}}' for value in ('"007"', 1.5, 2.0, "1e2", "true", "NaN", 2**53 + 1, 2**63)),
    '{"text": "a", "ok": 1}',
    '{"text": "a", "new": [1]}',
    '{"text": "a"} {"text": "b"}',
    '{"text": "a", "n": ' + "[" * 100_000 + "}",
    '{"text": "a"',
    "null",
    "",
]


@pytest.mark.parametrize("line", LATER_LINES, ids=lambda line: line[:40])
def test_the_fast_json_parser_changes_no_result(saved, monkeypatch, line):
    def outcome():
        try:
            return repr([{key: value for key, value in row.items() if value is not None} for row in rows_of(path)])
        except InputError as error:
            return str(error)

    first = '{"text": "first", "n": 1, "ok": true}\n'
    path = saved("a.jsonl", f"{first}{first}{line}\n")
    monkeypatch.setattr(source, "BLOCK_ROWS", 1)
    fast, parse = [], json_rows._rows_like
    monkeypatch.setattr(json_rows, "_rows_like", lambda *arguments: fast.append(parse(*arguments)) or fast[-1])
    result = outcome()
    assert fast[0].to_pylist() == [json.loads(first)]
    monkeypatch.setattr(json_rows, "_rows_like", lambda *arguments: None)
    assert result == outcome()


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


@pytest.mark.parametrize("encoding", ["utf-16-le", "utf-16-be"])
@pytest.mark.parametrize("first", ["привет", "一二", "ĀB"])
def test_the_byte_order_of_unmarked_utf16_may_be_named(saved, first, encoding):
    assert texts_of(saved("a.txt", f"{first}\nмир\n".encode(encoding)), encoding=encoding) == [first, "мир"]


def test_zero_bytes_are_kept_and_point_to_utf16(saved, capsys):
    assert texts_of(saved("a.txt", "abcd\n\0ef\n")) == ["abcd", "\0ef"]
    assert "1 line with a zero byte. For UTF-16, pass --encoding" in capsys.readouterr().err


@pytest.mark.parametrize(("order", "other"), [("le", "be"), ("be", "le")])
def test_utf16_that_starts_with_ascii_is_read_even_if_the_wrong_order_is_named(saved, capsys, order, other):
    for texts in (["ada", "bo", ""], ["ada é", "bo"]):
        path = saved("a.txt", "\n".join(texts).encode(f"utf-16-{order}"))
        for named in (f"utf-16-{other}", "utf-16"):
            assert texts_of(path, encoding=named) == texts[:2]
            assert f"no byte-order mark, and starts like utf-16-{order}" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("text", "named", "message"),
    [
        ("一二\n你好\n", "utf-16", "other byte order. Pass --encoding utf-16-le"),
        ("一二\r\n你好\r\n", None, "other byte order. Pass --encoding utf-16-le"),
        ("一还\n你好\n", None, "is not utf-16-be. .* --encoding utf-16-le"),
        ("привет\nмир\n", "utf-16-be", "other byte order. Pass --encoding utf-16-le"),
        ("привет", "utf-16", "no byte-order mark. .* --encoding utf-16-le or utf-16-be"),
    ],
)
def test_utf16_of_a_wrong_or_unknown_byte_order_is_refused_with_a_flag_that_reads_it(saved, text, named, message):
    path = saved("a.txt", text.encode("utf-16-le"))
    with pytest.raises(InputError, match=message):
        texts_of(path, encoding=named)
    assert texts_of(path, encoding="utf-16-le") == text.split()


@pytest.mark.parametrize("text", ["一", "一开始", "一还", "一" + "你好" * 20_000 + "\n二"], ids=range(4))
def test_the_named_byte_order_holds_with_a_note_where_no_line_end_shows_it(saved, capsys, text):
    assert texts_of(saved("a.txt", text.encode("utf-16-le")), encoding="utf-16-le") == text.split()
    assert capsys.readouterr().err.count("If utf-16-le garbles it, pass --encoding utf-16-be") == 1


def test_zero_bytes_in_skipped_lines_are_not_counted(saved, capsys):
    assert texts_of(saved("a.txt", "title\0\nada\nb\0\n"), skip_lines=1) == ["ada", "b\0"]
    assert re.search(r"1 line with a zero byte.*first at line 3", capsys.readouterr().err)


def test_a_zero_byte_in_utf16_does_not_point_to_utf16(saved, capsys):
    assert texts_of(saved("a.txt", "ada\0\n".encode("utf-16"))) == ["ada\0"]
    assert "1 line with a zero byte (first at line 1)." in capsys.readouterr().err


def test_keys_named_columns_and_data_are_not_always_pandas_layout(saved):
    assert texts_of(saved("a.json", '{"columns": 2, "data": "a cat"}')) == ["a cat"]


def test_the_key_of_the_text_may_hold_half_a_surrogate_pair(saved):
    assert rows_of(saved("a.jsonl", '{"\\ud83d": "a cat"}\n')) == [{"\\ud83d": "a cat"}]


@pytest.mark.parametrize("end", ["\n", "\r\n", "\r"])
def test_a_cell_of_several_lines_is_counted_with_any_line_end(saved, capsys, end):
    assert texts_of(saved("a.csv", f'text{end}"a{end}b"{end}')) == [f"a{end}b"]
    assert "1 cell of several lines" in capsys.readouterr().err


def test_only_line_ends_end_a_line_of_text(saved):
    assert texts_of(saved("a.txt", ' a\u2028b\x0cc\x85 \r"d, e"\r\nf')) == [" a\u2028b\x0cc\x85 ", '"d, e"', "f"]


def test_a_workbook_is_read_as_its_owner_sees_it(tmp_path):
    rows = [["Survey"], [], [None, " code ", "day", "Text"], [None, 7, datetime.date(2024, 1, 2), 42], [None, 1.5]]
    path = save_workbook(tmp_path / "a.xlsx", answers=rows)
    book = openpyxl.load_workbook(path)
    book["answers"]["B4"].number_format = "000"
    book.save(path)
    assert rows_of(path) == [{"code": "007", "day": "2024-01-02", "Text": "42"}, {"code": "1.5", "day": "", "Text": ""}]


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
