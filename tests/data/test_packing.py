"""`pack=` against a plain reference."""

import random

import pytest
import torch
import transformers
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
    rows = tok(texts, return_segment_ids=True, **options)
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


@pytest.fixture(scope="module")
def gpt2():
    return te.load_tokenizer("openai-community/gpt2")


def joined(tok, texts, **options):
    """Each column of the packed rows, end to end."""
    columns = texts if isinstance(texts, dict) else {"text": texts}
    packed = te.tokenize_dataset(Dataset.from_dict(columns), tok, pack=3, batch_size=2, **options)
    return {name: [item for row in rows for item in row] for name, rows in packed[:].items()}


def test_each_text_ends_with_the_end_token_once(gpt2):
    texts = ["the end", "less is more", "", "so<|endoftext|>", "<|endoftext|>it is"]
    expected = "the end|less is more||so||it is|".replace("|", "<|endoftext|>")
    for tok in (gpt2, transformers.AutoTokenizer.from_pretrained("openai-community/gpt2")):
        assert tok.decode(joined(tok, texts)["input_ids"]) == expected
    assert gpt2.decode(joined(gpt2, texts[:2], add_special_tokens=False)["input_ids"]) == "the endless is more"
    empty = te.tokenize_dataset(Dataset.from_dict({"text": []}), gpt2, pack=2)
    assert empty.column_names == ["input_ids", "attention_mask"]


@pytest.mark.parametrize("starts", [False, True])
def test_every_column_has_for_the_end_token_what_the_tokenizer_would_give_it(gpt2, starts):
    tok = te.load_tokenizer(gpt2, tags=["A"], tag_tokens=False, bos_token="<start>", add_bos_token=starts)
    columns = {
        "text": ["<A>Ada</A> ran <A>far</A>", "x", "on <A></A>"],
        "at": [[{"start": 3, "end": 6, "label": "X"}], [], []],
    }
    options = {f"return_{name}": True for name in ("token_type_ids", "special_tokens_mask", "offsets_mapping")}
    options |= {"return_segment_ids": True, "label_spans_column": "at", "label2id": {"O": 0, "X": 1}}
    found = joined(tok, columns, **options)
    assert len(found) == 8
    assert found == joined(te.load_tokenizer(tok, add_eos_token=True), columns, **options)


def test_the_end_token_is_in_the_last_text_of_a_pair(gpt2):
    options = {"pair_column": "b", "return_segment_ids": True, "return_token_type_ids": True}
    found = joined(gpt2, {"text": ["a", "c"], "b": ["b", "d"]}, **options)
    assert found["segment_ids"] == found["token_type_ids"] == [0, 1, 1] * 2


@pytest.mark.parametrize("name", ["google-bert/bert-base-uncased", "FacebookAI/roberta-base", "google-t5/t5-small"])
def test_a_tokenizer_that_ends_its_texts_gets_no_second_end(name):
    tok, texts = te.load_tokenizer(name), ["the end", "less is more"]
    found = joined(tok, texts)
    assert found["input_ids"] == [id for ids in tok(texts).input_ids for id in ids]
    assert set(found["segment_ids"]) == {0}


def test_segment_numbers_stop_at_the_highest_that_their_narrow_column_holds(tiny):
    rows = te.tokenize_dataset(Dataset.from_dict({"text": ["[SEP]" * 70_000, "un"]}), tiny, pack=80_000)
    assert rows.features["segment_ids"].feature.dtype == "int16"
    assert rows[0]["segment_ids"] == [0, *(min(number, 2**15 - 1) for number in range(70_001)), 0, 0, 0]


def test_a_tokenizer_without_an_end_token_is_refused_and_both_remedies_work():
    tok = te.CharacterTokenizer(["a", "b"], bos_token=None, eos_token=None, add_bos_token=False)
    with pytest.raises(ValueError, match=r"no end token.*eos_token.*add_special_tokens=False"):
        joined(tok, ["a", "b"])
    assert tok.decode(joined(tok, ["a", "b"], add_special_tokens=False)["input_ids"]) == "ab"
    tok.add_special_tokens({"eos_token": "<END>"})
    assert tok.decode(joined(tok, ["a", "b"])["input_ids"]) == "a<END>b<END>"


@pytest.mark.parametrize("options", [{}, {"pair_column": "b"}], ids=["texts", "pairs"])
def test_our_layer_gives_a_packed_token_the_vector_that_it_has_in_its_own_row(tiny, options):
    model = te.TokEmbedModel(te.TokEmbedConfig.for_tokenizer(tiny, embedding_dim=4)).eval()
    torch.nn.init.normal_(model.embedding.segment_embeddings.weight)
    dataset = Dataset.from_dict({"text": ["un cafe", "cafe", "un [SEP] un"], "b": ["cafe cafe cafe", "un", "un"]})

    def vectors(**more):
        rows = te.tokenize_dataset(dataset, tiny, remove_columns=["text", "b"], **options, **more).with_format("torch")
        with torch.no_grad():
            return torch.cat([model(**row).last_hidden_state[0] for row in rows.iter(1)])

    torch.testing.assert_close(vectors(pack=7), vectors())
    assert not torch.allclose(vectors(pack=7, return_segment_ids=False), vectors())


def test_a_text_of_very_many_segments_never_gets_a_negative_one(tiny):
    [row] = te.tokenize_dataset(Dataset.from_dict({"text": ["[SEP]" * 40_000]}), tiny, pack=50_000)
    assert row["segment_ids"] == sorted(row["segment_ids"])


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


def test_true_is_no_length_to_pack_to(tiny):
    with pytest.raises(TypeError, match="pack=True is not an integer"):
        te.tokenize_dataset(Dataset.from_dict({"text": ["cafe"]}), tiny, pack=True)
