"""`hf-tokembed encode`."""

from collections.abc import Iterator
from functools import partial
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from hf_tokembed.cli.jobs import Results, run_job
from hf_tokembed.cli.loading import length_limit, load_tokenizer
from hf_tokembed.cli.reading import Batch, Corpus, ReadOptions
from hf_tokembed.cli.shards import Output
from hf_tokembed.cli.terminal import counted, note
from hf_tokembed.data.packing import Packer
from hf_tokembed.data.ray import Job
from hf_tokembed.data.tokenize_job import TokenizeJob, tokenize_job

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
    tags: list[str],
    bad_tags: str | None,
    spans_column: str | None,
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
    options: dict[str, Any] = {
        "add_special_tokens": not no_special_tokens,
        "return_offsets_mapping": offsets or byte_offsets,
        "offset_unit": "byte" if byte_offsets else "char",
        "tag_tokens": False if no_tag_tokens else None,
    }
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
        spans_columns=[spans_column],
        keep=() if pack else keep or None,
        drop=drop or (),
        typed=output.suffix == ".parquet",
    )

    def make_job(first: Batch) -> Job:
        job = tokenize_job(
            tokenizer,
            corpus.column,
            [name for name in first.table.column_names if name in corpus.drop],
            "Leave it out with --drop {name}.",
            pair_column=pair_column,
            segment_columns=segment_column,
            char_spans_column=spans_column,
            pack=pack,
            **options,
        )
        # No rows: this finds a fault in the options before any row is blamed for it, and gives the new columns' names.
        for name in sorted(set(job.no_tokens().column_names) & set(first.table.column_names)):
            first.source.note(f"its column {name!r} is replaced by the tokenizer's.")
        return partial(_tokens_alone, job) if pack else job

    run_job(corpus, make_job, output, noun="row", ray=ray, across=partial(_packed, pack, filler) if pack else None)


def _tokens_alone(job: TokenizeJob, table: pa.Table, first_row: int) -> Iterator[pa.Table]:
    yield job.tokens(table, len(table), first_row)


def _packed(length: int, filler: int | None, results: Results) -> Results:
    """Cut here and not by the workers, so that no seam has a short row. With a `filler`, only ids, all of `length`."""

    def shaped(rows: pa.Table) -> pa.Table:
        if filler is None:
            return rows
        ids = pc.list_flatten(rows["input_ids"]).to_numpy()
        if missing := -len(ids) % length:
            note(f"The last row ends with {counted(missing, 'token')} of padding, id {filler}.")
            ids = np.pad(ids, (0, missing), constant_values=filler)
        return pa.table({"input_ids": pa.FixedSizeListArray.from_arrays(ids, length)})

    packer = Packer(length)
    for batch, tokens in results:
        yield batch, shaped(packer.add(tokens))
    yield batch, shaped(packer.add(tokens[:0], last=True))
