"""Random tokenizers, texts and options, each run through ours and through stock.

`python tests/differential.py 100000` runs that many cases. The test suite runs a few thousand.
"""

import copy
import os
import random
import sys
from collections import Counter

import numpy as np
import pyarrow as pa
from tokenizers import AddedToken, Regex, Tokenizer, decoders, models, normalizers, pre_tokenizers, processors
from transformers import TokenizersBackend

import hf_tokembed as te
from hf_tokembed.tokenization.engine.compiled import Compiled

LETTERS = "aaabbbcdeABC1_"
ODD = (
    "éÉñßİıΣςσяЯ한글中国\uf900\U00020000😀Ġ≠’“—。‿¿ﬁǅ"  # scripts, expansions and punctuation
    "\u0301\u0323\u0344\u0f73\u093f\u0941\u1b44\u302e\U0001d165\U0001d15e"  # marks that go, stay and reorder
    "\x00\x07\x0b\x7f\x85\xad\u200b\ufeff\ufffd\ue000\U000e0001\u0378"  # deleted or unassigned
    "\t\n\r\xa0\u2003\u2028\u3000"
)
SPECIALS = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]"]
CASES_PER_TOKENIZER = 25


def random_word(rng):
    alphabet = LETTERS if rng.random() < 0.6 else LETTERS + ODD
    return "".join(rng.choices(alphabet, k=rng.choice([1, 1, 2, 2, 3, 4, 6, 15])))


def random_text(rng, phrases, most=14):
    makers = [
        lambda: random_word(rng),
        lambda: rng.choice(phrases),
        lambda: rng.choice(".,'#[<!-") if rng.random() < 0.7 else rng.choice(ODD),
        lambda: chr(rng.choice([rng.randrange(0xD800), rng.randrange(0xE000, 0x110000)])),
    ]
    parts = (rng.choices(makers, [8, 6, 3, 1])[0]() for _ in range(rng.randint(0, most)))
    return "".join(part + rng.choice(["", " ", " ", " ", "  "]) for part in parts)


def random_processor(rng):
    first, separator = ("[CLS]", 2), ("[SEP]", 3)
    return rng.choice(
        [
            processors.BertProcessing(separator, first),
            processors.RobertaProcessing(separator, first, rng.random() < 0.8, rng.random() < 0.5),
            processors.TemplateProcessing("[CLS] $A [SEP]", "[CLS] $A [SEP] $B:1 [SEP]:1", [first, separator]),
            processors.TemplateProcessing("$A:1 [CLS]:2", "[SEP] $B:0 [SEP]:3 [SEP] $A:2", [first, separator]),
            None,
        ]
    )


def random_added_tokens(rng, normalize):
    tokens, forms = [], set()
    for _ in range(rng.choice([0, 0, 1, 3, 6])):
        content = rng.choice([random_word(rng)[:3], "<x>", "a b", "ab", "中国", "b’", "\n", " ", "[MASK]", "A"])
        flags = {flag: rng.random() < 0.3 for flag in ("single_word", "lstrip", "rstrip", "special")}
        form = normalize(content)
        # Stock picks by hash order between tokens with one normal form, and repeats or loses blank ones that strip.
        if form in forms or not form or (not form.strip() and (flags["lstrip"] or flags["rstrip"])):
            continue
        forms.add(form)
        tokens.append(AddedToken(content, normalized=rng.random() < 0.5, **flags))
    return tokens


def random_word_piece(rng):
    """A `tokenizers.Tokenizer` with BERT's pipeline, and some text that its vocabulary knows."""
    switches = [rng.random() < 0.8, rng.random() < 0.7, rng.choice([None, True, False]), rng.random() < 0.6]
    normalizer = normalizers.BertNormalizer(*switches)
    prefix = rng.choice(["##", "##", "##", "_", ""])
    phrases = [random_word(rng) for _ in range(25)]
    words = [normalizer.normalize_str(phrase).strip() for phrase in phrases]
    singles = [c for c in normalizer.normalize_str(LETTERS + ODD + ".,'") if rng.random() < 0.9]
    pieces = [*singles, *words, *(prefix + piece[rng.randint(0, 1) :] for piece in singles + singles + words)]
    vocab = {token: id for id, token in enumerate(dict.fromkeys(filter(None, SPECIALS + pieces)))}
    limit = rng.choice([100, 100, 5])
    backend = Tokenizer(
        models.WordPiece(vocab, unk_token="[UNK]", continuing_subword_prefix=prefix, max_input_chars_per_word=limit)
    )
    backend.normalizer = normalizer
    backend.pre_tokenizer = pre_tokenizers.BertPreTokenizer()
    backend.decoder = decoders.WordPiece(prefix, cleanup=rng.random() < 0.7)
    return backend, phrases


def random_tokenizers(rng):
    """Ours, stock, and some text that their vocabulary knows."""
    backend, phrases = random_word_piece(rng)
    backend.post_processor = random_processor(rng)
    settings = {
        "pad_token": "[PAD]",
        "unk_token": "[UNK]",
        "cls_token": None,
        "sep_token": "[SEP]",
        "mask_token": None,
        "truncation_side": rng.choice(["right", "right", "left"]),
        "padding_side": rng.choice(["right", "left"]),
        "model_max_length": rng.choice([16, 10**30]),
        "model_input_names": ["input_ids", "token_type_ids", "attention_mask"],
    }
    Compiled.tuning = (rng.random() < 0.8, rng.choice([1, 3, 16, 100, 16384]), rng.choice([2, 40, 16384, 16384]))
    ours = te.WordPieceTokenizer.from_json(backend.to_str(), **settings)
    stock = TokenizersBackend(tokenizer_object=backend, **settings)
    added = random_added_tokens(rng, backend.normalizer.normalize_str)
    assert ours.add_tokens(added) == stock.add_tokens(added)
    assert ours.get_vocab() == stock.get_vocab()
    return ours, stock, phrases + SPECIALS + [token.content for token in added] * 4


def random_options(rng):
    options = {
        "add_special_tokens": rng.random() < 0.7,
        "padding": rng.choice([False, True, "max_length"]),
        "truncation": rng.choice([False, True, True, "only_first", "only_second"]),
        "max_length": rng.choice([None, *range(4, 30)]),
        "stride": rng.choice([0, 0, 1, 2, 3]),
        "pad_to_multiple_of": rng.choice([None, None, 2, 4]),
        "padding_side": rng.choice([None, "left", "right"]),
        "return_tensors": rng.choice([None, None, None, "np", "pt"]),
    }
    for flag in (
        "token_type_ids",
        "attention_mask",
        "overflowing_tokens",
        "special_tokens_mask",
        "offsets_mapping",
        "length",
    ):
        options[f"return_{flag}"] = rng.random() < 0.5
    options |= {flag: rng.random() < 0.25 for flag in ("is_split_into_words", "split_special_tokens")}
    return {name: value for name, value in options.items() if rng.random() < 0.8} | {"verbose": False}


def random_inputs(rng, phrases, words):
    def one():
        return [random_text(rng, phrases, 2) for _ in range(rng.randint(0, 6))] if words else random_text(rng, phrases)

    count = rng.choice([None, 1, 2, 4])
    sides = [one() if count is None else [one() for _ in range(count)] for _ in range(rng.choice([1, 2]))]
    if count and len(sides) == 2 and rng.random() < 0.2:  # pairs as items, mixed with single texts
        return [[pair if rng.random() < 0.7 else pair[0] for pair in zip(*sides, strict=True)]]
    return sides


def plain(value):
    if isinstance(value, np.ndarray) and value.dtype == object:
        return [plain(item) for item in value]
    return value.tolist() if hasattr(value, "tolist") else value


def assert_same_result(ours, stock):
    assert list(ours) == list(stock)
    for key in stock:
        assert isinstance(ours[key], type(stock[key])), key
        assert getattr(ours[key], "dtype", None) == getattr(stock[key], "dtype", None), key
        assert plain(ours[key]) == plain(stock[key]), (key, ours[key], stock[key])
    assert ours.n_sequences == stock.n_sequences
    assert len(ours.encodings) == len(stock.encodings)


def assert_same_alignment(ours, stock):
    fields = (
        "ids",
        "type_ids",
        "attention_mask",
        "special_tokens_mask",
        "offsets",
        "word_ids",
        "sequence_ids",
        "tokens",
    )
    for field in (*fields, "n_sequences"):
        assert getattr(ours, field) == getattr(stock, field), (field, getattr(ours, field), getattr(stock, field))
    for method in ("token_to_sequence", "token_to_chars", "token_to_word"):
        for token in range(len(stock) + 1):
            assert getattr(ours, method)(token) == getattr(stock, method)(token), (method, token)
    for method in ("word_to_tokens", "word_to_chars", "char_to_token", "char_to_word"):
        for arguments in ((index, sequence) for index in range(0, 24, 3) for sequence in (0, 1)):
            assert getattr(ours, method)(*arguments) == getattr(stock, method)(*arguments), (method, arguments)


def attempt(function, inputs, options, errors):
    try:
        return function(*inputs, **options)
    except errors as error:
        return error


def run_case(rng, ours, stock, inputs, options):
    """Returns how it ended. Stock alone may refuse only a stride that no returned window needs."""
    expected = attempt(stock, inputs, options, BaseException)  # a panic is no Exception
    if isinstance(expected, BaseException):
        if isinstance(attempt(ours, inputs, options, ValueError), ValueError):
            return "both refuse"
        assert "stride" in str(expected), expected
        return "stock refuses"
    if options.get("return_tensors") == "pt" and len({len(row) for row in expected.encodings}) > 1:
        # Given an empty first row, torch drops every token of the others.
        assert isinstance(attempt(ours, inputs, options, ValueError), ValueError)
        return "stock loses tokens"
    arguments = inputs
    is_column = isinstance(inputs[0], list) and all(isinstance(text, str) for text in inputs[0])
    if is_column and not options.get("is_split_into_words") and rng.random() < 0.3:
        arguments = [pa.array(side) for side in inputs]
    result = ours(*arguments, **options)
    assert_same_result(result, expected)
    for index in rng.sample(range(len(expected.encodings)), min(3, len(expected.encodings))):
        assert_same_alignment(result[index], expected[index])
        decoding = {"skip_special_tokens": rng.random() < 0.5, "clean_up_tokenization_spaces": rng.random() < 0.5}
        assert ours.decode(expected[index].ids, **decoding) == stock.decode(expected[index].ids, **decoding)
    return "equal"


def with_true_offsets(stock):
    """SentencePiece's normaliser loses count of the control characters that it drops at the start of a text."""
    if "Precompiled" in repr(stock.backend_tokenizer.normalizer):
        stock, controls = copy.deepcopy(stock), Regex(r"\A[\x01-\x08\x0b\x0e-\x1f\x7f\u008f\u009f]+")
        stock.backend_tokenizer.normalizer = normalizers.Sequence(
            [normalizers.Replace(controls, ""), stock.backend_tokenizer.normalizer]
        )
    return stock


def run_on(ours, stock, cases, seed=0):
    """The same cases on two loaded tokenizers."""
    rng, outcomes, stock = random.Random(seed), Counter(), with_true_offsets(stock)
    phrases = ["the", "Lovelace", "unbelievable", "1843", "don't", *stock.all_special_tokens[:8]]
    for _ in range(cases):
        options = random_options(rng)
        inputs = random_inputs(rng, phrases, options.get("is_split_into_words"))
        try:
            outcomes[run_case(rng, ours, stock, inputs, options)] += 1
        except Exception as error:
            error.add_note(f"{inputs!a} {options}")
            raise
    return outcomes


def run(cases, seed=0, make=lambda rng, _: random_tokenizers(rng)):
    """`make` takes a generator and a number, and gives our tokenizer, stock's, and phrases for the texts."""
    outcomes, tuning = Counter(), Compiled.tuning
    try:
        for number in range(cases // CASES_PER_TOKENIZER):
            rng = random.Random(f"{seed} {number}")
            ours, stock, phrases = make(rng, number)
            for _ in range(CASES_PER_TOKENIZER):
                options = random_options(rng)
                inputs = random_inputs(rng, phrases, options.get("is_split_into_words"))
                try:
                    outcomes[run_case(rng, ours, stock, inputs, options)] += 1
                except Exception as error:
                    error.add_note(f"tokenizer {number}: {inputs!a} {options} {ours._spec.added} {Compiled.tuning}")
                    raise
    finally:
        Compiled.tuning = tuning
    return outcomes


if __name__ == "__main__":
    os.environ["RUST_BACKTRACE"] = "0"
    print(dict(run(int(sys.argv[1]), seed=1)))
