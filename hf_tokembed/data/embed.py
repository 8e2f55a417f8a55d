"""`embed`: texts of any length to one vector per text, segment, word or tagged span."""

import warnings
from collections.abc import Sequence
from typing import Any

import numpy as np
import pyarrow as pa
from torch import Tensor, nn
from transformers import PreTrainedTokenizerBase

from hf_tokembed._compat import compiled_like
from hf_tokembed.data.job import OnProgress
from hf_tokembed.data.model_job import ModelJob
from hf_tokembed.data.pooling import pool
from hf_tokembed.data.reader import Reader
from hf_tokembed.data.recipes import recipe_of
from hf_tokembed.data.static import TablePooler, is_table
from hf_tokembed.data.units import Units, by_segment, by_tag, by_text, by_word, whole_rows
from hf_tokembed.data.whole_texts import by_encode, through_modules
from hf_tokembed.data.windows import Chunk
from hf_tokembed.errors import Message, Option, about, check_choice, check_whole


def embed(
    model: Any,
    tokenizer: PreTrainedTokenizerBase | None,
    texts: Any,
    *,
    by: str = "text",
    pooling: str | None = None,
    normalize: bool = False,
    batch_size: int | None = None,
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
    task: str | None = None,
) -> Any:
    """A `datasets.Dataset` with a row per unit, in input order: `row`, `start`, `end`, `label` and `embedding`.

    `by` is "text", "segment", "word" or "tag". `texts` is an iterable of strings, or a table with the text in `column`
    or several in `segment_columns`; `char_spans` is then a list per row, or the name of a column. Text past
    `max_length` tokens, by default the model's limit, is read in overlapping windows, or cut with
    `long_text="truncate"`. `prompt` goes before each text, and shifts no offsets. `truncate_dim` keeps a vector's first
    values. `tag_tokens` says whether the model reads tags as tokens. A Ray dataset gives a Ray dataset.

    A sentence-transformers checkpoint's own pooling, later modules, prompts (`prompt_name`) and length limit apply,
    however it was loaded, so a text that fits gets the vector of its `encode`. A `SentenceTransformer` or a model2vec
    `StaticModel` needs no `tokenizer`, and cuts whole texts as its `encode` does.

    texts: may also be one string, and a table may be of `datasets`, Arrow or pandas. They are read and sorted by length
        4,096 texts or about 260,000 characters at a time, or more where passes are large. A result of more than one
        such chunk is mapped from a temporary file. A static model reads 16 times as much, keeps up to 256 MiB of
        results in memory, and sums in float32. `datasets.disable_progress_bars()` hides the progress bar.
    by: segments are those that the model counts, or else the tokenizer. Tags come in the order of their openers, and
        `char_spans` as given. With no tags declared, a span may have any label, or none.
    pooling: "mean", "max" or "first", in place of the checkpoint's own pooling and all else that it would apply. For a
        model that has none of its own, the default is "mean". "first" takes a unit's first token, or for a text of
        several windows the mean of theirs.
    normalize: scales each vector to length 1, after `truncate_dim`.
    batch_size: the number of windows in a forward pass. By default a pass holds as many tokens as suit the device, and
        half as many each time that memory runs out.
    max_length: defaults to the checkpoint's own limit, or the tokenizer's, and to no more than the model takes. Windows
        share a quarter of the room for text, or with `segment_columns` an eighth or less. A token keeps its tags and
        its segment in every window.
    long_text: a warning counts the texts that were cut. On Ray, each worker warns of those in its block.
    prompt: starts every window, gets no row and may hold no tag. It and `truncate_dim` default to the checkpoint's own.
    task: goes to the `encode` of a `SentenceTransformer`, where it chooses the route of a `Router`, such as "query".
    tag_tokens: defaults to the tokenizer's for a model that records its tags, and to False for one without their rows.
    """
    options: dict[str, Any] = {"batch_size": batch_size, "max_length": max_length, "long_text": long_text}
    options |= {"tag_tokens": tag_tokens, "on_bad_tags": on_bad_tags, "truncate_dim": truncate_dim}
    options |= {"prompt": prompt, "prompt_name": prompt_name, "task": task}
    job = EmbedJob(model, tokenizer, by, pooling, normalize, char_spans, segment_columns, **options)
    return job.run(texts, column)


class EmbedJob(ModelJob):
    doing = "Embedding"

    def __init__(
        self,
        model: Any,
        tokenizer: PreTrainedTokenizerBase | None,
        by: str = "text",
        pooling: str | None = None,
        normalize: bool = False,
        char_spans: Any = None,
        segment_columns: str | Sequence[str] | None = None,
        *,
        long_text: str | None = None,
        prompt: str | None = None,
        prompt_name: str | None = None,
        truncate_dim: int | None = None,
        task: str | None = None,
        **options: Any,
    ) -> None:
        super().__init__({"char_spans": char_spans}, segment_columns)
        self.noun = check_choice("by", by, ("text", "segment", "word", "tag"))
        check_choice("pooling", pooling, ("mean", "max", "first", None))
        check_choice("long_text", long_text, ("windows", "truncate", None))
        self.normalize = normalize
        self.truncate_dim = None if truncate_dim is None else check_whole("truncate_dim", truncate_dim, 1)
        self.recipe = recipe = recipe_of(model, tokenizer, pooling, prompt, prompt_name, task)
        # The libraries cut only what they give a vector for, which is a whole text.
        self.truncates = long_text == "truncate" if long_text else recipe.reading.truncate and by == "text"
        self._table: TablePooler | None = None

        if recipe.obstacle:
            self._check_whole_texts(long_text, {"tokenizer": tokenizer, "char_spans": char_spans} | options)
        if recipe.model is None:
            size = 32 if options.get("batch_size") is None else check_whole("batch_size", options["batch_size"], 1)
            self._for_encode: dict[str, Any] = {"batch_size": size, "truncate_dim": self.truncate_dim}
            self._for_encode |= {"task": task} if task else {}
            self.weights, self.device, self.limit = recipe.library, recipe.library.device, model.max_seq_length
            return

        reading = recipe.reading._replace(truncate=self.truncates)
        options |= {"segments": len(self.segment_columns), "reading": reading}
        options.setdefault("own_ids", recipe.own_ids)
        self.reader = reader = Reader(recipe.model, recipe.tokenizer, head=False, within=model, **options)
        self._library = None if recipe.library is None else compiled_like(model, recipe.library)
        self.weights, self.device, cutter = nn.ModuleList([reader.model, recipe.library]), reader.device, reader.cutter
        self.limit = cutter.max_length
        if by == "word":  # A chunk's vectors are held together, and take as much memory as its hidden states would.
            self.chunk_passes = 4
        if by == "tag" and char_spans is None and not cutter.tokenizer.tag_ids:
            how = "load_tokenizer(model.tokenizer, tags=names)" if tokenizer is None else "tokenizer.add_tags(names)"
            needs = "{by} needs tags. Declare them with {0}, or give {char_spans}."
            raise ValueError(about(needs, how, by=by, char_spans=...))
        if by == "segment" and not self.segment_columns and cutter.boundary.id in cutter.prompt_ids:
            raise ValueError("The prompt holds a separator, which would start a segment. Take it out of the prompt.")
        if by == "text" and recipe.pooling == "mean" and not self.segment_columns and is_table(reader):
            self._table = TablePooler(reader)
            # Long chunks keep the table in the CPU's cache, and writing a file would add a quarter to the time.
            self.chunk_scale, self.bytes_in_memory = 16, 2**28

    @property
    def chunk_windows(self) -> int:
        return (
            self.chunk_passes * self._for_encode["batch_size"] if self.recipe.model is None else super().chunk_windows
        )

    def _check_whole_texts(self, long_text: str | None, given: dict[str, Any]) -> None:
        refused = [Option("by", self.noun)] * (self.noun != "text")
        refused += [Option("long_text", long_text)] * (long_text == "windows")
        if self.recipe.model is None:
            given |= {"segment_columns": self.segment_columns or None, "batch_size": None}
            refused += [Option(name) for name, value in given.items() if value is not None]
        if refused:
            problem = "This model gives a vector only for a whole text, as its encode reads it, because of "
            refusal = Message(problem, f"{self.recipe.obstacle}. Leave out ", refused[0])
            ending = "{0}." if self.recipe.model is None else "{0}, or pass {pooling} to do without it."
            raise ValueError(about(ending, refusal, pooling="mean"))

    def results(self, chunk: Chunk, on_progress: OnProgress) -> tuple[np.ndarray, dict[str, pa.Array]]:
        if self.noun == "text" and (found := self._of_whole_rows(chunk, on_progress)):
            vectors, cut = found
            texts, chars, labels = chunk.first_texts[:-1], whole_rows(chunk), pa.nulls(len(chunk), pa.string())
        else:
            vectors, cut, units = self._of_units(chunk, on_progress)
            texts, chars, labels = units.texts, units.chars, pa.array(units.labels, pa.string())
        self.counts["cut"] += cut

        if self.truncate_dim is not None and self.truncate_dim > (width := vectors.shape[1]):
            too_wide = "{truncate_dim} is more than the model's {0} values. Lower it."
            raise ValueError(about(too_wide, width, truncate_dim=self.truncate_dim))
        vectors = vectors[:, : self.truncate_dim or self.recipe.truncate_dim].float().cpu()
        if self.normalize:
            nn.functional.normalize(vectors, dim=1, out=vectors)
        return texts, {
            "start": pa.array(chars[:, 0], mask=chars[:, 0] < 0),
            "end": pa.array(chars[:, 1], mask=chars[:, 0] < 0),
            "label": labels,
            "embedding": pa.FixedSizeListArray.from_arrays(vectors.numpy().ravel(), vectors.shape[1]),
        }

    def _of_units(self, chunk: Chunk, on_progress: OnProgress) -> tuple[Tensor, int, Units]:
        """The way of a text: it is cut into windows, its units are found there, and the model's output is pooled."""
        cutter, pooling = self.reader.cutter, self.recipe.pooling
        if self.noun == "text":
            windows = cutter.windows(chunk)
            units, pooling = by_text(windows, cutter, pooling), "mean" if pooling in ("first", "last") else pooling
        elif self.noun == "tag":
            spans = cutter.tags(chunk)
            windows = cutter.windows(chunk, target_spans=spans.unlabelled())
            units = by_tag(windows, spans, list(cutter.tokenizer.tag_ids))
        else:
            windows = cutter.windows(chunk, return_offsets_mapping=True)
            units = (by_word if self.noun == "word" else by_segment)(windows, cutter.boundary)
        if self.truncates:
            units = units.only(windows.is_first[windows.homes[units.pooled]])
        if cutter.reading.unknown_id is not None:
            units = units.only(windows.ids[units.pooled] != cutter.reading.unknown_id)

        vectors = self.recipe.finish(pool(self.reader, windows, units, pooling, on_progress))
        if self.noun != "text":  # A later module may have added a bias to a unit without tokens.
            vectors[units.ranges[:, 0] == units.ranges[:, 1]] = 0
        return vectors, windows.count_long_rows() * self.truncates, units

    def _of_whole_rows(self, chunk: Chunk, on_progress: OnProgress) -> tuple[Tensor, int] | None:
        """A vector for each row and the count of those cut, where the library or a table has a shorter way."""
        recipe = self.recipe
        if recipe.model is None:
            return by_encode(recipe, self._for_encode, chunk, on_progress)
        if recipe.library is not None and self.truncates:
            return through_modules(self._library, self.reader, chunk, on_progress)
        if self._table is None or (found := self._table.means(chunk)) is None:
            return None
        on_progress(len(chunk))
        return recipe.finish(found[0]), found[1]

    def report(self) -> None:
        if count := self.counts.pop("cut", 0):
            were = "1 text was" if count == 1 else f"{count:,} texts were"
            zeros = "" if self.noun == "text" else f" A {self.noun} past the cut has a vector of zeros."
            remedy = (
                "" if self.recipe.obstacle else about(" To read all of a text, pass {long_text}.", long_text="windows")
            )
            warnings.warn(Message(f"{were} cut to the limit of {self.limit:,} tokens.{zeros}", remedy), stacklevel=2)
