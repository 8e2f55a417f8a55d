"""`hf-tokembed embed` and `predict`, which run a model over the files."""

from typing import Any

import numpy as np
import pyarrow as pa
import torch
from transformers import PreTrainedModel

from hf_tokembed.cli.jobs import run_job
from hf_tokembed.cli.loading import load_any_tokenizer, load_embedder, load_whole_model
from hf_tokembed.cli.reading import Corpus, ReadOptions
from hf_tokembed.cli.shards import Output
from hf_tokembed.cli.terminal import note
from hf_tokembed.data.embed import EmbedJob
from hf_tokembed.data.model_job import ModelJob
from hf_tokembed.data.predict import PredictJob
from hf_tokembed.errors import RowValueError


def embed(
    *,
    model: str,
    files: list[str],
    output: Output,
    by: str,
    pooling: str | None,
    normalize: bool,
    sentence_transformer: bool,
    prompt: str | None,
    prompt_name: str | None,
    task: str | None,
    long_text: str | None,
    truncate_dim: int | None,
    dtype: str,
    keep: list[str] | None,
    max_length: int | None,
    tags: list[str],
    bad_tags: str | None,
    spans_column: str | None,
    segment_column: list[str] | None,
    device: str | None,
    batch_size: int | None,
    model_dtype: str | None,
    ray: str | None,
    reading: ReadOptions,
) -> None:
    device = device_for(device, here=ray is None)
    weights, tokenizer = load_embedder(model, sentence_transformer, tags, bad_tags, model_dtype)
    has_tags = getattr(tokenizer or getattr(weights, "tokenizer", None), "tag_ids", None)
    if by == "tag" and not (spans_column or has_tags or getattr(getattr(weights, "config", None), "tag_ids", None)):
        raise ValueError(f"{model} has no tags. Name them with --tags, as in --tags PER,LOC, or pass --spans-column.")
    options: dict[str, Any] = {"max_length": max_length, "on_bad_tags": bad_tags, "long_text": long_text}
    options |= {"prompt": prompt, "prompt_name": prompt_name, "truncate_dim": truncate_dim}
    options |= {"task": task, "batch_size": batch_size}
    if isinstance(weights, PreTrainedModel):
        options["own_ids"] = _own_ids(model, tokenizer, tags)
    job = EmbedJob(weights, tokenizer, by, pooling, normalize, spans_column, segment_column, **options)
    _run(job, "vector", files, reading, output, keep, device, ray, halved=dtype == "float16")
    if by != "text" and output.suffix == ".npy":
        note(f"A .npy file does not say which {by} each vector is for. A .parquet file does.")


def predict(
    *,
    model: str,
    files: list[str],
    output: Output,
    threshold: float | None,
    word_ranges_column: str | None,
    targets_column: str | None,
    keep: list[str] | None,
    max_length: int | None,
    tags: list[str],
    bad_tags: str | None,
    spans_column: str | None,
    segment_column: list[str] | None,
    device: str | None,
    batch_size: int | None,
    model_dtype: str | None,
    ray: str | None,
    reading: ReadOptions,
) -> None:
    device = device_for(device, here=ray is None)
    weights, tokenizer = load_whole_model(model, model_dtype), load_any_tokenizer(model, tags, bad_tags)
    options: dict[str, Any] = {"max_length": max_length, "on_bad_tags": bad_tags, "batch_size": batch_size}
    options |= {"words": word_ranges_column, "threshold": threshold, "own_ids": _own_ids(model, tokenizer, tags)}
    job = PredictJob(weights, tokenizer, targets_column, spans_column, segment_column, **options)
    _run(job, "span", files, reading, output, keep, device, ray)


def _own_ids(model: str, tokenizer: Any, tags: list[str]) -> int:
    """The size of the tokenizer before `tags`. The model was not trained on a row that only they give an id."""
    return len(load_any_tokenizer(model) if tags else tokenizer)


def _run(
    job: ModelJob,
    noun: str,
    files: list[str],
    reading: ReadOptions,
    output: Output,
    keep: list[str] | None,
    device: str,
    ray: str | None,
    halved: bool = False,
) -> None:
    job.keep = keep or ()
    # A Ray worker sees one GPU, whichever it was given.
    job.place = device if ray is None else torch.device(device).type
    corpus = Corpus(
        files,
        reading,
        segment_columns=job.segment_columns,
        spans_columns=list(job.spans.values()),
        keep=keep or (),
        typed=output.suffix == ".parquet",
        batch_rows=rows_at_a_time(job),
    )
    run_job(job, corpus, output, noun=noun, ray=ray, shaped=_in_float16 if halved else None)


def rows_at_a_time(job: ModelJob) -> int:
    """Few, so that the progress bar moves, but enough to fill the job's passes."""
    return max(256, job.chunk_windows)


def device_for(device: str | None, *, here: bool) -> str:
    """The one that was asked for, or else this machine's accelerator. That says nothing of what a cluster has."""
    if device is None:
        return str(torch.accelerator.current_accelerator()) if here and torch.accelerator.is_available() else "cpu"
    try:
        torch.empty(0, device=device) if here else torch.device(device)
    except (RuntimeError, AssertionError, ImportError) as error:
        raise ValueError(f"--device {device} cannot be used: {str(error).splitlines()[0]}. Try cpu.") from None
    return device


def _in_float16(result: pa.Table) -> pa.Table:
    vectors = result["embedding"].combine_chunks()
    values, width = vectors.flatten().to_numpy(), vectors.type.list_size
    if len(large := np.flatnonzero(np.abs(values) > np.finfo(np.float16).max)):
        problem = f"its vector holds {values[large[0]]:g}, which float16 cannot. Add --normalize, or drop --dtype."
        raise RowValueError(result["row"][large[0] // width].as_py(), problem)
    halves = pa.FixedSizeListArray.from_arrays(values.astype(np.float16), width)
    return result.set_column(result.column_names.index("embedding"), "embedding", halves)
