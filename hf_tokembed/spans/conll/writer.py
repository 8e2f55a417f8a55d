"""`write_conll`: a dataset's words, with spans as their IOB2 labels."""

import bz2
import gzip
import lzma
import os
import re
from collections.abc import Iterator, Sequence
from functools import partial
from itertools import pairwise
from pathlib import Path
from typing import Any

import pyarrow as pa

from hf_tokembed.errors import RowValueError, about
from hf_tokembed.inputs import iter_texts, without_surrogates
from hf_tokembed.saving import staged_path
from hf_tokembed.spans.by_row import Span, spans_in, trimmed
from hf_tokembed.spans.conll.layout import DOCUMENT_START, is_sure_label
from hf_tokembed.spans.conll.reader import joined
from hf_tokembed.spans.schemes import OUTSIDE

_COMPRESSORS: dict[str, Any] = {
    ".gz": gzip.compress,
    ".bz2": bz2.compress,
    ".xz": lzma.compress,
    ".zst": partial(pa.compress, codec="zstd", asbytes=True),
}
_CELL = re.compile(r"[^\t\r\n ]([^\t\r\n]*[^\t\r\n ])?")


def write_conll(dataset: Any, spans: Any, path: str | os.PathLike[str]) -> None:
    """Write a CoNLL file, with a word, a tab and its IOB2 label on each line. `read_conll` reads it back.

    Args:
        dataset: The columns `text` and `words`, as `read_conll` gives them.
        spans: A result of `predict_spans`, a list of spans for each row, or the name of a column. They must start and
            end at the edges of words, and must not overlap. If any row breaks that rule, nothing is written.
        path: The file to write. It is compressed if its name ends in .gz, .bz2, .xz or .zst.
    """
    try:
        texts, ranges = list(iter_texts(dataset["text"])), dataset["words"]
    except (KeyError, TypeError, ValueError) as error:
        raise TypeError(f"dataset needs the columns 'text' and 'words', as read_conll gives them: {error}") from None
    words = spans_in(texts, "words", ranges, labelled=False)
    entities = spans_in(texts, "spans", dataset[spans] if isinstance(spans, str) else spans)
    rows = [list(_sentences(row, *given)) for row, given in enumerate(zip(texts, words, entities, strict=True))]
    heading = f"{DOCUMENT_START}\t{OUTSIDE}\n\n" if any(len(sentences) > 1 for sentences in rows) else ""
    data = without_surrogates("".join(heading + "".join(sentences) for sentences in rows)).encode()
    with staged_path(Path(path)) as staged:
        staged.write_bytes(_COMPRESSORS.get(Path(path).suffix.lower(), bytes)(data))


def _sentences(row: int, text: str, words: list[Span], spans: list[Span]) -> Iterator[str]:
    """A line break in the text ends a sentence, unless it lies in an entity."""
    forms, labels = [text[word.start : word.end] for word in words], _labels(row, text, words, spans)
    if not words or any(before.end > after.start for before, after in pairwise(words)):
        raise RowValueError(row, "its words must be one or more ranges in order. Correct them, or drop the row.")
    if odd := [cell for cell in (*forms, *labels) if not _CELL.fullmatch(cell)]:
        problem = (
            f"a CoNLL line cannot hold {odd[0]!r:.60}. Give words and labels without tabs, breaks or outer spaces."
        )
        raise RowValueError(row, problem)
    if odd := [word for word in forms if word == DOCUMENT_START] + [x for x in labels if not is_sure_label(x)]:
        raise RowValueError(row, f"{odd[0]!r:.60} would not be read back as it is. Rename that label, or drop the row.")
    gaps = (text[before.end : after.start] for before, after in pairwise(words))
    breaks = [at for at, gap in enumerate(gaps, 1) if "\n" in gap and not labels[at].startswith("I-")]
    for first, end in pairwise([0, *breaks, len(words)]):
        own = re.sub("[\r\n]", " ", text[words[first].start : words[end - 1].end])
        # Not every tool reads comments, so there is one only where the words alone would give another text.
        comment = "" if joined(forms[first:end], [True] * (end - first))[0] == own else f"# text = {own}\n"
        yield comment + "".join(f"{forms[at]}\t{labels[at]}\n" for at in range(first, end)) + "\n"


def _labels(row: int, text: str, words: Sequence[Span], spans: list[Span]) -> list[str]:
    firsts, lasts = ({word[edge]: at for at, word in enumerate(words)} for edge in (0, 1))
    labels = [OUTSIDE] * len(words)
    for given in dict.fromkeys(spans):
        span = given if given.start in firsts and given.end in lasts else trimmed(text, given)
        first, last = firsts.get(span.start, len(words)), lasts.get(span.end, -1)
        if first > last:
            problem = (
                "the span {0}, {1!r:.60}, does not start and end on the edges of the row's words. Predict with "
                "{words}, or move its edges."
            )
            raise RowValueError(row, about(problem, given, text[given.start : given.end], words="words"))
        if set(labels[first : last + 1]) != {OUTSIDE}:
            problem = f"the span {given} overlaps another, and a word has one label. Drop one, or use write_tags."
            raise RowValueError(row, problem)
        labels[first : last + 1] = [f"B-{span.label}"] + [f"I-{span.label}"] * (last - first)
    return labels
