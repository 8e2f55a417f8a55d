"""Cuts every row of a tagged JSON Lines corpus into windows, and checks that no token or tag is lost.

python scripts/checks/tagged_windows.py tagged_gum_nested.jsonl
"""

import sys
from pathlib import Path

from datasets import Dataset

import hf_tokembed as te

sys.path.insert(0, str(Path(__file__).parents[2] / "tests"))
from tag_oracle import as_spans, check_windows


def main(path: str) -> None:
    texts = Dataset.from_json(path)["text"][:]
    tokenizer = te.WordPieceTokenizer.from_pretrained("google-bert/bert-base-uncased")
    tokenizer.add_tags(te.find_tags(texts))
    plain, spans = zip(*map(as_spans, texts), strict=True)
    for tag_tokens in (True, False):
        assert dict(tokenizer(plain, char_spans=spans, tag_tokens=tag_tokens)) == dict(
            tokenizer(texts, tag_tokens=tag_tokens)
        )
    print(f"{len(texts):,} rows, {sum(map(len, spans)):,} tags: written tags and character spans give the same columns")
    for side, max_length, stride, tag_tokens in [
        ("right", 17, 0, True),
        ("right", 20, 8, True),
        ("right", 32, 4, True),
        ("right", 64, 16, True),
        ("left", 20, 3, True),
        ("right", 12, 3, False),
    ]:
        tokenizer.truncation_side = side
        windows = sum(check_windows(tokenizer, text, max_length, stride, tag_tokens) for text in texts)
        print(f"{side}, {max_length=}, {stride=}, {tag_tokens=}: {windows:,} windows, all right")


if __name__ == "__main__":
    main(sys.argv[1])
