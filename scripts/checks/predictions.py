"""Checks `predict_spans` on a tagged JSON Lines corpus whose rows have a `doc`.

python scripts/checks/predictions.py round-trip tagged_gum_nested.jsonl
python scripts/checks/predictions.py pipeline tagged_gum_nested.jsonl [SENTENCES]
python scripts/checks/predictions.py long tagged_gum_nested.jsonl [DTYPE]
"""

import json
import sys
import time
from collections import defaultdict, deque
from pathlib import Path

import datasets
import transformers

import hf_tokembed as te

sys.path.insert(0, str(Path(__file__).parents[2] / "tests" / "data"))
from scripted import ScriptedForTokenClassification

TOKENIZERS = ("google-bert/bert-base-uncased", "FacebookAI/roberta-base", "FacebookAI/xlm-roberta-base")
NER = "dslim/bert-base-NER"


def outermost(spans: list[tuple[int, int, str]]) -> list[tuple[int, int, str]]:
    kept: list[tuple[int, int, str]] = []
    for span in spans:
        if not kept or span[0] >= kept[-1][1]:
            kept.append(span)
    return kept


def word_edges(stock: transformers.PreTrainedTokenizerBase, text: str) -> tuple[set[int], set[int]]:
    """Where words start and where they end, by the stock tokenizer's own `word_to_chars`."""
    encoding = stock(text, verbose=False)
    words = (encoding.word_to_chars(word) for word in set(encoding.word_ids()) - {None})
    extents = [(end - len(text[start:end].lstrip()), end) for start, end in words if text[start:end].strip()]
    return {start for start, _ in extents}, {end for _, end in extents}


def round_trip(rows: list[dict[str, str]]) -> None:
    """Each document's outermost entities become `labels`, and those the logits of a model that is never wrong."""
    documents = defaultdict(list)
    for row in rows:
        documents[row["doc"]].append(row["text"])
    texts, spans = te.read_tags([" ".join(sentences) for sentences in documents.values()])
    spans = list(map(outermost, spans))
    names = ["O", *(f"{p}-{name}" for name in sorted({s[2] for found in spans for s in found}) for p in "BI")]
    for name in TOKENIZERS:
        stock = transformers.AutoTokenizer.from_pretrained(name)
        tokenizer, expected = te.load_tokenizer(stock), set()
        for row, (text, found) in enumerate(zip(texts, spans, strict=True)):
            starts, ends = word_edges(stock, text)
            expected |= {(row, *span) for span in found if span[0] in starts and span[1] in ends}
        print(f"{name}: {len(texts)} documents, {sum(map(len, spans)):,} spans, {len(expected):,} on word edges")
        for max_length in (16, 24, 37, 64, 128, 512):
            options = {"max_length": max_length, "stride": (max_length - 2) // 4, "return_overflowing_tokens": True}
            label2id = {name: id for id, name in enumerate(names)}
            windows = tokenizer(texts, label_spans=spans, label2id=label2id, truncation=True, **options)
            labels = defaultdict(deque)  # A window may come twice with other labels, and is then read twice, in order.
            for ids, answer in zip(windows["input_ids"], windows["labels"], strict=True):
                labels[tuple(ids)].append(answer)
            model = ScriptedForTokenClassification(tokenizer, names, lambda ids, known=labels: known[ids].popleft())
            result = te.predict_spans(model, tokenizer, texts, max_length=max_length)
            found = {(span["row"], span["start"], span["end"], span["label"]) for span in result.to_list()}
            missed = sorted(expected - found)
            print(f"  {max_length=}: {len(windows['labels']):,} windows, {len(missed)} missed {missed[:5] or ''}")


def against_pipeline(rows: list[dict[str, str]], count: str = "1000") -> None:
    texts = te.read_tags([row["text"] for row in rows[:: max(1, len(rows) // int(count))][: int(count)]])[0]
    stock = transformers.pipeline("token-classification", NER, aggregation_strategy="first", device="cpu")
    theirs = {
        (row, span["start"], span["end"], span["entity_group"]): span["score"]
        for row, spans in enumerate(stock(texts))
        for span in spans
    }
    result = te.predict_spans(stock.model, te.load_tokenizer(NER), texts).to_list()
    ours = {(span["row"], span["start"], span["end"], span["label"]): span["score"] for span in result}
    both = ours.keys() & theirs.keys()
    print(f"{len(texts):,} sentences: {len(ours):,} entities, the pipeline {len(theirs):,}, both {len(both):,}")
    print(f"Their scores differ by at most {max(abs(ours[span] - theirs[span]) for span in both):.1e}")
    for span in sorted(ours.keys() ^ theirs.keys()):
        row, start, end, label = span
        print("only ours:" if span in ours else "only the pipeline:", label, repr(texts[row][start:end]), f"({row=})")


def long_text(rows: list[dict[str, str]], dtype: str = "float32") -> None:
    words = " ".join(te.read_tags([row["text"] for row in rows])[0]).split()
    text = " ".join((words * (100_000 // len(words) + 1))[:100_000]) + ". Then Ada Lovelace went back to London."
    model = transformers.AutoModelForTokenClassification.from_pretrained(NER, dtype=dtype)
    started = time.process_time()
    result = te.predict_spans(model, te.load_tokenizer(NER), text).to_list()
    last = [(span["label"], text[span["start"] : span["end"]]) for span in result[-2:]]
    print(f"{len(result):,} entities in {time.process_time() - started:.0f} s of CPU time, the last {last}")
    assert last == [("PER", "Ada Lovelace"), ("LOC", "London")]


if __name__ == "__main__":
    datasets.disable_progress_bars()
    check = {"round-trip": round_trip, "pipeline": against_pipeline, "long": long_text}[sys.argv[1]]
    check([json.loads(line) for line in Path(sys.argv[2]).read_text(encoding="utf-8").splitlines()], *sys.argv[3:])
