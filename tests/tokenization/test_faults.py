"""No memory, no disk, Ctrl-C, damaged files and other threads: an error at worst, and nothing lost."""

import gc
import json
import os
import resource
import signal
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
from children import cap_memory, in_child

import hf_tokembed as te

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="these tests fork and set Linux's limits")

MB = 10**6


@pytest.fixture
def tok(tiny):
    tiny.add_tags(["b"])
    return tiny


@pytest.fixture(params=["WordPiece", "character"])
def saved(request, tok, tmp_path):
    if request.param == "character":
        tok = te.CharacterTokenizer.train("unaffable cafe")
        tok.add_tags(["b"])
    tok.save_pretrained(tmp_path)
    return tok


def files_in(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir() if path.is_file()}


@pytest.mark.unsanitized
@pytest.mark.parametrize("headroom", [1, 10, 30, 100])
@pytest.mark.parametrize(
    "call",
    [
        lambda tok, text: tok([text] * 2000),
        lambda tok, text: tok.encode_arrow([text] * 2000, return_offsets_mapping=True),
        lambda tok, text: tok([text] * 200, return_offsets_mapping=True),
        lambda tok, _: tok("un", padding="max_length", max_length=2**30),
        lambda tok, _: tok("un", padding="max_length", max_length=2**30, return_tensors="pt"),
        lambda tok, _: tok.decode([[5] * 10**5] * 10**4),
    ],
    ids=["tokens", "Arrow", "offsets", "padded list", "padded tensor", "decode"],
)
def test_out_of_memory_is_a_memory_error_and_the_tokenizer_still_works(tok, call, headroom):
    def run_out():
        text = "." * 10**6
        cap_memory(headroom * MB)
        with pytest.raises(MemoryError):
            call(tok, text)
        resource.setrlimit(resource.RLIMIT_AS, (resource.RLIM_INFINITY,) * 2)
        return tok("un")["input_ids"]

    assert in_child(run_out) == [2, 5, 3]


@pytest.mark.parametrize("threads", ["true", "false"])
def test_ctrl_c_stops_a_call_that_would_take_hours(tok, monkeypatch, threads):
    monkeypatch.setenv("TOKENIZERS_PARALLELISM", threads)

    def interrupt():
        texts = ["é" * 10**7] * 10**6
        signal.signal(signal.SIGVTALRM, signal.default_int_handler)
        signal.setitimer(signal.ITIMER_VIRTUAL, 0.3)
        with pytest.raises(KeyboardInterrupt):
            tok(texts)
        return tok("un")["input_ids"]

    assert in_child(interrupt) == [2, 5, 3]


def test_a_full_disk_leaves_the_earlier_save_whole(saved, tmp_path):
    before = files_in(tmp_path)
    saved.add_tags(["new"])

    def save(room):
        resource.setrlimit(resource.RLIMIT_FSIZE, (room, room))
        saved.save_pretrained(tmp_path)

    for room in range(0, max(map(len, before.values())), 500):
        assert isinstance(in_child(lambda room=room: save(room)), OSError)
        assert files_in(tmp_path) == before
        assert sorted(os.listdir(tmp_path)) == sorted(before)


def test_a_kill_at_any_step_of_a_save_leaves_whole_files_and_never_a_silent_mixture(saved, tmp_path):
    before, old_tags = files_in(tmp_path), saved.tag_ids
    saved.add_tags(["new"])
    saved.save_pretrained(tmp_path / "after")
    after = files_in(tmp_path / "after")

    def save(steps):
        events = iter(range(steps))

        def hook(event, _):
            if event in ("open", "os.rename") and next(events, None) is None:
                os.kill(os.getpid(), signal.SIGKILL)

        sys.addaudithook(hook)
        saved.save_pretrained(tmp_path)

    steps = 0
    while in_child(lambda steps=steps: save(steps)) == signal.SIGKILL:
        now = files_in(tmp_path)
        assert now.keys() == before.keys()
        assert all(contents in (before[name], after[name]) for name, contents in now.items())
        loaded = in_child(lambda: type(saved).from_pretrained(tmp_path).tag_ids)
        assert loaded in (old_tags, saved.tag_ids) or (now != before and "not describe the same" in str(loaded))
        steps += 1
    assert steps > 2 * len(before)
    assert files_in(tmp_path) == after


@pytest.mark.parametrize("name", ["tokenizer.json", "tokenizer_config.json"])
def test_a_truncated_file_is_an_error_that_names_it(saved, tmp_path, name):
    whole = (tmp_path / name).read_bytes()
    for size in (0, 1, len(whole) // 2, len(whole) - 2):
        for filler in (b"", bytes(len(whole) - size)):
            (tmp_path / name).write_bytes(whole[:size] + filler)
            with pytest.raises(ValueError, match=name):
                type(saved).from_pretrained(tmp_path)


@pytest.mark.parametrize(
    ("name", "edit"),
    [
        ("tokenizer.json", lambda file: file.pop("model")),
        ("tokenizer.json", lambda file: file["added_tokens"].pop()),
        ("tokenizer.json", lambda file: file["model"]["vocab"].popitem()),
        ("tokenizer.json", lambda file: file["model"]["vocab"].update(extra=3)),
        ("tokenizer.json", lambda file: file["model"]["vocab"].update(extra=99)),
        ("tokenizer.json", lambda file: file["post_processor"]["single"].clear()),
        ("tokenizer.json", lambda file: file["post_processor"]["single"][1]["Sequence"].update(type_id=True)),
        ("tokenizer.json", lambda file: file["model"].update(unk_token="\ud800")),
        (
            "tokenizer.json",
            lambda file: file["post_processor"].update(type="BertProcessing", cls=["a", 1, "b"], sep=["a", 1]),
        ),
        ("tokenizer_config.json", lambda file: file.update(tokembed_vocab_size=5)),
        ("tokenizer_config.json", lambda file: file.update(tokembed_format="1")),
        ("tokenizer_config.json", lambda file: file.update(tokembed_tags=["other"])),
        ("tokenizer_config.json", lambda file: file.update(tokembed_tags=None)),
        ("tokenizer_config.json", lambda file: file.update(added_tokens_decoder=[1])),
        ("tokenizer_config.json", lambda file: file.update(pad_token=5)),
        ("tokenizer_config.json", lambda file: file.update(padding_side="up")),
        ("tokenizer_config.json", lambda file: file.update(on_bad_tags="drop")),
    ],
)
def test_an_edit_that_breaks_a_file_is_an_error_that_names_it(saved, tmp_path, name, edit):
    contents = json.loads((tmp_path / name).read_bytes())
    edit(contents)
    (tmp_path / name).write_text(json.dumps(contents))
    with pytest.raises(ValueError, match=name):
        type(saved).from_pretrained(tmp_path)


def test_a_bad_argument_is_not_blamed_on_a_file(saved, tmp_path):
    with pytest.raises(ValueError, match=r"^on_bad_tags='drop'"):
        type(saved).from_pretrained(tmp_path, on_bad_tags="drop")


def test_a_value_whose_repr_is_not_utf8_is_still_a_type_error(tok):
    class Odd:
        def __repr__(self):
            return "\ud800"

    with pytest.raises(TypeError, match=r"Row 1: expected a string, got \\ud800"):
        tok(["un", Odd()])


def test_a_list_emptied_by_a_collection_during_the_call_is_read_before_or_after(tok):
    def empty_at_each_moment():
        lengths = set()
        for allocations in range(1, 60):
            words = ["un"] * 50_000
            gc.collect(0)
            gc.callbacks[:] = [lambda *_, words=words: words.clear()]
            gc.set_threshold(allocations)
            lengths.add(len(tok([words], is_split_into_words=True)["input_ids"][0]))
            gc.callbacks.clear()
        return lengths - {2, 50_002}

    assert in_child(empty_at_each_moment) == set()


def while_repeating(disturb, call, times):
    """The results of `call` on three threads, while another repeats `disturb`."""
    done = threading.Event()

    def repeat():
        while not done.wait(0.0005):
            disturb()

    with ThreadPoolExecutor(4) as pool:
        disturbing = pool.submit(repeat)
        try:
            results = list(pool.map(lambda _: call(), range(times)))
        finally:
            done.set()
        disturbing.result()
    return results


def test_another_thread_may_change_the_input_list_during_a_call(tok):
    texts, size = [], 500

    def replace_texts():
        texts.clear()
        texts.extend("un " * size for _ in range(100))

    def call():
        rows = tok(texts)
        return rows["input_ids"], [rows.word_ids(i) for i in range(len(rows["input_ids"]))[-1:]]

    replace_texts()
    results = while_repeating(replace_texts, call, 100)
    assert any(ids for ids, _ in results)
    for ids, words in results:
        assert ids == [[2, *[5] * size, 3]] * len(ids)
        assert words in ([], [[None, *range(size), None]])


def test_another_thread_may_add_tokens_during_a_call(tok):
    def add():
        tok.add_tokens([f"word{len(tok)}", "zed"])
        tok.add_tags([f"tag{len(tok)}"])

    results = while_repeating(add, lambda: tok(["<b>un</b> zed " * 200] * 50)["input_ids"], 60)
    opener, closer = tok.tag_ids["b"]
    versions = [[[2, *[opener, 5, closer, zed] * 200, 3]] * 50 for zed in (1, tok.convert_tokens_to_ids("zed"))]
    assert all(result in versions for result in results)
    assert tok("zed")["input_ids"] != [2, 1, 3]


@pytest.mark.unsanitized
def test_the_process_exits_cleanly_while_daemon_threads_encode():
    script = """if True:
        import threading, hf_tokembed as te
        tok = te.WordPieceTokenizer(["[UNK]", "a"])
        started = threading.Barrier(3)
        def encode(texts):
            started.wait()
            while True:
                tok(texts)
        for rows in (1, 10**4):
            threading.Thread(target=encode, args=(["a" * 10**6] * rows,), daemon=True).start()
        started.wait()
    """
    finished = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert finished.returncode == 0, finished.stderr
