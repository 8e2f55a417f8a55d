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
    """Make a vector for each text, or for each of its segments, words or marked spans.

    A sentence-transformers checkpoint's own pooling, later modules, prompts and length limit apply, however it was
    loaded. A text that fits the limit therefore gets the same vector as from `SentenceTransformer.encode`.
    `datasets.disable_progress_bars()` hides the progress bar.

    Args:
        model: One of transformers' models, one of ours, a `SentenceTransformer`, or a `StaticModel` from model2vec.
        tokenizer: The model's tokenizer. It may be None for the last two kinds of model, which hold their own.
        texts: One string, an iterable of strings, or a table from `datasets`, Arrow, pandas or Ray. They are read a few
            thousand at a time. A result of more than one such read is kept in a temporary file, unless it is from a
            static model and smaller than 256 MiB.
        by: What gets a vector: "text", "segment", "word" or "tag". With "tag", the vectors are for `char_spans` in the
            order given, or else for the tags in the text in the order in which they open.
        pooling: "mean", "max" or "first". It replaces the checkpoint's own pooling and all its other settings. "first"
            takes the first token, or for a text of several windows the mean of their first tokens. If the checkpoint
            has no pooling of its own, the default is "mean".
        normalize: Whether to scale each vector to length 1. This happens after `truncate_dim`.
        batch_size: The number of windows in a forward pass. By default a pass holds as many tokens as suit the device,
            and is halved whenever memory runs out.
        max_length: The number of tokens in a window, which is the part of a text that the model reads at once. The
            default is the checkpoint's limit, or else the tokenizer's, and never more than the model can take. Windows
            overlap by a quarter, or with `segment_columns` by an eighth or less.
        column: The column of a table that holds the texts.
        segment_columns: Several columns whose texts the model reads together, in place of `column`.
        char_spans: A list of (start, end, label) spans for each text, or the name of a column that holds such lists. If
            the tokenizer has tags, each label must be one of them. Otherwise a span may have any label, or none,
            and `by` must be "tag".
        tag_tokens: Whether the model reads tags as tokens. For a model that records its tags, the default is the
            tokenizer's setting. For a model that has no embeddings for them, it is False.
        on_bad_tags: What to do with a tag that is never opened or never closed: "error", "repair" or "keep". The
            default is the tokenizer's setting.
        long_text: "windows" reads all of a long text. "truncate" reads only its first window, and warns of how many
            texts were cut. The default is "windows", except for whole texts with a `SentenceTransformer` or a
            `StaticModel`, which are cut as their own `encode` cuts them.
        prompt: Words to put before the text in every window, such as "query: ". They get no row in the result, do
            not shift `start` and `end`, and may hold no tag. The default is the checkpoint's own.
        prompt_name: The name of one of the checkpoint's prompts, in place of `prompt`.
        truncate_dim: How many of each vector's first values to keep. The default is the checkpoint's own setting.
        task: An argument for a `SentenceTransformer`'s `encode`, such as "query". It chooses the route of a `Router`.

    Returns:
        A `datasets.Dataset` in input order, or a Ray dataset if `texts` is one. It has a row for each vector, with the
        columns `row`, `start`, `end`, `label` and `embedding`. With `segment_columns` it also has `segment`.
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
        if by != "tag" and char_spans is not None and not (cutter.tokenizer.tag_ids or cutter.undeclared):
            unused = "{char_spans} has no effect when the tokenizer has no tags. To get each span's vector, pass {by}."
            raise ValueError(about(unused, char_spans=..., by="tag"))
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
            problem = "This model gives a vector only for a whole text, through its own encode method, because of "
            refusal = Message(problem, f"{self.recipe.obstacle}. Leave out ", refused[0])
            ending = "{0}." if self.recipe.model is None else "{0}, or pass {pooling} to set that aside."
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
