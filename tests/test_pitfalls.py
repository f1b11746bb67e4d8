"""Faults that other frameworks shipped, each with the small case that shows it."""

import functools
import gc
import math
import os
import signal
import sys
import textwrap

import pytest

import zgrad
from helpers import assert_close, leaf, run_python
from zgrad import nn, optim
from zgrad.backends.simd.cpu_limits import usable_cpus
from zgrad.nn import functional as F
from zgrad.utils.checkpoint import checkpoint

each_backend = pytest.mark.parametrize(
    "dtype", [zgrad.float32, zgrad.float64], ids=["simd", "reference"]
)


def step_with(optimizer):
    def write(w):
        w.grad = zgrad.ones(1)
        optimizer([w], lr=0.1).step()

    return write


@pytest.mark.parametrize(
    "write",
    [
        zgrad.no_grad()(lambda w: w.add_(1)),
        zgrad.no_grad()(lambda w: w.__setitem__([0], 4.0)),
        lambda w: w.detach().add_(1),
        lambda w: w.data.add_(1),
        lambda w: w.data[0:1].zero_(),
        lambda w: setattr(w, "data", zgrad.ones(1)),
        nn.init.normal_,
        step_with(optim.AdamW),
        step_with(optim.SGD),
    ],
)
def test_a_write_to_a_saved_tensor_makes_backward_raise(write):
    w = leaf([3.0])
    y = (w * w).sum()
    write(w)
    with pytest.raises(RuntimeError, match=r"mul: .* modified by an inplace operation"):
        y.backward()


def test_editing_a_view_is_differentiable():
    x = leaf([1, 2, 3])
    y = x * 1
    y[1:].mul_(2)
    y.sum().backward()
    assert x.grad.tolist() == [1, 2, 2]


@pytest.mark.parametrize("threads", [1, 2, 4])
def test_repeated_indices_all_send_gradient_back(threads):
    zgrad.set_num_threads(threads)
    x = leaf([1, 2, 3])
    x[[0, 0, 2]].sum().backward()
    assert x.grad.tolist() == [2, 0, 1]

    table = zgrad.zeros(3, 10_000, requires_grad=True)
    F.embedding(zgrad.tensor([0, 0, 2]), table).sum().backward()
    assert (table.grad == zgrad.tensor([[2], [0], [1]])).all()


def test_a_broadcast_gradient_is_summed_to_shape():
    a, b = leaf([[1], [2]]), leaf([[1, 2, 3]])
    (a * b).sum().backward()
    assert (a.grad.tolist(), b.grad.tolist()) == ([[6], [6]], [[3, 3, 3]])


def test_ties_in_max_share_the_gradient():
    x, y = leaf([5, 5, 1]), leaf(2.0)
    x.max().backward()
    zgrad.stack([y, y]).max().backward()
    assert (x.grad.tolist(), y.grad.item()) == ([0.5, 0.5, 0], 1)


@pytest.mark.parametrize(
    ("function", "slope"),
    [(zgrad.relu, 0), (lambda x: x.maximum(zgrad.zeros(())), 0.5), (lambda x: x.clamp(min=0), 1)],
)
def test_kinks_at_zero(function, slope):
    x = leaf(0.0)
    function(x).backward()
    assert x.grad.item() == slope


@pytest.mark.parametrize("as_exponent", [float, zgrad.tensor])
@pytest.mark.parametrize(("power", "expected"), [(0.0, [0, 0]), (1.5, [0, 1.5])])
def test_powers_of_zero_have_finite_gradients(as_exponent, power, expected):
    x = leaf([0, 1])
    (x ** as_exponent(power)).sum().backward()
    assert x.grad.tolist() == expected


@each_backend
@pytest.mark.parametrize("step", [1, 2], ids=["contiguous", "strided"])
def test_the_fused_norm_has_a_backward(isa, dtype, step):
    x = leaf([3] * step + [4] * step, dtype)
    F.rms_norm(x[::step], (2,), eps=0)[0].backward()
    assert_close(x.grad[::step], [0.181019, -0.135765], 1e-6)


@each_backend
def test_tanh_gelu_has_a_finite_gradient_far_out(isa, dtype):
    x = leaf([-20, 0, 20], dtype)
    F.gelu(x, approximate="tanh").sum().backward()
    assert x.grad.tolist() == [0, 0.5, 1]


@each_backend
@pytest.mark.parametrize("masked", [False, -math.inf])
@pytest.mark.parametrize("create_graph", [False, True])
def test_a_fully_masked_query_gives_zeros(isa, dtype, masked, create_graph):
    q, k, v = (leaf(x, dtype) for x in ([[1]], [[1], [2]], [[1], [3]]))
    out = F.scaled_dot_product_attention(q, k, v, zgrad.full((1, 2), masked))
    grads = zgrad.autograd.grad(out.sum(), (q, k, v), create_graph=create_graph)
    assert out.tolist() == [[0]]
    assert [grad.tolist() for grad in grads] == [[[0]], [[0], [0]], [[0], [0]]]


@each_backend
@pytest.mark.parametrize("smoothing", [0.0, 0.1])
def test_all_labels_ignored(isa, dtype, smoothing):
    """test_training.py has the trainer's half: it skips such a batch, and counts it."""
    logits = leaf([[1, 2, 3]], dtype)
    loss = F.cross_entropy(logits, zgrad.tensor([-100]), label_smoothing=smoothing)
    loss.backward()
    assert math.isnan(loss.item())
    assert logits.grad.tolist() == [[0, 0, 0]]


@pytest.mark.heavy
@pytest.mark.parametrize("run_backward", [False, True])
def test_a_deep_graph_is_walked_and_freed(run_backward):
    y = x = leaf(0.0)
    for _ in range(200_000):
        y = y + 1
    assert y.item() == 200_000
    if run_backward:
        y.backward()
        assert x.grad.item() == 1
    del y
    gc.collect()


@each_backend
@pytest.mark.parametrize("fused", [None, False])
@pytest.mark.parametrize(
    ("grad", "weight_decay", "expected"),
    [(0.5, 0.1, 0.89), (1e-8, 0, 0.95)],
    ids=["bias correction", "epsilon"],
)
def test_adamw_first_step(isa, dtype, fused, grad, weight_decay, expected):
    p = leaf([1], dtype)
    p.grad = zgrad.tensor([grad], dtype=dtype)
    optim.AdamW([p], lr=0.1, weight_decay=weight_decay, fused=fused).step()
    assert_close(p, [expected], 1e-6)


def test_a_tied_weight_is_stepped_and_clipped_once():
    w = leaf([1])
    w.grad = zgrad.ones(1)
    assert nn.utils.clip_grad_norm_([w, w], 10).item() == 1
    optimizer = optim.SGD([w, w], lr=0.1, momentum=0.9)
    optimizer.step()
    assert_close(w, [0.9])
    assert len(optimizer.state_dict()["state"]) == 1


def test_a_transposed_tensor_is_saved_in_order(tmp_path):
    zgrad.save(zgrad.tensor([[1, 2, 3], [4, 5, 6]]).T, tmp_path / "x")
    assert zgrad.load(tmp_path / "x").tolist() == [[1, 4], [2, 5], [3, 6]]


@pytest.mark.heavy
@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_a_forked_child_can_use_the_pool():
    def works():
        return bool((zgrad.ones(512, 512) @ zgrad.ones(512, 512) == 512).all())

    zgrad.set_num_threads(2)
    assert works()
    child = os.fork()
    if not child:
        try:
            signal.alarm(120)
            os._exit(0 if works() else 1)
        finally:
            os._exit(1)
    assert os.waitpid(child, 0)[1] == 0
    assert works()


@pytest.mark.parametrize(
    ("files", "cpus", "expected"),
    [
        ({"cpu.max": "200000 100000"}, 64, 2),
        ({"cpu.max": "50000 100000"}, 64, 1),
        ({"cpu.max": "max 100000"}, 64, 64),
        ({"cpu.max": "800000 100000"}, 1, 1),
        ({"pod/cpu.max": "300000 100000", "pod/job/cpu.max": "max 100000"}, 64, 3),
        ({"cpu/job/cpu.cfs_quota_us": "400000", "cpu/job/cpu.cfs_period_us": "100000"}, 64, 4),
        ({"cpu/cpu.cfs_quota_us": "-1", "cpu/cpu.cfs_period_us": "100000"}, 64, 64),
    ],
)
def test_the_pool_is_sized_to_the_quota(tmp_path, monkeypatch, files, cpus, expected):
    tree = {f"sys/fs/cgroup/{name}": text for name, text in files.items()}
    for name, text in {**tree, "proc/self/cgroup": "3:cpu:/job\n0::/pod/job"}.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(f"{text}\n")
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: set(range(cpus)), raising=False)
    assert usable_cpus(tmp_path) == expected


@pytest.mark.skipif(sys.platform != "linux", reason="needs an affinity mask")
def test_the_pool_is_sized_to_the_affinity_mask():
    pin = "import os; os.sched_setaffinity(0, {min(os.sched_getaffinity(0))})"
    done = run_python(
        "-c", f"{pin}; import zgrad; print(zgrad.get_num_threads())", ZGRAD_NUM_THREADS=""
    )
    assert done.stdout == "1\n"


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
def test_only_the_pools_threads_work_and_they_sleep_when_idle():
    script = """
        import pathlib, time, zgrad

        def ticks():
            stats = {p.name: (p / "stat").read_text().rpartition(")")[2].split()
                     for p in pathlib.Path("/proc/self/task").iterdir()}
            return {name: int(fields[11]) + int(fields[12]) for name, fields in stats.items()}

        def busy_threads(action):
            before = ticks()
            action()
            return sum(spent > before.get(name, 0) + 2 for name, spent in ticks().items())

        def work():
            x, end = zgrad.ones(256, 256), time.process_time() + 1
            while time.process_time() < end:
                zgrad.nn.functional.gelu(x @ x)

        time.sleep(0.5)  # OpenBLAS's threads spin for a while after they start
        print(busy_threads(work), busy_threads(lambda: time.sleep(0.5)))
    """
    done = run_python(
        "-c", textwrap.dedent(script), ZGRAD_NUM_THREADS="2", OPENBLAS_NUM_THREADS="4"
    )
    working, idle = map(int, done.stdout.split())
    assert 1 <= working <= 2
    assert idle == 0


@pytest.mark.always
def test_a_checkpoint_keeps_its_dropout_mask_and_the_next_draw():
    def run(call):
        zgrad.manual_seed(0)
        x = zgrad.ones(64, requires_grad=True)
        y = call(x)
        y.sum().backward()
        assert x.grad.tolist() == y.tolist()
        return zgrad.rand(4).tolist()

    def scaled_by_mask(x):  # dropout alone saves no tensor, and so would not run again
        return x * F.dropout(zgrad.ones(64), 0.5)

    for dropout in (nn.Dropout(0.5), scaled_by_mask):
        assert run(functools.partial(checkpoint, dropout)) == run(dropout)
