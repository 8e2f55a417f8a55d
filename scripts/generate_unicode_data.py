"""Write hf_tokembed/csrc/text/unicode_data.inc by asking the reference `tokenizers` wheel about every code point.

The reference mixes Unicode versions (categories from about 8, NFD from 9, lower-casing from 17), so no single
edition of the standard, and no `unicodedata`, gives its behaviour.
"""

import sys
import textwrap
from collections.abc import Callable, Iterable
from functools import cmp_to_key
from itertools import pairwise
from pathlib import Path

import tokenizers
from tokenizers import AddedToken, Tokenizer, models, normalizers, pre_tokenizers

REFERENCE = "0.23.3"
TARGET = Path(__file__).parents[1] / "hf_tokembed" / "csrc" / "text" / "unicode_data.inc"
CHARACTERS = [chr(code) for code in range(0x110000) if not 0xD800 <= code < 0xE000]
HANGUL = range(0xAC00, 0xD7A4)  # decomposed by arithmetic in the core

nfd = normalizers.NFD().normalize_str


def only(switch: str) -> Callable[[str], str]:
    """The BERT normaliser with one switch on."""
    switches = dict.fromkeys(("clean_text", "handle_chinese_chars", "strip_accents", "lowercase"), False)
    return normalizers.BertNormalizer(**{**switches, switch: True}).normalize_str


def ranges(characters: Iterable[str]) -> list[tuple[int, ...]]:
    found: list[tuple[int, ...]] = []
    for code in map(ord, characters):
        if found and found[-1][1] == code - 1:
            found[-1] = (found[-1][0], code)
        else:
            found.append((code, code))
    return found


def changes(function: Callable[[str], str]) -> list[tuple[int, ...]]:
    return [(ord(c), *map(ord, new)) for c in CHARACTERS if ord(c) not in HANGUL and (new := function(c)) != c]


def word_characters() -> list[str]:
    """The characters that stop a `single_word` token from matching beside them."""
    tokenizer = Tokenizer(models.WordLevel({"?": 0}, unk_token="?"))
    tokenizer.add_tokens([AddedToken("ab", single_word=True, normalized=False)])
    found = []
    for start in range(0, len(CHARACTERS), 0x8000):
        batch = CHARACTERS[start : start + 0x8000]
        encodings = tokenizer.encode_batch_fast([f"ab{c}" for c in batch])
        found += [c for c, encoding in zip(batch, encodings, strict=True) if 1 not in encoding.ids]
    return found


def combining_ranks(undecomposed: list[str]) -> list[tuple[int, ...]]:
    """Each reordering mark with a rank that sorts as its combining class does."""

    def swapped(first: str, second: str) -> bool:
        return nfd(first + second) != first + second

    lowest, highest = "\u0334", "\u0345"
    marks = [c for c in undecomposed if swapped(highest, c) or swapped(c, lowest)]
    marks.sort(key=cmp_to_key(lambda a, b: swapped(a, b) - swapped(b, a)))
    ranks = {marks[0]: 1}
    for previous, mark in pairwise(marks):
        ranks[mark] = ranks[previous] + swapped(mark, previous)
    return sorted((ord(mark), rank) for mark, rank in ranks.items())


def array(kind: str, name: str, rows: list[tuple[int, ...]]) -> str:
    body = " ".join("{" + ",".join(map(str, row)) + "}," for row in rows)
    return f"const {kind} {name}[] = {{\n{textwrap.fill(body, 120)}\n}};\n"


def main() -> None:
    if tokenizers.__version__ != REFERENCE:
        sys.exit(f"The reference is tokenizers {REFERENCE}, but {tokenizers.__version__} is installed.")
    clean, pad, strip = only("clean_text"), only("handle_chinese_chars"), only("strip_accents")
    split = pre_tokenizers.BertPreTokenizer().pre_tokenize_str
    word_counts = {c: len(split(f"a{c}a")) for c in CHARACTERS}
    undecomposed = [c for c in CHARACTERS if nfd(c) == c]
    parts = [
        f"// Written by scripts/generate_unicode_data.py from tokenizers {REFERENCE}. Do not edit.\n",
        array("Range", "kControlRanges", ranges(c for c in CHARACTERS if not clean(c))),
        array("Range", "kSpaceRanges", ranges(c for c in CHARACTERS if word_counts[c] == 2)),
        array("Range", "kPunctuationRanges", ranges(c for c in CHARACTERS if word_counts[c] == 3)),
        array("Range", "kChineseRanges", ranges(c for c in CHARACTERS if pad(c) != c)),
        array("Range", "kAccentRanges", ranges(c for c in undecomposed if not strip(c))),
        array("Range", "kWordRanges", ranges(word_characters())),
        array("Mapping<1>", "kCombiningRanks", combining_ranks(undecomposed)),
        array("Mapping<4>", "kDecompositions", changes(nfd)),
        array("Mapping<2>", "kLowerCases", changes(only("lowercase"))),
    ]
    TARGET.write_text("\n".join(parts), encoding="ascii")


if __name__ == "__main__":
    main()
