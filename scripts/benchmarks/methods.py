"""Times each public method of a tokenizer and of its result beside stock's, in turns, in one process."""

import copy
import gc
import itertools
import pickle
import tempfile
import time
from collections.abc import Callable, Iterator
from statistics import median
from typing import Any

from report import figure, with_spread
from worker import read

SECONDS = 0.01  # the least for one run of a call
ADDED = 100
CHAT = "{% for m in messages %}{{ m.role }}: {{ m.content }}\n{% endfor %}"
LOOKUPS = ("char_to_token", "char_to_word", "token_to_chars", "token_to_word", "token_to_sequence")
LOOKUPS += ("word_to_chars", "word_to_tokens")
ATTRIBUTES = ("vocab_size", "vocab", "pad_token_id", "all_special_ids", "special_tokens_map", "added_tokens_decoder")

Call = tuple[str, Callable[[], Any]]


def tokenizer_calls(tok: Any, texts: list[str], folder: str) -> Iterator[Call]:
    short = [text for text in texts if 20 <= len(text) <= 120]
    text, batch, paragraphs = short[0], short[:32], texts[:32]
    ids, tokens = tok.encode(text), tok.tokenize(text)
    rows = [dict(tok(text)) for text in batch]
    batch_ids = [row["input_ids"] for row in rows]
    chat = [{"role": "user", "content": text}]
    yield "`__call__`", lambda: tok(text)
    yield "`encode`", lambda: tok.encode(text)
    yield "`tokenize`", lambda: tok.tokenize(text)
    yield "`decode`", lambda: tok.decode(ids)
    yield "`batch_decode`", lambda: tok.batch_decode(batch_ids, skip_special_tokens=True)
    yield "`pad`, to lists", lambda: tok.pad(rows)
    yield "`pad`, to torch", lambda: tok.pad(rows, return_tensors="pt")
    yield "`apply_chat_template`", lambda: tok.apply_chat_template(chat, chat_template=CHAT)
    yield "`convert_tokens_to_ids`", lambda: tok.convert_tokens_to_ids(tokens)
    yield "`convert_tokens_to_ids`, one", lambda: tok.convert_tokens_to_ids(tokens[0])
    yield "`convert_ids_to_tokens`", lambda: tok.convert_ids_to_tokens(ids)
    yield "`convert_ids_to_tokens`, one", lambda: tok.convert_ids_to_tokens(ids[1])
    yield "`convert_tokens_to_string`", lambda: tok.convert_tokens_to_string(tokens)
    yield "`get_special_tokens_mask`", lambda: tok.get_special_tokens_mask(ids, already_has_special_tokens=True)
    yield "`num_special_tokens_to_add`", tok.num_special_tokens_to_add
    yield "`get_vocab`", tok.get_vocab
    yield "`get_added_vocab`", tok.get_added_vocab
    yield "`len`", lambda: len(tok)
    for name in ATTRIBUTES:
        yield f"`{name}`", lambda name=name: getattr(tok, name)
    yield "`save_pretrained`", lambda: tok.save_pretrained(folder)
    yield "`copy.deepcopy`, and a call", lambda: copy.deepcopy(tok)(text)
    yield "Pickling, loading and a call", lambda: pickle.loads(pickle.dumps(tok))(text)
    yield "32 paragraphs to torch, pickled", lambda: pickle.dumps(tok(paragraphs, padding=True, return_tensors="pt"))


def result_calls(tok: Any, texts: list[str]) -> Iterator[Call]:
    short = tok([text for text in texts if 20 <= len(text) <= 120][:32])
    long = tok(" ".join(texts[:3000]), truncation=True, max_length=100_000)
    for name in ("tokens", "word_ids", "sequence_ids"):
        yield f"`{name}`", lambda name=name: getattr(short, name)(3)
    yield "`encodings[3].offsets`", lambda: short.encodings[3].offsets
    yield "A call and its `word_ids`", lambda: tok(texts[0]).word_ids()
    for name in LOOKUPS:
        # Written out, since `getattr` and star arguments would cost as much as the lookup.
        yield f"`{name}`", eval(f"lambda: result.{name}(3, 2)", {"result": short})
        middle = 200_000 if name.startswith("char") else 40_000
        yield f"`{name}`, 100,000 tokens", eval(f"lambda: result.{name}({middle})", {"result": long})


def seconds(call: Callable[[], Any], count: int) -> float:
    start = time.perf_counter()
    for _ in itertools.repeat(None, count):
        call()
    return (time.perf_counter() - start) / count


def adding_seconds(tok: Any) -> float:
    tok, names = copy.deepcopy(tok), (f"new{number}" for number in itertools.count())
    tok("a")
    return seconds(lambda: (tok.add_tokens([name := next(names)]), tok(f"a {name}")), ADDED)


def compared(tokenizers: list[Any], texts: list[str], repeats: int) -> Iterator[tuple[str, list[list[float]]]]:
    """Each call's title, and for each tokenizer the seconds in each run."""
    with tempfile.TemporaryDirectory() as folder:
        lists = [[*tokenizer_calls(tok, texts, folder), *result_calls(tok, texts)] for tok in tokenizers]
        for calls in zip(*lists, strict=True):
            gc.collect()
            counts = [int(SECONDS / min(seconds(call, 1) for _ in range(3))) + 1 for _, call in calls]
            runs = [[seconds(call, n) for (_, call), n in zip(calls, counts, strict=True)] for _ in range(repeats)]
            yield calls[0][0], [list(times) for times in zip(*runs, strict=True)]
    runs = [[adding_seconds(tok) for tok in tokenizers] for _ in range(repeats)]
    yield f"`add_tokens` and a call, {ADDED} times", [list(times) for times in zip(*runs, strict=True)]


def print_methods(path: str, models: list[str], repeats: int) -> None:
    from transformers import AutoTokenizer

    import hf_tokembed as te

    texts = read(path)[:5000]
    tables = [dict(compared([te.load_tokenizer(m), AutoTokenizer.from_pretrained(m)], texts, repeats)) for m in models]
    header = ["Call", *(cell for model in models for cell in (f"{model.split('/')[-1]}, µs", "Stock, µs", "Ratio"))]
    print("", "| " + " | ".join(header) + " |", "|" + " --- |" * len(header), sep="\n")
    for title in tables[0]:
        cells = [title]
        for ours, stock in (table[title] for table in tables):
            cells += [with_spread([1e6 * value for value in times]) for times in (ours, stock)]
            cells.append(f"{figure(median(stock) / median(ours))}×")
        print("| " + " | ".join(cells) + " |")
