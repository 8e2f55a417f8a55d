"""Time and memory at a size and at ten times that size, for ordinary and awkward input. Needs Linux.

    python scripts/checks/scaling.py [SIZE] [--only REGEX]

Each call runs on one thread in a fresh child. The figures are the least CPU time of three, and the rise in peak memory.
"""

import argparse
import ctypes
import gc
import os
import re
import sys
import time
from functools import cache
from multiprocessing import get_context
from pathlib import Path

from datasets import Dataset, disable_progress_bars
from transformers import BertConfig, BertForTokenClassification, LlamaTokenizer

import hf_tokembed as te

MB = 10**6
# Caches make ten times the size cost somewhat more than ten times the time. Quadratic growth would be a hundred.
WORST_RATIO = 20
UNSEEN = 5 * MB  # what a call may take from Python's free pools, with no rise in resident memory
SENTENCE = "The naïve reader of 2,048 pages — in Zürich, Москва or 北京 — tokenizes unremarkably. "
DIGITS = "1234567890"
WINDOWS = {"truncation": True, "max_length": 128, "stride": 32, "return_overflowing_tokens": True}
LABELS = {"O": 0, "B-b": 1, "I-b": 2}
MARKUPS = ("inline", "html", "xml")


def run_of(unit):
    return lambda size: unit * (size // len(unit))


def nested(size):
    return "<b>" * (size // 7) + "x" + "</b>" * (size // 7)


def many_names(size):
    return "".join(f"<t{i:05}>x</t{i:05}>" for i in range(size // 500)) * 25


def encode(**options):
    return lambda tok, text: tok.encode_arrow(text, verbose=False, **options)


def declare_and_encode(tok, text):
    tok.add_tags(te.find_tags(text))
    return tok.encode_arrow(text, verbose=False)


def sentences(size):
    return [SENTENCE] * (size // len(SENTENCE))


def with_spans(size):
    """One text, with a span on the first word of each sentence."""
    text = run_of(SENTENCE)(size)
    return text, [(start, start + 3, "b") for start in range(0, len(text), len(SENTENCE))]


def spans_as(argument, **options):
    return lambda tok, given: tok.encode_arrow([given[0]], **{argument: [given[1]]}, verbose=False, **options)


def labelled_words(tok, words):
    return tok(words, is_split_into_words=True, word_labels=[0] * len(words), verbose=False)


def packed(tok, texts):
    return te.tokenize_dataset(Dataset.from_dict({"text": texts}), tok, pack=512, tag_tokens=False)


def read_as(markup):
    return lambda _, text: te.read_tags(text, ["b"], markup=markup)


@cache
def roberta():
    tok = te.load_tokenizer("FacebookAI/roberta-base")
    tok.add_tags(["b"])
    return tok


def word_cases():
    """One enormous word for each family, with vocabularies that have long pieces of such runs."""
    texts = [*(unit * count for unit in ("a", "1", " ", DIGITS) for count in range(1, 40)), SENTENCE]
    sources = {
        "byte-level BPE": "HuggingFaceTB/SmolLM2-135M-Instruct",
        "SentencePiece BPE": LlamaTokenizer().train_new_from_iterator(texts, 400, show_progress=False),
        "Unigram": "google-t5/t5-small",
    }
    for family, source in sources.items():
        tok = te.load_tokenizer(source)
        assert tok.is_native, family
        for name, unit in (("a", "a"), ("digits", DIGITS), ("spaces", " ")):
            call = encode(return_offsets_mapping=True)
            yield f"{family}: a word of {name}", run_of(unit), lambda _, text, tok=tok, call=call: call(tok, text)


def predict(tok, text):
    sizes = {"hidden_size": 4, "intermediate_size": 4, "num_hidden_layers": 1, "num_attention_heads": 1}
    config = BertConfig(vocab_size=len(tok), id2label=dict(enumerate(LABELS)), **sizes)
    return te.predict_spans(BertForTokenClassification(config), tok, [text], tag_tokens=False)


INPUTS = {
    "ordinary text": run_of(SENTENCE),
    "one endless word": run_of("a"),
    "accents": run_of("\u0301\u0323"),
    "marks that are sorted": run_of("\U0001d16d\U0001d165"),
    "spaces": run_of(" "),
    "<": run_of("<"),
    "<b ": run_of("<b "),
    '<b x="': run_of('<b x="'),
    "nested tags": nested,
    "empty rows": lambda size: [""] * (size // 4),
}
CASES = [
    *((name, make, encode(return_offsets_mapping=True)) for name, make in INPUTS.items()),
    ("ordinary text, to lists", run_of(SENTENCE), lambda tok, text: tok(text, verbose=False)),
    ("empty rows, to lists", INPUTS["empty rows"], lambda tok, texts: tok(texts)),
    ("nested tags, as spans", nested, encode(tag_tokens=False)),
    ("tagged windows", run_of(f"<b>{SENTENCE}</b>"), encode(**WINDOWS)),
    ("a tag name per 500 characters", many_names, declare_and_encode),
    ("a segment per sentence", sentences, lambda tok, texts: tok(segments=texts, verbose=False)),
    ("char_spans, in windows", with_spans, spans_as("char_spans", **WINDOWS)),
    ("label_spans, in windows", with_spans, spans_as("label_spans", label2id=LABELS, **WINDOWS)),
    ("target_spans", with_spans, spans_as("target_spans", label2id={"b": 0})),
    ("word_labels", lambda size: run_of(SENTENCE)(size).split(), labelled_words),
    ("packing", sentences, packed),
    *((f"read_tags, {markup}: in a row", run_of(f"<b>{SENTENCE}</b>"), read_as(markup)) for markup in MARKUPS),
    *(
        (f"find_tags: {name}", INPUTS[name], lambda _, text: te.find_tags(text))
        for name in ("<", "<b ", '<b x="', "nested tags")
    ),
]
# Too slow for the full size, so measured at a tenth of it.
SLOW_CASES = [
    ("RoBERTa, tagged windows", run_of(f"<b>{SENTENCE}</b>"), lambda _, text: roberta()(text, **WINDOWS)),
    ("predict_spans", run_of(SENTENCE), predict),
    *((f"read_tags, {markup}: nested", nested, read_as(markup)) for markup in MARKUPS),
]


def memory(field):
    return 1024 * int(Path("/proc/self/status").read_text().partition(f"{field}:")[2].split()[0])


def measure_here(tok, make, call, size, results):
    call(tok, make(1000))
    text = make(size)
    ctypes.CDLL(None).malloc_trim(0)  # or the smaller call fits in freed pages, and seems to take nothing
    Path("/proc/self/clear_refs").write_text("5")  # resets the peak
    before, start = memory("VmRSS"), time.process_time()
    call(tok, text)
    results.put((time.process_time() - start, memory("VmHWM") - before))


def measure(*case):
    context = get_context("fork")
    results = context.SimpleQueue()
    for _ in range(3):
        child = context.Process(target=measure_here, args=(*case, results))
        child.start()
        child.join()
        if child.exitcode:
            sys.exit(f"The call ended with status {child.exitcode}.")
    return [min(figures) for figures in zip(*(results.get() for _ in range(3)), strict=True)]


def table(tok, cases, size):
    """Print the figures, and return the worst ratio."""
    print(f"\n| Input | ms at {size:,} | ms at ten times | Ratio | MB at {size:,} | MB at ten times | Ratio |")
    worst = 0
    for name, make, call in cases:
        (seconds, peak), (more_seconds, more_peak) = (measure(tok, make, call, n) for n in (size, 10 * size))
        ratios = more_seconds / seconds, max(more_peak, UNSEEN) / max(peak, UNSEEN)
        worst = max(worst, *ratios)
        times = f"{1000 * seconds:.0f} | {1000 * more_seconds:.0f} | {ratios[0]:.1f}"
        print(f"| {name} | {times} | {peak / MB:.0f} | {more_peak / MB:.0f} | {ratios[1]:.1f} |", flush=True)
    return worst


def main(size, only):
    os.environ["TOKENIZERS_PARALLELISM"] = "false"
    tok = te.WordPieceTokenizer.from_pretrained("google-bert/bert-base-uncased")
    tok.add_tags(["b"])
    tok.encode_arrow(SENTENCE)
    roberta()
    disable_progress_bars()
    quick, slow = ([c for c in cases if re.search(only, c[0])] for cases in ([*CASES, *word_cases()], SLOW_CASES))
    gc.freeze()  # or a child's first collection would copy all of torch's pages
    worst = max(table(tok, quick, size), table(tok, slow, size // 10))
    if worst > WORST_RATIO:
        sys.exit(f"A ratio of {worst:.0f} is not linear growth.")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("size", type=int, nargs="?", default=10**6)
    parser.add_argument("--only", metavar="REGEX", default="", help="only the inputs whose names match")
    main(**vars(parser.parse_args()))
