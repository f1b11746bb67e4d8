"""Whatever Python state a compiled step reads or changes, its results and effects are eager's."""

import contextlib
import dataclasses
import enum
import functools
import io
import itertools
import logging
import math
import operator
import os
import random
import sys
import time
import types
import warnings
import weakref
from collections import OrderedDict, defaultdict, deque, namedtuple

import numpy as np
import pytest
from compiling import counted
from hypothesis import given, settings
from hypothesis import strategies as st

import zgrad
from zgrad import nn, optim

HELPERS = """
factor = 1.0

def read():
    return factor

def by_default(value=1.0, *, named=1.0):
    return value * named

def tick():
    global factor
    factor += 1
    return factor
"""


class Mode(enum.Enum):
    ONE, TWO, THREE = 1, 2, 3


def world():
    """One of every kind of place in which Python keeps a value."""

    @dataclasses.dataclass
    class Config:
        weight: float = 1.0

    class Slotted:
        __slots__ = ("value",)

    class Base:
        shared = shadowed = 1.0

    class Thing(Base):
        hidden = called = 1.0
        through = property(lambda self: self.hidden)

        def __call__(self):
            return self.called

        def method(self):
            return self.own

    class Layer(nn.Module):
        def forward(self):
            return self.sizes[0] * self.options["gain"]

    def enclosed():
        return cell

    def rebind(value):
        nonlocal cell
        cell = value

    cell, helpers = 1.0, types.ModuleType("helpers_of_a_user")
    exec(HELPERS, vars(helpers))
    w = types.SimpleNamespace(helpers=helpers, enclosed=enclosed, rebind=rebind, Base=Base)
    w.config, w.slotted, w.thing, w.layer = Config(), Slotted(), Thing(), Layer()
    w.slotted.value = w.thing.own = w.plain = 1.0
    w.layer.sizes, w.layer.options, w.layer.steps = [1.0], {"gain": 1.0}, 0
    w.list, w.dict, w.set, w.deque = [1.0], {"a": 1.0}, {1.0}, deque([1.0], 1)
    w.nested = namedtuple("Pair", "a b")({"deep": [[1.0]]}, None)
    w.ordered, w.defaults = OrderedDict(a=1.0), defaultdict(lambda: w.plain, a=1.0)
    w.array, w.scalar, w.bytes, w.mode = np.ones(3), np.float32(1), bytearray(b"\1"), Mode.ONE
    w.partial, w.bound = functools.partial(lambda *, k: k, k=1.0), w.thing.method
    w.getter, w.weak = w.dict.get, weakref.ref(w.config)
    w.tensor, w.cached = zgrad.ones(2), functools.lru_cache(lambda: w.plain)
    w.iterator, w.generator = itertools.count(1), (n for n in range(1, 99))
    w.dice, w.rng, w.file = random.Random(0), np.random.default_rng(0), io.StringIO()
    w.log, w.unread = [], 0
    return w


def put(path):
    """Sets the attribute at a dotted path."""
    *owners, name = path.split(".")
    return lambda w, value: setattr(functools.reduce(getattr, owners, w), name, value)


def put_item(path, key):
    return lambda w, value: operator.setitem(operator.attrgetter(path)(w), key, value)


def from_import(_):
    from os import environ

    return float(environ.get("A_TEST_FACTOR", 1))


def matched(config):
    match config:
        case object(weight=weight):
            return weight


def set_variable(_, value):
    os.environ["A_TEST_FACTOR"] = str(value)


# How a step reads each, and how its caller changes it.
READS = {
    "attribute": (lambda w: w.plain, put("plain")),
    "list": (lambda w: w.list[0], put_item("list", 0)),
    "length": (lambda w: len(w.list), lambda w, value: w.list.append(value)),
    "dict": (lambda w: w.dict["a"], put_item("dict", "a")),
    "new key": (lambda w: w.dict.get("b", 1), put_item("dict", "b")),
    "set": (lambda w: max(w.set), lambda w, value: (w.set.clear(), w.set.add(value))),
    "deque": (lambda w: w.deque[0], lambda w, value: w.deque.append(value)),
    "nested": (lambda w: w.nested.a["deep"][0][0], lambda w, x: w.nested.a["deep"][0].insert(0, x)),
    "ordered": (lambda w: sum(w.ordered.values()), put_item("ordered", "z")),
    "defaultdict": (lambda w: w.defaults["a"], put_item("defaults", "a")),
    "dataclass": (lambda w: w.config.weight, put("config.weight")),
    "slot": (lambda w: w.slotted.value, put("slotted.value")),
    "class": (lambda w: w.thing.shared, put("Base.shared")),
    "shadowed": (lambda w: w.thing.shadowed, put("thing.shadowed")),
    "property": (lambda w: w.thing.through, put("thing.hidden")),
    "callable": (lambda w: w.thing(), put("thing.called")),
    "bound": (lambda w: w.bound(), put("thing.own")),
    "new method": (
        lambda w: w.thing.method(),
        lambda w, value: setattr(type(w.thing), "method", lambda _: value),
    ),
    "native method": (lambda w: w.getter("a"), put_item("dict", "a")),
    "partial": (lambda w: w.partial(), put_item("partial.keywords", "k")),
    "weakref": (lambda w: w.weak().weight, put("config.weight")),
    "module": (lambda w: w.helpers.factor, put("helpers.factor")),
    "callee's global": (lambda w: w.helpers.read(), put("helpers.factor")),
    "callee's cell": (lambda w: w.enclosed(), lambda w, value: w.rebind(value)),
    "default": (
        lambda w: w.helpers.by_default(),
        lambda w, value: setattr(w.helpers.by_default, "__defaults__", (value,)),
    ),
    "named default": (
        lambda w: w.helpers.by_default(),
        put_item("helpers.by_default.__kwdefaults__", "named"),
    ),
    "layer's list": (lambda w: w.layer(), put_item("layer.sizes", 0)),
    "layer's dict": (lambda w: w.layer(), put_item("layer.options", "gain")),
    "array": (lambda w: zgrad.tensor(w.array)[1], put_item("array", 1)),
    "numpy": (lambda w: float(np.sqrt(np.prod(w.array))), put_item("array", 2)),
    "scalar": (lambda w: w.scalar, lambda w, value: setattr(w, "scalar", np.float32(value))),
    "bytearray": (lambda w: w.bytes[0], lambda w, value: w.bytes.insert(0, int(value))),
    "enum": (lambda w: w.mode.value, lambda w, value: setattr(w, "mode", Mode(int(value)))),
    "optional": (lambda w: getattr(w.config, "extra", 1), put("config.extra")),
    "tensor's attribute": (lambda w: getattr(w.tensor, "gain", 1), put("tensor.gain")),
    "tensor's shape": (
        lambda w: len(w.tensor),
        lambda w, value: setattr(w.tensor, "data", zgrad.ones(int(value) + 2)),
    ),
    "cache": (
        lambda w: w.cached(),
        lambda w, value: (setattr(w, "plain", value), w.cached.cache_clear(), w.cached()),
    ),
    "environment": (lambda _: float(os.getenv("A_TEST_FACTOR", "1")), set_variable),
    "import": (from_import, set_variable),
}


def count_in_layer(w):
    w.layer.steps += 1
    return w.layer.steps


def count_on_function(w):
    w.enclosed.calls = getattr(w.enclosed, "calls", 0) + 1
    return w.enclosed.calls


def bump_array(w):
    w.array += 1
    return float(w.array[0])


# What a step does, and what the warning says of it.
EFFECTS = {
    "append": (lambda w: w.log.append(1), r"changes w\.log"),
    "counter": (count_in_layer, r"changes w\.layer\.steps"),
    "function's attribute": (count_on_function, r"changes w\.enclosed\.calls"),
    "global": (lambda w: w.helpers.tick(), "changes factor"),
    "item": (lambda w: w.dict.update(a=w.dict["a"] + 1), r"changes w\.dict"),
    "array": (bump_array, r"changes w\.array"),
    "iterator": (lambda w: next(w.iterator), r"w\.iterator, a count"),
    "generator": (lambda w: next(w.generator), r"w\.generator, a generator"),
    "random": (lambda _: random.random(), r"random\.random"),
    "uniform": (lambda _: random.uniform(1, 2), r"random\.uniform"),
    "Random": (lambda w: w.dice.random(), r"w\.dice"),
    "numpy's random": (lambda _: np.random.rand(), r"np\.random"),
    "numpy's Generator": (lambda w: w.rng.random(), r"w\.rng"),
    "time": (lambda _: time.time() > 0, r"calls time\.time"),
    "print": (lambda _: print("step"), "calls print"),
    "print by map": (lambda _: len(list(map(print, "ab"))), "calls print"),
    "stdout": (lambda _: sys.stdout.write("step"), r"sys\.stdout"),
    "file": (lambda w: w.file.write("step"), r"w\.file"),
    "logging": (lambda w: w.logger.warning("step"), "through logging's warning"),
}


def history(wrap, actions, changes):
    """A training run's losses and effects. `changes` lists those that come before each step."""
    w, weight = world(), nn.Parameter(zgrad.ones(2))
    optimizer, seen = optim.SGD([weight], lr=0.01), []
    w.logger = logging.Logger("of a user")
    w.logger.addHandler(logging.StreamHandler(w.file))
    random.seed(0), np.random.seed(0)

    def step(x):
        optimizer.zero_grad()
        loss = (weight * x).sum()
        for action in actions:
            factor = action(w)
            loss = loss if factor is None else loss * factor
        loss.backward()
        optimizer.step()
        return loss

    wrapped = wrap(step)
    with pytest.MonkeyPatch.context() as patch, contextlib.redirect_stdout(w.file):
        patch.setenv("A_TEST_FACTOR", "1")
        for between in changes:
            w.unread += 1
            for change, value in between:
                change(w, value)
            seen.append(wrapped(zgrad.ones(2)).item())
    return wrapped, (seen, w.log, w.layer.steps, w.file.getvalue(), random.random())


def eager(step):
    return step


@pytest.mark.parametrize("name", READS)
def test_a_change_to_what_the_step_reads_records_again(name):
    read, change = READS[name]
    changes = [[], [], [], [(change, 3.0)], [], [], [(change, 2.0)], [], []]
    step, actual = history(functools.partial(counted, fullgraph=True), [read], changes)
    assert actual == history(eager, [read], changes)[1]
    assert actual != history(eager, [read], [[]] * len(changes))[1]
    assert 3 <= len(step.runs) <= 4  # a first call may fill a cache


@pytest.mark.parametrize("name", EFFECTS)
def test_a_step_with_an_effect_runs_eagerly_and_names_it(name):
    effect, reason = EFFECTS[name]
    with pytest.warns(UserWarning, match=f"runs eagerly, because it .*{reason}") as caught:
        actual = history(zgrad.compile, [effect], [[]] * 5)[1]
    assert len(caught) == 1
    assert actual == history(eager, [effect], [[]] * 5)[1]


@st.composite
def programs(draw):
    reads = draw(st.lists(st.sampled_from(sorted(READS)), min_size=1, max_size=4))
    effects = draw(st.lists(st.sampled_from(sorted(EFFECTS)), max_size=1))
    names = st.sampled_from(reads) | st.sampled_from(sorted(READS))
    change = st.tuples(names.map(lambda name: READS[name][1]), st.sampled_from([1.0, 2.0, 3.0]))
    changes = draw(st.lists(st.lists(change, max_size=2), min_size=4, max_size=8))
    actions = [READS[name][0] for name in reads] + [EFFECTS[name][0] for name in effects]
    return draw(st.permutations(actions)), changes


@settings(max_examples=40, deadline=None, derandomize=True)
@given(programs())
def test_any_changes_between_steps_give_eagers_results_and_effects(program):
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        losses, *effects = history(zgrad.compile, *program)[1]
    expected, *expected_effects = history(eager, *program)[1]
    assert losses == pytest.approx(expected, rel=1e-4, nan_ok=True)
    assert effects == expected_effects
    assert len(caught) <= 1


def test_what_the_step_neither_reads_nor_runs_leaves_it_replaying():
    class Trainer:
        def __init__(self):
            self.model = nn.Sequential(nn.Linear(2, 2), nn.Dropout())
            self.optimizer = optim.AdamW(self.model.parameters())
            self.step, self.losses, self.verbose = 0, [], False
            self.logger, self.rng = logging.Logger("quiet", logging.ERROR), random.Random(0)

        @contextlib.contextmanager
        def training(self):
            self.model.train()
            yield

        def train(self, x):
            self.optimizer.zero_grad()
            with self.training(), contextlib.nullcontext():
                loss = self.model(x).sum() / math.sqrt(x.numel())
            if self.verbose:
                print(loss, self.rng.random())
            self.logger.debug("a step")
            loss.backward()
            self.optimizer.step()
            return loss

    trainer = Trainer()
    trainer.logger.debug("which fills its cache")
    trainer.model.history = []
    step = counted(trainer.train, fullgraph=True)
    for _ in range(4):
        trainer.losses.append(step(zgrad.ones(2)).item())
        trainer.model.history.append(None)
        trainer.step += 1
    assert len(step.runs) == 1


@pytest.mark.parametrize(
    "read",
    [
        lambda config, name="weight": getattr(config, name),
        lambda config: math.prod(vars(config).values()),
        lambda config: config.__dict__["weight"],
        operator.attrgetter("weight"),
        matched,
    ],
)
def test_an_attribute_that_is_read_without_being_named_is_watched(read):
    config = world().config
    f = counted(lambda x: x * read(config), fullgraph=True)
    assert [f(zgrad.ones(())).item() for config.weight in (2, 2, 3, 3)] == [2, 2, 3, 3]
    assert len(f.runs) == 2


def test_a_layers_settings_are_watched():
    layer = nn.LeakyReLU()
    f = counted(lambda x: layer(x), fullgraph=True)
    results = [f(-zgrad.ones(())).item() for layer.negative_slope in (2, 2, 3, 3)]
    assert results == [-2, -2, -3, -3]
    assert len(f.runs) == 2


@pytest.mark.parametrize(
    "read",
    [
        lambda config: float("{.weight}".format(config)),  # noqa: UP032
        lambda config: float(repr(config)[-2]),
        lambda config: 2 + (config == types.SimpleNamespace(weight=3)),
    ],
)
def test_a_namespace_that_is_read_whole_is_watched_whole(read):
    config = types.SimpleNamespace()
    f = zgrad.compile(lambda x: x * read(config), fullgraph=True)
    assert [f(zgrad.ones(())).item() for config.weight in (2, 2, 3, 3)] == [2, 2, 3, 3]


def test_a_layer_that_changes_its_class_records_again():
    layer, seen = nn.ReLU(), []
    f = zgrad.compile(layer, fullgraph=True)
    for layer.__class__ in (nn.ReLU, nn.ReLU, nn.Identity):
        seen.append(f(zgrad.tensor(-1.0)).item())
    assert seen == [0, 0, -1]


def test_a_value_that_keeps_changing_is_named():
    config = types.SimpleNamespace()
    f = zgrad.compile(lambda x: x * config.rate)
    with pytest.warns(UserWarning, match=r"config\.rate keeps changing"):  # noqa: PT031
        for config.rate in range(12):
            assert f(zgrad.ones(())).item() == config.rate


def test_too_much_state_runs_eagerly():
    table = list(range(200_000))
    f = zgrad.compile(lambda x: x * table[-1])
    with pytest.warns(UserWarning, match="more Python values .* through table"):  # noqa: PT031
        for table[-1] in (1, 1, 2):
            assert f(zgrad.ones(())).item() == table[-1]


@pytest.mark.parametrize("kind", ["forward", "backward", "tensor"])
@pytest.mark.parametrize("whole", [False, True], ids=["module", "step"])
def test_a_hook_has_its_effect_at_every_step(kind, whole):
    model, calls = nn.Linear(2, 2), []
    {
        "forward": model.register_forward_hook,
        "backward": model.register_full_backward_hook,
        "tensor": model.weight.register_hook,
    }[kind](lambda *_: calls.append(None))
    module = model if whole else zgrad.compile(model)

    def step(x):
        module(x.clone().requires_grad_()).sum().backward()
        model.zero_grad()

    run = zgrad.compile(step) if whole else step
    with pytest.warns(UserWarning, match="changes calls|has a hook"):  # noqa: PT031
        for _ in range(5):
            run(zgrad.ones(2))
    assert len(calls) == 5


def pops(batch, _):
    return batch.pop("y") + batch["x"]


def appends(batch, log):
    log.append(batch["x"])
    return batch["x"] * len(log)


def reshapes(batch, _):
    return batch["x"].unsqueeze_(0) * 2


def tags(batch, _):
    batch["x"].tag = "seen"
    return batch["x"] * 2


def compares(batch, _):
    return batch["x"] * (2 if batch["x"] is batch["y"] else 3)


@pytest.mark.filterwarnings("ignore:compile. .* runs eagerly")
@pytest.mark.parametrize("function", [pops, appends, reshapes, tags, compares])
def test_arguments_end_up_as_they_do_eagerly(function):
    outcomes = []
    for way in (zgrad.compile(function), function):
        seen = []
        for number in range(5):
            x, log = zgrad.full((2,), float(number)), []
            batch = {"x": x, "y": x if number % 2 else x + 1}
            seen += [way(batch, log).tolist(), list(batch), x.shape, vars(x), batch["x"] is x]
            seen.append([each is x for each in log])
        outcomes.append(seen)
    assert outcomes[0] == outcomes[1]


def test_arrays_sets_and_numpy_scalars_may_be_arguments():
    array, members = np.ones(2), {1}
    f = counted(lambda a, b, c: zgrad.tensor(a) * len(b) * c, fullgraph=True)
    seen = []
    for change in (int, int, lambda: array.fill(2), lambda: members.add(2), int):
        change()
        seen.append(f(array, members, np.float32(3))[0].item())
    assert (seen, len(f.runs)) == ([3, 3, 6, 12, 12], 3)


def scheduled(wrap, inside):
    weight = nn.Parameter(zgrad.ones(()))
    optimizer = optim.SGD([weight], lr=0.5, momentum=0.5)
    scheduler = optim.lr_scheduler.StepLR(optimizer, 4, 0.5)

    def step():
        optimizer.zero_grad()
        (weight * weight).backward()
        optimizer.step()
        scheduler.step()
        return weight.detach() * inside(weight, optimizer, scheduler)

    wrapped = wrap(step)
    return [wrapped().item() for _ in range(10)]


def freezes_for_a_while(weight, *_):
    weight.requires_grad_(False).requires_grad_(True)
    return 1


def adds_a_hook(weight, *_):
    weight.register_hook(lambda grad: grad * 0.5)
    return 1


@pytest.mark.filterwarnings("ignore:compile. step runs eagerly")
@pytest.mark.parametrize(
    "inside",
    [
        lambda _, optimizer, __: optimizer.param_groups[0]["lr"],
        lambda _, optimizer, __: optimizer.state_dict()["param_groups"][0]["lr"],
        lambda weight, optimizer, _: optimizer.state[weight]["momentum_buffer"],
        lambda _, __, scheduler: scheduler.last_epoch,
        lambda _, __, scheduler: scheduler.state_dict()["last_epoch"],
        freezes_for_a_while,
        adds_a_hook,
    ],
)
def test_the_step_sees_what_its_optimizer_and_scheduler_have_just_done(inside):
    assert scheduled(zgrad.compile, inside) == pytest.approx(scheduled(eager, inside))


def test_the_step_sees_what_an_optimizers_own_step_sometimes_changes():
    def run(wrap):
        class Phased(optim.Optimizer):
            steps = 0

            def step(self):
                nonlocal phase
                self.steps += 1
                if self.steps == 4:
                    phase = 2

        def step(x):
            optimizer.step()
            return x * phase

        phase, optimizer, wrapped = 1, Phased([nn.Parameter(zgrad.ones(()))], {}), wrap(step)
        return [wrapped(zgrad.ones(())).item() for _ in range(6)]

    with pytest.warns(UserWarning, match="shares phase with the step of an optimizer"):
        assert run(zgrad.compile) == run(eager) == [1, 1, 1, 2, 2, 2]


def test_zero_grad_alone_follows_new_groups():
    first, second = (nn.Parameter(zgrad.ones(())) for _ in range(2))
    optimizer = optim.SGD([first], lr=1)
    step = zgrad.compile(lambda: (optimizer.zero_grad(), (first * second).backward()))
    for _ in range(3):
        step()
    optimizer.add_param_group({"params": [second]})
    step()
    assert second.grad.item() == 1


def test_an_array_over_a_tensor_that_the_step_changes_is_read_afresh():
    total = zgrad.zeros(1)
    array = total.numpy()

    def step():
        total.add_(1)
        return total * float(array[0])

    compiled = zgrad.compile(step)
    with pytest.warns(UserWarning, match="array, an array over a tensor"):
        assert [compiled().item() for _ in range(4)] == [1, 4, 9, 16]


def test_a_mode_that_the_step_leaves_changed_is_changed_every_time():
    f = zgrad.compile(lambda: zgrad.set_grad_enabled(False) and None)
    with pytest.warns(UserWarning, match="leaves grad mode"):  # noqa: PT031
        for _ in range(3):
            with zgrad.enable_grad():
                f()
                assert not zgrad.is_grad_enabled()


def test_another_trace_function_still_sees_the_step():
    factors, lines = [2], []

    def step(x):
        return x * factors[0]

    def trace(frame, event, _):
        if frame.f_code is step.__code__ and event == "line":
            lines.append(frame.f_lineno)
        return trace

    compiled, outer = zgrad.compile(step, fullgraph=True), sys.gettrace()
    sys.settrace(trace)
    try:
        seen = [compiled(zgrad.ones(())).item() for factors[0] in (2, 2, 3)]
        assert sys.gettrace() is trace
    finally:
        sys.settrace(outer)
    assert (seen, len(lines)) == ([2, 2, 3], 2)


def remembered(w, x):
    was, w.last = getattr(w, "last", (None,))[0] is x, (x,)
    return was


def noted(w, x):
    was = x in w.notes
    w.notes[x] = None
    return was


IDENTITIES = {
    "is": lambda w, x: x is w.special,
    "in a list": lambda w, x: any(x is each for each in w.listed),
    "a key": lambda w, x: w.table.get(x, 0),
    "a weak key": lambda w, x: x in w.weak,
    "id": lambda w, x: id(x) == w.id,
    "kept in an attribute": remembered,
    "kept as a key": noted,
}


@pytest.mark.filterwarnings("ignore:compile")
@pytest.mark.parametrize("order", ["aaabbbaab", "bbbaaabba"])
@pytest.mark.parametrize("ask", IDENTITIES.values(), ids=IDENTITIES)
def test_an_argument_keeps_its_identity(ask, order):
    def results(wrap):
        a, b = zgrad.ones(()), zgrad.ones(())
        w = types.SimpleNamespace(special=a, listed=[a], table={a: 1}, id=id(a), notes={})
        w.weak = weakref.WeakKeyDictionary({a: 1})
        step, found = wrap(lambda x: x * (2 + ask(w, x))), []
        for place, name in enumerate(order):
            w.special = b if place == 7 else w.special
            found.append(step({"a": a, "b": b}[name]).item())
        return found

    assert results(zgrad.compile) == results(lambda step: step)


def test_a_step_that_knows_one_tensor_replays_for_it_and_for_all_others():
    special = zgrad.ones(())
    step = counted(lambda x: x * (3 if x is special else 2), fullgraph=True)
    for value in range(1, 5):
        assert step(special.fill_(value)).item() == 3 * value
        assert step(special.clone()).item() == 2 * value
    assert len(step.runs) == 2
