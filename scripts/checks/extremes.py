"""What is too large for a test: batches past 2 GiB of text, and Ctrl-C on the longest texts. Needs Linux and 12 GB.

python scripts/checks/extremes.py [batches] [interrupts]
"""

import signal
import sys
import time

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

import hf_tokembed as te

LONGEST = 2**29
SENTENCE = "international understanding throughout government "


def check_batches(tok):
    """Every row ends in its own number, so one that is read from the wrong place shows."""
    rows, width = 4400, 10**6
    body = (SENTENCE + " " * 950) * 999
    texts = [(body + str(row)).ljust(width) for row in range(rows)]
    expected = [tok(str(row))["input_ids"][1:] for row in range(rows)]
    size = len(tok(body, verbose=False)["input_ids"]) - 1

    def check(form, batch):
        ids = tok.encode_arrow(batch, verbose=False)["input_ids"]
        right = pc.list_slice(ids, size).to_pylist() == expected
        print(f"{rows * width / 2**30:.1f} GiB as {form}: {'every row right' if right else 'WRONG'}", flush=True)
        return right

    right = check("Python strings", texts)
    data = bytearray()
    for row in range(rows):
        data += texts[row].encode()
        texts[row] = ""
    offsets = pa.py_buffer(np.arange(rows + 1, dtype=np.int64) * width)
    column = pa.Array.from_buffers(pa.large_string(), rows, [None, offsets, pa.py_buffer(data)])
    return check("one Arrow array", column) and right


def longest_wait(call):
    """The most CPU time of this thread between two runs of a signal handler, which is how long Ctrl-C would wait."""
    times = [time.thread_time()]
    signal.signal(signal.SIGALRM, lambda *_: times.append(time.thread_time()))
    signal.setitimer(signal.ITIMER_REAL, 0.02, 0.02)
    result = call()
    times.append(time.thread_time())
    signal.setitimer(signal.ITIMER_REAL, 0)
    del result
    return times[-1] - times[0], np.diff(times).max()


def check_interrupts(tok):
    arrow = {"return_token_type_ids": False, "return_attention_mask": False, "verbose": False}
    cases = {
        "ordinary text": (SENTENCE, LONGEST, tok.encode_arrow, arrow),
        "the same, with offsets as lists": (SENTENCE, LONGEST // 4, tok, arrow | {"return_offsets_mapping": True}),
        "one endless word": ("a", LONGEST, tok.encode_arrow, arrow),
        "spaces": (" ", LONGEST, tok.encode_arrow, arrow),
        "accents": ("\u0301", LONGEST, tok.encode_arrow, arrow),
        "marks that are sorted": ("\U0001d16d\U0001d165", LONGEST // 8, tok.encode_arrow, arrow),
        "tags": ("<b>a</b>", LONGEST // 4, tok.encode_arrow, arrow),
    }
    waits = []
    for name, (unit, size, encode, options) in cases.items():
        text = unit * (size // len(unit))
        total, wait = longest_wait(lambda: encode(text, **options))  # noqa: B023
        print(f"{name}, {size:,} characters: {total:.1f} s in all, Ctrl-C waits at most {wait:.2f} s", flush=True)
        waits.append(wait)
    return max(waits) < 1


def main(parts):
    tok = te.WordPieceTokenizer.from_pretrained("google-bert/bert-base-uncased")
    tok.add_tags(["b"])
    checks = {"batches": check_batches, "interrupts": check_interrupts}
    if failed := [part for part in parts if not checks[part](tok)]:
        sys.exit(f"Failed: {', '.join(failed)}.")


if __name__ == "__main__":
    main(sys.argv[1:] or ["batches", "interrupts"])
