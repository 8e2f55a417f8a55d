"""Write the Unicode tables in hf_tokembed/csrc/text by asking the reference `tokenizers` wheel about every code point.

The reference mixes Unicode versions (categories from about 8, NFD from 9, word patterns from 16, lower-casing from 17),
so no single edition of the standard, and no `unicodedata`, gives its behaviour. The classes of our own word rule come
from the wheel's regular expressions, so that they do not depend on the Python that runs this.
"""

import struct
import sys
import textwrap
from collections.abc import Callable, Iterable
from functools import cmp_to_key
from itertools import pairwise
from pathlib import Path

import tokenizers
from tokenizers import AddedToken, Regex, Tokenizer, models, normalizers, pre_tokenizers

REFERENCE = "0.23.3"
FOLDER = Path(__file__).parents[1] / "hf_tokembed" / "csrc" / "text"
CHARACTERS = [chr(code) for code in range(0x110000) if not 0xD800 <= code < 0xE000]
HANGUL = range(0xAC00, 0xD7A4)  # decomposed by arithmetic in the core
# Joiners, skin tones and the vowels and finals of decomposed Hangul belong to the character before, as marks do.
MARKS = r"\p{M}\p{Grapheme_Extend}\p{Emoji_Modifier}\x{200D}\x{1160}-\x{11FF}\x{D7B0}-\x{D7FF}"
# The sign for a long vowel, at both widths, serves both kinds of kana and so has no script.
UNSPACED = r"\p{Han}\p{Hiragana}\p{Katakana}\x{30FC}\x{FF70}\p{Hangul}\p{Thai}\p{Lao}\p{Khmer}\p{Myanmar}"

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


def members(classes: str) -> str:
    """The characters that `[classes]` matches."""
    return normalizers.Replace(Regex(f"[^{classes}]+"), "").normalize_str("".join(CHARACTERS))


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


def compositions() -> list[tuple[int, ...]]:
    """Each pair that NFC joins, with the result."""
    nfc = normalizers.NFC().normalize_str
    found = []
    for c in CHARACTERS:
        if ord(c) not in HANGUL and len(parts := nfd(c)) > 1 and nfc(c) == c:
            found.append((ord(nfc(parts[:-1])), ord(parts[-1]), ord(c)))
    return sorted(found)


def compatibility_forms() -> list[tuple[int, ...]]:
    """A row for each part of a character whose NFKD is not its NFD."""
    nfkd = normalizers.NFKD().normalize_str
    return [(ord(c), ord(part)) for c in CHARACTERS if (parts := nfkd(c)) != nfd(c) for part in parts]


def grapheme_counter() -> Callable[[str], int]:
    """A character map that turns anything into one letter: a grapheme of under six bytes, or else a character."""
    units = [256 << 10] + [0] * 1023
    for byte in range(1, 256):
        units[256 ^ byte] = (256 ^ byte ^ 512) << 10 | 256 | byte
    units[512] = 1 << 31
    replace = normalizers.Precompiled(struct.pack("<1025I", 4096, *units) + b"y\0").normalize_str
    return lambda text: len(replace(text))


def grapheme_kinds() -> dict[str, list[str]]:
    count = grapheme_counter()
    acute, joiner, picture, consonant, virama = "\u0301", "\u200d", "©", "\u0915", "\u094d"

    def takes(before: str, c: str) -> bool:
        """Whether `c` continues the grapheme of `before`, which makes it too long to be replaced whole."""
        return count(before + c + acute) in (count(before) + 2, len(before) + 2)

    extending = [c for c in CHARACTERS if count("a" + c) == 1]
    leading = [c for c in CHARACTERS[1:] if count(c + "a") == 1]
    controls = ["\0", *(c for c in CHARACTERS[1:] if count(c + acute + acute) == 2)]
    others = sorted({*CHARACTERS} - {*extending, *leading, *controls, *map(chr, HANGUL)})
    takes_vowel = {c for c in others if takes(c, "\u1161")}
    takes_tail = {c for c in others if takes(c, "\u11a8")}
    return {
        "Extending": extending,
        "Leading": leading,
        "Alone": controls,
        "Picture": [c for c in others if takes(c + joiner, picture)],
        "InPicture": [c for c in extending if takes(picture + c + joiner, picture)],
        "Consonant": [c for c in others if takes(c + virama, consonant)],
        "Linker": [c for c in extending if takes(consonant + c, consonant)],
        "InConjunct": [c for c in extending if takes(consonant + virama + c, consonant)],
        "TakesVowel": sorted(takes_vowel),
        "TakesTail": sorted(takes_tail),
    }


def array(kind: str, name: str, rows: list[tuple[int, ...]]) -> str:
    body = " ".join("{" + ",".join(map(str, row)) + "}," for row in rows)
    return f"const {kind} {name}[] = {{\n{textwrap.fill(body, 120)}\n}};\n"


def bert_tables() -> list[str]:
    clean, pad, strip = only("clean_text"), only("handle_chinese_chars"), only("strip_accents")
    split = pre_tokenizers.BertPreTokenizer().pre_tokenize_str
    word_counts = {c: len(split(f"a{c}a")) for c in CHARACTERS}
    undecomposed = [c for c in CHARACTERS if nfd(c) == c]
    return [
        array("Range", "kControlRanges", ranges(c for c in CHARACTERS if not clean(c))),
        array("Range", "kSpaceRanges", ranges(c for c in CHARACTERS if word_counts[c] == 2)),
        array("Range", "kPunctuationRanges", ranges(c for c in CHARACTERS if word_counts[c] == 3)),
        array("Range", "kChineseRanges", ranges(c for c in CHARACTERS if pad(c) != c)),
        array("Range", "kAccentRanges", ranges(c for c in undecomposed if not strip(c))),
        array("Range", "kWordRanges", ranges(word_characters())),
        array("Range", "kMarkRanges", ranges(members(MARKS))),
        array("Range", "kSymbolRanges", ranges(members(r"\p{P}\p{S}"))),
        array("Range", "kUnspacedRanges", ranges(members(UNSPACED))),
        array("Mapping<1>", "kCombiningRanks", combining_ranks(undecomposed)),
        array("Mapping<4>", "kDecompositions", changes(nfd)),
        array("Mapping<2>", "kLowerCases", changes(only("lowercase"))),
    ]


def pipeline_tables() -> list[str]:
    """What BPE and Unigram pipelines need besides."""
    strip = normalizers.StripAccents().normalize_str
    return [
        array("Range", "kSmallRanges", ranges(members(r"\p{Ll}\p{Lm}\p{Lo}"))),
        array("Range", "kCapitalRanges", ranges(members(r"\p{Lu}\p{Lt}\p{Lm}\p{Lo}"))),
        array("Range", "kNumberRanges", ranges(members(r"\p{N}"))),
        array("Range", "kMarkRanges", ranges(members(r"\p{M}"))),
        array("Range", "kBlankRanges", ranges(members(r"\s"))),
        array("Range", "kStrippedRanges", ranges(c for c in CHARACTERS if not strip(c))),
        *(array("Range", f"k{name}Ranges", ranges(found)) for name, found in grapheme_kinds().items()),
        array("Mapping<2>", "kCompositions", compositions()),
        array("Mapping<1>", "kCompatibilityForms", compatibility_forms()),
    ]


def main() -> None:
    if tokenizers.__version__ != REFERENCE:
        sys.exit(f"The reference is tokenizers {REFERENCE}, but {tokenizers.__version__} is installed.")
    heading = f"// Written by scripts/generate_unicode_data.py from tokenizers {REFERENCE}. Do not edit.\n"
    for name, tables in (("unicode_data.inc", bert_tables), ("pipeline_data.inc", pipeline_tables)):
        (FOLDER / name).write_text("\n".join([heading, *tables()]), encoding="ascii")


if __name__ == "__main__":
    main()
