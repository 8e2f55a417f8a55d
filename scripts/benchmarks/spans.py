"""The workloads on other tokenizers' pieces and on spans: our call, and what people write with stock instead."""

import json
import time
from collections.abc import Callable
from functools import cache
from pathlib import Path
from typing import Any

NER = "dslim/bert-base-NER"
WINDOWS = {"truncation": True, "max_length": 128, "stride": 32, "return_overflowing_tokens": True}
COPIES = 10  # of the corpus, so that it outweighs the start of a `map`
PREDICTED_ROWS = 200

Timed = tuple[Callable[[], Any], float]  # what to time, and the megabytes or items that it gets through


def _records(path: str) -> list[dict[str, str]]:
    return [json.loads(line) for line in Path(path).read_text(encoding="utf-8").split("\n") if line]


def _dataset(columns: dict[str, list[Any]]) -> Any:
    import datasets

    datasets.disable_progress_bars()
    return datasets.Dataset.from_dict({name: values * COPIES for name, values in columns.items()})


def tagged_dataset(ours: bool, tokenizer: Any, path: str) -> Timed:
    """We get the markup, and stock the plain text."""
    import hf_tokembed as te

    texts = [record["text"] for record in _records(path)]
    dataset = _dataset({"text": texts if ours else te.read_tags(texts)[0]})
    if not ours:
        return lambda: dataset.map(lambda batch: tokenizer(batch["text"], truncation=True), batched=True), len(dataset)
    tokenizer.add_tags(te.find_tags(texts))
    return lambda: te.tokenize_dataset(dataset, tokenizer, truncation=True), len(dataset)


def labelled_dataset(ours: bool, tokenizer: Any, path: str) -> Timed:
    """Whole documents with their outermost entities, to windows with BIO labels."""
    import hf_tokembed as te

    documents: dict[str, list[str]] = {}
    for record in _records(path):
        documents.setdefault(record["doc"], []).append(record["text"])
    texts, nested = te.read_tags([" ".join(sentences) for sentences in documents.values()])
    dataset = _dataset({"text": texts, "entities": [_outermost(spans) for spans in nested]})
    names = sorted({label for spans in nested for _, _, label in spans})
    label2id = {name: id for id, name in enumerate(["O", *(f"{p}-{name}" for name in names for p in "BI")])}
    dropped = {"remove_columns": dataset.column_names}
    size = COPIES * sum(len(text.encode()) for text in texts) / 1e6
    if ours:
        options = {"label_spans_column": "entities", "label2id": label2id} | dropped | WINDOWS
        return lambda: te.tokenize_dataset(dataset, tokenizer, **options), size
    return lambda: dataset.map(lambda batch: _aligned(tokenizer, batch, label2id), batched=True, **dropped), size


def _outermost(spans: list[tuple[int, int, str]]) -> list[dict[str, Any]]:
    kept: list[dict[str, Any]] = []
    for start, end, label in spans:
        if not kept or start >= kept[-1]["end"]:
            kept.append({"start": start, "end": end, "label": label})
    return kept


def _aligned(tokenizer: Any, batch: dict[str, Any], label2id: dict[str, int]) -> Any:
    """The usual loop over offsets, in its quick form: one pass through each window and its spans."""
    rows = tokenizer(batch["text"], return_offsets_mapping=True, **WINDOWS)
    rows["labels"] = []
    for index, offsets in enumerate(rows.pop("offset_mapping")):
        spans, at, previous, labels = batch["entities"][rows["overflow_to_sample_mapping"][index]], 0, None, []
        for word, (start, end) in zip(rows.word_ids(index), offsets, strict=True):
            while word is not None and at < len(spans) and spans[at]["end"] <= start:
                at += 1
            if word is None or word == previous:
                labels.append(-100)
            elif at < len(spans) and spans[at]["start"] < end:
                labels.append(label2id[("B-" if start <= spans[at]["start"] else "I-") + spans[at]["label"]])
            else:
                labels.append(label2id["O"])
            previous = word
        rows["labels"].append(labels)
    return rows


def predictions(ours: bool, tokenizer: Any, path: str) -> Timed:
    import hf_tokembed as te

    every = [record["text"] for record in _records(path)]
    texts = te.read_tags(every[:: max(1, len(every) // PREDICTED_ROWS)])[0]
    if ours:
        te.predict_spans(_model(), tokenizer, texts[:8])
        return lambda: te.predict_spans(_model(), tokenizer, texts), len(texts)
    pipe, batch_size = _best_pipeline(tuple(texts))
    return lambda: pipe(texts, batch_size=batch_size), len(texts)


@cache
def _model() -> Any:
    from transformers import AutoModelForTokenClassification

    return AutoModelForTokenClassification.from_pretrained(NER)


@cache
def _best_pipeline(texts: tuple[str, ...]) -> tuple[Any, int]:
    from transformers import pipeline

    pipe = pipeline("ner", _model(), tokenizer=NER, aggregation_strategy="first", device="cpu")

    def seconds(batch_size: int) -> float:
        start = time.perf_counter()
        pipe(list(texts[:64]), batch_size=batch_size)
        return time.perf_counter() - start

    seconds(8)
    return pipe, min((1, 4, 8, 32), key=seconds)


JOBS = {"tagged dataset": tagged_dataset, "labelled dataset": labelled_dataset, "predictions": predictions}
