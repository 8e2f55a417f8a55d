"""A result's rows are ordinary lists of ordinary integers, though the core shares the integers and reuses the lists."""

import gc
import pickle
import random
import weakref

import pyarrow as pa

import hf_tokembed as te


class Held:
    pass


def test_rows_that_are_kept_or_edited_are_untouched_by_later_calls(shared_bert):
    rng, kept = random.Random(0), []
    for _ in range(150):
        texts = [" ".join(rng.choices(["a", "zoo", "[PAD]"], k=rng.choice([0, 3, 9, 70, 600]))) for _ in range(40)]
        options = {"add_special_tokens": rng.random() < 0.5, "verbose": False}
        result = shared_bert(texts, **options)
        assert dict(result) == shared_bert.encode_arrow(texts, **options).to_pydict()
        rows = [row for column in result.values() for row in column]
        assert len({*map(id, rows), *(id(row) for row, _ in kept)}) == len(rows) + len(kept)
        for row in rng.sample(rows, 9):
            row[rng.randint(0, len(row)) :] = rng.choices([1, 1, -100, 300, 2**40], k=rng.randint(0, 20))
        assert all(pa.array(column).to_pylist() == column for column in result.values())
        kept += [(row, row.copy()) for row in rng.sample(rows, 3)]
    assert all(row == copy for row, copy in kept)


def test_what_is_put_in_a_row_or_among_the_rows_ends_with_the_result(tiny):
    rows, held = tiny(["un"] * 12)["attention_mask"], [Held() for _ in range(4)]
    references = list(map(weakref.ref, held))
    rows[0][1] = held.pop()
    rows[1][:] = [held.pop()] * 3
    rows[5] = held.pop()
    rows[6] = rows[7] = [held.pop()]
    del rows
    assert [reference() for reference in references] == [None] * 4


def test_a_lone_row_is_seen_by_the_collector_though_a_batch_had_it_before(tiny):
    tiny(["un"] * 12)
    assert gc.is_tracked(tiny("un")["input_ids"])


def test_ids_are_ordinary_integers():
    ids = [0, 1, 256, 257, 1023, 1024, 2**18 - 1, 2**18]
    tok = te.WordPieceTokenizer(
        {f"w{id}": id for id in ids} | {"[UNK]": 2}, cls_token=None, sep_token=None, pad_token=None, mask_token=None
    )
    rows = tok([" ".join(f"w{id}" for id in ids)], verbose=False)["input_ids"]
    assert [(type(id), hash(id), str(id + 1)) for id in rows[0]] == [(int, id, str(id + 1)) for id in ids]
    assert rows[0][1] is ids[1]
    assert pickle.loads(pickle.dumps(rows)) == pa.array(rows).to_pylist() == [ids]
