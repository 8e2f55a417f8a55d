"""A `SentenceTransformer`'s vectors for whole texts, from its own modules. Each route also counts the texts it cut."""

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


def through_modules(recipe: Recipe, reader: Reader, chunk: Chunk, on_progress: OnProgress) -> tuple[Tensor, int]:
    """On our tokens."""
    # No config gives the width for every model, so no rows are read as one.
    windows = reader.cutter.windows(chunk if len(chunk) else Chunk(["a"], {}, [1] if chunk.has_segments else None))
    features = {"modality": "text"} | ({"prompt_length": reader.cutter.unpooled} if reader.cutter.unpooled else {})
    rows, vectors = [], []
    with evaluating(recipe.library):
        for batch, inputs in reader.batches(windows, np.flatnonzero(windows.is_first)):
            rows.append(windows.rows[batch])
            vectors.append(recipe.library(inputs | features)[SENTENCE].float().cpu())
            on_progress(len(batch))
    return torch.cat(vectors)[np.concatenate(rows).argsort()[: len(chunk)]], windows.count_long_rows()


def by_encode(
    recipe: Recipe, batch_size: int, truncate_dim: int | None, chunk: Chunk, on_progress: OnProgress
) -> tuple[Tensor, int]:
    """By the library alone."""
    model, prompt, cut = recipe.library, recipe.reading.prompt, 0
    texts = list(map(without_surrogates, chunk.texts)) or ["a"]
    if isinstance(tokenizer := getattr(model[0], "tokenizer", None), PreTrainedTokenizerBase):
        rows = tokenizer([prompt + text for text in texts], verbose=False)["input_ids"]
        cut = sum(len(ids) > model.max_seq_length for ids in rows)
    with evaluating(model):
        vectors = model.encode(
            texts, prompt=prompt, batch_size=batch_size, truncate_dim=truncate_dim, show_progress_bar=False
        )
    on_progress(len(chunk))
    return torch.from_numpy(vectors[: len(chunk)]), cut
