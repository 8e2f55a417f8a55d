"""Precision, recall and F1 of exact matches, from spans or from the labels of tokens."""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np

from hf_tokembed.inputs import is_list
from hf_tokembed.spans.by_row import Span, is_result, spans_by_row
from hf_tokembed.spans.records import IGNORED
from hf_tokembed.spans.schemes import find_entities, read_labels


class Matches:
    """For each label, how many spans are right, how many were found, and how many are both."""

    def __init__(self) -> None:
        self.gold: Counter[str] = Counter()
        self.found: Counter[str] = Counter()
        self.both: Counter[str] = Counter()

    def add(self, gold: Iterable[Span], found: Iterable[Span]) -> None:
        """The spans of one row. One that is listed twice counts once."""
        right, given = set(gold), set(found)
        for counts, spans in ((self.gold, right), (self.found, given), (self.both, right & given)):
            counts.update(span.label for span in spans)

    @property
    def labels(self) -> list[str]:
        return sorted(self.gold | self.found)

    def scores(self, labels: Sequence[str]) -> dict[str, Any]:
        gold, found, both = (sum(counts[label] for label in labels) for counts in (self.gold, self.found, self.both))
        return {
            "precision": both / (found or 1),
            "recall": both / (gold or 1),
            "f1": 2 * both / (gold + found or 1),
            "support": gold,
        }


def score_spans(gold: Any, found: Any) -> dict[str, Any]:
    """Compare the spans that a model `found` with the right ones, which are `gold`.

    Each of the two is a list of spans for each text, or a result of `predict_spans`. A span is right if `gold` has one
    in the same text with the same start, end and label.

    The result is a dict of `precision`, `recall`, `f1` and `support`, which is the number of spans in `gold`. Under
    `labels` it has the same four for each label. A score is 0 if there is nothing to divide by.
    """
    if is_result(gold):
        given = spans_by_row("found", found)
        right = spans_by_row("gold", gold, None if is_result(found) else len(given))
    else:
        right = spans_by_row("gold", gold)
        given = spans_by_row("found", found, len(right))
    matches = Matches()
    for row in range(max(len(right), len(given))):
        matches.add(right[row] if row < len(right) else (), given[row] if row < len(given) else ())
    return matches.scores(matches.labels) | {"labels": {label: matches.scores([label]) for label in matches.labels}}


def span_metrics(id2label: Mapping[Any, str] | Sequence[str]) -> Callable[[Any], dict[str, float]]:
    """Make a `compute_metrics` function for `Trainer`, which gives the `precision`, `recall` and `f1` of entities.

    `id2label` is that of the token classifier. Tokens whose label is -100 are ignored, and the others are joined into
    entities as `predict_spans` joins them. The predictions may be logits, or the ids that a
    `preprocess_logits_for_metrics` function made of them.
    """
    listed = id2label if is_list(id2label) else ()
    pairs = id2label.items() if isinstance(id2label, Mapping) else enumerate(listed)
    names = {str(id): name for id, name in pairs}  # JSON keeps the ids as strings
    ordered = [names.get(str(id)) for id in range(len(names))]
    if not ordered or not all(isinstance(name, str) for name in ordered):
        raise TypeError(
            f"id2label is {id2label!r:.60}. Give a name for each id from 0 up, as model.config.id2label does."
        )
    return partial(_token_scores, list(map(str, ordered)))


def _token_scores(names: list[str], evaluation: Any) -> dict[str, float]:
    matches = Matches()
    for given, right in _batches(evaluation):
        if right.ndim != 2 or given.shape != right.shape:
            raise ValueError(
                f"span_metrics needs a label and a prediction for each token, and got the shapes {right.shape} and "
                f"{given.shape}. For another kind of model, give the result of predict_spans to score_spans."
            )
        counted = right != IGNORED
        matches.add(*(_entities(names, classes[counted], np.nonzero(counted)[0]) for classes in (right, given)))
    return {name: value for name, value in matches.scores(matches.labels).items() if name != "support"}


def _batches(evaluation: Any) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """The predicted ids and the labels of each."""
    try:
        predictions, labels, *_ = evaluation
        is_batched = isinstance(labels, list) and np.ndim(labels[0]) == 2  # with eval_do_concat_batches=False
        for outputs, right in zip(predictions, labels, strict=True) if is_batched else [(predictions, labels)]:
            given = np.asarray(outputs[0] if isinstance(outputs, tuple) else outputs)
            yield given.argmax(-1) if given.ndim == 3 else given, np.asarray(right)
    except (TypeError, ValueError, IndexError) as error:
        raise ValueError(
            f"span_metrics cannot read {evaluation!r:.80}. Give it (predictions, labels), each with a row for each "
            "text. Pad the rows to one length, the labels with -100."
        ) from error


def _entities(names: list[str], classes: np.ndarray, rows: np.ndarray) -> list[Span]:
    if classes.dtype.kind not in "iu" and len(classes):
        raise TypeError(f"span_metrics got the label {classes.tolist()[0]!r:.60}. Give each label's id, as an integer.")
    if len(unknown := classes[(classes < 0) | (classes >= len(names))]):
        raise ValueError(f"id2label has no name for the id {unknown[0]}. Give span_metrics the model's id2label.")
    ranges, kinds = find_entities(read_labels(names), classes, rows)
    return [Span(first, end, kind) for (first, end), kind in zip(ranges.tolist(), kinds, strict=True)]
