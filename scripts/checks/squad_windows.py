"""Check question-answering preprocessing against stock, on JSON Lines with `question` and `context`."""

import argparse
import json
import re
import sys

from transformers import AutoTokenizer

import hf_tokembed as te

MODELS = ("google-bert/bert-base-uncased", "distilbert/distilbert-base-cased-distilled-squad")
WINDOWS = ((384, 128), (96, 32))  # (max_length, stride): the usual recipe, and one that cuts most contexts.


def windows(tokenizer, questions, contexts, max_length, stride):
    """Per window: every column, the sequence ids, and the token at which each word of the context starts."""
    batch = tokenizer(
        questions,
        contexts,
        truncation="only_second",
        max_length=max_length,
        stride=stride,
        padding="max_length",
        return_overflowing_tokens=True,
        return_offsets_mapping=True,
    )
    for index, sample in enumerate(batch["overflow_to_sample_mapping"]):
        starts = [word.start() for word in re.finditer(r"\S+", contexts[sample])]
        yield {key: column[index] for key, column in batch.items()} | {
            "sequence_ids": batch.sequence_ids(index),
            "word_ids": batch.word_ids(index),
            "word_starts": [batch.char_to_token(index, start, sequence_index=1) for start in starts],
        }


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("path")
    with open(parser.parse_args().path, encoding="utf-8") as file:
        rows = [json.loads(line) for line in file]
    texts = [row["question"] for row in rows], [row["context"] for row in rows]

    failed = False
    for name in MODELS:
        pair = te.WordPieceTokenizer.from_pretrained(name), AutoTokenizer.from_pretrained(name)
        for max_length, stride in WINDOWS:
            ours, stock = (windows(tokenizer, *texts, max_length, stride) for tokenizer in pair)
            equal = [mine == theirs for mine, theirs in zip(ours, stock, strict=True)]
            print(f"{name}, {max_length=}, {stride=}: {len(rows)} pairs, {sum(equal)} of {len(equal)} windows equal")
            failed |= not all(equal)
    sys.exit(failed)


if __name__ == "__main__":
    main()
