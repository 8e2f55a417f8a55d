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
    """Tokenize a dataset. It gives the table that `dataset.map` would give with the tokenizer, but faster.

    Args:
        dataset: A `Dataset`, a `DatasetDict`, a streaming dataset or a Ray dataset. If it has a transform, the texts
            are read as the transform shows them.
        tokenizer: The result of `load_tokenizer`, or one of transformers' fast tokenizers.
        column: The column that holds the text.
        pair_column: The column that holds the second text of a pair.
        segment_columns: Columns that hold any number of texts for each row, in place of `column`. A column of lists
            gives several texts.
        char_spans_column: The column of spans that the model sees as tags.
        label_spans_column: The column of entities that a token classifier must find.
        word_labels_column: The column with a label for each word, if the texts are lists of words.
        target_spans_column: The column of spans for a span classifier or a span finder.
        answer_spans_column: The column of answers to each row's question.
        messages_column: The column that holds chats, in place of `column`. With `train_on`, you are warned of rows that
            have nothing to learn.
        tools_column: The column that holds each chat's tools.
        pack: Join the texts in order, and cut them into rows of this many tokens. Each text has its special tokens and
            ends with the end token, unless `add_special_tokens=False`. No token is dropped, and only the last row is
            shorter, or on Ray the last of each block. The dataset's own columns and its transform are left out.
        options: Any arguments of a call to the tokenizer, such as `truncation` and `label2id`. If the labels are a
            `ClassLabel`, its names are the default `label2id`. You can also give these arguments of `Dataset.map`:
            `batch_size`, `cache_file_name`, `desc`, `keep_in_memory`, `load_from_cache_file`, `num_proc`,
            `remove_columns` and `writer_batch_size`. A streaming dataset takes only `batch_size` and `remove_columns`.

    Returns:
        The same kind of dataset, in the same format, with the tokenizer's columns added. If a text is cut into windows,
        each gets a copy of the row's other columns. `remove_columns` drops only columns of the input, never new ones.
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
        raise TypeError(f"Got a {type(dataset).__name__}. Give a Dataset. For a list of texts, call the tokenizer.")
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
