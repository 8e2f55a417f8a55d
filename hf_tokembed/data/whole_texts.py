"""A `SentenceTransformer`'s vectors for whole texts, from its own modules. Each route also counts the texts it cut."""

from typing import Any

import numpy as np
import torch
from torch import Tensor
from transformers import PreTrainedTokenizerBase

from hf_tokembed.data.job import OnProgress
from hf_tokembed.data.reader import Reader, evaluating
from hf_tokembed.data.recipes import Recipe
from hf_tokembed.data.steps import SENTENCE
from hf_tokembed.data.windows import Chunk
from hf_tokembed.inputs import without_surrogates


def through_modules(library: Any, reader: Reader, chunk: Chunk, on_progress: OnProgress) -> tuple[Tensor, int]:
    """On our tokens, so that tags and segments reach a model even if `pooling.py` cannot do what its modules do."""
    # No config gives the width for every model, so no rows are read as one.
    windows = reader.cutter.windows(chunk if len(chunk) else Chunk(["a"], {}, [1] if chunk.has_segments else None))
    features = {"modality": "text"} | ({"prompt_length": reader.cutter.unpooled} if reader.cutter.unpooled else {})

    def run(batch: np.ndarray, inputs: dict[str, Tensor]) -> Tensor:
        # A compiled model may write its next result over this one.
        return library(inputs | features)[SENTENCE].to(torch.float32, copy=True)

    rows, vectors = [], []
    with evaluating(library):
        for batch, found in reader.passes(windows, np.flatnonzero(windows.is_first), run):
            rows.append(windows.rows[batch])
            vectors.append(found)
            on_progress(len(batch))
    return torch.cat(vectors).cpu()[np.concatenate(rows).argsort()[: len(chunk)]], windows.count_long_rows()


def by_encode(recipe: Recipe, options: dict[str, Any], chunk: Chunk, on_progress: OnProgress) -> tuple[Tensor, int]:
    """By the library alone, whose `encode` takes the `options`."""
    model, prompt, cut = recipe.library, recipe.reading.prompt, 0
    texts = list(map(without_surrogates, chunk.texts)) or ["a"]
    if isinstance(tokenizer := getattr(model[0], "tokenizer", None), PreTrainedTokenizerBase):
        rows = tokenizer([prompt + text for text in texts], verbose=False)["input_ids"]
        cut = sum(len(ids) > model.max_seq_length for ids in rows)
    with evaluating(model):
        vectors = model.encode(texts, prompt=prompt, show_progress_bar=False, convert_to_tensor=True, **options)
    on_progress(len(chunk))
    return vectors[: len(chunk)].to("cpu", copy=True), cut  # The library's own tensor cannot be changed in place.
