import math

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from hf_tokembed import flat_offsets, softmax_pools, sparse_softmax

pytestmark = pytest.mark.filterwarnings("ignore:Sparse CSR tensor support is in beta")

INF = math.inf
SQUARE = [[0, 0, 2], [0, 2, 1]]
CUBE = [[0, 1, 1], [1, 0, 2], [3, 2, 2]]


def coo(indices, values, sizes):
    return torch.sparse_coo_tensor(indices, values, sizes, check_invariants=True)


def dense_masked_softmax(x, dim):
    x = x.coalesce()
    stored = coo(x.indices(), torch.ones_like(x.values()), x.shape).to_dense().bool()
    return x.to_dense().masked_fill(~stored, -INF).softmax(dim).nan_to_num(0)


@st.composite
def coo_parts(draw):
    """Indices (unsorted, with duplicates), values, sizes and a dim."""
    sparse = draw(st.lists(st.sampled_from([1, 2, 3, 11]), min_size=1, max_size=3))
    dense = draw(st.lists(st.integers(1, 3), max_size=2))
    entries = draw(st.integers(1, 25))
    random = torch.Generator().manual_seed(draw(st.integers(0, 999)))
    indices = torch.stack([torch.randint(size, (entries,), generator=random) for size in sparse])
    values = draw(st.sampled_from([3, 50])) * torch.randn(entries, *dense, dtype=torch.float64, generator=random)
    sizes = sparse + dense
    return indices, values, sizes, draw(st.integers(-len(sizes), len(sizes) - 1))


def batched_csr(values):
    """Two 3 x 4 matrices of four entries, each with an empty row."""
    rows = torch.tensor([[0, 3, 3, 4], [0, 0, 2, 4]], dtype=torch.int32)
    columns = torch.tensor([[0, 1, 3, 2], [1, 2, 0, 3]], dtype=torch.int32)
    return torch.sparse_csr_tensor(rows, columns, values, (2, 3, 4), check_invariants=True)


@pytest.mark.parametrize("dim", [1, -1])
def test_worked_values_and_gradient(dim):
    values = torch.tensor([0, math.log(3), 5], requires_grad=True)
    result = sparse_softmax(coo(SQUARE, values, (3, 3)), dim)
    result.values().backward(torch.tensor([1.0, 0, 1]))
    assert result.indices().tolist() == SQUARE
    assert result.values().tolist() == pytest.approx([0.25, 0.75, 1])
    assert values.grad.tolist() == pytest.approx([0.1875, -0.1875, 0])


def test_worked_pools_and_offsets():
    assert softmax_pools(SQUARE, (3, 3), 1) == softmax_pools(SQUARE, (3, 3), -1) == {0: [0, 1], 2: [2]}
    assert flat_offsets(SQUARE, (3, 3), 1).tolist() == flat_offsets(SQUARE, (3, 3), -1).tolist() == [0, 0, 6]
    assert flat_offsets(SQUARE, (3, 3)).tolist() == [0, 2, 7]
    assert softmax_pools(torch.tensor(CUBE), (2, 3, 4), 1) == {3: [0], 6: [1, 2]}
    assert flat_offsets(torch.tensor(CUBE, dtype=torch.int32), (2, 3, 4), 1).tolist() == [3, 14, 14]


@settings(max_examples=200, deadline=None, derandomize=True)
@given(coo_parts())
def test_values_and_gradients_equal_torch_and_a_dense_masked_softmax(parts):
    indices, values, sizes, dim = parts
    upstream = torch.arange(math.prod(sizes), dtype=torch.float64).sin().view(sizes)

    def outcome(softmax):
        leaf = values.clone().requires_grad_()
        result = softmax(coo(indices, leaf, sizes)).to_dense()
        return result, *torch.autograd.grad(result, leaf, upstream)

    ours = outcome(lambda x: sparse_softmax(x, dim))
    torch.testing.assert_close(ours, outcome(lambda x: dense_masked_softmax(x, dim)))
    torch.testing.assert_close(ours, outcome(lambda x: torch.sparse.softmax(x.coalesce(), dim % len(sizes))))
    x = coo(indices, values, sizes)
    assert torch.equal(sparse_softmax(x, dim).indices(), x.coalesce().indices())


@pytest.mark.parametrize("dim", [0, 1, 2, 3])
def test_gradcheck_on_hybrid_coo(dim):
    values = torch.arange(6, dtype=torch.float64).sin().view(3, 2).requires_grad_()
    assert torch.autograd.gradcheck(lambda v: sparse_softmax(coo(CUBE, v, (2, 3, 4, 2)), dim).values(), values)


def test_gradcheck_on_batched_csr():
    values = torch.arange(8, dtype=torch.float64).sin().view(2, 4).requires_grad_()
    assert torch.autograd.gradcheck(lambda v: sparse_softmax(batched_csr(v), -1).values(), values)


@pytest.mark.parametrize("layout", [torch.sparse_coo, torch.sparse_csr])
@pytest.mark.parametrize("dense_gradient", [True, False])
def test_a_gradient_may_be_dense_or_have_another_pattern(layout, dense_gradient):
    dense = torch.tensor([[1.0, 0, 2], [0, 3, 4]], requires_grad=True)
    upstream = torch.tensor([[5.0, 6, 0], [0, 0, 7]])
    (expected,) = torch.autograd.grad(dense.masked_fill(dense == 0, -INF).softmax(1), dense, upstream)
    result = sparse_softmax(dense.to_sparse(layout=layout), 1)
    result.backward(upstream if dense_gradient else upstream.to_sparse(layout=layout))
    torch.testing.assert_close(dense.grad, expected)


def test_the_gradient_of_a_huge_csr_tensor_is_never_made_dense():
    rows, columns = torch.tensor([0, 2]), torch.tensor([0, 2**40])
    x = torch.sparse_csr_tensor(rows, columns, torch.zeros(2), (1, 2**41), check_invariants=True).requires_grad_()
    (gradient,) = torch.autograd.grad(sparse_softmax(x, 1).values()[0], x)
    assert gradient.values().tolist() == [0.25, -0.25]


def test_csr_keeps_its_layout_and_equals_the_dense_softmax():
    x = batched_csr(torch.arange(1.0, 9).sin().view(2, 4))
    result = sparse_softmax(x, 2)
    expected = dense_masked_softmax(x.to_dense().to_sparse_coo(), 2)
    assert result.layout == torch.sparse_csr
    assert torch.equal(result.col_indices(), x.col_indices())
    torch.testing.assert_close(result.to_dense(), expected)
    torch.testing.assert_close(sparse_softmax(x.to_dense()[1].to_sparse_csr(), 1).to_dense(), expected[1])


def test_a_pool_of_minus_infinity_gives_zeros_and_zero_gradients():
    values = torch.tensor([[-INF, -INF], [-INF, 0], [1e30, 1e30]], requires_grad=True)
    for dim, expected in [(1, [[0, 0], [0, 1], [1, 1]]), (2, [[0, 0], [0, 1], [0.5, 0.5]])]:
        result = sparse_softmax(coo(SQUARE, values, (3, 3, 2)), dim).values()
        assert result.tolist() == expected
        assert not torch.autograd.grad(result.sum(), values)[0].any()


def test_nan_stays_within_its_pool():
    result = sparse_softmax(coo(SQUARE, [math.nan, 0, 5], (3, 3)), 1).values()
    assert result.isnan().tolist() == [True, True, False]


@pytest.mark.parametrize("dtype", [torch.float64, torch.float32, torch.float16, torch.bfloat16])
def test_a_large_pool_sums_to_one_in_every_dtype(dtype):
    result = sparse_softmax(coo(torch.arange(4096)[None], torch.ones(4096, dtype=dtype), (4096,)), 0)
    assert result.dtype == dtype
    assert result.values().double().sum().item() == pytest.approx(1, abs=1e-4)


@pytest.mark.parametrize(("dim", "expected"), [(0, [0.5, 1, 0.5]), (1, [0.5, 0.5, 1])])
def test_a_huge_shape_is_never_made_dense(dim, expected):
    last = 2**31 - 1
    x = coo([[0, 0, last], [0, last, 0]], [1.0, 1, 1], (2**31, 2**31))
    assert sparse_softmax(x, dim).values().tolist() == expected


@pytest.mark.parametrize("sizes", [(3, 4), (0, 4), (3, 0)])
def test_empty_tensors_work(sizes):
    for x, dim in [(torch.zeros(sizes).to_sparse_coo(), 0), (torch.zeros(sizes).to_sparse_csr(), 1)]:
        assert torch.equal(sparse_softmax(x, dim).to_dense(), torch.zeros(sizes))
    assert softmax_pools([[], []], sizes, 1) == {}
    assert flat_offsets([[], []], sizes).tolist() == []


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda: sparse_softmax(torch.eye(2), 1), TypeError, "torch.strided.*to_sparse_coo"),
        (lambda: sparse_softmax([[1.0]], 1), TypeError, "got list"),
        (lambda: sparse_softmax(torch.eye(2).long().to_sparse(), 1), TypeError, "torch.int64"),
        (lambda: sparse_softmax(torch.eye(2).to_sparse(), 2), ValueError, "dim 2 is out of range.*-2 to 1"),
        (lambda: sparse_softmax(torch.eye(2).to_sparse_csr(), 0), ValueError, "last dim.*to_sparse_coo"),
        (lambda: softmax_pools(SQUARE, (3, 3), -3), ValueError, "dim -3 is out of range"),
        (lambda: softmax_pools(SQUARE, (2**32, 2**32), 1), ValueError, "overflows 64 bits"),
        (lambda: flat_offsets([[], [], []], (0, 2**40, 2**40)), ValueError, "overflows 64 bits"),
        (lambda: flat_offsets(SQUARE, (3, 2)), ValueError, r"Entry 1, at \(0, 2\)"),
        (lambda: flat_offsets([[-1]], (3,)), ValueError, r"Entry 0, at \(-1,\)"),
        (lambda: flat_offsets(SQUARE, (3, -3)), ValueError, "-3 is out of range"),
        (lambda: flat_offsets(SQUARE, (3, 3, 3)), ValueError, r"shape \[3, entries\]"),
        (lambda: flat_offsets([[0.5]], (3,)), TypeError, "integers"),
    ],
)
def test_bad_input_names_the_cause(call, error, message):
    with pytest.raises(error, match=message):
        call()
