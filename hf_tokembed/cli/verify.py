"""`hf-tokembed verify`."""

import time
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from itertools import zip_longest
from types import SimpleNamespace
from typing import Any

from transformers import PreTrainedTokenizerBase

from hf_tokembed.cli.loading import length_limit, load_stock_tokenizer, load_tokenizer
from hf_tokembed.cli.reading import Batch, Corpus
from hf_tokembed.cli.terminal import console, counted, say
from hf_tokembed.tokenization.base import compiled_of
from hf_tokembed.tokenization.classes.tokenizer import Tokenizer

_EXAMPLES = 5
_BAR_WIDTH = 30


@dataclass
class Comparison:
    """Our tokenizer against the stock one, over the rows given to `add` so far."""

    ours: Tokenizer
    stock: PreTrainedTokenizerBase
    differing: int = 0
    examples: list[str] = field(default_factory=list)
    lengths: Counter[int] = field(default_factory=Counter)
    text_tokens: int = 0
    unknown: int = 0
    unknown_words: Counter[str] = field(default_factory=Counter)
    text_bytes: int = 0
    our_seconds: float = 0
    stock_seconds: float = 0

    def __post_init__(self) -> None:
        # A tokenizer's first call builds its tables, which is loading and not tokenizing.
        for tokenizer in (self.ours, self.stock):
            tokenizer(["", ""])

    def add(self, batch: Batch, columns: list[str]) -> None:
        def fresh_texts() -> list[list[str]]:
            # Python keeps a string's UTF-8 form once it is made, so whoever came second would be timed on less work.
            return [batch.table[name].to_pylist() for name in columns]

        with replace(batch, first_row=0).blamed():
            ours, seconds = _timed(self.ours, fresh_texts())
        self.our_seconds += seconds
        stock, seconds = _timed(self.stock, fresh_texts())
        self.stock_seconds += seconds
        texts = fresh_texts()
        self.text_bytes += sum(len(text.encode()) for column in texts for text in column)
        pairs = texts[1] if len(texts) == 2 else None
        offsets = self.ours(texts[0], pairs, return_offsets_mapping=True, verbose=False)["offset_mapping"]
        expected = {**stock, "offset_mapping": [row.offsets for row in stock.encodings]}
        for row, difference in _differences({**ours, "offset_mapping": offsets}, expected):
            self.differing += 1
            if len(self.examples) < _EXAMPLES:
                self.examples.append(f"{batch.source.where(batch.places[row])}: {difference}")
        self._count(ours, offsets, texts)

    def _count(self, encoded: Any, offsets: Sequence[Sequence[tuple[int, int]]], texts: list[list[str]]) -> None:
        unknown_id = self.ours.unk_token_id
        added = self.ours.num_special_tokens_to_add(pair=len(texts) == 2)
        for row, ids in enumerate(encoded["input_ids"]):
            self.lengths[len(ids)] += 1
            self.text_tokens += len(ids) - added
            if unknown_id not in ids:
                continue
            for id_, (start, end), which in zip(ids, offsets[row], encoded.sequence_ids(row), strict=True):
                if id_ == unknown_id:
                    self.unknown += 1
                    self.unknown_words[texts[which or 0][row][start:end][:20]] += 1
        if len(self.unknown_words) > 100_000:
            self.unknown_words = Counter(dict(self.unknown_words.most_common(10_000)))

    def print_agreement(self) -> None:
        obstacle = compiled_of(self.ours).obstacle
        route = f"the tokenizers library, since {obstacle}" if obstacle else "hf_tokembed's C++ core"
        say(f"Tokenized by    {route}")
        say(f"Rows compared   {self.lengths.total():,}, on ids, type ids, masks and offsets")
        say(f"Differences     {self.differing:,}", style="bold red" if self.differing else "green")
        for example in self.examples:
            say(f"  {example}")
        commonest = ", ".join(f"{word!r} ({count:,})" for word, count in self.unknown_words.most_common(_EXAMPLES))
        share = self.unknown / max(self.text_tokens, 1)
        say(f"Unknown tokens  {self.unknown:,} of {self.text_tokens:,} ({share:.3%}){commonest and ': '}{commonest}")

    def print_lengths(self, limit: int | None) -> None:
        rows = self.lengths.total()
        buckets: Counter[int] = Counter()  # by the power of two at or above the length, from 8 up
        for length, count in self.lengths.items():
            buckets[max(length - 1, 7).bit_length()] += count
        say("Lengths, in tokens")
        block = "#" if console().options.ascii_only else "█"
        for power in range(min(buckets), max(buckets) + 1):
            span = f"{2 ** (power - 1) + 1 if power > 3 else 0}-{2**power}"
            bar = block * -(-_BAR_WIDTH * buckets[power] // max(buckets.values()))
            say(f"  {span:>12}  {bar:<{_BAR_WIDTH}} {buckets[power]:>9,} {buckets[power] / rows:>6.1%}")
        if limit is None:
            say("Too long        none, since this tokenizer has no length limit. To try one, pass --max-length.")
        else:
            over = sum(count for length, count in self.lengths.items() if length > limit)
            say(f"Too long        {counted(over, 'row')} ({over / rows:.2%}), for a limit of {limit:,} tokens")

    def print_speeds(self) -> None:
        if self.text_bytes < 1e6:  # With less, the figures would be those of starting a call.
            say("Speed           not timed, since that needs a file of a megabyte or more")
            return
        ours, stock = (self.text_bytes / 1e6 / seconds for seconds in (self.our_seconds, self.stock_seconds))
        ratio = self.stock_seconds / self.our_seconds
        say(f"Speed           hf_tokembed {ours:,.1f} MB/s, AutoTokenizer {stock:,.1f} MB/s ({ratio:.1f} times)")


def _timed(tokenizer: PreTrainedTokenizerBase, texts: list[list[str]]) -> tuple[Any, float]:
    started = time.perf_counter()
    encoded = tokenizer(*texts, verbose=False)
    return encoded, time.perf_counter() - started


def _differences(found: dict[str, Any], expected: dict[str, Any]) -> Iterator[tuple[int, str]]:
    """For each row that differs, the first place where it does."""
    for row in range(len(expected["input_ids"])):
        for key in {**expected, **found}:
            ours = found[key][row] if key in found else []
            stock = expected[key][row] if key in expected else []
            if ours != stock:
                at = next(index for index, (a, b) in enumerate(zip_longest(ours, stock)) if a != b)
                yield row, f"{key} from token {at} is {ours[at : at + 4]}; AutoTokenizer gives {stock[at : at + 4]}"
                break


def verify(flags: SimpleNamespace) -> int:
    # transformers' tokenizer knows nothing of tags, so it has no complaint about a bad one either.
    comparison = Comparison(load_tokenizer(flags.model, bad_tags="keep"), load_stock_tokenizer(flags.model))
    pair = [flags.pair_column] if flags.pair_column else []
    corpus = Corpus(flags.files, flags.reading, other_texts=pair, batch_rows=1000)
    for batch in corpus.batches():
        comparison.add(batch, [corpus.column, *corpus.other_texts])
    comparison.print_agreement()
    comparison.print_lengths(flags.max_length or length_limit(comparison.ours))
    comparison.print_speeds()
    return 1 if comparison.differing else 0
