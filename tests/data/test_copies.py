"""Columns that are copied for each window or word. The sizes are scaled down: a piece is 4 KB here."""

import pickle

import numpy as np
import pyarrow as pa
import pytest
from datasets import Dataset, IterableDataset, load_from_disk

import hf_tokembed as te
from hf_tokembed.data import job
from hf_tokembed.data.embed import EmbedJob
from hf_tokembed.data.tokenize_job import TokenizeJob

TABLE = pa.table({"id": range(5), "text": ["un", "cafe un " * 100, "", "unable " * 80, "cafe"]})
WINDOWS = {"truncation": True, "max_length": 6, "return_overflowing_tokens": True}
PIECE = 4096


@pytest.fixture(autouse=True)
def small_sizes(monkeypatch):
    monkeypatch.setattr(job, "PIECE_BYTES", PIECE)
    monkeypatch.setattr(job, "_MOST_BYTES_PER_ROW", 200_000)


def expected_rows(tokenizer):
    tokens = tokenizer.encode_arrow(TABLE["text"], **WINDOWS).to_pylist()
    return [TABLE.to_pylist()[row["overflow_to_sample_mapping"]] | row for row in tokens]


@pytest.mark.parametrize("kind", [pa.string(), pa.large_string(), pa.string_view()])
def test_a_job_gives_its_windows_in_bounded_pieces(tiny, kind):
    with pytest.warns(UserWarning, match=r"'text' is copied for each window.*remove_columns=\['text'\]"):
        pieces = list(TokenizeJob(tiny, "text", **WINDOWS)(TABLE.cast(TABLE.schema.set(1, pa.field("text", kind))), 0))
    assert max(sum(map(len, piece["text"].to_pylist())) for piece in pieces) <= PIECE + 800
    assert pa.concat_tables(pieces).to_pylist() == expected_rows(tiny)


@pytest.mark.parametrize("options", [{}, {"batch_size": 2}, {"num_proc": 2}, {"keep_in_memory": True}])
@pytest.mark.filterwarnings("ignore:The column")
def test_a_datasets_copies_go_to_a_file_unless_asked_otherwise(tiny, options):
    before = pa.total_allocated_bytes()
    result = te.tokenize_dataset(Dataset(TABLE), tiny, **WINDOWS, **options)
    assert (pa.total_allocated_bytes() - before > result.data.nbytes / 2) == ("keep_in_memory" in options)
    assert result.to_list() == expected_rows(tiny)
    assert pickle.loads(pickle.dumps(result)).to_list() == expected_rows(tiny)
    assert max(chunk.nbytes for chunk in result.data["text"].chunks) <= PIECE + 900


@pytest.mark.filterwarnings("ignore:The column")
def test_copies_in_pieces_are_cached_where_map_would_cache_them(tiny, tmp_path):
    Dataset(TABLE).save_to_disk(tmp_path / "set")
    dataset = load_from_disk(tmp_path / "set")
    first, again = (te.tokenize_dataset(dataset, tiny, **WINDOWS) for _ in range(2))
    assert first.cache_files == again.cache_files
    assert first.cache_files[0]["filename"].startswith(str(tmp_path / "set"))
    assert again.to_list() == expected_rows(tiny)
    named = te.tokenize_dataset(dataset.select([3, 0]), tiny, cache_file_name=str(tmp_path / "a.arrow"), **WINDOWS)
    assert Dataset.from_file(str(tmp_path / "a.arrow"))["id"][:] == named["id"][:] == [3] * 40 + [0]


def test_a_streams_windows_share_one_text(tiny):
    stream = te.tokenize_dataset(Dataset(TABLE).to_iterable_dataset(), tiny, **WINDOWS)
    assert list(stream) == expected_rows(tiny)
    assert next(stream.with_format("arrow").iter(1000))["text"].get_total_buffer_size() < 2 * TABLE.nbytes
    made = IterableDataset.from_generator(TABLE.to_pylist)
    rows = list(te.tokenize_dataset(made, tiny, **WINDOWS))
    assert rows == expected_rows(tiny)
    assert rows[1]["text"] is rows[2]["text"]


def test_a_row_whose_copies_pass_the_limit_is_refused_and_the_remedy_works(tiny, recwarn):
    dataset = Dataset.from_dict({"text": ["un", "cafe " * 1000]})
    with pytest.raises(ValueError, match=r"Row 1: the column 'text' .* 250 windows.*remove_columns=\['text'\]"):
        te.tokenize_dataset(dataset, tiny, batch_size=1, **WINDOWS)
    assert len(te.tokenize_dataset(dataset, tiny, remove_columns=["text"], **WINDOWS)) == 251
    assert not [warning for warning in recwarn if "copied" in str(warning.message)]


def test_values_that_copies_share_are_not_counted_for_each(tiny):
    values = ["x" * 5000, "y"]
    table = pa.table({"a": pa.array(values).dictionary_encode(), "b": pa.array(values, pa.string_view())})
    assert TokenizeJob(tiny, "a").pieces(table, np.array([0] + [1] * 100), 0) == [slice(0, 101)]


@pytest.fixture
def by_word(tiny):
    by_word = EmbedJob(te.TokEmbedModel(te.TokEmbedConfig.for_tokenizer(tiny, embedding_dim=4)), tiny, "word")
    by_word.keep = ["id", "text"]
    return by_word


def test_kept_columns_go_beside_each_words_vector_in_bounded_pieces(by_word):
    with pytest.warns(UserWarning, match="'text' is copied for each word.*keep"):
        pieces = list(by_word(TABLE, 10))
    assert max(piece["text"].nbytes for piece in pieces) <= PIECE + 900
    rows = pa.concat_tables(pieces).to_pylist()
    assert len(rows) == 282
    assert all(row["text"][row["start"] : row["end"]] == row["label"] and row["id"] == row["row"] - 10 for row in rows)


def test_a_text_with_too_many_words_is_not_kept_beside_each(by_word):
    with pytest.raises(ValueError, match=r"Row 1: the column 'text' .* 300 words.*keep"):
        list(by_word(pa.table({"text": ["un", "cafe " * 300]})))


def test_a_long_text_is_refused_before_its_words_are_found(by_word, monkeypatch):
    monkeypatch.setattr(by_word, "compute", None)
    with pytest.raises(ValueError, match=r"Row 1: the column 'text' .* 300,000 words.*keep"):
        list(by_word(pa.table({"text": ["un", "cafe " * 300_000]})))
