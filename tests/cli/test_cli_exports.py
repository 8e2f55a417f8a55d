"""Real exports lose no row and no value: the command reads them whole, or stops and names a flag that works."""

import bz2
import csv
import errno
import gzip
import io
import json
import lzma
import os
import stat
import tarfile
import zipfile
from decimal import Decimal
from pathlib import Path

import datasets
import numpy as np
import openpyxl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import safetensors
import transformers

OUTPUTS = ["out.parquet", "out.jsonl"]


@pytest.fixture
def encode(cli, carried):
    """The rows that `encode` carries over from a file, or with `status=2` its message."""

    def run(name, content=None, flags="", *, output="out.jsonl", status=0):
        if isinstance(content, list):
            content = "".join(f"{json.dumps(row)}\n" for row in content)
        if content is not None:
            Path(name).write_bytes(content.encode() if isinstance(content, str) else content)
        result = cli(f"encode MODEL {name} -o {output} {flags}", status=status)
        return result.stderr.splitlines()[-1] if status else carried(output)

    return run


def column(rows, name="text"):
    return [row[name] for row in rows]


@pytest.mark.parametrize("title", ["", "Chat export\n\n"])
def test_a_data_row_that_holds_the_word_text_is_not_the_header(encode, title):
    content = f"{title},message,type\n0,hello world,text\n1,nice day,photo\n"
    assert "name the text column with --column" in encode("a.csv", content, status=2)
    assert column(encode("a.csv", content, "--column message"), "message") == ["hello world", "nice day"]


def test_one_column_keeps_the_rows_above_the_word_text(encode):
    assert column(encode("a.csv", "word\napple\ntext\nplum\n", "--column word"), "word") == ["apple", "text", "plum"]


@pytest.mark.parametrize(
    ("content", "name", "expected"),
    [
        ("word\ntext\nplum\n", "word", ["text", "plum"]),
        ("word\napple\n\ntext\nplum\n", "word", ["apple", "text", "plum"]),
        ("By: us\nAt: noon\ntext\nplum\n", "By: us", ["At: noon", "text", "plum"]),
        ("# Exported\nreview\ngood\n", "# Exported", ["review", "good"]),
        ("id,kind\n1,photo\n\n2,text\n3,photo\n", "kind", ["photo", "text", "photo"]),
        ("who,kind,\nada,photo,\nbo,text,x\ncy,text,y\n", "who", ["ada", "bo", "cy"]),
    ],
)
def test_where_either_line_could_be_the_header_it_asks(cli, carried, encode, content, name, expected):
    assert "--skip-lines" in encode("a.csv", content, status=2)
    cli("encode MODEL a.csv -o out.jsonl --skip-lines 0 --column", name)
    assert column(carried("out.jsonl"), name) == expected


@pytest.mark.parametrize("last", [104, 1000])
@pytest.mark.parametrize(("suffix", "header"), [("tsv", "id\ttext"), ("csv", "text,id,n"), ("tsv", "text")])
def test_stray_quotes_do_not_swallow_rows(encode, suffix, header, last):
    texts = [f"row {row}" for row in range(1, 1001)]
    texts[102], texts[last - 1] = '"Best buy', 'a screen of 27"'
    lines = [header.replace("id", str(row)).replace("text", text) for row, text in enumerate(texts)]
    content = "\n".join([header, *lines])
    message = encode(f"a.{suffix}", content, status=2)
    assert all(part in message for part in ("line 104", f"line {last + 1}", "--no-quotes", "--quotes"))
    assert column(encode(f"a.{suffix}", content, "--no-quotes")) == texts
    assert len(encode(f"a.{suffix}", content, "--quotes")) == 1000 - (last - 103)


@pytest.mark.parametrize(
    "text",
    ["Hello\nworld, again", "So, then\nwell, now\nyes, sir", 'Well\n"Go," she said', "Up\nby 45,000 men", "a\n\nb"],
)
def test_prose_over_several_lines_is_one_cell(encode, text):
    file = io.StringIO()
    csv.writer(file).writerows([["label", "text"], ["good", text], ["bad", "b, c"]])
    assert column(encode("a.csv", file.getvalue())) == [text, "b, c"]


def test_stray_quotes_do_not_swallow_rows_that_stop_short(encode):
    content = 'id\ttext\tn\n1\t"Best buy\t3\n2\tfine\n3\tgood\n4\t27"\t4\n'
    assert "--no-quotes" in encode("a.tsv", content, status=2)
    assert column(encode("a.tsv", content, "--no-quotes --keep-blank")) == ['"Best buy', "fine", "good", '27"']


@pytest.mark.parametrize(("quoting", "other"), [(csv.QUOTE_ALL, "b"), (csv.QUOTE_MINIMAL, 'a "b"')])
def test_a_file_that_shows_its_quoting_may_hold_lines_that_look_like_rows(encode, quoting, other):
    file, code = io.StringIO(), "if a:\n\tb()\n\tc()"
    csv.writer(file, delimiter="\t", quoting=quoting).writerows([["id", "text"], [1, code], [2, other]])
    assert column(encode("a.tsv", file.getvalue())) == [code, other]


@pytest.mark.parametrize("header", ["a_3,a,a,text", "column_2,,column_2_2,text", "a,a,a,text"])
def test_no_column_of_a_table_takes_anothers_name(encode, header):
    [row] = encode("a.csv", f"{header}\n1,2,3,x\n")
    assert list(row.values()) == ["1", "2", "3", "x"]


def test_no_key_of_json_or_arrow_takes_anothers_name(encode):
    assert encode("a.jsonl", [{"a ": 1, "a": 2, "text": "x"}]) == [{"a ": 1, "a": 2, "text": "x"}]
    assert encode("a.json", '{"k": {"key": 1, "text": "x"}}') == [{"key_3": "k", "key": 1, "text": "x"}]
    expected = [{"a": 1, "a_2": 2, "text": "x"}]
    assert encode("a.json", '{"columns": ["a", "a", "text"], "data": [[1, 2, "x"]]}') == expected
    pq.write_table(pa.table([[1], [2], ["x"]], names=["a", "a", "text"]), "a.parquet")
    assert encode("a.parquet") == expected


UNTYPED = [
    [[[0, 4, "PER"]], []],
    [[{"prediction": {}}], None],
    [2**63 + 1, 1],
    [{"x": 2.5}, {"x": True}],
    [[1.5], [True]],
    [0.5, 9007199254740993],
    [9007199254740993, 0.5],
    [[0.5], [9007199254740993]],
    [1, "x"],
    [{}, {}],
    [{"a": 1}, [1]],
    ["whole", "cut \ud83d"],
    [json.loads("[" * 120 + "]" * 120), None],
]


@pytest.mark.parametrize("output", OUTPUTS)
@pytest.mark.parametrize("far_apart", [False, True])
@pytest.mark.parametrize("values", UNTYPED, ids=lambda values: ascii(values)[:30])
def test_values_that_fit_no_one_type_are_carried_unchanged(encode, values, far_apart, output):
    rows = [{"text": "Nora left", "m": value} for value in values]
    if far_apart:
        rows = [rows[0] | {"pad": " " * 2**21}, rows[1] | {"pad": ""}]
    assert json.dumps(column(encode("a.jsonl", rows, output=output), "m")) == json.dumps(values)


@pytest.mark.parametrize("output", OUTPUTS)
def test_a_late_integer_among_floats_keeps_its_last_digit(encode, output):
    rows = [{"text": " " * 1000, "x": x} for x in [0.5] * 2500 + [9007199254740993]]
    assert encode("a.jsonl", rows, output=output) == rows


def test_datasets_reads_a_json_column_back_as_values(encode, tmp_path):
    rows = [{"text": "Nora left", "label": [[0, 4, "PER"]]}]
    encode("a.jsonl", rows, output="out.parquet")
    assert datasets.Dataset.from_parquet("out.parquet", cache_dir=str(tmp_path))[0]["label"] == rows[0]["label"]


def test_json_output_adds_no_keys_inside_a_value(encode):
    rows = [{"text": "a", "m": {"a": 1}}, {"text": "b", "m": {"b": [1, 0.5]}}]
    assert json.dumps(encode("a.jsonl", rows)) == json.dumps(rows)


@pytest.mark.parametrize("spans", [[[0, 3, "PER"]], [{"start": 0, "end": 3, "label": "PER", "id": 7}]])
@pytest.mark.parametrize("output", OUTPUTS)
def test_a_column_of_spans_tags_the_text_and_is_carried_as_records(cli, encode, spans, output):
    rows = [{"text": "ada met", "label": spans}]
    records = spans if "id" in spans[0] else [{"start": 0, "end": 3, "label": "PER"}]
    found = encode("a.jsonl", rows, "--tags PER --spans-column label", output=output)
    assert found == [{"text": "ada met", "label": records}]
    cli("embed MODEL a.jsonl -o vectors.parquet --by tag --spans-column label")
    assert pq.read_table("vectors.parquet", columns=["start", "end", "label"]).to_pylist() == [
        {"start": 0, "end": 3, "label": "PER"}
    ]
    message = encode("a.jsonl", [*rows, {"text": "bo", "label": "PER"}], "--tags PER --spans-column label", status=2)
    assert "a.jsonl, line 2: " in message


@pytest.mark.parametrize("output", OUTPUTS)
def test_rows_with_a_key_of_their_own_take_linear_space(encode, output):
    rows = [{"text": "a b", "counts": {f"w{row}": 1}} for row in range(4000)]
    assert encode("a.jsonl", rows, output=output) == rows
    assert os.path.getsize(output) < 5 * os.path.getsize("a.jsonl")


def test_own_keys_that_come_a_few_to_a_file_take_linear_space_too(encode):
    rows = [{"text": "a b", "counts": {f"w{row}": 1}} for row in range(400)]
    Path("parts").mkdir()
    for start in range(0, 400, 50):
        Path(f"parts/{start:03}.json").write_text(json.dumps(rows[start : start + 50]))
    found = column(encode("parts", output="out.parquet"), "counts")
    assert [{key: n for key, n in counts.items() if n} for counts in found] == column(rows, "counts")
    assert max(map(len, found)) == 50


def test_rows_with_a_column_of_their_own_are_refused_at_once_and_keep_reads_them(encode):
    rows = [{"text": "a b", f"w{row}": 1} for row in range(2100)]
    assert "--keep" in encode("a.jsonl", rows, status=2)
    assert column(encode("a.jsonl", rows, "--keep w1"), "w1") == [None, 1] + [None] * 2098


def test_a_label_studio_export_asks_and_takes_a_nested_column(encode, tiny_stock):
    task = {"id": 1, "file_upload": "a.txt", "data": {"text": "red kettle"}}
    assert "--column with one of 'id', 'file_upload', 'data', 'data.text'" in encode(
        "a.json", json.dumps([task]), status=2
    )
    pq.write_table(pa.Table.from_pylist([task]), "a.parquet")
    assert "'data.text'" in encode("a.parquet", status=2)
    for name in ("a.json", "a.parquet"):
        assert encode(name, flags="--column data.text") == [task | {"data.text": "red kettle"}]
        assert json.loads(Path("out.jsonl").read_text())["input_ids"] == tiny_stock("red kettle")["input_ids"]


def test_a_squad_file_is_not_taken_for_its_titles(encode):
    paragraph = {"context": "Ada met Bo in Paris.", "qas": [{"question": "Who?"}]}
    content = json.dumps({"version": "v2.0", "data": [{"title": "Paris", "paragraphs": [paragraph]}]})
    assert "'paragraphs[].context', save each item as a row" in encode("a.json", content, status=2)
    assert column(encode("a.json", content, "--column title"), "title") == ["Paris"]


def test_an_object_that_holds_the_text_is_one_row(encode):
    row = {"content": "Ada met Bo", "entities": [{"label": "PER"}]}
    assert encode("a.json", json.dumps(row), "--column content") == [row]
    assert "--column" in encode("a.json", json.dumps(row), status=2)
    assert encode("a.json", json.dumps(row), "--column label") == row["entities"]


TABLE = b"id,text\n1,ada\n"


@pytest.mark.parametrize(
    ("suffix", "compress"),
    [
        ("bz2", lambda data: bz2.compress(data, 1)),
        ("bz2", bz2.compress),
        ("xz", lzma.compress),
        ("zst", lambda data: pa.compress(data, "zstd", asbytes=True)),
    ],
)
def test_compressed_files_are_read_and_a_cut_one_is_refused(encode, suffix, compress):
    Path("folder").mkdir()
    Path(f"folder/a.csv.{suffix}").write_bytes(compress(TABLE) + compress(b"2,bo\n"))
    assert encode("folder") == [{"id": "1", "text": "ada"}, {"id": "2", "text": "bo"}]
    assert "cut short" in encode(f"a.csv.{suffix}", compress(TABLE * 99)[:-9], status=2)


@pytest.mark.parametrize("flags", ["", "--format csv"])
@pytest.mark.parametrize("kind", [tarfile.GNU_FORMAT, tarfile.PAX_FORMAT])
def test_an_archive_is_named_as_one(encode, flags, kind):
    Path("a.csv").write_bytes(TABLE)
    with tarfile.open("a.tar.gz", "w:gz", format=kind) as archive:
        archive.add("a.csv")
    with zipfile.ZipFile("a.zip", "w") as archive:
        archive.write("a.csv")
    assert "a tar archive. Unpack it" in encode("a.tar.gz", flags=flags, status=2)
    assert "a zip archive" in encode("a.zip", flags=flags, status=2)


@pytest.mark.parametrize(
    "columns",
    [
        (pa.array(["a"]).dictionary_encode(), pa.array(["b"])),
        (pa.array(["a"]), pa.array(["b"]).dictionary_encode()),
        (pa.array(["a"], pa.string_view()), pa.array(["b"], pa.large_string())),
        (pa.array([2**64 - 1], pa.uint64()), pa.array([-1])),
        (pa.array([1]), pa.array(["1"])),
    ],
    ids=lambda columns: " and ".join(str(array.type)[:12] for array in columns),
)
def test_files_that_store_a_column_in_different_ways_are_joined(encode, columns):
    for number, array in enumerate(columns):
        pq.write_table(pa.table({"text": ["ada"], "kind": array}), f"a{number}.parquet")
    assert column(encode("a?.parquet", output="out.parquet"), "kind") == [array[0].as_py() for array in columns]


def test_a_decimal_is_not_rounded_to_join_a_float(encode):
    for number, value in enumerate([Decimal("0.1234567890123456789012"), 0.5]):
        pq.write_table(pa.table({"text": ["ada"], "n": [value]}), f"a{number}.parquet")
    assert column(encode("a?.parquet", output="out.parquet"), "n") == ["0.1234567890123456789012", 0.5]


def workbook(rows):
    book, file = openpyxl.Workbook(), io.BytesIO()
    for row in rows:
        book.active.append(row)
    book.save(file)
    return file.getvalue()


def with_shared_strings(content, strings):
    """Excel's way of storing text, which openpyxl does not write. Each number in the sheet becomes that string."""
    listed = b'<Override PartName="/xl/s.xml" ContentType="%s"/>' % openpyxl.xml.constants.SHARED_STRINGS.encode()
    items = "".join(f"<si><t>{text}</t></si>" for text in strings)
    file = io.BytesIO()
    with zipfile.ZipFile(io.BytesIO(content)) as old, zipfile.ZipFile(file, "w") as new:
        for name in old.namelist():
            data = old.read(name).replace(b't="n"', b't="s"')
            new.writestr(name, data.replace(b"<Override ", listed + b"<Override ", 1))
        new.writestr("xl/s.xml", f'<sst xmlns="{openpyxl.xml.constants.SHEET_MAIN_NS}">{items}</sst>')
    return file.getvalue()


@pytest.mark.parametrize("shared", [False, True])
def test_a_workbooks_escapes_are_decoded_once(encode, shared):
    cells = {"a_x005F_x000D_": "a_x000D_", "a_x0020_b": "a b", "_xD83D__xDE00_": "😀", "ax005F_b_x000d_": "ax005F_b\r"}
    content = workbook([["text"], *([number if shared else cell] for number, cell in enumerate(cells))])
    assert column(encode("a.xlsx", with_shared_strings(content, cells) if shared else content)) == [*cells.values()]


def test_a_side_note_far_down_a_sheet_is_carried(encode):
    rows = encode("a.xlsx", workbook([["id", "text"], *[[1, "a"]] * 300, [2, "b", None, "check this"]]))
    assert rows == [{"id": "1", "text": "a", "column_4": ""}] * 300 + [
        {"id": "2", "text": "b", "column_4": "check this"}
    ]


def test_nan_is_written_as_null_and_counted(cli, carried):
    pq.write_table(pa.table({"text": ["NaN"], "x": [np.nan], "m": [{"y": [np.nan, 1.5]}]}), "a.parquet")
    notes = cli("encode MODEL a.parquet -o out.jsonl").stderr
    assert carried("out.jsonl") == [{"text": "NaN", "x": None, "m": {"y": [None, 1.5]}}]
    assert "null for 2 values" in notes


def test_infinity_is_not_lost_in_json(encode):
    pq.write_table(pa.table({"text": ["a"], "m": [{"y": [-np.inf]}]}), "a.parquet")
    assert "cannot hold the number -Infinity. Write to .parquet" in encode("a.parquet", status=2)
    assert encode("a.parquet", output="out.parquet") == [{"text": "a", "m": {"y": [-np.inf]}}]
    assert encode("a.parquet", flags="--drop m") == [{"text": "a"}]


def test_a_date_past_9999_is_carried(encode):
    days = pa.array([2_932_897, 0], pa.date32())
    table = pa.table({"review": ["a", "b"], "day": days, "m": pa.StructArray.from_arrays([days], ["day"])})
    pq.write_table(table, "a.parquet")
    rows = encode("a.parquet")
    assert column(rows, "day") == column(column(rows, "m"), "day") == ["10000-01-01", "1970-01-01"]


def test_embed_keeps_a_column_of_string_views_and_every_name(cli):
    views = pa.array(["x"], pa.string_view())
    pq.write_table(pa.table({"text": ["ada met"], "source_row": views, "row": [7]}), "a.parquet")
    cli("embed MODEL a.parquet -o out.parquet --by word --keep source_row --keep row")
    table = pq.read_table("out.parquet").to_pydict()
    assert (table["row"], table["source_row"], table["source_source_row"]) == ([0, 0], ["x", "x"], [7, 7])


@pytest.mark.parametrize(
    "error", [safetensors.SafetensorError("No space left on device"), OSError(errno.ENOSPC, "No space left on device")]
)
def test_a_full_disk_in_merge_is_one_line_and_leaves_nothing(cli, monkeypatch, error):
    def save(*arguments, **options):
        raise error

    monkeypatch.setattr(transformers.PreTrainedModel, "save_pretrained", save)
    Path("more.txt").write_text("dog\n")
    [message] = cli("merge MODEL more.txt -o merged --with-model", status=2).stderr.splitlines()
    assert "Cannot write merged: No space left on device. Make room" in message
    assert os.listdir() == ["more.txt"]


def test_an_output_keeps_its_link_and_its_mode(encode):
    Path("store").mkdir()
    Path("store/kept").touch(0o600)
    Path("out.jsonl").symlink_to("store/kept")
    assert encode("a.txt", "ada") == [{"text": "ada"}]
    assert Path("out.jsonl").is_symlink()
    assert stat.S_IMODE(os.stat("store/kept").st_mode) == 0o600
    assert os.listdir("store") == ["kept"]


def test_an_output_that_is_a_pipe_is_not_replaced(encode):
    os.mkfifo("out.jsonl")
    assert "not an ordinary file" in encode("a.txt", "ada", status=2)
    assert Path("out.jsonl").is_fifo()


def test_paths_and_values_appear_in_errors_as_typed(encode):
    Path("stride=3").mkdir()
    assert "stride=3/a.jsonl, line 1" in encode("stride=3/a.jsonl", "{", status=2)
    assert "stride=3/a.jsonl is also" in encode("stride=3/a.jsonl", output="stride=3/a.jsonl", status=2)
    rows = [{"text": "ada", "spans": [[0, 3, "max_length=3"]]}]
    message = encode("stride=3/a.jsonl", rows, "--tags PER --spans-column spans", status=2)
    assert "stride=3/a.jsonl, line 1" in message
    assert "'max_length=3'" in message


def test_drop_leaves_out_any_column_even_the_text_and_one_that_comes_late(encode):
    rows = [{"id": 1, "text": "ada met bo", "pad": " " * 2**21}, {"id": 2, "text": "bo", "late": 1}]
    found = encode("a.jsonl", rows, "--drop text --drop pad --drop late --windows --max-length 4")
    assert found == [{"id": row + 1, "overflow_to_sample_mapping": row} for row in (0, 0, 1)]


def test_keeping_the_text_column_survives_another_spelling_in_a_later_file(encode):
    Path("a1.csv").write_text("text\nada\n")
    Path("a2.csv.gz").write_bytes(gzip.compress(b"Text\nbo\n"))
    assert encode("a[12].*", flags="--keep text") == [{"text": "ada"}, {"text": "bo"}]


def test_a_kept_column_survives_another_spelling_in_a_later_file(encode):
    Path("a1.csv").write_text("id,text\n1,ada\n")
    Path("a2.csv").write_text("ID,text\n2,bo\n")
    assert column(encode("a[12].*", flags="--keep id"), "id") == ["1", "2"]


def test_numbers_that_stand_for_other_classes_in_each_file_are_never_mixed(cli, tmp_path):
    same = datasets.ClassLabel(names=["short", "long"])
    for number, names in enumerate([["bad", "good"], ["good", "bad"]]):
        mood = datasets.List(datasets.ClassLabel(names=names))
        features = datasets.Features(text=datasets.Value("string"), mood=mood, size=same)
        rows = datasets.Dataset.from_dict({"text": ["ada"], "mood": [[0]], "size": [1]}, features)
        rows.to_parquet(f"a{number}.parquet")
    for job in ("encode MODEL -o a.jsonl", "encode MODEL -o b/", "embed MODEL -o c.parquet --keep mood"):
        assert "a1.parquet: its numbers in 'mood' stand for" in cli(f"{job} a?.parquet", status=2).stderr
    for job in ("encode MODEL --drop mood", "embed MODEL --keep size"):
        cli(f"{job} a?.parquet -o out.parquet")
        assert datasets.Dataset.from_parquet("out.parquet", cache_dir=str(tmp_path / job)).features["size"] == same


def test_remedies_are_ones_that_the_command_offers(cli, encode, tiny_bert):
    rows = [{"text": "ada", "b": "the cat sat in paris"}]
    assert "use --cut longest" in encode("a.jsonl", rows, "--pair-column b --cut first --max-length 6", status=2)
    transformers.AutoTokenizer.from_pretrained(tiny_bert, pad_token=None).save_pretrained("unpadded")
    assert "--truncate in place of --pad" in cli("encode unpadded a.jsonl -o out.jsonl --pad", status=2).stderr
