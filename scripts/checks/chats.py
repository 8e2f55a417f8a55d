"""Compares our chats with those of transformers' `apply_chat_template`, on a JSON Lines file of `messages` and `tools`.

python scripts/checks/chats.py chats.jsonl.gz
"""

import gzip
import json
import re
import sys
from pathlib import Path

from transformers import AutoTokenizer

import hf_tokembed as te

SMOL_2, SMOL_3 = "HuggingFaceTB/SmolLM2-135M-Instruct", "HuggingFaceTB/SmolLM3-3B"


def report(title: str, found: list, expected: list) -> int:
    count = sum(one != other for one, other in zip(found, expected, strict=True))
    print(f"{title}: {count} of {len(expected)} differ", flush=True)
    return count


def is_refused(tokenizer, row: dict) -> bool:
    try:
        tokenizer(**row, train_on="assistant")
    except ValueError as error:
        return "drops the call" in str(error)
    return False


def main(path: str) -> int:
    lines = (gzip.decompress if path.endswith(".gz") else bytes)(Path(path).read_bytes()).splitlines()
    rows = [{"messages": row["messages"], "tools": row.get("tools")} for row in map(json.loads, lines)]
    calling = [row for row in rows if any("tool_calls" in message for message in row["messages"])]
    plain, total = [row for row in rows if row not in calling], 0
    for name in (SMOL_2, SMOL_3):
        stock = AutoTokenizer.from_pretrained(name, model_max_length=10**9)
        ours = te.load_tokenizer(stock)
        expected = [stock.apply_chat_template(row["messages"], row["tools"])["input_ids"] for row in rows]
        total += report(f"{name}, ids", [ours(**row)["input_ids"] for row in rows], expected)
        total += report(f"{name}, refusals", [is_refused(ours, row) for row in calling], [True] * len(calling))
        labels = [ours(**row, train_on="assistant")["labels"] for row in plain]
        if name == SMOL_2:
            found = [ours.decode([label for label in row if label >= 0]) for row in labels]
            answers = ([m["content"] for m in row["messages"] if m["role"] == "assistant"] for row in plain)
            expected = ["".join(f"{answer}<|im_end|>\n" for answer in each) for each in answers]
            total += report(f"{name}, the labels' text against the answers", found, expected)
            continue
        masked = (stock.apply_chat_template(*row.values(), return_assistant_tokens_mask=True) for row in plain)
        pairs = (zip(row["input_ids"], row["assistant_masks"], strict=True) for row in masked)
        expected = [[id if kept else -100 for id, kept in row] for row in pairs]
        total += report(f"{name}, labels against transformers' masks", labels, expected)
        # A condition in their place leaves the whitespace as it was.
        ours.chat_template, count = re.subn(
            r"(?<=\{% )(end)?generation", lambda m: "endif" if m[1] else "if true", ours.chat_template
        )
        assert count == 2
        unmarked = [ours(**row, train_on="assistant")["labels"] for row in plain]
        total += report(f"{name}, the same without the template's generation marks", unmarked, expected)
    return int(total > 0)


if __name__ == "__main__":
    sys.exit(main(sys.argv[1]))
