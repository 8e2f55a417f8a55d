"""`hf-tokembed encode`."""

from functools import partial
from types import SimpleNamespace
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from hf_tokembed.cli.jobs import run_job
from hf_tokembed.cli.loading import length_limit, load_tokenizer
from hf_tokembed.cli.reading import Corpus
from hf_tokembed.cli.terminal import counted, note
from hf_tokembed.data.tokenize_job import PackJob, TokenizeJob
from hf_tokembed.tokenization.calls.options import boundary_of
from hf_tokembed.tokenization.classes.tokenizer import Tokenizer

_CUTS = {"longest": "longest_first", "first": "only_first", "second": "only_second"}


def encode(flags: SimpleNamespace) -> None:
    tokenizer = load_tokenizer(flags.model, flags.tags, flags.bad_tags)
    if (flags.spans_column or flags.no_tag_tokens) and not tokenizer.tag_ids:
        raise ValueError(f"{flags.model} has no tags. Name them with --tags, as in --tags PER,LOC.")
    if flags.pad and tokenizer.pad_token is None:
        raise ValueError(f"{flags.model} has no padding token. Use --truncate in place of --pad, or save it with one.")
    filler = _npy_filler(tokenizer, flags) if flags.output.suffix == ".npy" else None
    options: dict[str, Any] = {
        "add_special_tokens": not flags.no_special_tokens,
        "return_offsets_mapping": flags.offsets or flags.byte_offsets,
        "offset_unit": "byte" if flags.byte_offsets else "char",
        "tag_tokens": False if flags.no_tag_tokens else None,
        "pair_column": flags.pair_column,
        "segment_columns": flags.segment_column,
        "char_spans_column": flags.spans_column,
        "answer_spans_column": flags.answers_column,
    }
    if flags.messages_column:
        del options["add_special_tokens"]  # which the template writes
        options |= {name: getattr(flags, name) for name in ("messages_column", "tools_column", "train_on")}
    if flags.truncate or flags.max_length or flags.windows or flags.pad or flags.cut != "longest":
        options["max_length"] = flags.max_length or length_limit(tokenizer)
        if options["max_length"] is None:
            raise ValueError(f"{flags.model} has no length limit of its own. Give one with --max-length.")
        # Padding to each batch's longest row would make the result depend on where the batches fall.
        options |= {"truncation": _CUTS[flags.cut], "padding": "max_length" if flags.pad else False}
        options |= {"return_overflowing_tokens": flags.windows, "stride": flags.stride}
    corpus = Corpus(
        flags.files,
        flags.reading,
        other_texts=[flags.pair_column] if flags.pair_column else [],
        segment_columns=flags.segment_column or (),
        spans_columns=[flags.spans_column, flags.answers_column],
        chat_columns=[name for name in (flags.messages_column, flags.tools_column) if name],
        keep=() if flags.pack else flags.keep or None,
        drop=flags.drop or (),
        typed=flags.output.suffix == ".parquet",
    )
    if flags.no_segment_ids or filler is not None:
        options["return_segment_ids"] = False
    job = PackJob(tokenizer, "text", flags.pack, **options) if flags.pack else TokenizeJob(tokenizer, "text", **options)
    job.no_results()  # finds a fault in the options before any row is blamed for it
    shaped = partial(_only_ids, flags.pack, filler) if flags.pack and filler is not None else None
    run_job(job, corpus, flags.output, noun="row", ray=flags.ray, pack=flags.pack, shaped=shaped)


def _npy_filler(tokenizer: Tokenizer, flags: SimpleNamespace) -> int:
    """The id that fills the last row of a .npy file. Refuses a tokenizer whose rows need more than their ids."""
    if tokenizer.tag_ids:
        raise ValueError("A .npy file cannot hold tags. Write to .parquet.")
    filler = tokenizer.eos_token_id if tokenizer.pad_token_id is None else tokenizer.pad_token_id
    if filler is None:
        raise ValueError(
            f"The last row of a .npy file is padded, and {flags.model} has neither a padding token nor an end token. "
            "Write to .parquet."
        )
    if boundary_of(tokenizer).id is not None and not (flags.no_segment_ids or flags.no_special_tokens):
        raise ValueError(
            "A .npy file cannot hold segment_ids, which this package's models need to tell where each packed text "
            "starts. Write to .parquet, or pass --no-segment-ids if the rows are for any other model."
        )
    return filler


def _only_ids(length: int, filler: int, rows: pa.Table) -> pa.Table:
    """The ids of packed rows, all of one `length`."""
    ids = pc.list_flatten(rows["input_ids"]).to_numpy()
    if missing := -len(ids) % length:
        note(f"The last row ends with {counted(missing, 'token')} of padding, id {filler}.")
        ids = np.pad(ids, (0, missing), constant_values=filler)
    return pa.table({"input_ids": pa.FixedSizeListArray.from_arrays(ids, length)})
