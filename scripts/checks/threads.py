"""A million calls on one tokenizer from four threads, with mixed options, each checked against its serial result.

    python scripts/checks/threads.py [CALLS]

It fails on a wrong result, or if memory grows after the first fifth of the calls. Needs Linux.
"""

import random
import sys
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

import hf_tokembed as te

THREADS = 4
ROUNDS = 10
ALLOWED_GROWTH_MB = 10
WORDS = ["the", "Unaffable", "café", "北京", "Москва", "[SEP]", "2,048", "<PER>Ada</PER>", "<LOC>old town</LOC>", "🙂"]
OPTIONS = [
    {},
    {"add_special_tokens": False, "return_length": True},
    {"truncation": True, "max_length": 12},
    {"truncation": True, "max_length": 16, "stride": 2, "return_overflowing_tokens": True},
    {"padding": "max_length", "truncation": True, "max_length": 24, "padding_side": "left"},
    {"return_offsets_mapping": True, "offset_unit": "byte"},
    {"tag_tokens": False, "padding": True},
    {"split_special_tokens": True, "return_special_tokens_mask": True},
]


def make_calls(tok):
    """Calls that give plain values. One in a hundred is large enough to release the GIL and start threads."""
    chance = random.Random(0)

    def texts(count, words):
        return [" ".join(chance.choices(WORDS, k=chance.randint(1, words))) for _ in range(count)]

    def lists(*sides, **options):
        return tok(*sides, **options).data

    def refused(batch):
        try:
            return tok(batch)
        except ValueError as error:
            return str(error)

    calls = []
    for options in OPTIONS * 12:
        calls += [partial(lists, *texts(1, 12), **options) for _ in range(4)]
        calls += [partial(lists, texts(3, 8), **options), partial(lists, *texts(2, 3), **options)]
        calls.append(partial(lambda batch, options: tok(batch, **options).word_ids(1), texts(2, 8), options))
        calls.append(partial(tok.batch_decode, tok(texts(2, 8))["input_ids"], skip_special_tokens=True))
    for options in OPTIONS * 2:
        calls.append(partial(tok.encode_arrow, texts(2, 8), **options))
        calls.append(partial(refused, [*texts(1, 8), "</PER>"]))
        for tensors in ("np", "pt"):
            encode = partial(tok, texts(3, 8), padding=True, return_tensors=tensors)
            calls.append(lambda encode=encode: encode()["input_ids"].tolist())
    for options in OPTIONS:
        calls.append(partial(tok.encode_arrow, [text + " " * 400 for text in texts(170, 8)], **options))
    return calls


def count_wrong(cases, count, seed):
    return sum(call() != expected for call, expected in random.Random(seed).choices(cases, k=count))


def resident_mb():
    return int(Path("/proc/self/status").read_text().partition("VmRSS:")[2].split()[0]) * 1024 / 10**6


def main(total):
    tok = te.WordPieceTokenizer.from_pretrained("google-bert/bert-base-uncased")
    tok.add_tags(["PER", "LOC"])
    cases = [(call, call()) for call in make_calls(tok)]
    share, wrong, sizes = total // ROUNDS // THREADS, 0, []
    with ThreadPoolExecutor(THREADS) as pool:
        for round in range(ROUNDS):
            wrong += sum(pool.map(partial(count_wrong, cases, share), range(round * THREADS, (round + 1) * THREADS)))
            sizes.append(resident_mb())
            print(f"{(round + 1) * THREADS * share:>9,} calls: {wrong} wrong, {sizes[-1]:.1f} MB resident", flush=True)
    if wrong or sizes[-1] - sizes[1] > ALLOWED_GROWTH_MB:
        sys.exit("A result was wrong, or memory grew.")


if __name__ == "__main__":
    main(int(sys.argv[1]) if len(sys.argv) > 1 else 10**6)
