"""Activation checkpointing, saved-tensor hooks and offload to disk."""

import errno
import os
import threading
import weakref
from contextlib import contextmanager

import pytest

import zgrad
from helpers import assert_close, leaf, results_and_gradients, run_python
from zgrad import nn
from zgrad.autograd import grad, gradcheck, gradgradcheck, spill
from zgrad.autograd.graph import save_on_disk, saved_tensors_hooks
from zgrad.backends import _native
from zgrad.backends.nnpa import offload
from zgrad.nn import functional as F
from zgrad.testing.checks.calls import prepared
from zgrad.testing.ops import OPS
from zgrad.utils.checkpoint import CheckpointError, checkpoint, checkpoint_sequential


def directly(function, *args, **kwargs):
    return function(*args, **kwargs)


def through(make_context):
    def call(function, *args, **kwargs):
        with make_context():
            return function(*args, **kwargs)

    return call


def nested(outer, inner):
    return lambda function, *args, **kwargs: outer(inner, function, *args, **kwargs)


WAYS = {
    "checkpoint": checkpoint,
    "disk": through(save_on_disk),
    "hooks": through(lambda: saved_tensors_hooks(lambda x: [x], lambda box: box[0])),
    "checkpoint in checkpoint": nested(checkpoint, checkpoint),
    "checkpoint on disk": nested(through(save_on_disk), checkpoint),
}
each_way = pytest.mark.parametrize("way", WAYS.values(), ids=WAYS)


@pytest.fixture
def _everything_is_offloaded(monkeypatch):
    monkeypatch.setattr(spill, "_SMALLEST", 1)


def assert_identical(actual, expected, context=""):
    for a, b in zip(actual, expected, strict=True):
        assert (a.dtype, repr(a.to_dense().tolist())) == (b.dtype, repr(b.to_dense().tolist())), (
            context
        )


def mlp(width=32):
    layers = (nn.Linear(width, width), nn.GELU(), nn.Dropout(0.3), nn.LayerNorm(width))
    return nn.Sequential(*layers, nn.Linear(width, width), nn.Tanh())


def gradients(way, model, x):
    zgrad.manual_seed(1)
    return [*grad(way(model, x).square().sum(), list(model.parameters())), zgrad.rand(3)]


def live_bytes():
    return _native.memory_use()[0]


@pytest.mark.usefixtures("_everything_is_offloaded")
@pytest.mark.parametrize("op", OPS, ids=lambda op: op.path)
def test_every_op_keeps_its_gradients(op):
    for call in op.samples:
        outcomes = []
        for way in (directly, WAYS["checkpoint"], WAYS["disk"]):
            zgrad.manual_seed(0)
            function, variables = prepared(op, call, zgrad, "float32", strided=True)

            def run(*leaves, way=way, function=function):
                return way(function, *(x.clone() for x in leaves))  # leaves are never offloaded

            outcomes.append(results_and_gradients(zgrad, run, variables))
        assert_identical(outcomes[1], outcomes[0], call)
        assert_identical(outcomes[2], outcomes[0], call)


@pytest.mark.always
@each_way
def test_dropout_and_an_input_that_needs_no_gradient(way):
    model, x = mlp(), zgrad.randn(64, 32)
    assert_identical(gradients(way, model, x), gradients(directly, model, x))


@each_way
@pytest.mark.usefixtures("_everything_is_offloaded")
def test_gradients_of_second_order(way):
    def function(a, b):
        return way(lambda a, b: (a.exp() * b).tanh() @ a, a * 1, b)

    inputs = [zgrad.randn(3, 3, dtype=zgrad.float64, requires_grad=True) for _ in range(2)]
    assert gradcheck(function, inputs)
    assert gradgradcheck(function, inputs)


@pytest.mark.parametrize("name", ["checkpoint", "disk"])
@pytest.mark.parametrize("kind", ["mlp", "lstm"])
def test_activations_leave_memory(name, kind):
    model, x = mlp(64), zgrad.randn(8, 64, 64)
    if kind == "lstm":  # which saves plain arrays
        lstm = nn.LSTM(64, 64)
        model = lambda x: lstm(x)[0]  # noqa: E731

    def held(way):
        before = live_bytes()
        loss = way(model, x).sum()
        assert loss.requires_grad
        return live_bytes() - before

    assert held(WAYS[name]) < held(directly) / 20


@each_way
def test_a_retained_graph_serves_again_and_a_freed_one_says_so(way):
    x = zgrad.randn(2048, requires_grad=True)
    y = way(lambda x: F.dropout(x.exp()).sin(), x).sum()
    assert_identical(grad(y, x, retain_graph=True), grad(y, x))
    with pytest.raises(RuntimeError, match="a second time"):
        y.backward()


@each_way
def test_a_weight_changed_before_backward_is_an_error(way):
    layer = nn.Linear(64, 64)
    y = way(layer, zgrad.randn(64, 64, requires_grad=True)).sum()
    with zgrad.no_grad():
        layer.weight.add_(1)
    with pytest.raises(RuntimeError, match="modified by an inplace"):
        y.backward()


def test_a_changed_argument_or_intermediate_is_an_error():
    x, shift = leaf([1.0]), zgrad.ones(1)
    y = checkpoint(lambda x, more: (x + more["shift"][0]).exp(), x, more={"shift": [shift]})
    shift.add_(1)
    with pytest.raises(RuntimeError, match=r"checkpoint: .* modified by an inplace"):
        y.backward()
    with pytest.raises(RuntimeError, match=r"checkpoint: .* modified by an inplace"):
        checkpoint(lambda x: x.exp().add_(1).sin(), x).backward()


def test_arguments_and_results_of_any_kind():
    def function(a, b, features, power, *, scale, name):
        assert a is b
        return {name: (a * sum(features)) ** power * scale, "count": len(features)}

    x, scale = leaf(3.0), leaf(2.0)
    features = [x]
    result = checkpoint(function, x, x, features, 2, scale=scale, name="y")
    features.append(x)
    assert result["count"] == 1
    assert [g.item() for g in grad(result["y"], [x, scale])] == [216, 81]


def test_a_gradient_taken_inside_the_function():
    def function(x):
        (slope,) = grad(F.dropout(x, 0.2).sin().sum(), x, create_graph=True)
        return slope.exp()

    def run(way, **options):
        zgrad.manual_seed(1)
        return grad(way(function, x, **options).sum(), x)

    x = zgrad.randn(20, requires_grad=True)
    assert_identical(run(checkpoint), run(directly))
    assert_identical(run(checkpoint, early_stop=False), run(directly))


@pytest.mark.parametrize(
    ("options", "ends"), [({}, 1), ({"early_stop": False}, 2), ({"use_reentrant": True}, 2)]
)
def test_the_second_run_stops_at_the_last_saved_tensor(options, ends):
    calls = []

    def function(x):
        calls.append("start")
        y = x.sin().exp()
        calls.append("end")
        return y

    checkpoint(function, leaf(1.0), **options).backward()
    assert (calls.count("start"), calls.count("end")) == (2, ends)


def test_each_run_gets_its_context():
    entered = []

    @contextmanager
    def noted(name):
        entered.append(name)
        yield

    y = checkpoint(zgrad.sin, leaf(1.0), context_fn=lambda: (noted("first"), noted("second")))
    assert entered == ["first"]
    y.backward()
    assert entered == ["first", "second"]


def test_random_numbers_whoever_else_draws():
    own = zgrad.Generator()

    def function(x):
        other = threading.Thread(target=zgrad.rand, args=(1,))
        other.start()
        other.join()
        return F.dropout(x) * zgrad.rand(64, generator=own)

    x = zgrad.ones(64, requires_grad=True)
    y = checkpoint(function, x)
    assert_identical(grad(y.sum(), x), [y])


def test_a_function_that_seeds_leaves_the_generator_alone_in_backward():
    def function(x):
        zgrad.manual_seed(5)
        return F.dropout(x).sin()

    y = checkpoint(function, zgrad.ones(8, requires_grad=True))
    zgrad.rand(1)
    state = zgrad.get_rng_state()
    y.sum().backward()
    assert zgrad.equal(zgrad.get_rng_state(), state)


def test_without_preserve_rng_state_the_second_run_draws_anew():
    x = zgrad.ones(64, requires_grad=True)
    y = checkpoint(lambda x: x * zgrad.rand(64), x, preserve_rng_state=False)
    assert not zgrad.equal(grad(y.sum(), x)[0], y)


@pytest.mark.parametrize("name", ["checkpoint", "disk"])
def test_the_second_run_is_offloaded_as_the_first_was(name):
    def on_the_simulator(way):
        return nested(through(lambda: offload("sim-z17")), way)

    model, x = mlp(), zgrad.randn(64, 32)
    expected = gradients(on_the_simulator(directly), model, x)
    assert not zgrad.equal(expected[0], gradients(directly, model, x)[0])
    assert_identical(gradients(on_the_simulator(WAYS[name]), model, x), expected)


def test_a_function_that_changes_its_mind_is_an_error():
    def run(**options):
        sizes = [2, 3]
        x = zgrad.ones(3, requires_grad=True)
        checkpoint(lambda x: x[: sizes.pop()].sin().sum(), x, **options).backward()

    with pytest.raises(CheckpointError, match=r"float32 \[3\] on the first and float32 \[2\] on"):
        run()
    with pytest.raises(CheckpointError, match="second run: "):
        run(debug=True)
    with pytest.raises(ValueError, match="determinism_check"):
        run(determinism_check="strict")


def test_a_dropped_graph_frees_the_arguments_without_the_collector():
    x = zgrad.ones(3, requires_grad=True) * 2
    y, alive = checkpoint(zgrad.sin, x), weakref.ref(x)
    del x
    assert alive() is not None
    del y
    assert alive() is None


@pytest.mark.parametrize("segments", [1, 2, 4, 6])
def test_sequential(segments):
    model, x = mlp(), zgrad.randn(4, 32)
    actual = gradients(lambda model, x: checkpoint_sequential(model, segments, x), model, x)
    assert_identical(actual, gradients(directly, model, x))


def test_sequential_needs_a_function_for_each_segment():
    with pytest.raises(ValueError, match="from 1 to the 6 functions, got 7"):
        checkpoint_sequential(mlp(), 7, zgrad.ones(32))


def test_hooks_choose_the_values_that_backward_sees():
    x = leaf([3.0])
    with saved_tensors_hooks(lambda x: x.tolist(), lambda values: zgrad.tensor(values) * 10):
        inside = x * x
    assert grad(inside, x)[0].item() == 60
    assert grad(x * x, x)[0].item() == 6


def test_an_unpack_hook_must_give_back_the_like():
    with saved_tensors_hooks(lambda x: x, lambda x: x.double()):
        y = leaf([1.0]).sin()
    with pytest.raises(RuntimeError, match=r"sin: it saved float32 \[1\], .* gave float64 \[1\]"):
        y.backward()


def test_each_activation_is_written_once_and_no_parameter(monkeypatch):
    written, append = [], spill._File.append
    monkeypatch.setattr(
        spill._File, "append", lambda file, data: written.append(len(data)) or append(file, data)
    )
    frozen, x = nn.Linear(64, 128).requires_grad_(False), zgrad.randn(32, 64, requires_grad=True)
    with save_on_disk():
        gate, up = (x @ frozen.weight.t()).chunk(2, -1)
        y = F.swiglu(gate, up) + gate.sin()
    assert written == [32 * 128 * 4]
    assert y.requires_grad


def test_a_full_disk_names_the_folder(tmp_path, monkeypatch):
    def refuse(*_):
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    monkeypatch.setattr(os, "pwrite", refuse)
    with pytest.raises(OSError, match=f"cannot offload .*{tmp_path.name}"), save_on_disk(tmp_path):
        mlp()(zgrad.ones(64, 32))
    with pytest.raises(NotADirectoryError, match="absent"):
        save_on_disk(tmp_path / "absent")


@pytest.mark.skipif(not os.path.isdir("/proc/self/fd"), reason="needs /proc")
def test_files_close_with_their_graph(tmp_path):
    def open_files():
        return sum(
            str(tmp_path) in os.path.realpath(entry) for entry in os.scandir("/proc/self/fd")
        )

    with save_on_disk(tmp_path):
        for _ in range(2):
            loss = mlp()(zgrad.ones(64, 32)).sum()
            assert open_files() == 1
            loss.backward()
            assert open_files() == 0


def test_a_killed_process_leaves_no_file(tmp_path):
    program = (
        "import os, zgrad\n"
        "with zgrad.autograd.graph.save_on_disk('.'):\n"
        "    y = zgrad.ones(9999, requires_grad=True).exp()\n"
        "    os.kill(os.getpid(), 9)"
    )
    assert run_python("-c", program, cwd=tmp_path).returncode == -9
    assert not os.listdir(tmp_path)


class Drifting(nn.Module):
    """Changes a buffer of its own, and then needs it for a gradient."""

    def __init__(self):
        super().__init__()
        self.register_buffer("scale", zgrad.ones(4))

    def forward(self, x):
        self.scale.data[1:].mul_(1.5)
        return x * self.scale.clone()


@pytest.mark.parametrize("compiled", [False, True])
@pytest.mark.parametrize("nested", [False, True])
def test_state_that_the_function_changes_is_changed_once(nested, compiled):
    def trained(wrap):
        def step(x):
            model.zero_grad()
            wrap(block, wrap(block, x)).square().sum().backward()

        def block(x):
            return wrap(model, x) if nested else model(x)

        zgrad.manual_seed(0)
        spectral = nn.utils.spectral_norm(nn.Linear(4, 4))
        model = nn.Sequential(nn.Linear(4, 4), nn.BatchNorm1d(4), Drifting(), nn.Tanh())
        if not compiled:
            model.insert(2, spectral)
        run = zgrad.compile(step, fullgraph=True) if compiled and wrap is checkpoint else step
        for _ in range(4):
            run(zgrad.randn(5, 4))
        return [*model.buffers(), *(p.grad for p in model.parameters())]

    for ours, plain in zip(trained(checkpoint), trained(lambda f, x: f(x)), strict=True):
        assert_close(ours, plain)
