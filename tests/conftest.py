import copy
import gc
import os
import signal

import pytest
from transformers import AutoTokenizer

import hf_tokembed as te
from hf_tokembed.tokenization.engine.compiled import Compiled

BERT = "google-bert/bert-base-uncased"

os.environ["RUST_BACKTRACE"] = "0"  # stock panics at some options that tests try, and its traces are slow

# A shell starts a background job with Ctrl-C ignored, and the processes that tests interrupt would inherit that.
signal.signal(signal.SIGINT, signal.default_int_handler)


def pytest_collection_finish():
    """Keeps the garbage collector from walking all of torch and transformers whenever a test loads a vocabulary."""
    gc.freeze()


@pytest.fixture(scope="session")
def shared_bert():
    """Our bert-base-uncased, for tests that leave it as it is."""
    return te.WordPieceTokenizer.from_pretrained(BERT)


@pytest.fixture
def bert(shared_bert):
    """Our bert-base-uncased, which a test may change."""
    return copy.deepcopy(shared_bert)


@pytest.fixture(scope="session")
def stock_bert():
    return AutoTokenizer.from_pretrained(BERT)


@pytest.fixture
def tiny():
    return te.WordPieceTokenizer(["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", "un", "##aff", "##able", "cafe", "中"])


@pytest.fixture(params=["core", "library"])
def route(request, monkeypatch):
    """Runs a test once for each way in which a `TaggedTokenizer` that it makes can split texts."""
    monkeypatch.setattr(Compiled, "runs_pipelines", request.param == "core")
    return request.param


@pytest.fixture
def tune(monkeypatch):
    """Set how engines built from now on do their work, which must never change a result."""

    def set_tuning(vectorized=True, chunk=4096, block=16384):
        monkeypatch.setattr(Compiled, "tuning", (vectorized, chunk, block))

    return set_tuning
