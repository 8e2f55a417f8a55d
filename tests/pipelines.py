"""Random pipelines of every kind that a `TaggedTokenizer` runs in the core, and texts that try their edges.

`python tests/pipelines.py 100000` runs that many cases through ours and through stock. The test suite runs fewer.
"""

import os
import struct
import sys

import differential
import transformers
from tokenizers import AddedToken, Regex, Tokenizer, decoders, models, normalizers, pre_tokenizers
from transformers import TokenizersBackend

import hf_tokembed as te
from hf_tokembed.tokenization.engine.compiled import Compiled
from hf_tokembed.tokenization.engine.pipeline import PATTERNS, REPLACED

SIGN = "▁"
FAMILIES = ["bytes", "characters", "unigram", "wordpiece"]
HUB = [
    "openai-community/gpt2",
    "FacebookAI/roberta-base",
    "answerdotai/ModernBERT-base",
    "HuggingFaceTB/SmolLM2-135M-Instruct",
    "HuggingFaceTB/SmolLM3-3B",
    "FacebookAI/xlm-roberta-base",
    "google-t5/t5-small",
    "albert/albert-base-v2",
]
TRAINED = ["LlamaTokenizer", "GemmaTokenizer", "Qwen2Tokenizer", "DebertaV2Tokenizer"]
SPECIALS = ["[PAD]", "[UNK]", "[CLS]", "[SEP]"]
PARTS = [
    *"aabbcABSTsltrve     '''\n\n\r\t/!.,>12345`",
    *("'s", "'LL", "'re", "'\u017f", "  ", "ab", " a", "[UNK]", "<0x61>"),
    *"é\u01c5\u02b0İЖж中文\uff0c。ก한\u0663½ﬁ™…\U0001d400😀©\ufdfa",  # cases, digits, expansions
    *"\u0301\u0323\u0344\u0e31\u200d\u0915\u094d\u0958\u093e\u1100\u1161\u11a8\u0600",  # graphemes and composing
    *"▁▁\xa0\u3000\u2028\x85\x00\x04",
]
BYTE_LETTERS = pre_tokenizers.ByteLevel(add_prefix_space=False, use_regex=False)


def known_tokenizer(name, texts, size):
    """Stock's tokenizer from the hub or a folder, or one of its classes with `size` tokens learned from `texts`."""
    if name in TRAINED:
        return getattr(transformers, name)().train_new_from_iterator(texts, size, show_progress=False)
    return transformers.AutoTokenizer.from_pretrained(name)


def random_text(rng, parts=PARTS):
    chosen = rng.sample(parts, min(len(parts), rng.choice([3, 8, 30, 200])))
    return "".join(rng.choices(chosen, k=rng.choice([1, 3, 10, 30, 100])))


def character_map(replacements):
    """SentencePiece's precompiled form, with a block of the table for each node."""
    units, texts, blocks = [256 << 10] + [0] * 511, b"", {b"": 256}
    for old, new in replacements.items():
        key = old.encode()
        for size in range(1, len(key) + 1):
            at = blocks[key[: size - 1]] ^ key[size - 1]
            if key[:size] not in blocks:
                blocks[key[:size]] = len(units)
                units[at] = (at ^ len(units)) << 10 | key[size - 1]
                units += [0] * 256
        units[at] |= 256
        units[blocks[key]] = 1 << 31 | len(texts)
        texts += new.encode() + b"\0"
    return struct.pack(f"<{len(units) + 1}I", 4 * len(units), *units) + texts


def random_normalizers(rng):
    def mapped():
        keys = ["".join(rng.choices(PARTS, k=rng.choice([1, 1, 2]))).replace("\0", "z") for _ in range(12)]
        return normalizers.Precompiled(character_map({key: rng.choice(PARTS[:-2]) for key in keys}))

    makers = [
        *(normalizers.NFC, normalizers.NFD, normalizers.NFKC, normalizers.NFKD),
        *(normalizers.StripAccents, normalizers.Lowercase, mapped, mapped),
        lambda: normalizers.Replace(rng.choice(["''", "ab", "a b", " ", "中"]), rng.choice(["", '"', " ", "b é"])),
        lambda: normalizers.Replace(Regex(rng.choice(list(REPLACED))), rng.choice(["", " ", SIGN])),
        lambda: normalizers.Strip(rng.random() < 0.5, rng.random() < 0.5),
        lambda: normalizers.Prepend(SIGN),
    ]
    return [rng.choice(makers)() for _ in range(rng.choice([0, 0, 1, 1, 2, 4]))]


def random_bpe(rng, words, alphabet, byte_fallback):
    """Merges that training might give, among some that are repeated, out of order or never reached."""
    tokens, merges = [*SPECIALS, *alphabet], []
    known, rows = set(alphabet), [list(word) for word in words if len(word) > 1]
    for _ in range(rng.choice([0, 30, 300, 300]) if rows else 0):
        row = rng.choice(rows)
        at = rng.randrange(len(row))
        if len(pair := row[at : at + 2]) < 2 or not known.issuperset(pair) or "[UNK]" in pair or "<0x61>" in pair:
            continue
        known.add(joined := "".join(pair))
        tokens.append(joined)
        merges.insert(len(merges) if rng.random() < 0.9 else rng.randint(0, len(merges)), tuple(pair))
        row[at : at + 2] = [joined]
    if byte_fallback:
        tokens += byte_tokens(rng)
    tokens += rng.sample(words, min(3, len(words)))
    switches = {name: rng.random() < 0.3 for name in ("fuse_unk", "ignore_merges")}
    unknown = {"unk_token": "[UNK]"} if rng.random() < 0.6 else {}
    ids = {token: id for id, token in enumerate(dict.fromkeys(tokens))}
    return models.BPE(ids, merges, byte_fallback=byte_fallback, **switches, **unknown)


def random_unigram(rng, words, alphabet, byte_fallback):
    starts = [(word, rng.randrange(len(word))) for word in rng.choices(words or [SIGN], k=150)]
    tokens = [*alphabet, *(word[at : at + rng.randint(2, 5)] for word, at in starts)]
    tokens += byte_tokens(rng) if byte_fallback else []
    # Few scores make ties, and eighths are read back exactly.
    scores = [-rng.randint(1, 80) / 8 for _ in range(rng.choice([1, 3, 50]))]
    pieces = [(token, 0.0) for token in SPECIALS] + [(token, rng.choice(scores)) for token in dict.fromkeys(tokens)]
    return models.Unigram(list(dict(pieces).items()), 1, byte_fallback)


def byte_tokens(rng):
    share = rng.choice([1, 1, 0.8, 0])
    return [f"<0x{byte:02X}>" for byte in range(256) if rng.random() < share]


def byte_level(rng):
    if rng.random() < 0.3:
        return pre_tokenizers.ByteLevel(add_prefix_space=rng.random() < 0.5)
    prefix = [pre_tokenizers.Metaspace(" ", "always", False)] if rng.random() < 0.2 else []
    return pre_tokenizers.Sequence(
        [*prefix, pre_tokenizers.Split(Regex(rng.choice(list(PATTERNS))), "isolated"), BYTE_LETTERS]
    )


def word_piece_pipeline(rng):
    tokenizer, phrases = differential.random_word_piece(rng)
    steps = [normalizers.Lowercase()] * (rng.random() < 0.5) + [tokenizer.normalizer] * (rng.random() < 0.9)
    tokenizer.normalizer = normalizers.Sequence(steps)
    tokenizer.decoder = rng.choice([*[tokenizer.decoder] * 3, None, decoders.Metaspace()])
    return tokenizer, [*PARTS, *differential.ODD, *phrases * 3]


def random_pipeline(rng, family):
    """A `tokenizers.Tokenizer` of one of the FAMILIES, and parts of text that it knows."""
    if family == "wordpiece":
        return word_piece_pipeline(rng)
    steps = random_normalizers(rng)
    has_map = any(isinstance(step, normalizers.Precompiled) for step in steps)
    scheme = rng.choice(["always", "never"] if has_map else ["always", "never", "first"])
    kind = "bytes" if family == "bytes" else rng.choice(["metaspace", "metaspace", "blanks", "replace"])
    if kind == "bytes":
        splitter = byte_level(rng)
    elif kind == "metaspace":
        splitter = pre_tokenizers.Metaspace(SIGN, scheme, rng.random() < 0.4)
    elif kind == "blanks":
        splitter = pre_tokenizers.Sequence([pre_tokenizers.WhitespaceSplit(), pre_tokenizers.Metaspace()])
    else:
        steps.append(normalizers.Replace(" ", SIGN))
        splitter = rng.choice([None, pre_tokenizers.Split(" ", "merged_with_previous")])
    normalizer = normalizers.Sequence(steps)

    phrases = [random_text(rng)[:12] for _ in range(40)]
    normal = [form for phrase in phrases if (form := normalizer.normalize_str(phrase))]
    words = [word for form in normal for word, _ in splitter.pre_tokenize_str(form)] if splitter else normal
    if family != "bytes" and rng.random() < 0.5:  # as SentencePiece's own vocabularies are
        words = [SIGN + part for word in words for part in word.split(SIGN)] + [SIGN * 4]
    letters = pre_tokenizers.ByteLevel.alphabet() if family == "bytes" else "".join(words)
    share = rng.choice([1, 1, 0.9])
    alphabet = [letter for letter in sorted({*letters}) if rng.random() < share] + [SIGN]
    byte_fallback = family != "bytes" and rng.random() < 0.6
    tokenizer = Tokenizer((random_unigram if family == "unigram" else random_bpe)(rng, words, alphabet, byte_fallback))
    tokenizer.normalizer, tokenizer.pre_tokenizer = normalizer, splitter
    spaces = [decoders.Replace(SIGN, " "), decoders.ByteFallback(), decoders.Fuse()]
    tokenizer.decoder = (
        decoders.ByteLevel()
        if family == "bytes"
        else rng.choice(
            [
                decoders.Metaspace(SIGN, scheme),
                decoders.Sequence(spaces),
                decoders.Sequence([*spaces, decoders.Strip(" ", 1)]),
                None,
            ]
        )
    )
    return tokenizer, PARTS + phrases


def random_added_tokens(rng, tokenizer):
    tokens, forms = [], set()
    for _ in range(rng.choice([0, 0, 1, 3, 6])):
        content = rng.choice(["a b", "ab", "中", "\n", "  ", " a", "▁▁", "é", "A", "'s", "!", "<x>"])
        flags = {flag: rng.random() < 0.25 for flag in ("single_word", "lstrip", "rstrip", "special")}
        form = tokenizer.normalizer.normalize_str(content)
        is_blank = not form.strip() or not content.strip()
        # Stock picks by hash order between tokens with one normal form, and repeats or loses blank ones that strip.
        if form in forms or not form or (is_blank and (flags["lstrip"] or flags["rstrip"])):
            continue
        forms.add(form)
        tokens.append(AddedToken(content, normalized=rng.random() < 0.5, **flags))
    return tokens


def random_tokenizers(rng, family):
    """Ours, stock, and parts of text that they know. It also changes `Compiled.tuning`."""
    backend, parts = random_pipeline(rng, family)
    backend.post_processor = differential.random_processor(rng)
    added = random_added_tokens(rng, backend)
    stock = TokenizersBackend(
        tokenizer_object=backend,
        pad_token="[PAD]",
        sep_token="[SEP]",
        truncation_side=rng.choice(["right", "right", "left"]),
        padding_side=rng.choice(["right", "left"]),
        model_input_names=["input_ids", "token_type_ids", "attention_mask"],
    )
    Compiled.tuning = (rng.random() < 0.8, rng.choice([1, 3, 16, 100, 16384]), rng.choice([2, 40, 16384, 16384]))
    ours = te.TaggedTokenizer(stock)
    assert ours.add_tokens(added) == stock.add_tokens(added)
    assert ours.is_native
    return ours, stock, parts + SPECIALS + [token.content for token in added] * 4


def run(cases, seed=0, families=FAMILIES):
    def make(rng, number):
        ours, stock, parts = random_tokenizers(rng, families[number % len(families)])
        rows = [rng.choices(range(len(stock) + 2), k=8) for _ in range(25)]
        assert ours.batch_decode(rows) == stock.batch_decode(rows), f"tokenizer {number}"
        return ours, stock, [random_text(rng, parts)[:24] for _ in range(40)]

    return differential.run(cases, seed, make)


if __name__ == "__main__":
    os.environ["RUST_BACKTRACE"] = "0"
    print(dict(run(int(sys.argv[1]), seed=1)))
