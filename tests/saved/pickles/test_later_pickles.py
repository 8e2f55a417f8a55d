"""A pickle of each kind, in a folder for each format. Every later version must open them, so never regenerate them."""

import json
import pickle
from pathlib import Path

import pytest

import hf_tokembed as te

HERE = Path(__file__).parent
FORMATS = ["format_2", "format_3"]
EXPECTED = {name: json.loads((HERE / name / "expected.json").read_bytes()) for name in FORMATS}


def opened(folder, name):
    """As it was pickled then, and as it is pickled again now."""
    value = pickle.loads((HERE / folder / f"{name}.pickle").read_bytes())
    return value, pickle.loads(pickle.dumps(value))


@pytest.mark.parametrize(("folder", "name"), [(f, name) for f in FORMATS for name in EXPECTED[f]["tokenizers"]])
def test_a_tokenizer_gives_what_it_gave(folder, name, tmp_path):
    expected = EXPECTED[folder]["tokenizers"][name]
    first, second = opened(folder, name)
    first.save_pretrained(tmp_path)
    assert dict(te.load_tokenizer(tmp_path)(*EXPECTED[folder]["texts"], padding=True)) == expected["encoded"]
    for tok in (first, second):
        assert (type(tok), tok.get_vocab()) == (getattr(te, expected["kind"]), expected["vocab"])
        result = tok(*EXPECTED[folder]["texts"], padding=True)
        assert dict(result) == expected["encoded"]
        assert tok.batch_decode(result["input_ids"], skip_special_tokens=True) == expected["decoded"]


def described(row):
    lists = {name: getattr(row, name) for name in ("ids", "tokens", "word_ids", "sequence_ids")}
    return lists | {
        "offsets": list(map(list, row.offsets)),
        "later": [window.ids for window in row.overflowing],
        "char_to_token": [row.char_to_token(position) for position in range(20)],
    }


@pytest.mark.parametrize("folder", FORMATS)
def test_a_result_and_a_lone_row_keep_their_alignment(folder):
    expected = EXPECTED[folder]["result"]
    for result in opened(folder, "result"):
        assert (dict(result), list(map(described, result.encodings))) == (expected["data"], expected["rows"])
    for row in opened(folder, "row"):
        assert described(row) == expected["rows"][0]


def test_a_merge_report_keeps_its_ids():
    for report in opened("format_2", "merge_report"):
        assert report == te.MergeReport(added={"x": 15}, id_map={0: 15}, skipped={})
