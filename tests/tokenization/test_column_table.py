"""The table of columns, against what the core writes, and the padding that reads it."""

import random

import numpy as np
import pytest
import torch
from transformers import GPT2Config

import hf_tokembed as te
from hf_tokembed.tokenization.calls.call import encode_rows
from hf_tokembed.tokenization.calls.columns import COLUMNS
from hf_tokembed.tokenization.calls.outputs import flat, list_array
from hf_tokembed.tokenization.calls.padding import padded, shifted

TEXTS = ["unaffable cafe 中", "cafe", ""]
EVERYTHING = {
    **dict.fromkeys(("return_special_tokens_mask", "return_offsets_mapping", "return_segment_ids"), True),
    **dict.fromkeys(("char_spans", "label_spans", "target_spans"), ([(0, 9, "A"), (10, 14, "A")], [(0, 4, "A")], [])),
    "label2id": {"O": 0, "A": 1},
    "tag_tokens": False,
}


@pytest.mark.parametrize("side", ["right", "left"])
@pytest.mark.parametrize("name", [name for name, column in COLUMNS.items() if column.per != "row"])
def test_padding_by_the_table_gives_what_the_core_pads(tiny, name, side):
    tiny.add_tags("A")
    column, left = COLUMNS[name], side == "left"
    ragged = encode_rows(tiny, TEXTS, **EVERYTHING)
    found = padded(*flat(ragged, name), column.padding, left=left and column.per == "token")
    if column.moves and left:
        found = shifted(found, ragged.longest - np.diff(flat(ragged, "input_ids")[1])[:, None])
    expected = flat(encode_rows(tiny, TEXTS, padding=True, padding_side=side, **EVERYTHING), name)[0]
    assert found.reshape(expected.shape).tolist() == expected.tolist()


@pytest.mark.parametrize("side", ["right", "left"])
def test_lists_arrays_arrow_and_pad_agree(tiny, side):
    tiny.add_tags("A")
    options = EVERYTHING | {"padding": True, "padding_side": side}
    table = tiny.encode_arrow(TEXTS, **options)
    later = tiny.pad(tiny(TEXTS, **EVERYTHING), padding_side=side)
    for result in (tiny(TEXTS, **options), tiny(TEXTS, return_tensors="np", **options), later):
        assert {name: np.array(rows).tolist() for name, rows in result.items()} == table.to_pydict()
    encoded = encode_rows(tiny, TEXTS, **options)
    assert all(list_array(*flat(encoded, name)[::-1]).to_pylist() == table[name].to_pylist() for name in later)


def test_chosen_rows_are_padded_in_the_order_given():
    rng = random.Random(0)
    rows = [[rng.randrange(9) for _ in range(rng.randrange(5))] for _ in range(20)]
    values, starts = np.array([value for row in rows for value in row]), np.cumsum([0, *map(len, rows)])
    chosen = rng.sample(range(20), 8)
    for left in (False, True):
        expected = [[-7] * (6 - len(rows[i])) * left + rows[i] + [-7] * (6 - len(rows[i])) * (not left) for i in chosen]
        assert padded(values, starts, -7, np.array(chosen), length=6, left=left).tolist() == expected


def test_labels_that_may_be_of_tokens_or_of_classes_are_never_guessed(tiny):
    row = {"input_ids": [5, 8, 9], "labels": [0, 1, 0]}
    assert tiny.pad([row])["labels"] == [[0, 1, 0]]
    with pytest.raises(ValueError, match=r"labels of tokens or of classes\. Give labels of classes as floats"):
        tiny.pad([row], pad_to_multiple_of=4)
    assert tiny.pad([row | {"labels": [0.0, 1.0, 0.0]}], pad_to_multiple_of=4)["labels"] == [[0, 1, 0]]


def test_the_padding_that_a_lone_row_notes_for_the_model_does_not_outlast_pad(tiny):
    tiny.add_tags("A")
    tiny.padding_side, tiny.tag_tokens = "left", False
    row = tiny("<A>un</A>", return_tensors="np")
    assert row["tag_spans"].tolist() == [[[1, 2, 10], [-1, -1, 0]]]
    assert tiny.pad(row, pad_to_multiple_of=4)["tag_spans"].tolist() == [[[2, 3, 10], [-1, -1, -1]]]


def test_a_lone_prompt_that_was_padded_on_the_left_may_grow_on_the_right_only(tiny):
    tiny.padding_side, tiny.tag_tokens = "left", False
    backbone = GPT2Config(n_embd=8, n_layer=1, n_head=1)
    model = te.TokEmbedForCausalLM(te.TokEmbedConfig.for_tokenizer(tiny, text_config=backbone, tags=["A"])).eval()
    row = tiny("un cafe <A>un</A>", padding="max_length", max_length=8, return_tensors="pt")
    assert model.generate(**row, min_new_tokens=2, max_new_tokens=2).shape == (1, 10)
    wider = {
        name: values if name == "tag_spans" else torch.nn.functional.pad(values, (1, 0)) for name, values in row.items()
    }
    with pytest.raises(ValueError, match="its spans were not moved"):
        model(**wider)


@pytest.mark.parametrize("label", [0.5, "PER"])
def test_span_labels_that_are_no_integers_keep_their_values(tiny, label):
    rows = {"input_ids": [[5, 8], [5]], "target_spans": [[[0, 1]], []], "span_labels": [[label], []]}
    assert tiny.pad(rows)["span_labels"] == [[label], [-100]]
