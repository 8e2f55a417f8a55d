"""`hf-tokembed embed` and `predict`, which run a model over the files."""

from types import SimpleNamespace
from typing import Any

import numpy as np
import pyarrow as pa
import torch
from transformers import PreTrainedModel

from hf_tokembed.cli.jobs import run_job
from hf_tokembed.cli.loading import load_any_tokenizer, load_embedder, load_whole_model
from hf_tokembed.cli.reading import Corpus
from hf_tokembed.cli.terminal import note
from hf_tokembed.data.embed import EmbedJob
from hf_tokembed.data.model_job import ModelJob
from hf_tokembed.data.predict import PredictJob
from hf_tokembed.errors import RowValueError


def embed(flags: SimpleNamespace) -> None:
    name, device = flags.model, device_for(flags.device, here=flags.ray is None)
    weights, tokenizer = load_embedder(name, flags.sentence_transformer, flags.tags, flags.bad_tags, flags.model_dtype)
    holders = (tokenizer or getattr(weights, "tokenizer", None), getattr(weights, "config", None))
    if flags.by == "tag" and not (flags.spans_column or any(getattr(each, "tag_ids", None) for each in holders)):
        raise ValueError(f"{name} has no tags. Name them with --tags, as in --tags PER,LOC, or pass --spans-column.")
    options = _shared_options(flags) | {"long_text": flags.long_text, "truncate_dim": flags.truncate_dim}
    options |= {"prompt": flags.prompt, "prompt_name": flags.prompt_name, "task": flags.task}
    if isinstance(weights, PreTrainedModel):
        options["own_ids"] = _own_ids(flags, tokenizer)
    job = EmbedJob(weights, tokenizer, flags.by, flags.pooling, flags.normalize, **options)
    _run(job, "vector", flags, device, halved=flags.dtype == "float16")
    if flags.by != "text" and flags.output.suffix == ".npy":
        note(f"A .npy file does not say which {flags.by} each vector is for. A .parquet file does.")


def predict(flags: SimpleNamespace) -> None:
    device = device_for(flags.device, here=flags.ray is None)
    weights = load_whole_model(flags.model, flags.model_dtype)
    tokenizer = load_any_tokenizer(flags.model, flags.tags, flags.bad_tags)
    options = _shared_options(flags) | {"words": flags.word_ranges_column, "threshold": flags.threshold}
    job = PredictJob(weights, tokenizer, flags.targets_column, own_ids=_own_ids(flags, tokenizer), **options)
    _run(job, "span", flags, device)


def _shared_options(flags: SimpleNamespace) -> dict[str, Any]:
    options = {"char_spans": flags.spans_column, "segment_columns": flags.segment_column}
    return options | {"max_length": flags.max_length, "on_bad_tags": flags.bad_tags, "batch_size": flags.batch_size}


def _own_ids(flags: SimpleNamespace, tokenizer: Any) -> int:
    """The size of the tokenizer before --tags. The model was not trained on a row that only they give an id."""
    return len(load_any_tokenizer(flags.model) if flags.tags else tokenizer)


def _run(job: ModelJob, noun: str, flags: SimpleNamespace, device: str, halved: bool = False) -> None:
    job.keep = flags.keep or ()
    # A Ray worker sees one GPU, whichever it was given.
    job.place = device if flags.ray is None else torch.device(device).type
    corpus = Corpus(
        flags.files,
        flags.reading,
        segment_columns=job.segment_columns,
        spans_columns=list(job.spans.values()),
        keep=flags.keep or (),
        typed=flags.output.suffix == ".parquet",
        batch_rows=rows_at_a_time(job),
    )
    run_job(job, corpus, flags.output, noun=noun, ray=flags.ray, shaped=_in_float16 if halved else None)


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
        problem = (
            f"its vector holds {values[large[0]]:g}, too large for float16. Add --normalize, or leave out --dtype."
        )
        raise RowValueError(result["row"][large[0] // width].as_py(), problem)
    halves = pa.FixedSizeListArray.from_arrays(values.astype(np.float16), width)
    return result.set_column(result.column_names.index("embedding"), "embedding", halves)
