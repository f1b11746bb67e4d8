"""A compiled function gives what the original gives, or else says why it cannot be replayed."""

import copy
import gc
import threading
from collections import namedtuple

import numpy as np
import pytest
from compiling import counted, unrecorded_counter

import zgrad
from helpers import assert_close
from zgrad import nn, optim
from zgrad.backends import _native
from zgrad.backends.compressed import CompressedMatrix
from zgrad.backends.nnpa import offload
from zgrad.compiler.compiled import MOST_RECORDINGS
from zgrad.models.adapters.compression import CompressedParameter
from zgrad.models.families.decoder_config import DecoderConfig
from zgrad.models.loading import random_decoder
from zgrad.nn import functional as F
from zgrad.utils.checkpoint import checkpoint


def kernels_run(function, *args):
    with zgrad.profile() as profile:
        function(*args)
    return {row.op for row in profile.rows}


class Recurrent(nn.Module):
    def __init__(self):
        super().__init__()
        self.lstm, self.head = nn.LSTM(6, 8, 2, batch_first=True, dropout=0.2), nn.Linear(8, 3)

    def forward(self, x):
        return self.head(self.lstm(x)[0][:, -1])


class Checkpointed(nn.Module):
    def __init__(self):
        super().__init__()
        self.block, self.head = nn.Sequential(nn.Linear(6, 9), nn.Dropout()), nn.Linear(9, 3)

    def forward(self, x):
        return self.head(checkpoint(self.block, x + zgrad.randn_like(x), use_reentrant=False))


def mlp():
    return nn.Sequential(nn.Linear(6, 40), nn.GELU(), nn.Dropout(0.3), nn.Linear(40, 3))


def cnn():
    stages = nn.Conv2d(2, 4, 3), nn.ReLU(), nn.Conv2d(4, 4, 3), nn.BatchNorm2d(4), nn.ReLU()
    return nn.Sequential(*stages, nn.MaxPool2d(2), nn.Flatten(), nn.Linear(16, 3))


def transformer():
    layer = nn.TransformerEncoderLayer(6, 2, 16, batch_first=True)
    return nn.Sequential(layer, nn.Flatten(), nn.Linear(24, 3))


MODELS = {
    "mlp": (mlp, (6,)),
    "cnn": (cnn, (2, 8, 8)),
    "lstm": (Recurrent, (4, 6)),
    "transformer": (transformer, (4, 6)),
    "checkpointed": (Checkpointed, (6,)),
}


def batches(shape, sizes):
    random = np.random.default_rng(0)
    for size in sizes:
        x = random.standard_normal((size, *shape), np.float32)
        yield zgrad.from_numpy(x), zgrad.from_numpy(random.integers(3, size=size))


def trained(wrap, name, make_optimizer=optim.AdamW, sizes=(5,) * 6, between=None):
    """Each loss, the final state and gradients, and the next random number."""
    zgrad.manual_seed(0)
    make_model, shape = MODELS[name]
    model = make_model()
    optimizer = make_optimizer(model.parameters(), lr=0.01)

    def train(x, y):
        optimizer.zero_grad()
        loss = F.cross_entropy(model(x), y)
        loss.backward()
        nn.utils.clip_grad_norm_(model.parameters(), 0.8)
        optimizer.step()
        return loss

    step, losses = wrap(train), []
    for number, batch in enumerate(batches(shape, sizes)):
        losses.append(step(*batch))
        optimizer.param_groups[0]["lr"] *= 0.7
        if between:
            between(number, model, optimizer)
    grads = [p.grad for p in model.parameters() if p.grad is not None]
    return step, [*losses, *model.state_dict().values(), *grads, zgrad.rand(())]


def assert_trains_alike(*args, tolerance=1e-5, **options):
    step, actual = trained(counted, *args, **options)
    for pair in zip(actual, trained(lambda f: f, *args, **options)[1], strict=True):
        assert_close(*pair, tolerance)
    return step


@pytest.mark.always
@pytest.mark.parametrize("name", MODELS)
def test_a_training_step_is_recorded_once_and_gives_eagers_results(name):
    # Without momentum, rounding in a gradient that should be zero is not blown up.
    assert len(assert_trains_alike(name, optim.SGD).runs) == 1


class Mixed(nn.Module):
    """A model whose forward pass is autocast."""

    def __init__(self, model):
        super().__init__()
        self.model = model

    @zgrad.autocast("cpu", dtype=zgrad.bfloat16)
    def forward(self, x):
        return self.model(x)


@pytest.mark.parametrize("name", MODELS)
def test_an_autocast_step_rounds_just_where_eager_does(name, isa, monkeypatch):
    make_model, shape = MODELS[name]
    monkeypatch.setitem(MODELS, name, (lambda: Mixed(make_model()), shape))
    assert len(assert_trains_alike(name, optim.SGD, tolerance=1e-6).runs) == 1


def test_a_chain_rounds_its_temporaries_to_their_dtype():
    def gated(x, y):
        return ((F.silu(x) * x - 0.3).float() * y).bfloat16().exp() / 7

    x, y = zgrad.randn(3, 2500).bfloat16(), zgrad.randn(2500)
    compiled = counted(gated)
    compiled(x, y)
    assert kernels_run(compiled, x, y) <= {"elementwise_chain", "copy"}
    assert zgrad.equal(compiled(x, y), gated(x, y))


class Signs(optim.Optimizer):
    """Keeps the last gradient without copying it."""

    def __init__(self, params, lr):
        super().__init__(params, {"lr": lr})

    @zgrad.no_grad()
    def step(self):
        for group in self.param_groups:
            for p in group["params"]:
                p.sub_((p.grad + self.state[p].get("last", 0)) * group["lr"])
                self.state[p]["last"] = p.grad


@pytest.mark.parametrize(
    "make",
    [optim.AdamW, optim.Adam, lambda p, lr: optim.Adam(p, lr, amsgrad=True), optim.RMSprop, Signs],
)
def test_every_kind_of_optimizer_follows_its_settings(make):
    assert len(assert_trains_alike("mlp", make).runs) == 1


def halve_in_place(p, _step):
    p.grad.mul_(0.5)


def halve_anew(p, _step):
    p.grad = p.grad * 0.5


def drop_every_third(p, step):
    if step % 3 == 2:  # so that only replays meet it
        p.grad = None


def weights_after_own_steps(wrap, change):
    """Nothing but `change` stops the gradients from accumulating."""

    class Changing(optim.Optimizer):
        steps = 0

        @zgrad.no_grad()
        def step(self):
            weight.sub_(weight.grad * 0.1)
            change(weight, self.steps)
            self.steps += 1

    def step(x):
        (weight * x).square().sum().backward()
        optimizer.step()

    weight = nn.Parameter(zgrad.tensor([1.0, 2.0]))
    optimizer, wrapped = Changing([weight], {}), wrap(step)
    for _ in range(6):
        wrapped(zgrad.tensor([0.5, -1.0]))
    return weight.tolist(), None if weight.grad is None else weight.grad.tolist()


@pytest.mark.parametrize("change", [halve_in_place, halve_anew, drop_every_third])
def test_what_an_own_step_does_to_gradients_lasts(change):
    expected = weights_after_own_steps(lambda step: step, change)
    assert weights_after_own_steps(zgrad.compile(fullgraph=True), change) == expected


def test_an_own_step_that_drops_gradients_runs_eagerly():
    def drop(p, _step):
        p.grad = None

    with pytest.warns(UserWarning, match="whose own step drops the gradients"):
        compiled = weights_after_own_steps(zgrad.compile, drop)
    assert compiled == weights_after_own_steps(lambda step: step, drop)


@pytest.mark.parametrize("backward", [False, True])
@pytest.mark.parametrize("name", ["mlp", "cnn"])
def test_offload_places_and_rounds_as_it_does_eagerly(name, backward):
    outcomes = []
    for wrap in (counted, lambda f: f):
        with offload("sim-z16", backward=backward) as counts:
            outcomes.append((trained(wrap, name, optim.SGD)[1], counts))
    (actual, ours), (expected, eagers) = outcomes
    assert ours.ops == eagers.ops > 0
    assert ours.uploads <= eagers.uploads
    assert ours.downloads == eagers.downloads
    for pair in zip(actual, expected, strict=True):
        assert_close(*pair, 1e-6)


def test_new_shapes_record_again_within_a_bounded_cache():
    assert len(assert_trains_alike("mlp", sizes=(5, 90, 5, 90, 5, 90, 2, 5)).runs) == 3
    double = counted(lambda x: x * 2)
    for size in [*range(MOST_RECORDINGS + 1), MOST_RECORDINGS, 1, 0]:
        assert double(zgrad.ones(size)).tolist() == [2] * size
    assert len(double.runs) == MOST_RECORDINGS + 2


def _reload(model, optimizer):
    optimizer.load_state_dict(optimizer.state_dict())


def _swap_memory(model, optimizer):
    model[0].weight.data = model[0].weight.data * 2


@pytest.mark.parametrize(
    "change",
    [
        _reload,
        _swap_memory,
        lambda model, _: model.eval(),
        lambda model, _: setattr(model[2], "p", 0.6),
        lambda model, _: model[0].weight.requires_grad_(False),
        lambda model, _: model[0].weight.register_hook(lambda grad: -grad),
        lambda model, _: model[0].register_forward_hook(lambda _, __, y: y + 1),
        lambda model, _: model.__setitem__(1, nn.Tanh()),
        lambda _, optimizer: optimizer.param_groups[0]["params"].pop(),
        lambda _, optimizer: optimizer.param_groups[0].update(amsgrad=True),
        lambda _, optimizer: optimizer.state.clear(),
    ],
)
def test_a_change_to_the_model_or_the_optimizer_records_again(change):
    def between(number, *objects):
        if number == 2:
            change(*objects)

    assert 2 <= len(assert_trains_alike("mlp", between=between).runs) <= 3


def test_a_scheduler_within_the_step_keeps_stepping():
    w = nn.Parameter(zgrad.zeros(()))
    optimizer = optim.SGD([w], lr=8)
    scheduler = optim.lr_scheduler.ExponentialLR(optimizer, 0.5)

    @counted
    def step():
        w.backward()
        optimizer.step()
        optimizer.zero_grad()
        scheduler.step()

    for _ in range(4):
        step()
    assert (w.item(), w.grad, len(step.runs)) == (-15, None, 1)


def test_gradients_accumulate_and_those_held_are_never_overwritten():
    w = nn.Parameter(zgrad.zeros(3))
    step = counted(lambda x: (w * x).sum().backward())
    held = []
    for start in (1, 10, 100):
        w.grad = None
        for x in (start, 2 * start):
            step(zgrad.full((3,), float(x)))
        held.append(w.grad[1:])
    for x in (5, 6):
        w.grad = None
        step(zgrad.full((3,), float(x)))
        held.append(w.grad.numpy()[1:])
    step(zgrad.ones(3))
    assert [x.tolist() for x in held] == [[3, 3], [30, 30], [300, 300], [5, 5], [7, 7]]
    assert len(step.runs) == 2


def test_arguments_and_results_may_nest_and_results_are_fresh():
    Pair = namedtuple("Pair", "first second")
    scale = zgrad.ones(())
    f = counted(
        lambda x, *, by: {"a": Pair(x["u"][0] * by["n"] * scale, None), "b": [x["u"][0], 3]}
    )
    results = []
    for value, n in ((1.0, 2), (2.0, 2), (3.0, 5), (4.0, 2)):
        results.append(f({"u": [x := zgrad.tensor(value)]}, by={"n": n}))
        x.zero_()
        scale.mul_(10)
    assert [r["a"].first.item() for r in results] == [2, 40, 1500, 8000]
    assert [r["b"][0].item() for r in results] == [1, 2, 3, 4]
    assert (results[-1]["a"].second, results[-1]["b"][1], len(f.runs)) == (None, 3, 2)


def test_arguments_may_share_memory_and_be_written_to():
    table = zgrad.arange(12.0).view(2, 6)
    shifted = counted(lambda a, b: b - a + table[0, 1])
    for start in range(3):
        assert shifted(table[:, start : start + 2], table[:, 4:]).tolist() == [[5 - start] * 2] * 2
    assert len(shifted.runs) == 1

    bump = zgrad.compile(lambda a, b: a.add_(1) + b)
    x, y = zgrad.tensor([0.0]), zgrad.zeros(1)
    assert [bump(x, y).item(), bump(x, y).item(), bump(x, x).item()] == [1, 2, 6]
    assert (x.item(), x._version) == (3, 3)


def test_constants_start_afresh_and_numpy_stays_shared():
    shared = zgrad.from_numpy(array := np.ones(2, np.float32))
    f = counted(lambda x: zgrad.tensor([1.0, 2.0]).add_(x) + shared)
    for value in (1, 2, 3):
        array[:] = 10 * value
        assert f(zgrad.full((2,), float(value))).tolist() == [11 * value + 1, 11 * value + 2]
    assert len(f.runs) == 1


def test_a_variable_that_is_bound_anew_records_again_until_that_proves_futile():
    factor, x = 1.0, zgrad.ones(())
    f = zgrad.compile(lambda x: x * factor)
    with pytest.warns(UserWarning, match="must be recorded anew each time") as caught:  # noqa: PT031
        for factor in range(12):
            assert f(x).item() == factor
    assert [warning.filename for warning in caught] == [__file__]


def test_changes_to_a_container_and_a_removed_hook_are_noticed():
    class Heads(nn.Module):
        def __init__(self):
            super().__init__()
            self.scales = nn.ParameterList([nn.Parameter(zgrad.ones(()))])

        def forward(self, x):
            return x * sum(self.scales)

    model = Heads()
    first = model.scales[0]
    hook = first.register_hook(lambda grad: -grad)

    @zgrad.compile
    def step(x):
        first.grad = None
        (y := model(x)).backward()
        return y, first.grad

    seen = []
    for change in (
        int,
        int,
        hook.remove,
        lambda: model.scales.append(nn.Parameter(zgrad.ones(()))),
    ):
        change()
        seen.append([x.item() for x in step(zgrad.tensor(3.0))])
    assert seen == [[3, -3], [3, -3], [3, 3], [6, 3]]


def test_gradients_reach_just_what_they_would_eagerly():
    a, b = (nn.Parameter(zgrad.tensor(2.0)) for _ in range(2))
    heads = zgrad.compile(lambda x: (a * x, b * x), fullgraph=True)
    for _ in range(4):
        heads(zgrad.tensor(1.0))[0].backward()
    assert (a.grad.item(), b.grad) == (4, None)

    @zgrad.compile
    def adversarial(x):
        x = x.clone().requires_grad_()
        return b * zgrad.autograd.grad(b * x, x)[0]

    with pytest.warns(UserWarning, match="returns a tensor that needs another"):
        adversarial(zgrad.tensor(1.0)).backward()
    assert b.grad.item() == 2


@pytest.mark.filterwarnings("ignore:compile. Keeper runs eagerly")
def test_what_a_module_keeps_can_join_the_loss():
    class Keeper(nn.Linear):
        def forward(self, x):
            self.extra = (y := super().forward(x)).square().sum() + x.sum()
            return y

    grads = []
    for wrap in (zgrad.compile, lambda module: module):
        zgrad.manual_seed(0)
        first, model = nn.Linear(2, 2), wrap(Keeper(2, 2))
        for _ in range(4):
            (model(first(zgrad.randn(3, 2))).sum() + model.extra).backward()
        grads.append(zgrad.cat([first.weight.grad, model.weight.grad]))
    assert_close(*grads)


def test_a_compiled_language_model_gives_its_loss_and_logits():
    model = random_decoder(DecoderConfig(23, 16, 24, 1, 2, 1, 32))
    compiled = zgrad.compile(model, fullgraph=True)
    for _ in range(4):
        ids, outcomes = zgrad.randint(23, (2, 5)), []
        for each in (compiled, model):
            model.zero_grad()
            output = each(ids, labels=ids)
            logits = output.logits
            output.loss.backward()
            outcomes.append([output.loss, logits, model.model.norm.weight.grad])
        for pair in zip(*outcomes, strict=True):
            assert_close(*pair)
        stale = compiled(ids, labels=ids)
        stale.loss.backward()
        model.lm_head.weight.data.mul_(0.9)
        with pytest.raises(RuntimeError, match="weights have changed"):
            stale.logits.sum()


def test_a_replay_checks_its_indices():
    table = nn.Embedding(4, 2).requires_grad_(False)
    look_up = zgrad.compile(table)
    look_up(zgrad.tensor([3]))
    with pytest.raises(IndexError, match="embedding: index 4 is out of bounds"):
        look_up(zgrad.tensor([4]))
    assert look_up(zgrad.tensor([1])).equal(table.weight[1:2])


STATE = {}


def _keeps_state(x):
    STATE["total"] = STATE.get("total", 0) + x
    return STATE["total"]


OPTIMIZER = optim.SGD([nn.Parameter(zgrad.zeros(1))], lr=1)


def _sets_rate(x):
    OPTIMIZER.param_groups[0].update(lr=2)
    return x * 2


@pytest.mark.parametrize(
    ("function", "reason"),
    [
        (lambda x: x * 2 if x.sum() > 0 else x, "reads a tensor's values"),
        (lambda x: x[x > 0].sum(), "reads a tensor's values"),
        (lambda x: zgrad.tensor(x.numpy() * 2), "NumPy"),
        (lambda x: zgrad.rand(2, generator=zgrad.manual_seed(1)) + x, "seeds"),
        (lambda x: zgrad.from_numpy(np.zeros(1, np.float32)).add_(x.sum()), "NumPy"),
        (lambda x: (STATE.get("last", x).sum(), STATE.update(last=x))[0], "changes STATE"),
        (_keeps_state, "changes STATE"),
        (_sets_rate, "sets an optimizer's 'lr'"),
    ],
)
def test_what_cannot_be_replayed_runs_eagerly_with_one_warning(function, reason):
    inputs = [zgrad.tensor(x) for x in ([1.0, 2.0], [-3.0, 1.0], [5.0], [4.0, 4.0], [1.0, 0.0])]
    inputs.insert(0, inputs[0])
    STATE.clear()
    expected = [function(x).tolist() for x in inputs]
    STATE.clear()
    compiled = zgrad.compile(function)
    with pytest.warns(UserWarning, match=f"runs eagerly, because it .*{reason}") as caught:
        assert [compiled(x).tolist() for x in inputs] == expected
    assert [warning.filename for warning in caught] == [__file__]
    strict = zgrad.compile(fullgraph=True)(function)
    with pytest.raises(RuntimeError, match=f"cannot be replayed, because it .*{reason}"):
        list(map(strict, inputs))


def test_a_compiled_module_takes_part_in_a_larger_graph():
    outcomes = []
    for wrap in (zgrad.compile, lambda module: module):
        zgrad.manual_seed(0)
        first, middle = nn.Linear(6, 6), mlp()
        middle.register_forward_pre_hook(hook := unrecorded_counter())
        wrapped, seen = wrap(middle), []
        for x, _ in batches((6,), [5] * 4):
            # The second call comes while the first still awaits its backward.
            (wrapped(first(x.requires_grad_())).square() + wrapped(x)).sum().backward()
            seen += [x.grad, first.weight.grad.clone(), middle[0].weight.grad.clone()]
            with zgrad.no_grad():
                middle[3].weight.mul_(0.9)
                seen.append(wrapped(x))
        outcomes.append((seen, len(hook.runs)))
    for pair in zip(outcomes[0][0], outcomes[1][0], strict=True):
        assert_close(*pair)
    assert (outcomes[0][1], outcomes[1][1]) == (6, 12)


class TwoHeads(nn.Module):
    """The second head's derivative is infinite."""

    def __init__(self):
        super().__init__()
        self.trunk = nn.Sequential(nn.Linear(3, 4), nn.BatchNorm1d(4), nn.Dropout(0.3), nn.Tanh())
        self.first, self.second = nn.Linear(4, 2), nn.Linear(4, 2)
        self.scales = [1.5]
        self.register_buffer("calls", zgrad.zeros(()))

    def forward(self, x):
        h = self.trunk(x) * self.scales[0] * self.calls.add_(0.1)
        return self.first(h), (self.second(h) * 0).sqrt(), h * h


def once(model, x):
    model(x)[0].square().sum().backward()


def other_result(model, x):
    model(x)[2].sum().backward()


def twice(model, x):
    y = model(x)[0]
    y.sum().backward(retain_graph=True)
    y.square().sum().backward()


def result_by_result(model, x):
    y, _, z = model(x)
    y.sum().backward(retain_graph=True)
    z.sum().backward()


def penalized(model, x):
    y = model(x)[0]
    (slope,) = zgrad.autograd.grad(y.sum(), x, create_graph=True)
    (y.square().sum() + slope.square().sum()).backward()


def twice_around_changes(model, x):
    y = model(x)[0]
    y.sum().backward(retain_graph=True)
    model.eval()
    model.scales[0] = 4 - model.scales[0]
    y.square().sum().backward()
    model.train()


@pytest.mark.parametrize("plain_calls", [0, 2], ids=["recorded", "replayed"])
@pytest.mark.parametrize(
    "use", [once, other_result, twice, result_by_result, penalized, twice_around_changes]
)
def test_any_backward_through_a_compiled_module_gives_eagers_gradients(use, plain_calls):
    outcomes = []
    for wrap in (zgrad.compile(fullgraph=True), lambda module: module):
        zgrad.manual_seed(0)
        model, seen = wrap(TwoHeads()), []
        for each in [once] * plain_calls + [use] * 9 + [once]:
            model.zero_grad()
            each(model, x := zgrad.randn(5, 3, requires_grad=True))
            assert model.second.weight.grad is None
            grads = [p.grad for p in model.parameters() if p.grad is not None]
            seen += [x.grad, *grads, *(buffer.clone() for buffer in model.buffers())]
        outcomes.append([*seen, zgrad.rand(())])
    for pair in zip(*outcomes, strict=True):
        assert pair[0].isfinite().all()
        assert_close(*pair, 1e-4)


@pytest.mark.parametrize(
    ("use", "reason"),
    [(other_result, "only some backward"), (twice, "more than one"), (penalized, "twice")],
)
def test_a_module_whose_backward_cannot_be_replayed_turns_eager(use, reason):
    model, x = zgrad.compile(TwoHeads()), zgrad.randn(5, 3, requires_grad=True)
    once(model, x)
    with pytest.warns(UserWarning, match=reason) as caught:
        use(model, x)
    assert [warning.filename for warning in caught] == [__file__]
    assert model(x)[0].grad_fn.name() != "CompileBackward"


def test_backward_sees_python_values_as_they_are_by_then():
    settings = {"sign": 1.0}

    class Reverse(zgrad.autograd.Function):
        forward = staticmethod(lambda _, x: x * 2)
        backward = staticmethod(lambda _, grad: grad * settings["sign"])

    compiled, seen = zgrad.compile(Reverse.apply, fullgraph=True), []
    source = zgrad.ones((), requires_grad=True)
    for sign in (1.0, 1.0, -3.0, -3.0, -3.0, 5.0):
        y = compiled(source * 1)
        settings["sign"] = sign
        seen.append(zgrad.autograd.grad(y, source)[0].item())
    assert seen == [1, 1, -3, -3, -3, 5]


@pytest.mark.parametrize("reentrant", [False, True])
def test_a_checkpoint_around_a_compiled_module_repeats_its_dropout(reentrant):
    grads = []
    for wrap in (zgrad.compile, lambda module: module):
        zgrad.manual_seed(0)
        model, x = wrap(mlp()), zgrad.ones(2, 6, requires_grad=True)
        for _ in range(4):
            checkpoint(model, x, use_reentrant=reentrant).sum().backward()
        grads.append(x.grad)
    assert_close(*grads)


def test_a_compiled_module_raises_where_the_original_does():
    model = zgrad.compile(mlp())
    x = zgrad.randn(2, 6)
    for _ in range(2):  # while recording, and in a replay
        y = model(x).sum()
        y.backward()
        with pytest.raises(RuntimeError, match="a second time"):
            y.backward()
    y = model(x).sum()
    model._orig_mod[3].weight.data.zero_()
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        y.backward()


def test_a_compiled_module_is_a_module():
    original = nn.Linear(2, 3)
    model = zgrad.compile(original).eval()
    assert list(model.state_dict()) == ["_orig_mod.weight", "_orig_mod.bias"]
    assert (model.out_features, original.training) == (3, False)
    twin = copy.deepcopy(model)
    nn.init.zeros_(twin.weight), nn.init.zeros_(twin.bias)
    assert (twin(zgrad.ones(2)).any(), model(zgrad.ones(2)).any()) == (False, True)
    assert zgrad.compile(original, disable=True) is original
    with pytest.raises(TypeError, match="compile: expected a function or a module, got int"):
        zgrad.compile(3)


@pytest.mark.parametrize("adapted", [False, True])
def test_a_language_model_replays_with_other_labels_and_padding(adapted):
    outcomes = []
    for wrap in (counted, lambda f: f):
        zgrad.manual_seed(0)
        model = random_decoder(DecoderConfig(23, 16, 24, 2, 2, 1, 32))
        model = zgrad.models.add_lora(model, 2) if adapted else model
        optimizer = optim.SGD([p for p in model.parameters() if p.requires_grad], lr=0.1)

        def train(ids, visible, model=model, optimizer=optimizer):
            optimizer.zero_grad()
            loss = model(ids, visible, ids.masked_fill(~visible, -100)).loss
            (loss / 2).backward()
            optimizer.step()
            return loss

        step = wrap(train)
        lengths = [[7, 7], [7, 7], [7, 3], [2, 5]]
        losses = [
            step(zgrad.randint(23, (2, 7)), zgrad.arange(7) < zgrad.tensor(each)[:, None])
            for each in lengths
        ]
        outcomes.append((step, [*losses, *model.parameters()]))
    assert len(outcomes[0][0].runs) == 1
    for pair in zip(outcomes[0][1], outcomes[1][1], strict=True):
        assert_close(*pair)


@pytest.mark.heavy
def test_a_compressed_weight_of_any_size_replays():
    layer, matrix = nn.Linear(2048, 2048, bias=False), CompressedMatrix.blank("int8", 2048, 2048)
    matrix.store(0, layer.weight.detach()._array)
    layer.weight = CompressedParameter(matrix)
    compiled = counted(layer, fullgraph=True)
    for _ in range(3):
        x = zgrad.randn(1, 2048)
        assert_close(compiled(x), layer(x))
    assert len(compiled.runs) == 1


def test_chains_and_epilogues_are_fused(isa):
    w, cos = nn.Parameter(zgrad.randn(70, 70) / 8), zgrad.randn(50, 35)

    def step(x):
        w.grad = None
        h = F.gelu(F.linear(x, w))
        a, b = (h + F.linear(h, w)).chunk(2, -1)
        y = zgrad.cat([a * cos - b * 0.5, b * cos + a * -0.0], -1)
        y.square().mean().backward()
        return y, w.grad

    compiled = zgrad.compile(step)
    compiled(zgrad.randn(9, 50, 70))
    x = zgrad.randn(9, 50, 70)
    for pair in zip(compiled(x), step(x), strict=True):
        assert_close(*pair)
    ran = kernels_run(compiled, x)
    assert ran >= {"linear_activation", "add_matmul_", "elementwise_chain"}
    assert not ran & {"gelu", "sub", "add"}


def test_a_chain_ends_where_elements_would_cross_between_tiles():
    def mirrored(x):
        y = x * 2
        y[1:] += x[:-1]
        return (y + y.T) * y[:1]

    compiled = zgrad.compile(mirrored, fullgraph=True)
    for _ in range(2):
        x = zgrad.randn(150, 150)
        assert compiled(x).equal(mirrored(x))


def test_buffers_share_memory_and_go_with_the_function():
    def deep(x):
        for _ in range(20):
            x = x.softmax(0)
        return x.sum()

    x, compiled = zgrad.ones(100_000), zgrad.compile(deep)
    compiled(x)
    gc.collect()
    before = _native.memory_use()[0]
    compiled(x)
    assert 2 * x.numel() * 4 <= _native.memory_use()[0] - before < 3 * x.numel() * 4
    del compiled
    gc.collect()
    assert _native.memory_use()[0] <= before


def test_threads_may_share_a_compiled_function():
    compiled, wrong = zgrad.compile(lambda x: (x * 2 + 1).sum()), []

    def work(value):
        x = zgrad.full((10_000,), value)
        wrong.extend(value for _ in range(50) if compiled(x) != 10_000 * (2 * value + 1))

    threads = [threading.Thread(target=work, args=(float(i),)) for i in range(3)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    assert not wrong
