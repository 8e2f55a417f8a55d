"""The jobs that run a model: their rows are read a chunk at a time, and each result points into its row's text."""

import itertools
from collections.abc import Iterator, Mapping, Sequence
from operator import length_hint
from typing import Any, ClassVar

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import torch
from torch import nn

from hf_tokembed.data.collect import collect
from hf_tokembed.data.columns import each_value
from hf_tokembed.data.job import Inputs, Job, OnProgress
from hf_tokembed.data.ray import is_ray_dataset, run_on_ray
from hf_tokembed.data.reader import Reader
from hf_tokembed.data.windows import Chunk
from hf_tokembed.errors import RowTypeError
from hf_tokembed.spans.records import read_spans

# Windows are sorted by length within a chunk, and only one chunk is in memory.
_CHUNK_ROWS = 4096
_CHUNK_CHARS = 2**18
_USUAL_CHARS = 512  # in a window
_LONG_TEXT = 2**20  # bytes


class ModelJob(Job):
    """`spans` maps each argument that gives spans to a list for each row, a column's name, or None."""

    doing: ClassVar[str]
    row_column = "row"
    weights: nn.Module  # all that it runs
    device: torch.device
    place: str | None = None  # a device that the weights move to once the job runs, since only a worker may have it
    reader: Reader
    chunk_scale = 1
    chunk_passes = 32  # A chunk fills about this many passes, so that the windows of each are alike in length.
    bytes_in_memory = 0  # how large a result of several chunks may be, and still not go to a file

    def __init__(self, spans: Mapping[str, Any], segment_columns: str | Sequence[str] | None) -> None:
        self.spans = {argument: given for argument, given in spans.items() if given is not None}
        named = {argument: given for argument, given in self.spans.items() if isinstance(given, str)}
        super().__init__("text", segment_columns, named)

    def results(self, chunk: Chunk, on_progress: OnProgress) -> tuple[np.ndarray, dict[str, pa.Array]]:
        """The text that each result lies in, and the columns from `start` on."""
        raise NotImplementedError

    def run(self, source: Any, column: str) -> Any:
        """The results for the `texts` argument of `embed`."""
        self.column = column
        listed = {argument: given for argument, given in self.spans.items() if argument not in self.columns}
        if not is_ray_dataset(source):
            return collect(self, source, listed, doing=self.doing, bytes_in_memory=self.bytes_in_memory)
        for argument in listed:
            raise TypeError(f"With a Ray dataset, {argument} must be the name of one of its columns.")
        return run_on_ray(self, source)

    @property
    def chunk_windows(self) -> int:
        """How many windows a chunk needs where passes are large, or else 0."""
        return self.chunk_passes * self.reader.batcher.usual_size(torch.device(self.place or self.device))

    @property
    def gpus(self) -> int:  # type: ignore[override]
        return int(torch.device(self.place or self.device).type == "cuda")

    def __call__(self, table: pa.Table, first_row: int = 0) -> Iterator[pa.Table]:
        if self.noun == "word" and self.keep and table.nbytes > _LONG_TEXT:
            # Finding words takes far more memory than the text, so too many copies are refused by a rough count.
            texts = table.select([name for name in self.reads if table[name].type == pa.string()]).columns
            words = sum(pc.count_substring_regex(column, r"\S+").fill_null(0).to_numpy() for column in texts)
            carried = table.select(self.carried(table.column_names, ()))
            self.pieces(carried, np.arange(len(table)).repeat(words), first_row)
        return super().__call__(table, first_row)

    def runs(self, arguments: dict[str, Any]) -> Iterator[dict[str, Any]]:
        """Iterators do the work for each row, since a table's vectors take less time than a loop in Python would."""
        spans = {argument: each_value(values) for argument, values in arguments.items()}
        texts = spans.pop(self.text_argument)
        size: Any = (lambda row: sum(map(length_hint, row))) if self.segment_columns else length_hint
        most_rows = max(self.chunk_scale * _CHUNK_ROWS, self.chunk_windows)
        most_chars, done = max(self.chunk_scale * _CHUNK_CHARS, self.chunk_windows * _USUAL_CHARS), 0
        while True:
            measured, kept = itertools.tee(itertools.islice(texts, most_rows))
            within = list(itertools.takewhile(most_chars.__gt__, itertools.accumulate(map(size, measured))))
            run = list(itertools.islice(kept, len(within) + 1))
            is_last = len(run) == len(within) < most_rows
            given = {argument: list(itertools.islice(values, len(run) + is_last)) for argument, values in spans.items()}
            for argument, values in given.items():
                if len(values) != len(run):
                    amount = "more" if len(values) > len(run) else "fewer"
                    raise ValueError(
                        f"{argument} has {amount} items than there are texts, so they do not pair up from row "
                        f"{done + min(len(values), len(run))} on. Give {argument} one list for each text."
                    )
            if run or not done:
                yield {self.text_argument: run} | given
            if is_last:
                return
            done += len(run)

    def compute(self, inputs: Inputs) -> pa.Table:
        if self.place:
            self.weights.to(self.place)
        chunk = self._chunk(inputs)
        found, columns = self.results(chunk, inputs.on_progress)
        where = {"row": chunk.text_rows[found]}
        if self.segment_columns:
            in_none = columns["start"].is_null().to_numpy(zero_copy_only=False)
            where["segment"] = pa.array(found - chunk.first_texts[where["row"]], mask=in_none)
        return pa.table(where | columns)

    def _chunk(self, inputs: Inputs) -> Chunk:
        given = dict(inputs.arguments)
        rows = given.pop(self.text_argument)
        if self.segment_columns:
            texts = [_checked_text(text, row) for row, texts in enumerate(rows) for text in texts]
        else:
            texts = rows if set(map(type, rows)) == {str} else list(map(_checked_text, rows, itertools.count()))
        spans = {
            argument: read_spans(argument, values, inputs.label_names.get(argument), labelled=False)
            for argument, values in given.items()
        }
        return Chunk(texts, spans, list(map(len, rows)) if self.segment_columns else None)


def _checked_text(given: object, row: int) -> str:
    if not isinstance(text := given.as_py() if isinstance(given, pa.Scalar) else given, str):
        raise RowTypeError(row, f"the text is {text!r:.80}, not a string. Drop it, or use an empty string.")
    return text
