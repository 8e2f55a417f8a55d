"""Libraries that cut texts by their number of tokens cut them in the same places with our tokenizer as with stock."""

import sys

import pytest
import semchunk
from langchain_text_splitters import RecursiveCharacterTextSplitter

TEXT = "Unaffable cafés in 北京 serve imatinib, don't they?\n\nNo. The river rises in the hills and runs west. " * 6


def test_semchunk_does_not_count_special_tokens(shared_bert):
    assert semchunk.chunkerify(shared_bert, 4)("one two three four") == ["one two three four"]


@pytest.mark.parametrize("size", [4, 11, 40])
@pytest.mark.parametrize(
    "split",
    [
        lambda tok, size: semchunk.chunkerify(tok, size)(TEXT, overlap=0.25),
        lambda tok, size: RecursiveCharacterTextSplitter.from_huggingface_tokenizer(
            tok, chunk_size=size, chunk_overlap=2
        ).split_text(TEXT),
    ],
    ids=["semchunk", "langchain"],
)
def test_a_splitter_gives_stocks_chunks(split, size, shared_bert, stock_bert):
    expected = split(stock_bert, size)
    assert len(expected) > 2
    assert split(shared_bert, size) == expected


@pytest.mark.skipif(sys.version_info >= (3, 15), reason="chonkie's core has no build for this Python")
@pytest.mark.parametrize("name", ["TokenChunker", "SentenceChunker", "RecursiveChunker"])
def test_chonkie_gives_stocks_chunks(name, shared_bert, stock_bert):
    import chonkie

    kind = getattr(chonkie, name)
    ours, stock = (
        [(chunk.text, chunk.start_index, chunk.token_count) for chunk in kind(tok, chunk_size=16)(TEXT)]
        for tok in (shared_bert, stock_bert)
    )
    assert len(stock) > 2
    assert ours == stock
