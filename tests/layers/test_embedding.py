"""The layer against worked cases and against a plain token-by-token loop."""

import pickle

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from torch import nn

from hf_tokembed import SegmentTagEmbedding

IDS = {"pad": 0, "[SEP]": 3, "<A>": 5, "</A>": 6, "<B>": 7, "</B>": 8, "x": 9, "y": 10}
TAGS = [(5, 6), (7, 8)]
SIZE = 11


def make(**options):
    torch.manual_seed(0)
    defaults = {"embedding_dim": 4, "vocab_size": SIZE, "tag_ids": TAGS, "sep_token_id": 3, "pad_token_id": 0}
    return SegmentTagEmbedding(**defaults | options)


def ids(*rows):
    return torch.tensor([[IDS[token] for token in row.split()] for row in rows])


def readable(row, *, first_segment=0, layer_options=None, **inputs):
    """The output with E[i] = i, S[k] = 100k + first_segment and scale 2."""
    layer = make(embedding_dim=1, scale=2, **layer_options or {})
    with torch.no_grad():
        layer.token_embeddings.weight[:, 0] = torch.arange(SIZE)
        if layer.max_segments:
            layer.segment_embeddings.weight[:, 0] = 100 * torch.arange(layer.max_segments) + first_segment
    return layer(ids(row), **{name: torch.tensor([value]) for name, value in inputs.items()}).flatten().tolist()


def by_loop(layer, input_ids, attention_mask=None, tag_spans=None):
    table, opener_of = layer.token_embeddings.weight, {closer: opener for opener, closer in layer.tag_ids}
    rows = []
    for r, row in enumerate(input_ids.tolist()):
        vectors, opened, segment = [], [], 0
        for t, token in enumerate(row):
            real = token != layer.pad_token_id if attention_mask is None else bool(attention_mask[r, t])
            vector = layer.scale * table[token]
            if layer.max_segments:
                vector = vector + layer.segment_embeddings.weight[min(segment, layer.max_segments - 1) if real else 0]
            if real and token in opener_of.values():
                opened.append(token)
            elif real and token in opener_of:
                if opener_of[token] in opened:
                    opened.remove(opener_of[token])
            elif real:
                here = opened if tag_spans is None else [o for start, end, o in tag_spans[r] if start <= t < end]
                vector = vector + sum(table[opener] for opener in here)
            segment += real and token == layer.sep_token_id
            vectors.append(vector)
        rows.append(torch.stack(vectors))
    return torch.stack(rows)


def assert_same_values_and_gradients(layer, found, expected):
    torch.testing.assert_close(found, expected)
    upstream = torch.randn_like(found)
    torch.testing.assert_close(*(torch.autograd.grad(out, layer.parameters(), upstream) for out in (found, expected)))


@pytest.mark.parametrize(
    ("row", "expected"),
    [
        ("<A> x <B> y </B> </A> [SEP] x", [10, 23, 14, 32, 16, 12, 6, 118]),
        ("<A> <A> x </A> </A>", [10, 10, 28, 12, 12]),
        ("<A> x [SEP] y pad pad", [10, 23, 11, 125, 0, 0]),
        ("<A> <B> x </A> y </B>", [10, 14, 30, 12, 27, 16]),
        ("</A> x <A> y", [12, 18, 10, 25]),
    ],
)
def test_worked_cases(row, expected):
    assert readable(row) == expected


def test_padding_gets_the_first_segments_vector():
    assert readable("<A> x [SEP] y pad", first_segment=100) == [110, 123, 111, 225, 100]


def test_the_mask_overrides_the_pad_id_and_hides_tags_and_separators():
    assert readable("<A> [SEP] <B> pad x", attention_mask=[0, 0, 1, 1, 1]) == [10, 6, 14, 7, 25]


@pytest.mark.parametrize(
    ("options", "expected"),
    [({"max_segments": 2}, [6, 106, 118]), ({"max_segments": 0}, [6, 6, 18]), ({"sep_token_id": None}, [6, 6, 18])],
)
def test_segments_stop_at_the_last_row_and_can_be_switched_off(options, expected):
    assert readable("[SEP] [SEP] x", layer_options=options) == expected


def test_a_boundary_may_be_two_separators():
    assert readable("x [SEP] [SEP] y [SEP] [SEP] x", layer_options={"sep_count": 2}) == [18, 6, 6, 120, 106, 106, 218]


def test_a_separator_that_also_pads_is_counted_without_a_mask():
    assert readable("x [SEP] y", layer_options={"pad_token_id": 3}) == [18, 6, 120]


def test_given_segments_replace_the_separators():
    assert readable("x [SEP] y pad", segment_ids=[2, 0, 99, -100]) == [218, 6, 1520, 0]


def test_given_spans_replace_the_written_tags():
    assert readable("<A> x y x", tag_spans=[[2, 4, 7], [3, 4, 7], [1, 1, 5], [-1, -1, -1]]) == [10, 18, 27, 32]
    assert readable("<A> x", tag_spans=[[-1, -1, -1]]) == [10, 18]


@settings(derandomize=True, deadline=None, max_examples=100)
@given(
    seed=st.integers(0, 10**6),
    shape=st.tuples(st.integers(1, 3), st.integers(1, 24)),
    tag_count=st.sampled_from([0, 1, 3, 40]),
    max_segments=st.sampled_from([0, 1, 3, 16]),
    scale=st.sampled_from([1, 0.5, 3]),
    masked=st.booleans(),
    with_spans=st.booleans(),
)
def test_random_ids_equal_the_loop(seed, shape, tag_count, max_segments, scale, masked, with_spans):
    tags = [(5 + 2 * i, 6 + 2 * i) for i in range(tag_count)]
    layer = make(vocab_size=90, tag_ids=tags, max_segments=max_segments, scale=scale).double()
    torch.manual_seed(seed)
    input_ids = torch.where(torch.rand(shape) < 0.9, torch.randint(12, shape), torch.randint(90, shape))
    mask = torch.rand(shape) < 0.8 if masked else None
    spans = None
    if with_spans and tags:
        bounds = torch.randint(shape[1] + 1, (shape[0], 4, 2)).sort().values
        left_padding = ((input_ids != 0 if mask is None else mask).cumsum(-1) == 0).sum(-1)
        bounds = bounds.maximum(left_padding[:, None, None])
        spans = torch.cat([bounds, 5 + 2 * torch.randint(tag_count, (shape[0], 4, 1))], -1)
        spans[torch.rand(shape[0], 4) < 0.3] = -1
    expected = by_loop(layer, input_ids, mask, None if spans is None else spans.tolist())
    assert_same_values_and_gradients(layer, layer(input_ids, mask, tag_spans=spans), expected)


def test_a_passed_table_is_called_and_not_kept():
    class Doubling(nn.Embedding):
        def forward(self, input_ids):
            return 2 * super().forward(input_ids)

    layer, table = make(vocab_size=None, max_segments=0), Doubling(SIZE, 4)
    out = layer(ids("<A> x"), token_embeddings=table)
    torch.testing.assert_close(out[0, 1], 2 * (table.weight[9] + table.weight[5]))
    assert list(layer.parameters()) == []


def test_a_frozen_table_still_trains_the_segments():
    layer = make()
    layer.token_embeddings.requires_grad_(False)
    layer(ids("x [SEP] y")).sum().backward()
    assert layer.segment_embeddings.weight.grad[:3, 0].tolist() == [2, 1, 0]


@pytest.mark.parametrize("shape", [(0, 5), (2, 0), (0, 0)])
def test_empty_batches_and_rows_work(shape):
    empty = torch.zeros(shape, dtype=torch.long)
    assert make()(empty).shape == (*shape, 4)
    assert make()(empty, tag_spans=torch.zeros(shape[0], 0, 3, dtype=torch.long)).shape == (*shape, 4)


@pytest.mark.parametrize("dtype", [torch.uint8, torch.int16, torch.int32])
def test_narrow_integers_are_read_like_int64(dtype):
    layer, input_ids, spans = make(), ids("<A> x [SEP] y pad"), torch.tensor([[[1, 2, 7]]])
    assert torch.equal(layer(input_ids.to(dtype)), layer(input_ids))
    assert torch.equal(layer(input_ids, tag_spans=spans.to(dtype)), layer(input_ids, tag_spans=spans))


def test_autocast_leaves_the_output_exact_and_bf16_weights_give_bf16():
    layer, input_ids = make(), ids("<A> x [SEP] y pad")
    with torch.autocast("cpu", dtype=torch.bfloat16):
        under_autocast = layer(input_ids)
    assert torch.equal(under_autocast, layer(input_ids))
    torch.testing.assert_close(layer.bfloat16()(input_ids), under_autocast.bfloat16(), atol=0.05, rtol=0.02)


def test_runs_on_another_device():
    layer, input_ids = make(vocab_size=90, tag_ids=[(5 + 2 * i, 6 + 2 * i) for i in range(40)]), ids("<A> x").to("meta")
    spans = torch.zeros(1, 2, 3, dtype=torch.long, device="meta")
    for inputs in ({}, {"attention_mask": input_ids, "segment_ids": input_ids, "tag_spans": spans}):
        out = layer.to("meta")(input_ids, **inputs)
        assert (out.device.type, out.shape) == ("meta", (1, 2, 4))


def test_compiles_as_one_graph():
    layer, input_ids = make(scale=2), ids("<A> x [SEP] y pad", "</B> <B> x </B> y")
    compiled = torch.compile(layer, fullgraph=True, backend="aot_eager")
    assert_same_values_and_gradients(layer, compiled(input_ids), layer(input_ids))
    inputs = {"segment_ids": input_ids, "tag_spans": torch.tensor([[[1, 3, 7]], [[-1, -1, -1]]])}
    with torch.autocast("cpu", dtype=torch.bfloat16):
        found = compiled(input_ids, input_ids != 0, **inputs)
    torch.testing.assert_close(found, layer(input_ids, **inputs))


def test_exports_for_any_batch_size_and_length():
    layer, free = make(), torch.export.Dim.DYNAMIC
    program = torch.export.export(layer, (ids("x y x", "y x y"),), dynamic_shapes=({0: free, 1: free},))
    other = ids(*["</A> <A> x [SEP] <B> y </A> x pad"] * 3)
    torch.testing.assert_close(program.module()(other), layer(other))


def test_a_pickled_copy_gives_the_same_output():
    layer, input_ids = make(), ids("<A> x [SEP] y")
    assert torch.equal(pickle.loads(pickle.dumps(layer))(input_ids), layer(input_ids))


@pytest.mark.parametrize(
    ("inputs", "error", "message"),
    [
        ({"input_ids": torch.tensor([[9, 9], [9, 11]])}, ValueError, "Row 1 has the id 11 at position 1.*11 rows"),
        ({"input_ids": torch.tensor([[-100, 9]])}, ValueError, "Row 0 has the id -100"),
        ({"input_ids": torch.tensor([[9.0]])}, TypeError, "integer tensor, got torch.float32"),
        ({"input_ids": [[9]]}, TypeError, 'got list.*return_tensors="pt"'),
        ({"input_ids": torch.tensor([9])}, ValueError, r"shape \[batch, length\], got \[1\]"),
        ({"attention_mask": torch.ones(1, 3)}, ValueError, "one mask value per token"),
        ({"segment_ids": torch.tensor([[0]])}, ValueError, r"segment_ids must have shape \[1, 2\]"),
        ({"segment_ids": torch.tensor([[0, -1]])}, ValueError, "Row 0 has the segment id -1 at position 1"),
        ({"tag_spans": torch.tensor([[[0, 1]]])}, ValueError, r"shape \[1, spans, 3\]"),
        ({"tag_spans": torch.tensor([[[0, 3, 5]]])}, ValueError, r"Row 0 has the tag span \[0, 3, 5\], but 2 tokens"),
        ({"tag_spans": torch.tensor([[[2, 1, 5]]])}, ValueError, "start <= end"),
        ({"tag_spans": torch.tensor([[[0, 1, 6]]])}, ValueError, "6 is not the id of an opening tag"),
        ({"input_ids": ids("pad x"), "tag_spans": torch.tensor([[[0, 1, 5]]])}, ValueError, "Row 0.*over padding"),
        ({"token_embeddings": nn.Embedding(SIZE, 3)}, ValueError, "3 wide, but embedding_dim is 4"),
        ({"token_embeddings": nn.Embedding(8, 4)}, ValueError, "tag id 8 is outside"),
    ],
)
def test_bad_input_is_named(inputs, error, message):
    with pytest.raises(error, match=message):
        make()(**{"input_ids": ids("x y")} | inputs)


@pytest.mark.parametrize(
    ("options", "error", "message"),
    [
        ({"embedding_dim": 0}, ValueError, "embedding_dim=0 .* at least 1"),
        ({"max_segments": -1}, ValueError, "max_segments=-1 .* at least 0"),
        ({"vocab_size": 1.5}, TypeError, "vocab_size=1.5 is not an integer"),
        ({"scale": float("nan")}, ValueError, "scale must be a finite number"),
        ({"sep_token_id": 11}, ValueError, "sep_token_id=11 .* from 0 to 10"),
        ({"tag_ids": [5, 6]}, TypeError, r"\(opener, closer\) pairs"),
        ({"tag_ids": {"AB": (5, 6)}}, TypeError, r"tag_ids\.values\(\)"),
        ({"tag_ids": [(5, 11)]}, ValueError, "tag_ids=11 .* from 0 to 10"),
        ({"tag_ids": [(5, 6), (7, 6)]}, ValueError, "id 6 is used twice"),
        ({"tag_ids": [(3, 6)]}, ValueError, "id 3 is used twice"),
    ],
)
def test_bad_settings_are_named(options, error, message):
    with pytest.raises(error, match=message):
        make(**options)


def test_a_layer_without_a_table_asks_for_one():
    with pytest.raises(ValueError, match="Pass token_embeddings="):
        make(vocab_size=None)(ids("x"))


def test_off_the_cpu_values_are_read_on_ever_fewer_calls(monkeypatch):
    reads, read = [], torch.Tensor.__bool__
    monkeypatch.setattr(torch.Tensor, "is_cpu", False)
    monkeypatch.setattr(torch.Tensor, "__bool__", lambda tensor: reads.append(call) or read(tensor))
    layer, columns = make(), {"segment_ids": torch.tensor([[0, 1]]), "tag_spans": torch.tensor([[[0, 1, 5]]])}
    for call in range(1, 11):  # noqa: B007
        layer(ids("x y"), **columns)
    assert set(reads) == {1, 2, 4, 8}
    with pytest.raises(RuntimeError, match="segment id is negative"):
        layer(ids("x y"), segment_ids=torch.tensor([[0, -1]]))
