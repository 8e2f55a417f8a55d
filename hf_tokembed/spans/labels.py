"""From the labels of spans to ids, for each use of spans: tags, token labels, word labels, targets and answers."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from hf_tokembed.errors import RowValueError, about
from hf_tokembed.spans.names import as_tag_name
from hf_tokembed.spans.records import IGNORED, LABEL_KEYS, MAX_ID, Ids, Spans
from hf_tokembed.spans.schemes import MISSING, OUTSIDE, Scheme, iob2_names


def as_tags(spans: Spans, declared: Sequence[str]) -> Spans:
    """As in written tags, a label is the exact name, or else the only one that differs in case."""
    indices = {name: index for index, name in enumerate(declared)}
    by_lower_case: dict[str, list[int]] = {}
    for name, index in indices.items():
        by_lower_case.setdefault(name.lower(), []).append(index)
    ids = []
    for index, label in enumerate(spans.labels):
        wanted = as_tag_name(label) if isinstance(label, str) else ""
        found = [indices[wanted]] if wanted in indices else by_lower_case.get(wanted.lower(), [])
        if len(found) != 1:
            spans.refuse(
                index,
                f"is not a declared tag. Declare it with add_tags({wanted!r:.60})."
                if wanted
                else "is not a declared tag. Give a name, and declare it with add_tags.",
            )
        ids.append(_same(label, found[0]))
    return spans._replace(ids=ids)


def as_token_labels(spans: Spans, label2id: Mapping[Any, int] | None, names: Sequence[str] | None) -> Spans:
    if label2id is None and names is not None:
        label2id = _numbered(iob2_names(names))
    if label2id is None or OUTSIDE not in label2id:
        raise ValueError('label_spans needs label2id with an "O" in it, as in {"O": 0, "B-PER": 1, "I-PER": 2}.')
    scheme, ids = Scheme(label2id), []
    for index, label in enumerate(spans.labels):
        kind, opens, closes = str(label), True, True
        if (part := scheme.read(kind)).kind != kind and scheme.id(str(part.kind)) != MISSING:
            kind, opens, closes = str(part.kind), part.opens, part.closes  # B-PER, or it would be on each token
        if (first := scheme.id(kind, opens)) == MISSING:
            spans.refuse(index, f"is not in label2id. Add B-{kind:.60} and I-{kind:.60}, or drop such spans.")
        last, only = scheme.id(kind, closes=closes), scheme.id(kind, opens, closes)
        ids.append(Ids(_shown(label), first, scheme.id(kind), last, only))
    return spans._replace(ids=ids, outside=label2id[OUTSIDE])


def as_word_labels(words: Spans, label2id: Mapping[Any, int] | None, all_tokens: bool) -> Spans:
    if label2id is None and all_tokens:
        problem = "{label_all_tokens} needs label2id, to tell which label follows a B- one. Pass it too."
        raise ValueError(about(problem, label_all_tokens=True))
    scheme, names, ids = Scheme(label2id or {}), {id: name for name, id in (label2id or {}).items()}, []
    for index, label in enumerate(words.labels):
        id = _class_id(words, index, label2id, numbers_pass=True)
        kind, opens, closes = scheme.read(str(names.get(id, OUTSIDE)))
        inside = scheme.id(str(kind)) if opens or closes else id
        if label2id is None and id != IGNORED:  # A bare id may mark an entity's edge, so the core must not drop it.
            inside = MISSING
        ids.append(Ids(_shown(label), id, inside, inside, id))
    return words._replace(ids=ids)


def as_targets(spans: Spans, label2id: Mapping[Any, int] | None) -> Spans:
    if label2id is not None and spans.bare_record is not None:
        row, record = spans.bare_record
        raise RowValueError(
            row,
            f"the target span {record} has no label. Give it under one of {list(LABEL_KEYS)}, or leave out label2id.",
        )
    ids = [_same(label, _class_id(spans, at, label2id, numbers_pass=False)) for at, label in enumerate(spans.labels)]
    return spans._replace(ids=ids)


def as_answers(spans: Spans, cls_id: int | None) -> Spans:
    return spans._replace(ids=[_same(None, 0)] * len(spans.labels), outside=-1 if cls_id is None else cls_id)


def classes(label2id: Any, names: Sequence[str] | None) -> Mapping[Any, int] | None:
    """`label2id` once it is checked, or without one the numbers of a ClassLabel's names."""
    if label2id is None:
        return None if names is None else _numbered(names)
    if not isinstance(label2id, Mapping):
        raise TypeError(f'label2id is {label2id!r:.60}. Give a mapping such as {{"O": 0, "B-PER": 1, "I-PER": 2}}.')
    for name, id in label2id.items():
        if not isinstance(id, int | np.integer) or not (0 <= int(id) <= MAX_ID or id == IGNORED):
            raise ValueError(f"label2id gives {name!r:.60} the id {id!r:.60}. Map each name to a number from 0 up.")
    return {name: int(id) for name, id in label2id.items()}


def _class_id(spans: Spans, index: int, label2id: Mapping[Any, int] | None, *, numbers_pass: bool) -> int:
    label = spans.labels[index]
    if label2id is not None and label in label2id:
        return label2id[label]
    if label is None or label == IGNORED:
        return IGNORED
    is_id = isinstance(label, int | np.integer) and 0 <= int(label) <= MAX_ID
    if is_id and (numbers_pass if label2id is None else label in label2id.values()):
        return int(label)
    spans.refuse(index, "needs an id. Pass label2id=." if label2id is None else "is not in label2id. Add it there.")


def _same(label: Any, id: int) -> Ids:
    return Ids(_shown(label), id, id, id, id)


def _numbered(names: Sequence[str]) -> dict[str, int]:
    return {name: id for id, name in enumerate(names)}


def _shown(label: Any) -> str:
    """For the core's messages."""
    return "" if label is None else repr(str(label)[:60])[1:-1]
