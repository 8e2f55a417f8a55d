"""`embed`: texts of any length to one vector per text, segment, word or tagged span."""

import warnings
from collections.abc import Sequence
from typing import Any

import numpy as np
import pyarrow as pa
import torch
from torch import Tensor, nn
from transformers import PreTrainedTokenizerBase

from hf_tokembed.data.checkpoints import warn_of_other_recipe
from hf_tokembed.data.pooling import pool
from hf_tokembed.data.recipes import SENTENCE, recipe_of
from hf_tokembed.data.static import TablePooler, is_table
from hf_tokembed.data.tasks import Listener, Task
from hf_tokembed.data.units import UNITS, Units, whole_rows
from hf_tokembed.data.windows import Chunk, Reader, evaluating
from hf_tokembed.errors import check_choice, check_whole
from hf_tokembed.tokenization.inputs import without_surrogates

POOLINGS = ("mean", "max", "first")
_LONG_TEXT = 2**20  # characters


def embed(
    model: Any,
    tokenizer: PreTrainedTokenizerBase | None,
    texts: Any,
    *,
    by: str = "text",
    pooling: str = "mean",
    normalize: bool = False,
    batch_size: int = 32,
    max_length: int | None = None,
    column: str = "text",
    segment_columns: str | Sequence[str] | None = None,
    char_spans: Any = None,
    tag_tokens: bool | None = None,
    on_bad_tags: str | None = None,
    long_text: str | None = None,
    prompt: str | None = None,
    prompt_name: str | None = None,
    truncate_dim: int | None = None,
) -> Any:
    """A `datasets.Dataset` with a row per unit, in input order: `row`, `start`, `end`, `label` and `embedding`.

    `by` is "text", "segment", "word" or "tag", and `pooling` is "mean", "max" or "first". `texts` is an iterable of
    strings, or a table with the text in `column` or several in `segment_columns`; `char_spans` is then a list per
    row, or the name of a column. Text past `max_length` tokens, by default the model's limit, is read in overlapping
    windows, or cut with `long_text="truncate"`. `prompt` goes before each text, and shifts no offsets. `truncate_dim`
    keeps a vector's first values. `tag_tokens` is the tokenizer's, for a model that records its tags. A Ray dataset
    gives a Ray dataset.

    A `SentenceTransformer` or a model2vec `StaticModel` needs no `tokenizer`. Its own prompts (`prompt_name`), pooling,
    later modules and length limit apply, so `by="text"` equals its `encode`.

    texts: may also be one string, and a table may be of `datasets`, Arrow or pandas. They are read and sorted by length
        4,096 texts or about 260,000 characters at a time, and a result of more than one such chunk is mapped from a
        temporary file. A static model reads 16 times as much, keeps up to 256 MiB of results in memory, and sums in
        float32. `datasets.disable_progress_bars()` hides the progress bar.
    by: segments end at the model's `sep_token_id` if it has one, else at the tokenizer's. Tags come in the order of
        their openers, and `char_spans` as given. With no tags declared, a span may have any label, or none.
    pooling: cannot be chosen for a model that has its own. First-token pooling takes a span's first token.
    normalize: scales each vector to length 1, after `truncate_dim`.
    batch_size: the most windows in one forward pass.
    max_length: defaults to the lower of the model's and the tokenizer's limit. Windows share a quarter of the room for
        text, or with `segment_columns` an eighth or less. A token keeps its tags and its segment in every window.
    long_text: on Ray, each worker warns of the texts that were cut in its block.
    prompt: starts every window, gets no row and may hold no tag. It and `truncate_dim` default to a
        `SentenceTransformer`'s own.
    tokenizer: a stock one knows a tag only as the exact tokens `<X>` and `</X>`, and only beside a model made with
        `tags=[...]`. It cannot take markup out, and its `char_spans` reach the model as the tag term alone.
    """
    options: dict[str, Any] = {"batch_size": batch_size, "max_length": max_length, "long_text": long_text}
    options |= {"tag_tokens": tag_tokens, "on_bad_tags": on_bad_tags, "truncate_dim": truncate_dim}
    options |= {"prompt": prompt, "prompt_name": prompt_name}
    task = EmbedTask(model, tokenizer, by, pooling, normalize, char_spans, segment_columns, **options)
    return task.run(texts, column)


class EmbedTask(Task):
    doing = "Embedding"

    def __init__(
        self,
        model: Any,
        tokenizer: PreTrainedTokenizerBase | None,
        by: str = "text",
        pooling: str = "mean",
        normalize: bool = False,
        char_spans: Any = None,
        segment_columns: str | Sequence[str] | None = None,
        *,
        long_text: str | None = None,
        prompt: str | None = None,
        prompt_name: str | None = None,
        truncate_dim: int | None = None,
        **options: Any,
    ) -> None:
        super().__init__({"char_spans": char_spans}, segment_columns)
        self.noun = check_choice("by", by, tuple(UNITS))
        check_choice("pooling", pooling, POOLINGS)
        check_choice("long_text", long_text, ("windows", "truncate", None))
        self.recipe = recipe = recipe_of(model, tokenizer, prompt, prompt_name)
        if recipe.pooling is not None and pooling != "mean":
            raise ValueError(f"A {type(model).__name__} has a pooling of its own. Leave out pooling={pooling!r}.")
        self.pooling, self.normalize = recipe.pooling or pooling, normalize
        self.truncate_dim = None if truncate_dim is None else check_whole("truncate_dim", truncate_dim, 1)
        self.truncates = recipe.reading.truncate if long_text is None else long_text == "truncate"
        self._cut_texts = 0
        self._table: TablePooler | None = None

        if recipe.obstacle:
            needs = {f"by={by!r}": by != "text", "long_text='windows'": not self.truncates}
            if recipe.model is None:
                given = {"the tokenizer": tokenizer, "char_spans=": char_spans, "segment_columns=": segment_columns}
                given |= {f"{name}=": value for name, value in options.items() if name != "batch_size"}
                needs |= {name: value is not None for name, value in given.items()}
            for name in filter(needs.get, needs):
                raise ValueError(
                    f"This model gives a vector only for a whole text, as its encode reads it, because of "
                    f"{recipe.obstacle}. Leave out {name}, or use its transformers model alone."
                )
        if recipe.model is None:
            self._batch_size = check_whole("batch_size", options.get("batch_size", 32), 1)
            self.weights, self.device, self.limit = recipe.library, recipe.library.device, model.max_seq_length
            return

        if recipe.tokenizer is None:
            raise TypeError(
                f"A {type(model).__name__} has no tokenizer in it. Give one from hf_tokembed.load_tokenizer."
            )
        options |= {"segments": len(self.segment_columns), "reading": recipe.reading._replace(truncate=self.truncates)}
        self.reader = reader = Reader(recipe.model, recipe.tokenizer, head=False, **options)
        self.weights = nn.ModuleList([reader.model, recipe.later, recipe.library])
        self.device, self.limit = reader.device, reader.max_length
        if by == "tag" and char_spans is None and not reader.tokenizer.tag_ids:
            how = "load_tokenizer(model.tokenizer, tags=names)" if tokenizer is None else "tokenizer.add_tags(names)"
            raise ValueError(f"by='tag' needs tags. Declare them with {how}, or give char_spans=.")
        if by == "text" and recipe.pooling is None:
            warn_of_other_recipe(model, pooling, normalize, prompt, long_text, reader.max_length)
        if by == "text" and pooling == "mean" and not self.segment_columns and is_table(reader):
            self._table = TablePooler(reader, recipe)
            # Long chunks keep the table in the CPU's cache, and writing a file would add a quarter to the time.
            self.chunk_scale, self.bytes_in_memory = 16, 2**28

    def results(self, chunk: Chunk, listener: Listener) -> tuple[np.ndarray, dict[str, pa.Array]]:
        vectors = self._of_whole_rows(chunk, listener) if self.noun == "text" else None
        if vectors is None:
            if self.noun == "word" and chunk.lengths.max(initial=0) > _LONG_TEXT:
                # Finding its words takes far more memory than the text, so a refusal goes by a first count.
                listener.on_plan(np.repeat(chunk.text_rows, [len(text.split()) for text in chunk.texts]))
            units = UNITS[self.noun](self.reader, chunk)
            listener.on_plan(chunk.text_rows[units.texts])
            vectors = self._of_units(units, listener)
            texts, chars, labels = units.texts, units.chars, pa.array(units.labels, pa.string())
        else:
            texts, chars, labels = chunk.first_texts[:-1], whole_rows(chunk), pa.nulls(len(chunk), pa.string())

        if self.truncate_dim is not None and self.truncate_dim > (width := vectors.shape[1]):
            raise ValueError(f"truncate_dim={self.truncate_dim} is more than the model's {width} values. Lower it.")
        vectors = vectors[:, : self.truncate_dim or self.recipe.truncate_dim].float().cpu()
        if self.normalize:
            _normalize(vectors)
        return texts, {
            "start": pa.array(chars[:, 0], mask=chars[:, 0] < 0),
            "end": pa.array(chars[:, 1], mask=chars[:, 0] < 0),
            "label": labels,
            "embedding": pa.FixedSizeListArray.from_arrays(vectors.numpy().ravel(), vectors.shape[1]),
        }

    def report(self) -> None:
        count, self._cut_texts = self._cut_texts, 0
        if count:
            were = "1 text was" if count == 1 else f"{count:,} texts were"
            zeros = "" if self.noun == "text" else f" A {self.noun} past the cut has a vector of zeros."
            remedy = "" if self.recipe.obstacle else " To read all of a text, pass long_text='windows'."
            warnings.warn(f"{were} cut to the limit of {self.limit:,} tokens.{zeros}{remedy}", stacklevel=2)

    def _of_whole_rows(self, chunk: Chunk, listener: Listener) -> Tensor | None:
        """A vector for each row, where the library or a table can give that with no vector kept for each token."""
        recipe = self.recipe
        if recipe.library is not None and self.truncates:
            # No config gives the width for every model, so no rows are read as one.
            rows = chunk if len(chunk) else Chunk(["a"], {}, [1] if chunk.has_segments else None)
            with torch.no_grad(), evaluating(recipe.library):
                read = self._encoded if recipe.model is None else self._through_modules
                return read(rows, listener)[: len(chunk)]
        if self._table is None or (found := self._table.means(chunk)) is None:
            return None
        self._cut_texts += found[1]
        listener.on_progress(len(chunk))
        return self._finished(found[0])

    def _through_modules(self, chunk: Chunk, listener: Listener) -> Tensor:
        """Our rows, through all of the library's modules."""
        windows = self.reader.windows(chunk)
        self._cut_texts += windows.count_long_rows()
        prompt = {"prompt_length": self.recipe.prompt_length} if self.recipe.prompt_length else {}
        vectors = None
        for rows, inputs in self.reader.first_windows(windows):
            found = self.recipe.library(inputs | prompt | {"modality": "text"})[SENTENCE].float().cpu()
            vectors = found.new_empty(len(chunk), found.shape[1]) if vectors is None else vectors
            vectors[rows] = found
            listener.on_progress(len(rows))
        assert vectors is not None
        return vectors

    def _encoded(self, chunk: Chunk, listener: Listener) -> Tensor:
        """By the library alone."""
        model, prompt = self.recipe.library, self.recipe.reading.prompt
        texts = list(map(without_surrogates, chunk.texts))
        if isinstance(tokenizer := getattr(model[0], "tokenizer", None), PreTrainedTokenizerBase):
            rows = tokenizer([prompt + text for text in texts], verbose=False)["input_ids"]
            self._cut_texts += sum(len(ids) > self.limit for ids in rows)
        options = {"batch_size": self._batch_size, "truncate_dim": self.truncate_dim, "show_progress_bar": False}
        vectors = torch.from_numpy(model.encode(texts, prompt=prompt, **options))
        listener.on_progress(len(chunk))
        return vectors

    def _of_units(self, units: Units, listener: Listener) -> Tensor:
        windows, recipe = units.windows, self.recipe
        if self.noun == "text":
            starts, ends = units.ranges.T
            units = units._replace(ranges=np.stack([np.minimum(starts + recipe.prompt_length, ends), ends], 1))
        if self.truncates:
            self._cut_texts += windows.count_long_rows()
            units = units.only(windows.is_first[windows.homes[units.pooled]])
        if recipe.unknown_id is not None:
            units = units.only(windows.ids[units.pooled] != recipe.unknown_id)
        vectors = self._finished(pool(self.reader, units, self.pooling, listener.on_progress))
        if self.noun != "text" and len(recipe.later):  # which may add a bias to a unit without tokens
            vectors[units.ranges[:, 0] == units.ranges[:, 1]] = 0
        return vectors

    def _finished(self, pooled: Tensor) -> Tensor:
        """What the model does after its pooling."""
        later = self.recipe.later
        with torch.no_grad(), evaluating(later):
            pooled = later({SENTENCE: pooled.to(next(later.parameters(), pooled))})[SENTENCE]
        return _normalize(pooled) if self.recipe.normalize else pooled


def _normalize(vectors: Tensor) -> Tensor:
    return nn.functional.normalize(vectors, dim=1, out=vectors)
