"""Repeatable WordPiece training on the `tokenizers` trainer.

That trainer breaks a tie between merges by the ids of their pieces, and numbers the `##x` pieces in hash order, so
its result changes from run to run. We count the words first, and hand it the whole alphabet in a fixed order.
"""

import warnings
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from itertools import chain, islice
from typing import Any

import tokenizers

from hf_tokembed.errors import about, check_whole
from hf_tokembed.inputs import iter_texts, without_surrogates
from hf_tokembed.tokenization.base import BaseTokenizer, without_tags
from hf_tokembed.vocab import Vocab
from hf_tokembed.vocab_files import ID_LIMIT

_PENDING_CHARS = 1 << 23  # of text in memory at a time
_WORDS_PER_CALL = 1000


def train_pieces(
    backend: tokenizers.Tokenizer,
    texts: Any,
    *,
    vocab_size: int,
    special_tokens: Sequence[str | tokenizers.AddedToken],
    prefix: str,
    min_frequency: int = 0,
    limit_alphabet: int | None = None,
    initial_alphabet: Iterable[str] = (),
    show_progress: bool = False,
) -> Vocab:
    """Learn pieces from one pass over `texts`, with the normaliser and word splitter of `backend`.

    Ids: the special tokens, the characters, the `##x` pieces, then the merges from the most frequent down.
    """
    vocab_size = check_whole("vocab_size", vocab_size, 1, ID_LIMIT)
    min_frequency = check_whole("min_frequency", min_frequency, 0, 2**63)
    if limit_alphabet is not None:
        limit_alphabet = check_whole("limit_alphabet", limit_alphabet, 0, 2**63)
    words = _count_words(backend, iter_texts(texts))
    if not words:
        raise ValueError("The training texts hold no words. If they came from a generator, it may be used up.")

    specials = [str(token) for token in special_tokens]
    alphabet = _alphabet(words, limit_alphabet, {entry[0] for entry in initial_alphabet if entry})
    continuing = {char for word in words for char in word[1:]} & {*alphabet, *specials}
    base = list(dict.fromkeys([*specials, *alphabet, *(prefix + char for char in sorted(continuing))]))
    if len(base) > vocab_size:
        warnings.warn(
            about(
                "{vocab_size} is too small, since the special tokens and single characters alone take {0} ids. The "
                "vocabulary holds only those. Raise it, or pass limit_alphabet.",
                len(base),
                vocab_size=vocab_size,
            ),
            stacklevel=3,
        )

    # The trainer numbers "special tokens" first and in order, and with limit_alphabet=0 adds no character of its own.
    trainer = tokenizers.trainers.WordPieceTrainer(
        vocab_size=vocab_size,
        min_frequency=min_frequency,
        special_tokens=base,
        limit_alphabet=0,
        continuing_subword_prefix=prefix,
        show_progress=show_progress,
    )
    learner = tokenizers.Tokenizer(tokenizers.models.WordPiece())
    learner.pre_tokenizer = tokenizers.pre_tokenizers.WhitespaceSplit()
    learner.train_from_iterator(_joined(words.elements()), trainer)
    return Vocab(learner.get_vocab(with_added_tokens=False))


def without_markup(tokenizer: BaseTokenizer, texts: Any) -> Iterator[str]:
    """Each text without the tokenizer's tags."""
    return (plain for batch in _batches(iter_texts(texts)) for plain in without_tags(tokenizer, batch))


def _batches(texts: Iterable[str]) -> Iterator[list[str]]:
    batch, pending = [], 0
    for text in texts:
        batch.append(text)
        if (pending := pending + len(text) + 1) > _PENDING_CHARS:
            yield batch
            batch, pending = [], 0
    if batch:
        yield batch


def _count_words(backend: tokenizers.Tokenizer, texts: Iterable[str]) -> Counter[str]:
    """A space always ends a word, so each distinct chunk between spaces is normalised once, not at each use."""
    words: Counter[str] = Counter()
    for batch in _batches(texts):
        by_count = defaultdict(list)
        for chunk, count in Counter(chain.from_iterable(text.split(" ") for text in batch)).items():
            by_count[count].append(chunk)
        for count, group in by_count.items():
            for text in map(without_surrogates, _joined(iter(group))):
                normalized = text if backend.normalizer is None else backend.normalizer.normalize_str(text)
                for word, _ in backend.pre_tokenizer.pre_tokenize_str(normalized):
                    words[word] += count
    return words


def _joined(words: Iterator[str]) -> Iterator[str]:
    while batch := list(islice(words, _WORDS_PER_CALL)):
        yield " ".join(batch)


def _alphabet(words: Counter[str], limit: int | None, required: set[str]) -> list[str]:
    """The characters to keep, in code-point order: the required ones first, then the commonest, then the lowest."""
    counts = Counter(dict.fromkeys(required, 0))
    for word, count in words.items():
        for char in word:
            counts[char] += count
    return sorted(sorted(counts, key=lambda char: (char not in required, -counts[char], char))[:limit])
