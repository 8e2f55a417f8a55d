"""`predict_answers`: questions about contexts of any length, to ranges of their characters."""

from collections.abc import Iterable, Iterator, Mapping
from itertools import zip_longest
from typing import Any

import numpy as np
import pyarrow as pa
from datasets import Dataset, DatasetDict, IterableDataset, IterableDatasetDict
from transformers import PreTrainedTokenizerBase

from hf_tokembed.data.columns import check_column, each_value
from hf_tokembed.data.cutter import OVERLAP_DIVISOR
from hf_tokembed.data.job import Inputs, OnProgress
from hf_tokembed.data.model_job import ModelJob
from hf_tokembed.data.ray import is_ray_dataset
from hf_tokembed.data.reader import Reader, bare_model
from hf_tokembed.data.windows import Chunk, Windows, run_edges
from hf_tokembed.errors import RowTypeError, RowValueError, about, check_whole
from hf_tokembed.inputs import without_surrogates
from hf_tokembed.models.heads.question_answering import Context, best_answers, finds_answers


def predict_answers(
    model: Any,
    tokenizer: PreTrainedTokenizerBase,
    data: Any,
    *,
    question_column: str = "question",
    context_column: str = "context",
    top_k: int = 1,
    allow_none: bool = False,
    context_first: bool | None = None,
    batch_size: int | None = None,
    max_length: int | None = None,
    tag_tokens: bool | None = None,
    on_bad_tags: str | None = None,
) -> Any:
    """Find the answer to each question in its context, which may be of any length.

    Args:
        model: A model that `AutoModelForQuestionAnswering` loads, or a `TokEmbedForQuestionAnswering`.
        tokenizer: The model's tokenizer.
        data: The questions and their contexts, as a dataset, a pandas or Arrow table, a list of dicts or one dict. The
            values of one dict may be lists, and a single string among them then serves every row.
        question_column, context_column: The names of the two columns.
        top_k: The number of answers for each question. No range of characters is given twice.
        allow_none: Whether the empty answer, from 0 to 0, competes with the others. Use it with a model that was
            trained on questions that have no answer. A context without words always gets the empty answer.
        context_first: Whether the model was trained with the context before the question. By default the question comes
            first. You must say True or False if the tokenizer pads on the left, since both orders are then in use.
        batch_size: The number of windows that the model reads at once. By default it suits the device.
        max_length: The number of tokens in a window. A longer context is read in several windows that overlap.
        tag_tokens, on_bad_tags: As in a call to the tokenizer.

    Returns:
        A `Dataset` with a row for each answer, and each question's best answer first. Its columns are `row`, which is
        the number of the question, `start`, `end`, `answer` and `score`. An answer is whole words of the context, and
        its score is its probability among all the answers that the context offers.
    """
    options = {"batch_size": batch_size, "max_length": max_length, "tag_tokens": tag_tokens, "on_bad_tags": on_bad_tags}
    job = AnswerJob(model, tokenizer, question_column, context_column, top_k, allow_none, context_first, **options)
    return job.run(_as_table(data, job.reads), question_column)


def _as_table(data: Any, names: list[str]) -> Any:
    if isinstance(data, Dataset | IterableDataset) or is_ray_dataset(data) or hasattr(data, "columns"):
        return data
    if isinstance(data, str | bytes | DatasetDict | IterableDatasetDict) or not isinstance(data, Iterable):
        raise TypeError(f"data is a {type(data).__name__}. Give one split of a dataset, or a list of dicts of {names}.")
    if isinstance(data, Mapping):
        given = {name: data[check_column(name, data)] for name in names}
        listed = {
            name: each for name, each in given.items() if isinstance(each, Iterable) and not isinstance(each, str)
        }
        values = zip_longest(*map(each_value, listed.values())) if listed else [()]
        data = (given | dict(zip(listed, texts, strict=True)) for texts in values)  # a lone string serves every row
    rows = []
    for at, row in enumerate(data):
        if not isinstance(row, Mapping) or not all(isinstance(row.get(name), str) for name in names):
            raise RowTypeError(at, f"it is {row!r:.80}. Give a dict with a string under each of {names}.")
        rows.append({name: without_surrogates(row[name]) for name in names})
    return pa.Table.from_pylist(rows, pa.schema(dict.fromkeys(names, pa.large_string())))


class AnswerJob(ModelJob):
    doing = "Answering"
    noun = "answer"

    def __init__(
        self,
        model: Any,
        tokenizer: PreTrainedTokenizerBase,
        question_column: str,
        context_column: str,
        top_k: int,
        allow_none: bool,
        context_first: bool | None = None,
        **options: Any,
    ) -> None:
        super().__init__({}, [context_column, question_column] if context_first else [question_column, context_column])
        self._context = 0 if context_first else 1  # which of a row's two texts it is
        if not finds_answers(bare := bare_model(model, "AutoModelForQuestionAnswering")):
            raise TypeError(
                f"{type(bare).__name__} does not score each token as an answer's start and end. Give a model that "
                "AutoModelForQuestionAnswering loads, or a TokEmbedForQuestionAnswering."
            )
        self.top_k, self.allow_none = check_whole("top_k", top_k, 1), allow_none
        self.reader = Reader(model, tokenizer, head=True, segments=2, **options)
        self.weights, self.device = self.reader.model, self.reader.device
        cutter = self.reader.cutter
        if context_first is None and cutter.tokenizer.padding_side == "left":
            problem = (
                "This tokenizer pads on the left, and transformers' examples then put the context before the "
                "question. Pass {context_first} as True if the model was trained in that order. Pass False if it "
                "read the question first, as it does when it is trained with answer_spans."
            )
            raise ValueError(about(problem, context_first=...))
        specials = cutter.tokenizer.num_special_tokens_to_add(pair=True)
        # The question is never split, so the contexts' windows can overlap as those of a lone text do.
        self._stride = (check_whole("max_length", cutter.max_length, specials + 2) - specials) // OVERLAP_DIVISOR

    def compute(self, inputs: Inputs) -> pa.Table:
        return super().compute(inputs).drop_columns("segment")

    def results(self, chunk: Chunk, on_progress: OnProgress) -> tuple[np.ndarray, dict[str, pa.Array]]:
        windows = self._windows(chunk)
        chars, tokens, words = _context_words(windows, self._context)
        found: list[tuple[Any, ...]] = [
            (row, *((0, 0) if answer is None else (chars[answer[0], 0], chars[answer[1], 1])), score)
            for row, context in enumerate(self._contexts(windows, tokens, words, on_progress))
            for answer, score in best_answers(context, self.top_k, self.allow_none)
        ]
        rows, starts, ends, scores = zip(*found, strict=True) if found else [()] * 4
        texts = 2 * np.array(rows, np.int64) + self._context
        answers = [
            without_surrogates(chunk.texts[text][start:end])
            for text, start, end in zip(texts, starts, ends, strict=True)
        ]
        return texts, {
            "start": pa.array(starts, pa.int64()),
            "end": pa.array(ends, pa.int64()),
            "answer": pa.array(answers, pa.string()),
            "score": pa.array(scores, pa.float32()),
        }

    def _contexts(
        self, windows: Windows, tokens: np.ndarray, words: np.ndarray, on_progress: OnProgress
    ) -> Iterator[Context]:
        positions = windows.positions[tokens]
        # Given no answers, the core points each window at the token that stands for none.
        asked = np.append(positions, windows.starts[:-1] + windows.column("start_positions"))
        logits = np.empty((len(asked), 2))
        for items, values in self.reader.read(windows, asked, on_progress):
            logits[items] = values.numpy()
        homes = windows.homes[positions]
        firsts = tokens.searchsorted(tokens - windows.before[tokens])
        lasts = tokens.searchsorted(tokens + windows.after[tokens], "right") - 1
        reach = words[np.stack([firsts, lasts], 1)]  # the words that each token's window holds
        edges = windows.rows[homes].searchsorted(np.arange(len(windows.chunk) + 1))
        for own in map(slice, edges, edges[1:]):
            yield Context(logits[own], logits[len(tokens) + homes[own]], words[own], np.unique(reach[own], axis=0))

    def _windows(self, chunk: Chunk) -> Windows:
        """Each holds its row's whole question, and a part of the context."""
        for row in np.flatnonzero(np.diff(chunk.first_texts) != 2).tolist():
            raise RowTypeError(row, "its question or its context is a list. Give each pair of texts a row of its own.")
        cutter = self.reader.cutter
        windows = cutter.windows(
            chunk, return_offsets_mapping=True, answer_spans=[[]] * len(chunk), stride=self._stride
        )
        sizes = np.bincount(windows.texts)[windows.texts]
        is_cut = windows.before + windows.after + 1 < sizes
        for at in np.flatnonzero(is_cut & (windows.texts % 2 != self._context)).tolist():
            problem = (
                "the question has {0} tokens, which leaves too little room for its context in a window of {1} "
                "tokens. Shorten it, or raise {max_length} if the model takes more."
            )
            raise RowValueError(
                int(windows.texts[at] // 2), about(problem, sizes[at], cutter.max_length, max_length=...)
            )
        return windows


def _context_words(windows: Windows, context: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Each word's characters, then the tokens of the contexts' words within `positions`, and the word of each."""
    _, ranges, chars = windows.words(splits_unspaced=True)
    edges = run_edges(ranges[:, 0])  # words that start in one token count as one
    firsts, lasts = edges[:-1], edges[1:] - 1
    words = ranges[firsts, 0].searchsorted(np.arange(len(windows.positions)), "right") - 1
    is_in_word = np.arange(len(words)) < np.append(ranges[lasts, 1], 0)[words]
    tokens = np.flatnonzero(is_in_word & windows.plain & (windows.texts % 2 == context))
    return np.stack([chars[firsts, 0], chars[lasts, 1]], 1), tokens, words[tokens]
