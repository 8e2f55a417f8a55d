"""Tokenizes columns of a dataset, Arrow to Arrow."""

from collections.abc import Sequence
from typing import Any

from datasets import Dataset, DatasetDict, IterableDataset, IterableDatasetDict
from transformers import PreTrainedTokenizerBase

from hf_tokembed.data.mapping import BATCH_ROWS, map_job
from hf_tokembed.data.ray import is_ray_dataset, run_on_ray
from hf_tokembed.data.tokenize_job import PackAloneJob, PackJob, TokenizeJob
from hf_tokembed.tokenization.door import admit

_MAP_OPTIONS = (
    "batch_size",
    "cache_file_name",
    "desc",
    "keep_in_memory",
    "load_from_cache_file",
    "num_proc",
    "writer_batch_size",
)
_BATCH_BYTES = 4 << 20
_MOST_BATCH_ROWS = 10_000
_CHAT_ROWS = 250  # Each is many Python objects, and more at once keep the garbage collector busy.


def tokenize_dataset(
    dataset: Any,
    tokenizer: PreTrainedTokenizerBase,
    column: str = "text",
    *,
    pair_column: str | None = None,
    segment_columns: str | Sequence[str] | None = None,
    char_spans_column: str | None = None,
    label_spans_column: str | None = None,
    word_labels_column: str | None = None,
    target_spans_column: str | None = None,
    answer_spans_column: str | None = None,
    messages_column: str | None = None,
    tools_column: str | None = None,
    pack: int | None = None,
    **options: Any,
) -> Any:
    """Add token columns to a `Dataset`, a `DatasetDict`, a streaming set or a Ray dataset.

    Each `*_column` names the column for that argument of a call. `segment_columns` take the place of `column`, and one
    that holds lists gives several texts. A `ClassLabel` supplies the labels' names, and `label2id` if none is given.
    `messages_column` has chats, and takes the place of `column` too. With `train_on`, it warns of rows with no label.

    The other columns stay, repeated for each window, and so does the set's format. `options` are those of a call
    to the tokenizer, or these of `Dataset.map`: batch_size, cache_file_name, desc, keep_in_memory,
    load_from_cache_file, num_proc, remove_columns and writer_batch_size. Of those, a streaming set takes
    batch_size and remove_columns.

    `pack=N` joins the texts in order, and cuts rows of exactly N tokens. Each text has its special tokens and ends with
    the end token, unless `add_special_tokens=False`. Only the last row is shorter, or on Ray the last of each block.
    No token is dropped, but the other columns go. A tokenizer with a separator also gives `segment_ids`, which start
    at 0 in each text.

    Under `with_transform` it reads the text that a row shows, and packing then drops the transform. `remove_columns`
    drops columns of the input, never new ones of the same name.
    """
    map_options = {name: options.pop(name) for name in _MAP_OPTIONS if name in options}
    options |= {
        "pair_column": pair_column,
        "segment_columns": segment_columns,
        "char_spans_column": char_spans_column,
        "label_spans_column": label_spans_column,
        "word_labels_column": word_labels_column,
        "target_spans_column": target_spans_column,
        "answer_spans_column": answer_spans_column,
        "messages_column": messages_column,
        "tools_column": tools_column,
    }
    if pack is None:
        job = TokenizeJob(admit(tokenizer), column, **options)
    else:
        job = (PackAloneJob if is_ray_dataset(dataset) else PackJob)(admit(tokenizer), column, pack, **options)
    if isinstance(dataset, DatasetDict | IterableDatasetDict):
        if "cache_file_name" in map_options:
            raise ValueError("One cache_file_name cannot serve every split. Tokenize the splits one at a time.")
        return type(dataset)({name: _tokenized(split, job, map_options) for name, split in dataset.items()})
    return _tokenized(dataset, job, map_options)


def _tokenized(dataset: Any, job: TokenizeJob, map_options: dict[str, Any]) -> Any:
    if is_ray_dataset(dataset):
        _refuse(map_options, "a Ray dataset, whose work Ray schedules")
        return run_on_ray(job, dataset)
    if isinstance(dataset, IterableDataset):
        _refuse(map_options | {"batch_size": None}, "a streaming set, which is tokenized as read")
        map_options = {"batch_size": map_options.get("batch_size", BATCH_ROWS)}
        job.reports_each_batch = True
    elif isinstance(dataset, Dataset):
        map_options = {"batch_size": _batch_rows(dataset, job)} | map_options
    else:
        raise TypeError(f"Got a {type(dataset).__name__}. Give a Dataset, or for a list of texts use encode_arrow.")
    mapped = map_job(job, dataset, job.length if isinstance(job, PackJob) else None, **map_options)
    if isinstance(mapped, Dataset):  # From the result, since other processes or the cache may have made it.
        job.counts.clear()
        job.count_unlabelled(mapped.data.table)
        job.report()
    return mapped


def _refuse(map_options: dict[str, Any], kind: str) -> None:
    for name, value in map_options.items():
        if value is not None:
            raise TypeError(f"{name}= does not apply to {kind}. Remove it.")


def _batch_rows(dataset: Dataset, job: TokenizeJob) -> int:
    """Each batch costs a fixed time, so short rows go more at once than in `map`, where no result depends on that."""
    may_depend = job.options.get("padding") or dataset.format["type"] == "custom"
    may_be_large = job.row_column or dataset._indices is not None  # sorting can bring all long rows together
    if job.reads_chats and not may_depend:
        return _CHAT_ROWS
    if may_depend or may_be_large:
        return BATCH_ROWS
    sizes = (batch.nbytes // len(batch) for batch in dataset.data.to_batches(BATCH_ROWS) if len(batch))
    return max(BATCH_ROWS, min(_BATCH_BYTES // (max(sizes, default=0) + 1), _MOST_BATCH_ROWS))
