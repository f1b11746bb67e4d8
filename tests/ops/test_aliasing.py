"""In-place ops on tensors that share memory."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import zgrad
from helpers import leaf
from zgrad.autograd import gradcheck, gradgradcheck
from zgrad.backends.profiler import profile

VIEWS = [
    lambda x: x,
    lambda x: x[1:] if x.ndim and len(x) > 1 else x,
    lambda x: x[..., ::2] if x.ndim else x,
    lambda x: x[-1] if x.ndim else x,
    lambda x: x.transpose(0, -1),
    lambda x: x.unsqueeze(0),
    lambda x: x.chunk(2, -1)[-1] if x.ndim else x,
    lambda x: x.view(-1) if x.is_contiguous() else x,
]
WRITES = [
    lambda view, w: view.mul_(w),
    lambda view, w: view.add_(view.clone() * w),
    lambda view, w: view.mul_(view),
    lambda view, w: view.sin_(),
    lambda view, w: view.zero_(),
    lambda view, w: view.copy_(w),
    lambda view, w: view.__setitem__(view > 0, w),
]
view_chains = st.lists(st.sampled_from(VIEWS), max_size=3)


def through(chain, x):
    for view in chain:
        x = view(x)
    return x


@given(
    writes=st.lists(st.tuples(view_chains, st.sampled_from(WRITES)), min_size=1, max_size=3),
    watched=view_chains,
    layout=st.sampled_from(
        [lambda x: x * 1, lambda x: x.t() * 1, lambda x: x.new_ones(3, 4)[:, 1:].detach()]
    ),
)
def test_any_writes_through_any_views_have_right_gradients(writes, watched, layout):
    def program(x, w):
        base = layout(x)
        earlier = through(watched, base)
        expanded = earlier.expand(2, *earlier.shape)
        for chain, write in writes:
            write(through(chain, base), w)
        return base * 1, earlier * w, expanded * 1

    zgrad.manual_seed(0)
    inputs = [zgrad.randn(shape, dtype=zgrad.float64, requires_grad=True) for shape in [(2, 3), ()]]
    assert gradcheck(program, inputs, fast_mode=True)
    assert gradgradcheck(program, inputs, fast_mode=True)


def test_augmented_assignment_keeps_the_tensor_and_its_retained_grad():
    x = leaf([1, 2, 3])
    y = same = x * 1
    y.retain_grad()
    y *= 2
    y[0] += x[1]
    y[[1, 2]] **= 2
    y.sum().backward()
    assert y is same
    assert (y.tolist(), y.grad.tolist(), x.grad.tolist()) == ([4, 16, 36], [1, 1, 1], [2, 17, 24])


def test_an_operand_that_overlaps_the_target_is_read_first():
    x = zgrad.arange(100_000.0)
    x[1:] += x[:-1]
    assert x[1:].tolist() == list(range(1, 199_999, 2))
    square = zgrad.arange(900.0).view(30, 30)
    expected = square.t().tolist()
    assert square.copy_(square.t()).tolist() == expected


def test_an_operand_that_no_gradient_needs_may_change():
    x = leaf([1, 2])
    hidden = x * 1
    y = hidden * zgrad.tensor([3.0, 4.0]) + hidden @ zgrad.eye(2)
    hidden.zero_()
    y.sum().backward()
    assert x.grad.tolist() == [4, 5]


def made_without_grad(x):
    with zgrad.no_grad():
        return x[:1]


def read_only():
    array = np.ones(2, np.float32)
    array.flags.writeable = False
    return zgrad.from_numpy(array)


@pytest.mark.parametrize(
    ("target", "message"),
    [
        (lambda: leaf([1, 1]), "leaf"),
        (lambda: leaf([1, 1])[:1], "leaf"),
        (lambda: made_without_grad(leaf([1, 1]) * 1), "no_grad"),
        (lambda: zgrad.ones(1).expand(2), "share memory"),
        (read_only, "read-only"),
    ],
)
@pytest.mark.parametrize(
    "write",
    [
        lambda x: x.add_(1),
        lambda x: x.exp_(),
        lambda x: x.zero_(),
        lambda x: x.__setitem__([0], 5.0),
    ],
)
def test_a_refused_write_changes_nothing(target, message, write):
    tensor = target()
    with pytest.raises(RuntimeError, match=message):
        write(tensor)
    assert (tensor == 1).all()


ROWS, CELLS = zgrad.tensor([2, 0]), zgrad.tensor([[2, 0], [1, 1]])
INDEXED_WRITES = {
    "index_add": lambda new: (0, ROWS, new),
    "index_copy": lambda new: (0, ROWS, new),
    "index_put": lambda new: ((ROWS,), new, True),
    "scatter": lambda new: (0, CELLS, new),
    "scatter_add": lambda new: (0, CELLS, new),
}


@pytest.mark.parametrize("name", INDEXED_WRITES)
def test_an_indexed_write_to_a_view_is_its_op_in_place(name):
    def written(x, new):
        base = x * 2
        view = base[:, 1:]
        assert getattr(view, f"{name}_")(*INDEXED_WRITES[name](new)) is view
        return base

    x, new = (zgrad.randn(n, n, dtype=zgrad.float64, requires_grad=True) for n in (3, 2))
    expected = getattr(x[:, 1:] * 2, name)(*INDEXED_WRITES[name](new))
    assert written(x, new).equal(zgrad.cat([x[:, :1] * 2, expected], 1))
    assert gradcheck(written, (x, new))


@pytest.mark.parametrize("name", INDEXED_WRITES)
def test_an_indexed_write_does_not_copy_its_target(name):
    target, new = zgrad.zeros(100, 2), zgrad.ones(2, 2)
    with profile() as ran:
        getattr(target, f"{name}_")(*INDEXED_WRITES[name](new))
    assert [row.op for row in ran.rows] == ["put"]
    assert target.sum() == 4


@pytest.mark.parametrize("name", ["index_add", "index_add_"])
def test_index_add_refuses_an_alpha_that_is_no_number(name):
    with pytest.raises(TypeError):
        getattr(zgrad.ones(3, 2), name)(0, ROWS, zgrad.ones(2, 2), alpha=None)
