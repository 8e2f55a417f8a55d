import copy
import gc
import os
import signal
import sys
from contextlib import closing

import pytest
from huggingface_hub import constants, get_session
from transformers import AutoTokenizer

import hf_tokembed as te
from hf_tokembed.tokenization.engine.compiled import Compiled

BERT = "google-bert/bert-base-uncased"

os.environ["RUST_BACKTRACE"] = "0"  # stock panics at some options that tests try, and its traces are slow

# A shell starts a background job with Ctrl-C ignored, and the processes that tests interrupt would inherit that.
signal.signal(signal.SIGINT, signal.default_int_handler)


@pytest.fixture(scope="module", autouse=True)
def _freeze_libraries():
    """Keeps the garbage collector from walking all of torch and transformers whenever a test loads a vocabulary."""
    gc.collect()
    gc.freeze()


@pytest.fixture(scope="session", autouse=True)
def _ask_the_hub_once():
    """Every `from_pretrained` asks the hub several times whether its files have changed. One answer serves a run."""
    httpx = sys.modules[type(get_session()).__module__.partition(".")[0]]  # which differs between the hub's versions
    send, hub, answers = httpx.HTTPTransport.handle_request, constants.ENDPOINT, {}

    def answer(transport, request):
        url = str(request.url)
        if not url.startswith({"HEAD": f"{hub}/", "GET": f"{hub}/api/"}.get(request.method, ())):
            return send(transport, request)
        if (key := (request.method, url)) not in answers:
            response = send(transport, request)
            if response.status_code == 429 or response.is_server_error:  # which the caller tries again
                return response
            with closing(response):
                answers[key] = response.status_code, response.headers, b"".join(response.stream)
        status, headers, body = answers[key]
        return httpx.Response(status, headers=headers, stream=httpx.ByteStream(body))

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(httpx.HTTPTransport, "handle_request", answer)
        yield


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
