"""Collators and question-answering preprocessing give the same batches with our tokenizer as with stock."""

import pytest
import torch
from datasets import Dataset
from transformers import (
    AutoTokenizer,
    DataCollatorForLanguageModeling,
    DataCollatorForTokenClassification,
    DataCollatorWithPadding,
)

import hf_tokembed as te

BERT = "google-bert/bert-base-uncased"
TEXTS = ["Unaffable cafés in 北京 serve imatinib, don't they?", "No.", "The river rises in the hills and runs west."]


@pytest.fixture(scope="module", params=["right", "left"])
def pair(request):
    return [kind.from_pretrained(BERT, padding_side=request.param) for kind in (te.WordPieceTokenizer, AutoTokenizer)]


def assert_same_batch(ours, stock):
    assert {key: type(value) for key, value in ours.items()} == {key: type(value) for key, value in stock.items()}
    torch.testing.assert_close(dict(ours), dict(stock), rtol=0, atol=0)


@pytest.mark.parametrize("tensors", ["pt", "np"])
@pytest.mark.parametrize("options", [{}, {"pad_to_multiple_of": 8}, {"padding": "max_length", "max_length": 40}])
class TestPadding:
    def test_padding_collator(self, pair, options, tensors):
        def batch(tokenizer):
            rows = [{**tokenizer(text, "A pair."), "label": label} for label, text in enumerate(TEXTS)]
            return DataCollatorWithPadding(tokenizer, return_tensors=tensors, **options)(rows)

        assert_same_batch(*map(batch, pair))

    def test_token_classification_collator(self, pair, options, tensors):
        def batch(tokenizer):
            rows = [tokenizer(text.split(), is_split_into_words=True) for text in TEXTS]
            rows = [{**row, "labels": [-100 if word is None else word for word in row.word_ids()]} for row in rows]
            return DataCollatorForTokenClassification(tokenizer, return_tensors=tensors, **options)(rows)

        assert_same_batch(*map(batch, pair))


@pytest.mark.parametrize("tensors", ["pt", "np"])
@pytest.mark.parametrize(
    ("call", "options"),
    [
        ({}, {}),
        ({"return_special_tokens_mask": True}, {"pad_to_multiple_of": 8}),
        ({"return_offsets_mapping": True, "padding": "max_length", "max_length": 24}, {"whole_word_mask": True}),
    ],
)
def test_masked_lm_collator_masks_the_same_tokens(pair, call, options, tensors):
    def batch(tokenizer):
        collator = DataCollatorForLanguageModeling(
            tokenizer, mlm_probability=0.5, seed=1, return_tensors=tensors, **options
        )
        return collator([tokenizer(text, **call) for text in TEXTS])

    ours, stock = map(batch, pair)
    assert (stock["labels"] != -100).any()
    assert_same_batch(ours, stock)


def test_question_answering_preprocessing_gives_the_same_table(pair):
    context = " ".join(TEXTS * 3)
    answers = [(context.index(answer), answer) for answer in ("北京", "imatinib", "runs west")]
    dataset = Dataset.from_list(
        [
            {"question": f"Where is {text}?", "context": context, "start": at, "end": at + len(text)}
            for at, text in answers
        ]
    )

    def prepare(rows, tokenizer):
        batch = tokenizer(
            rows["question"],
            rows["context"],
            truncation="only_second",
            max_length=32,
            stride=8,
            padding="max_length",
            return_overflowing_tokens=True,
            return_offsets_mapping=True,
        )
        windows = list(enumerate(batch.pop("overflow_to_sample_mapping")))
        batch["sequence_ids"] = [batch.sequence_ids(window) for window, _ in windows]
        batch["first"] = [batch.char_to_token(window, rows["start"][row], 1) for window, row in windows]
        batch["last"] = [batch.char_to_token(window, rows["end"][row] - 1, 1) for window, row in windows]
        return batch

    ours, stock = (
        dataset.map(prepare, fn_kwargs={"tokenizer": tokenizer}, batched=True, remove_columns=dataset.column_names)
        for tokenizer in pair
    )
    assert len(stock) > len(dataset)
    assert any(stock["first"])
    assert ours.data.table.equals(stock.data.table)
