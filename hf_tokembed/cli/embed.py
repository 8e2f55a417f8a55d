"""`hf-tokembed embed`."""

from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Any

import pyarrow as pa
import torch

from hf_tokembed.cli.jobs import run_job
from hf_tokembed.cli.loading import load_any_tokenizer, load_base_model
from hf_tokembed.cli.reading import Batch, Corpus, ReadOptions
from hf_tokembed.cli.terminal import note
from hf_tokembed.data.embed import embed_job, embed_tables
from hf_tokembed.data.ray import Job


def embed(
    *,
    model: str,
    files: list[str],
    output: Path,
    by: str,
    pooling: str,
    normalize: bool,
    keep: list[str] | None,
    max_length: int | None,
    tags: list[str],
    bad_tags: str | None,
    spans_column: str | None,
    device: str,
    ray: str | None,
    reading: ReadOptions,
) -> None:
    _check_device(device, here=ray is None)
    weights = load_base_model(model)
    tokenizer = load_any_tokenizer(model, tags, bad_tags)
    if by == "tag" and not (spans_column or getattr(tokenizer, "tag_ids", None) or hasattr(weights.config, "tag_ids")):
        raise ValueError(f"{model} has no tags. Name them with --tags, as in --tags PER,LOC, or pass --spans-column.")
    options: dict[str, Any] = {"by": by, "pooling": pooling, "normalize": normalize, "max_length": max_length}
    options["on_bad_tags"] = bad_tags
    # No rows: this finds a fault in the options before any row is blamed for it.
    embed_tables(weights, tokenizer, [], char_spans=[] if spans_column else None, **options)
    corpus = Corpus(files, reading, spans_column=spans_column, keep=keep or (), batch_rows=256)

    def make_job(first: Batch) -> Job:
        job = embed_job(weights, tokenizer, corpus.column, spans_column, corpus.keep or (), **options)
        # A Ray worker sees one GPU, whichever it was given.
        return partial(_on_device, job, weights, device if ray is None else torch.device(device).type)

    run_job(corpus, make_job, output, noun="vector", ray=ray, gpus=int(device.startswith("cuda")))
    if by != "text" and output.suffix.lower() == ".npy":
        note(f"A .npy file does not say which {by} each vector is for. A .parquet file does.")


def _check_device(device: str, *, here: bool) -> None:
    try:
        torch.empty(0, device=device) if here else torch.device(device)
    except (RuntimeError, AssertionError, ImportError) as error:
        raise ValueError(f"--device {device} cannot be used: {str(error).splitlines()[0]}. Try cpu.") from None


def _on_device(job: Job, weights: Any, device: str, table: pa.Table, first_row: int) -> Iterator[pa.Table]:
    weights.to(device)  # here, since on a cluster only the workers need have the device
    return job(table, first_row)
