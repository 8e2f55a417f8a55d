"""Checks question answering on rows of `question`, `context`, `spans` and `split`, such as XQuAD's English pairs.

`positions` compares the training positions of every row, in windows, with a loop over AutoTokenizer's offsets.
`scores` gives SQuAD's exact match and F1 for a trained model on the test split. Exits 1 if a check fails.
"""

import argparse
import json
import re
import string
import sys
from collections import Counter
from pathlib import Path
from typing import Any

from datasets import Dataset
from transformers import AutoModelForQuestionAnswering, AutoTokenizer

import hf_tokembed as te

TOKENIZERS = ("google-bert/bert-base-uncased", "FacebookAI/roberta-base")
WINDOWS = ((384, 128), (192, 64), (128, 48))  # max_length and stride
MODEL = "distilbert/distilbert-base-cased-distilled-squad"
LEAST_EXACT, LEAST_F1 = 72, 83


def looped(tokenizer: Any, rows: Dataset, options: dict[str, Any]) -> list[tuple[list[int], int, int]]:
    """Each window's ids, start and end, as transformers' guide to the task finds them."""
    windows = tokenizer(rows["question"][:], rows["context"][:], return_offsets_mapping=True, **options)
    answers, found = rows["spans"][:], []
    for at, (ids, offsets) in enumerate(zip(windows["input_ids"], windows["offset_mapping"], strict=True)):
        answer = answers[windows["overflow_to_sample_mapping"][at]][0]
        context = [token for token, text in enumerate(windows.sequence_ids(at)) if text == 1]
        if offsets[context[0]][0] <= answer["start"] and answer["end"] <= offsets[context[-1]][1]:
            under = [t for t in context if offsets[t][0] < answer["end"] and answer["start"] < offsets[t][1]]
        else:
            under = [ids.index(tokenizer.cls_token_id)]
        found.append((ids, under[0], under[-1]))
    return found


def check_positions(rows: Dataset) -> bool:
    passed = True
    for name in TOKENIZERS:
        ours, theirs = te.load_tokenizer(name), AutoTokenizer.from_pretrained(name)
        for length, stride in WINDOWS:
            options = {"truncation": "only_second", "return_overflowing_tokens": True}
            options |= {"max_length": length, "stride": stride}
            table = te.tokenize_dataset(
                rows, ours, "question", pair_column="context", answer_spans_column="spans", **options
            ).to_dict()
            found = list(zip(table["input_ids"], table["start_positions"], table["end_positions"], strict=True))
            expected = looped(theirs, rows, options)
            equal = sum(a == b for a, b in zip(found, expected, strict=False))
            print(f"{name}, {len(rows)} pairs at {length} tokens: {equal} of {len(expected)} windows are equal")
            passed &= found == expected
    return passed


def words(answer: str) -> list[str]:
    """SQuAD compares answers without case, punctuation and articles."""
    plain = answer.lower().translate(str.maketrans("", "", string.punctuation))
    return re.sub(r"\b(a|an|the)\b", " ", plain).split()


def check_scores(rows: Dataset, max_length: int | None) -> bool:
    test = rows.filter(lambda row: row["split"] == "test")
    model = AutoModelForQuestionAnswering.from_pretrained(MODEL)
    found = te.predict_answers(model, te.load_tokenizer(MODEL), test, max_length=max_length)
    exact = f1 = 0.0
    for row, answer in zip(test, found["answer"], strict=True):
        right, given = words(row["context"][row["spans"][0]["start"] : row["spans"][0]["end"]]), words(answer)
        exact += 100 * (right == given) / len(test)
        f1 += 200 * (Counter(right) & Counter(given)).total() / max(1, len(right) + len(given)) / len(test)
    print(f"{MODEL}, {len(test)} questions: exact match {exact:.1f}, F1 {f1:.1f}")
    return exact >= LEAST_EXACT and f1 >= LEAST_F1


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("file", type=Path)
    parser.add_argument("--only", choices=["positions", "scores"])
    parser.add_argument("--max-length", type=int, help="of a window when scoring. Default: the model's limit")
    given = parser.parse_args()
    rows = Dataset.from_list(list(map(json.loads, given.file.read_bytes().splitlines())))
    passed = given.only == "scores" or check_positions(rows)
    passed &= given.only == "positions" or check_scores(rows, given.max_length)
    sys.exit(not passed)


if __name__ == "__main__":
    main()
