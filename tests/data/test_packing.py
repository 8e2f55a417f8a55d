"""`pack=` against a plain reference."""

import random

import pytest
from datasets import Dataset, IterableDataset

import hf_tokembed as te

WORDS = ["cafe", "unaffable", "中", "zz"]


def random_text(rng, depth=0):
    parts = []
    for _ in range(rng.choice([0, 1, 2, 3, 8] if depth == 0 else [0, 1, 3])):
        name = rng.choice("AB")
        is_tag = depth < 2 and rng.random() < 0.3
        parts.append(f"<{name}>{random_text(rng, depth + 1)}</{name}>" if is_tag else rng.choice(WORDS))
    return " ".join(parts)


def reference(tok, texts, length, **options):
    rows = tok(texts, **options)
    spans, total = [], 0
    for ids, own in zip(rows["input_ids"], rows.pop("tag_spans"), strict=True):
        spans += [(start + total, end + total, tag) for start, end, tag in own if start >= 0]
        total += len(ids)
    joined = {name: [item for row in column for item in row] for name, column in rows.items()}
    packed = []
    for first in range(0, total, length):
        stop = min(first + length, total)
        clipped = [
            [max(start, first) - first, min(end, stop) - first, tag]
            for start, end, tag in spans
            if (start < stop and end > first) or first <= start < stop or start == stop == total
        ]
        packed.append({name: items[first:stop] for name, items in joined.items()})
        packed[-1]["tag_spans"] = clipped or [[-1, -1, -1]]
    return packed


@pytest.fixture
def tok(tiny):
    tiny.add_tags(["A", "B"])
    tiny.tag_tokens = False
    return tiny


@pytest.mark.parametrize("seed", range(12))
def test_rows_equal_the_reference_whatever_the_batch_size(tok, seed):
    rng = random.Random(seed)
    texts = [random_text(rng) for _ in range(rng.randint(1, 30))]
    length, options = rng.choice([1, 2, 3, 7, 16, 1000]), {"return_special_tokens_mask": rng.random() < 0.5}
    options["add_special_tokens"] = seed % 2 == 0
    dataset = Dataset.from_dict({"id": range(len(texts)), "text": texts})
    for batch_size in (1, 4, 1000):
        packed = te.tokenize_dataset(dataset, tok, pack=length, batch_size=batch_size, **options)
        assert packed.to_list() == reference(tok, texts, length, **options)


@pytest.mark.parametrize("route", ["processes", "Arrow stream", "Python stream"])
def test_processes_and_streams_leave_no_seams(tok, route):
    rng = random.Random(0)
    texts = [random_text(rng) for _ in range(40)]
    dataset, options = Dataset.from_dict({"text": texts}), {}
    if route == "processes":
        options = {"num_proc": 2}
    elif route == "Arrow stream":
        dataset = dataset.to_iterable_dataset(num_shards=3)
    else:
        dataset = IterableDataset.from_generator(lambda: ({"text": text} for text in texts))
    packed = te.tokenize_dataset(dataset, tok, pack=7, batch_size=6, **options)
    assert list(packed) == list(packed) == reference(tok, texts, 7)


@pytest.mark.parametrize("batch_size", [1, 2, None, 0])
def test_an_empty_tag_after_a_full_last_row_stays_whatever_the_batch_size(tok, batch_size):
    rows = [{"text": "cafe cafe"}, {"text": "<A></A>"}]
    stored = Dataset.from_list(rows)
    for source in (stored, stored.to_iterable_dataset(), IterableDataset.from_generator(lambda: iter(rows))):
        packed = te.tokenize_dataset(source, tok, pack=2, add_special_tokens=False, batch_size=batch_size)
        assert [row["tag_spans"] for row in packed] == [[[2, 2, tok.tag_ids["A"][0]]]]


def test_texts_are_read_through_a_transform_which_the_packed_rows_go_without(tok):
    dataset = Dataset.from_dict({"word": ["cafe", "中"]})
    dataset.set_transform(lambda batch: {"text": [f"<A>{word}</A>" for word in batch["word"]]})
    assert list(te.tokenize_dataset(dataset, tok, pack=4)) == reference(tok, ["<A>cafe</A>", "<A>中</A>"], 4)


def test_labels_and_offsets_stay_with_their_tokens(tiny):
    dataset = Dataset.from_dict({"text": ["cafe zz", "cafe"], "at": [[{"start": 0, "end": 4, "label": "X"}]] * 2})
    options = {"label_spans_column": "at", "label2id": {"O": 0, "B-X": 1}, "return_offsets_mapping": True}
    packed = te.tokenize_dataset(dataset, tiny, pack=5, **options)
    assert packed["labels"][:] == [[-100, 1, 0, -100, -100], [1, -100]]
    assert packed["offset_mapping"][1] == [[0, 4], [0, 0]]


def test_any_tokenizer_packs_and_no_rows_give_the_columns():
    tok = te.load_tokenizer("openai-community/gpt2")
    dataset = Dataset.from_dict({"text": ["a b c", "", "d"]})
    rows = te.tokenize_dataset(dataset, tok, pack=2)["input_ids"][:]
    assert tok.batch_decode(rows) == ["a b", " cd"]
    assert te.tokenize_dataset(dataset.select([]), tok, pack=2).column_names == ["input_ids", "attention_mask"]
    assert len(te.tokenize_dataset(dataset.select([1]), tok, pack=2)) == 0


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"tag_tokens": True}, "Pass tag_tokens=False"),
        ({"truncation": True}, "Leave out truncation=True"),
        ({"padding": "max_length"}, "Leave out padding='max_length'"),
        ({"pack": 0}, "pack=0 is out of range"),
    ],
)
def test_what_packing_cannot_honour_is_refused(tok, options, message):
    with pytest.raises(ValueError, match=message):
        te.tokenize_dataset(Dataset.from_dict({"text": ["cafe"]}), tok, **{"pack": 4} | options)


def test_a_fault_names_its_row(tok):
    dataset = Dataset.from_dict({"text": ["cafe"] * 5 + ["<A>cafe"]})
    for source in (dataset, dataset.to_iterable_dataset()):
        with pytest.raises(ValueError, match="Row 5"):
            list(te.tokenize_dataset(source, tok, pack=4, batch_size=2))
