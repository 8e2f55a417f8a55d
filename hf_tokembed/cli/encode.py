"""`hf-tokembed encode`."""

from functools import partial
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from hf_tokembed.cli.jobs import run_job
from hf_tokembed.cli.loading import length_limit, load_tokenizer
from hf_tokembed.cli.reading import Corpus, ReadOptions
from hf_tokembed.cli.shards import Output
from hf_tokembed.cli.terminal import counted, note
from hf_tokembed.data.tokenize_job import PackJob, TokenizeJob
from hf_tokembed.tokenization.calls.options import boundary_of

_CUTS = {"longest": "longest_first", "first": "only_first", "second": "only_second"}


def encode(
    *,
    model: str,
    files: list[str],
    output: Output,
    keep: list[str] | None,
    drop: list[str] | None,
    pair_column: str | None,
    segment_column: list[str] | None,
    truncate: bool,
    max_length: int | None,
    cut: str,
    windows: bool,
    stride: int,
    pad: bool,
    pack: int | None,
    offsets: bool,
    byte_offsets: bool,
    no_special_tokens: bool,
    no_segment_ids: bool,
    tags: list[str],
    bad_tags: str | None,
    spans_column: str | None,
    answers_column: str | None,
    messages_column: str | None,
    tools_column: str | None,
    train_on: str | None,
    no_tag_tokens: bool,
    ray: str | None,
    reading: ReadOptions,
) -> None:
    tokenizer = load_tokenizer(model, tags, bad_tags)
    if (spans_column or no_tag_tokens) and not tokenizer.tag_ids:
        raise ValueError(f"{model} has no tags. Name them with --tags, as in --tags PER,LOC.")
    if pad and tokenizer.pad_token is None:
        raise ValueError(f"{model} has no padding token. Use --truncate in place of --pad, or save it with one.")
    filler = None
    if output.suffix == ".npy":
        filler = tokenizer.eos_token_id if tokenizer.pad_token_id is None else tokenizer.pad_token_id
        if tokenizer.tag_ids or filler is None:
            lack = (
                "cannot hold tags" if tokenizer.tag_ids else f"has its last row padded, and {model} has no such token"
            )
            raise ValueError(f"A .npy file {lack}. Write to .parquet.")
        if boundary_of(tokenizer).id is not None and not (no_segment_ids or no_special_tokens):
            raise ValueError(
                "A .npy file cannot hold segment_ids, without which this package's models take each text of a row for "
                "a further segment. Write to .parquet, or for any other model pass --no-segment-ids."
            )
    options: dict[str, Any] = {
        "add_special_tokens": not no_special_tokens,
        "return_offsets_mapping": offsets or byte_offsets,
        "offset_unit": "byte" if byte_offsets else "char",
        "tag_tokens": False if no_tag_tokens else None,
        "pair_column": pair_column,
        "segment_columns": segment_column,
        "char_spans_column": spans_column,
        "answer_spans_column": answers_column,
    }
    if messages_column:
        del options["add_special_tokens"]  # which the template writes
        options |= {"messages_column": messages_column, "tools_column": tools_column, "train_on": train_on}
    if truncate or max_length or windows or pad or cut != "longest":
        options["max_length"] = max_length or length_limit(tokenizer)
        if options["max_length"] is None:
            raise ValueError(f"{model} has no length limit of its own. Give one with --max-length.")
        # Padding to each batch's longest row would make the result depend on where the batches fall.
        options |= {"truncation": _CUTS[cut], "padding": "max_length" if pad else False}
        options |= {"return_overflowing_tokens": windows, "stride": stride}
    corpus = Corpus(
        files,
        reading,
        other_texts=[pair_column] if pair_column else [],
        segment_columns=segment_column or (),
        spans_columns=[spans_column, answers_column],
        chat_columns=[name for name in (messages_column, tools_column) if name],
        keep=() if pack else keep or None,
        drop=drop or (),
        typed=output.suffix == ".parquet",
    )
    if no_segment_ids or filler is not None:
        options["return_segment_ids"] = False
    job = PackJob(tokenizer, "text", pack, **options) if pack else TokenizeJob(tokenizer, "text", **options)
    job.no_results()  # finds a fault in the options before any row is blamed for it
    shaped = partial(_only_ids, pack, filler) if pack and filler is not None else None
    run_job(job, corpus, output, noun="row", ray=ray, pack=pack, shaped=shaped)


def _only_ids(length: int, filler: int, rows: pa.Table) -> pa.Table:
    """The ids of packed rows, all of one `length`."""
    ids = pc.list_flatten(rows["input_ids"]).to_numpy()
    if missing := -len(ids) % length:
        note(f"The last row ends with {counted(missing, 'token')} of padding, id {filler}.")
        ids = np.pad(ids, (0, missing), constant_values=filler)
    return pa.table({"input_ids": pa.FixedSizeListArray.from_arrays(ids, length)})
