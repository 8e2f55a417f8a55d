"""A prompt is tokenized together with its row's text, and then given again to each later window."""

from typing import Any

import numpy as np

from hf_tokembed import _core
from hf_tokembed.spans.records import Spans
from hf_tokembed.tokenization.calls.columns import COLUMNS, NOTHING
from hf_tokembed.tokenization.calls.outputs import flat
from hf_tokembed.tokenization.calls.padding import shifted


def with_prompt(arguments: dict[str, Any], prompt: str) -> dict[str, Any]:
    """The same call, with the prompt before each row's first text, and the spans in that text moved along."""
    if not prompt:
        return arguments
    changed = dict(arguments)
    if "segments" in arguments:
        changed["segments"] = [[prompt + row[0], *row[1:]] if row else row for row in arguments["segments"]]
    else:
        changed["text"] = list(map(prompt.__add__, arguments["text"]))
    for name, spans in arguments.items():
        if isinstance(spans, Spans):
            table = spans.table.copy()
            table[(table[:, 3] == 0) & (table[:, :2] >= 0).all(1), :2] += len(prompt)  # A negative one stays a fault.
            changed[name] = spans._replace(table=table)
    return changed


class Prompted:
    """The columns of windows that all start with the prompt's `ids`.

    A row that fits one of the `full` windows keeps it. Any other takes its `shorter` ones, which leave room for them.
    """

    def __init__(self, full: _core.Encoded, shorter: _core.Encoded, ids: list[int]) -> None:
        self._both, self._ids = (full, shorter), ids
        full_rows, shorter_rows = (flat(encoded, "overflow_to_sample_mapping")[0] for encoded in self._both)
        fits = np.bincount(full_rows) == 1
        chosen = np.flatnonzero(np.append(fits[full_rows], ~fits[shorter_rows]))
        self._chosen = chosen[np.append(full_rows, shorter_rows)[chosen].argsort(kind="stable")]

        sequences, starts = self._picked("sequence_ids")
        prompts = np.flatnonzero((sequences == 0) & (self._picked("token_index")[0] == 0))
        self._lacks_prompt = ~np.isin(np.arange(len(chosen)), starts.searchsorted(prompts, "right") - 1)
        inside = np.flatnonzero(sequences >= 0)
        self._gaps = inside[inside.searchsorted(starts[:-1][self._lacks_prompt])]  # where the text begins in those

    def _picked(self, name: str) -> tuple[np.ndarray, np.ndarray]:
        (values, starts), (more, later) = (flat(encoded, name) for encoded in self._both)
        values, starts = np.concatenate([values, more]), np.append(starts[:-1], len(values) + later)
        sizes = np.diff(starts)[self._chosen]
        edges = np.append(0, sizes.cumsum())
        return values[np.arange(edges[-1]) + np.repeat(starts[self._chosen] - edges[:-1], sizes)], edges

    def __call__(self, name: str) -> tuple[np.ndarray, np.ndarray]:
        (values, starts), column = self._picked(name), COLUMNS[name]
        if column.moves:
            return shifted(values, len(self._ids) * np.repeat(self._lacks_prompt, np.diff(starts))), starts
        if column.per != "token":
            return values, starts
        # A repeated prompt is in no text, and otherwise like the token after it.
        places = np.repeat(self._gaps, len(self._ids))
        added = NOTHING if column.padding == NOTHING else values[places]
        added = np.tile(self._ids, len(self._gaps)) if name == "input_ids" else added
        return np.insert(values, places, added, axis=0), starts + places.searchsorted(starts)
