"""Checks `predict_spans` on a corpus, and exits with 1 if it falls short.

python scripts/checks/predictions.py perfect en_ewt-ud-dev.iob2.gz [PERCENT]
python scripts/checks/predictions.py pipeline en_ewt-ud-dev.iob2.gz [SENTENCES]
python scripts/checks/predictions.py windows tagged_gum_nested.jsonl
python scripts/checks/predictions.py long tagged_gum_nested.jsonl [DTYPE]

A corpus is one of Universal NER's IOB2 files, or JSON Lines whose rows have a tagged `text` and a `doc`.
"""

import gzip
import json
import sys
import time
import unicodedata
from collections import defaultdict, deque
from pathlib import Path

import datasets
import transformers

import hf_tokembed as te

sys.path.insert(0, str(Path(__file__).parents[2] / "tests" / "data"))
from scripted import ScriptedForTokenClassification, perfect_model

TOKENIZERS = (
    "google-bert/bert-base-uncased",
    "FacebookAI/roberta-base",
    "FacebookAI/xlm-roberta-base",
    "answerdotai/ModernBERT-base",
    "HuggingFaceTB/SmolLM2-135M-Instruct",
)
NER = "dslim/bert-base-NER"
Spans = list[tuple[int, int, str]]
Corpus = tuple[list[str], list[Spans]]


def read_corpus(path: Path) -> Corpus:
    """Sentences from IOB2, and from JSON Lines whole documents with their outermost entities."""
    if ".iob2" in path.suffixes:
        rows = te.read_conll(path)
        return rows["text"][:], [[(s["start"], s["end"], s["label"]) for s in spans] for spans in rows["spans"]]
    content = (gzip.decompress(path.read_bytes()) if path.suffix == ".gz" else path.read_bytes()).decode()
    documents = defaultdict(list)
    for row in map(json.loads, content.splitlines()):
        documents[row["doc"]].append(row["text"])
    texts, spans = te.read_tags([" ".join(sentences) for sentences in documents.values()])
    return texts, list(map(outermost, spans))


def outermost(spans: Spans) -> Spans:
    kept: Spans = []
    for span in spans:
        if not kept or span[0] >= kept[-1][1]:
            kept.append(span)
    return kept


def with_rows(spans: list[Spans]) -> set[tuple[int, int, int, str]]:
    return {(row, *span) for row, found in enumerate(spans) for span in found}


def scores_of(result: datasets.Dataset) -> dict[tuple[int, int, int, str], float]:
    return {(span["row"], span["start"], span["end"], span["label"]): span["score"] for span in result.to_list()}


def perfect(texts: list[str], spans: list[Spans], percent: str = "99") -> bool:
    """The entities become `labels`, and those the logits of a model that is never wrong."""
    gold, shares = with_rows(spans), []
    for name in TOKENIZERS:
        tokenizer = te.load_tokenizer(name)
        found = scores_of(te.predict_spans(perfect_model(tokenizer, texts, spans), tokenizer, texts)).keys()
        missed = [texts[row][start:end] for row, start, end, _ in sorted(gold - found)]
        shares.append(100 * len(gold & found) / len(gold))
        print(f"{name}: {len(gold & found):,} of {len(gold):,} ({shares[-1]:.1f}%), missing {missed[:5]}")
    return min(shares) >= float(percent)


def in_windows(texts: list[str], spans: list[Spans]) -> bool:
    """The same for long texts, whose entities must not depend on the length of the windows."""
    gold, passed = with_rows(spans), True
    names = ["O", *(f"{prefix}-{name}" for name in sorted({span[3] for span in gold}) for prefix in "BI")]
    for name in TOKENIZERS[:3]:
        tokenizer, results = te.load_tokenizer(name), []
        for max_length in (16, 24, 37, 64, 128, 512):
            options = {"max_length": max_length, "stride": (max_length - 2) // 4, "return_overflowing_tokens": True}
            options["truncation"] = True
            label2id = {name: id for id, name in enumerate(names)}
            windows = tokenizer(texts, label_spans=spans, label2id=label2id, on_overlap="longest", **options)
            labels = defaultdict(deque)  # A window may come twice with other labels, and is then read twice, in order.
            for ids, answer in zip(windows["input_ids"], windows["labels"], strict=True):
                labels[tuple(ids)].append(answer)
            model = ScriptedForTokenClassification(tokenizer, names, lambda ids, known=labels: known[ids].popleft())
            results.append(gold & scores_of(te.predict_spans(model, tokenizer, texts, max_length=max_length)).keys())
        print(f"{name}: of {len(gold):,} entities, {[len(found) for found in results]} return")
        passed &= all(found == results[0] for found in results)
    return passed


def against_pipeline(texts: list[str], _: list[Spans], count: str = "400") -> bool:
    """The two may differ only in a text with a symbol that BERT, unlike us, leaves inside a word."""
    texts = texts[:: max(1, len(texts) // int(count))][: int(count)]
    stock = transformers.pipeline("token-classification", NER, aggregation_strategy="first", device="cpu")
    theirs = {
        (row, span["start"], span["end"], span["entity_group"]): span["score"]
        for row, spans in enumerate(stock(texts))
        for span in spans
    }
    ours = scores_of(te.predict_spans(stock.model, te.load_tokenizer(NER), texts))
    both, differing = ours.keys() & theirs.keys(), sorted(ours.keys() ^ theirs.keys())
    print(f"{len(texts):,} texts: {len(ours):,} entities, the pipeline {len(theirs):,}, both {len(both):,}")
    print(f"Their scores differ by at most {max(abs(ours[span] - theirs[span]) for span in both):.1e}")
    for span in differing:
        row, start, end, label = span
        print("only ours:" if span in ours else "only the pipeline:", label, repr(texts[row][start:end]), f"({row=})")
    return all(any(not c.isascii() and unicodedata.category(c)[0] == "S" for c in texts[row]) for row, *_ in differing)


def long_text(texts: list[str], _: list[Spans], dtype: str = "float32") -> bool:
    words = " ".join(texts).split()
    text = " ".join((words * (100_000 // len(words) + 1))[:100_000]) + ". Then Ada Lovelace went back to London."
    model = transformers.AutoModelForTokenClassification.from_pretrained(NER, dtype=dtype)
    started = time.process_time()
    result = te.predict_spans(model, te.load_tokenizer(NER), text).to_list()
    last = [(span["label"], text[span["start"] : span["end"]]) for span in result[-2:]]
    print(f"{len(result):,} entities in {time.process_time() - started:.0f} s of CPU time, the last {last}")
    return last == [("PER", "Ada Lovelace"), ("LOC", "London")]


if __name__ == "__main__":
    datasets.disable_progress_bars()
    check = {"perfect": perfect, "pipeline": against_pipeline, "windows": in_windows, "long": long_text}[sys.argv[1]]
    sys.exit(not check(*read_corpus(Path(sys.argv[2])), *sys.argv[3:]))
