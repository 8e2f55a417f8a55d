import pytest
import torch

from hf_tokembed import SpanPooler

every_mode = pytest.mark.parametrize("mode", ["attention", "mean", "max", "first"])

# Nested, overlapping, empty and padded, with the third column of tag_spans.
SPANS = torch.tensor([[[0, 6, 9], [1, 4, 9], [3, 5, 7], [6, 6, 7]], [[-1, -1, -1], [5, 6, 9], [2, 2, 9], [0, 2, 7]]])


@pytest.fixture
def hidden():
    torch.manual_seed(0)
    return torch.randn(2, 6, 4, dtype=torch.float64, requires_grad=True)


def trained(mode):
    pooler = SpanPooler(4, mode).double()
    for parameter in pooler.parameters():
        torch.nn.init.normal_(parameter)
    return pooler


def pool_one(pooler, tokens):
    if not len(tokens):
        return tokens.sum(0)
    if pooler.mode == "attention":
        return (tokens @ pooler.query).softmax(0) @ tokens
    return {"mean": tokens.mean(0), "max": tokens.amax(0), "first": tokens[0]}[pooler.mode]


@every_mode
def test_values_and_gradients_equal_pooling_each_span_alone(mode, hidden):
    pooler = trained(mode)
    expected = torch.stack([pool_one(pooler, hidden[b, s:e]) for b in range(2) for s, e, _ in SPANS[b]]).view(2, 4, 4)
    result = pooler(hidden, SPANS)
    leaves, upstream = [hidden, *pooler.parameters()], torch.randn_like(expected)
    torch.testing.assert_close(result, expected)
    torch.testing.assert_close(pooler(hidden, SPANS[..., :2].int()), expected)
    torch.testing.assert_close(*(torch.autograd.grad(out, leaves, upstream) for out in (result, expected)))


def test_attention_is_the_default_and_starts_equal_to_the_mean(hidden):
    assert SpanPooler(4).mode == "attention"
    torch.testing.assert_close(SpanPooler(4)(hidden, SPANS), SpanPooler(4, "mean")(hidden, SPANS))


@every_mode
def test_tokens_outside_every_span_have_no_effect(mode, hidden):
    pooler = trained(mode)
    spoiled = hidden.clone()
    spoiled[1, 3] = torch.nan
    result = pooler(spoiled, SPANS)
    torch.testing.assert_close(result, pooler(hidden, SPANS))
    assert all(g.isfinite().all() for g in torch.autograd.grad(result.sum(), [hidden, *pooler.parameters()]))


@every_mode
@pytest.mark.parametrize(("batch", "length", "spans"), [(0, 5, 2), (2, 0, 2), (2, 5, 0)])
def test_empty_input_gives_zeros(mode, batch, length, spans):
    result = SpanPooler(4, mode)(torch.ones(batch, length, 4), torch.zeros(batch, spans, 2, dtype=torch.long))
    assert torch.equal(result, torch.zeros(batch, spans, 4))


@every_mode
def test_a_long_span_keeps_its_value_in_bfloat16_and_under_autocast(mode):
    ones = torch.ones(1, 1024, 4, dtype=torch.bfloat16)
    with torch.autocast("cpu", torch.bfloat16):
        result = SpanPooler(4, mode)(ones, torch.tensor([[[0, 1024]]]))
    torch.testing.assert_close(result, ones[:, :1])


@every_mode
def test_memory_does_not_grow_with_spans_times_length(mode):
    starts = torch.arange(200_000)  # A mask of spans x length would take 40 GB.
    result = SpanPooler(1, mode)(starts.float().view(1, -1, 1), torch.stack([starts, starts + 1], -1)[None])
    assert torch.equal(result.flatten(), starts.float())


def test_an_exported_pooler_takes_other_spans_and_still_checks_them(hidden):
    pooler = trained("attention")
    exported = torch.export.export(pooler, (hidden, SPANS)).module()
    torch.testing.assert_close(exported(hidden, SPANS // 2), pooler(hidden, SPANS // 2))
    with pytest.raises(RuntimeError, match="outside its sequence"):
        exported(hidden, SPANS + 1)


@pytest.mark.parametrize("span", [(2, 7), (7, 7), (3, 2), (-1, 2), (-2, -2)])
def test_a_span_outside_the_sequence_is_named(span, hidden):
    spans = SPANS.clone()
    spans[1, 2, :2] = torch.tensor(span)
    with pytest.raises(ValueError, match=rf"Span 2 of row 1 is \({span[0]}, {span[1]}\).* 6 tokens"):
        SpanPooler(4)(hidden, spans)


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda h: SpanPooler(4, "sum"), ValueError, "'sum'.*'attention'"),
        (lambda h: SpanPooler(0), ValueError, "at least 1"),
        (lambda h: SpanPooler(5)(h, SPANS), ValueError, r"\[batch, length, 5\], got \[2, 6, 4\]"),
        (lambda h: SpanPooler(4)(h, SPANS[:1]), ValueError, r"\[2, spans, 2 or 3\]"),
        (lambda h: SpanPooler(4)(h, SPANS.float()), TypeError, "integer tensor"),
        (lambda h: SpanPooler(4)(h, SPANS.tolist()), TypeError, "got list"),
        (lambda h: SpanPooler(4)(h.long(), SPANS), TypeError, "floating-point"),
    ],
)
def test_bad_input_names_the_cause(call, error, message, hidden):
    with pytest.raises(error, match=message):
        call(hidden)
