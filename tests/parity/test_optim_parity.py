"""Optimizers and schedules, step by step beside PyTorch's."""

import inspect

import numpy as np
import pytest
import torch

import zgrad
from helpers import assert_close, values

STEPS = 60
SHAPES = [(5, 3), (3, 6), (4,), (2, 3, 2), ()]
OPTIMIZERS = [
    ("RMSprop", {}),
    ("RMSprop", {"alpha": 0.8, "eps": 1e-2, "weight_decay": 0.1, "maximize": True}),
    ("RMSprop", {"momentum": 0.7, "centered": True}),
    ("Adagrad", {}),
    ("Adagrad", {"lr_decay": 0.1, "weight_decay": 0.1, "maximize": True}),
    ("Adagrad", {"initial_accumulator_value": 0.5, "eps": 0.1}),
    ("Adadelta", {}),
    ("Adadelta", {"lr": 0.5, "rho": 0.6, "eps": 1e-2, "weight_decay": 0.1, "maximize": True}),
    ("Adamax", {}),
    ("Adamax", {"betas": (0.5, 0.8), "eps": 0.1, "weight_decay": 0.1, "maximize": True}),
    ("NAdam", {}),
    ("NAdam", {"betas": (0.5, 0.8), "eps": 0.1, "weight_decay": 0.1, "maximize": True}),
    ("NAdam", {"momentum_decay": 0.5, "weight_decay": 0.5, "decoupled_weight_decay": True}),
    ("RAdam", {}),
    ("RAdam", {"lr": 0.05, "betas": (0.5, 0.8), "eps": 0.1, "weight_decay": 0.1, "maximize": True}),
    ("RAdam", {"betas": (0.9, 0.5), "weight_decay": 0.5, "decoupled_weight_decay": True}),
    ("ASGD", {}),
    ("ASGD", {"lambd": 0.1, "alpha": 0.5, "t0": 10, "weight_decay": 0.1, "maximize": True}),
    ("Rprop", {}),
    ("Rprop", {"etas": (0.3, 1.5), "step_sizes": (1e-3, 0.05), "maximize": True}),
    ("Adafactor", {}),
    ("Adafactor", {"lr": 0.2, "beta2_decay": -0.3, "d": 1.1, "weight_decay": 0.1}),
    ("Adafactor", {"eps": (0.9, 2.0), "maximize": True}),
]


def trained(fw, name, options, dtype, shapes=SHAPES, steps=STEPS):
    """The parameters and their state. Each gradient is noise plus a pull toward zero."""
    random = np.random.default_rng(0)

    def noise(shape):
        values = random.standard_normal(shape)
        if dtype.startswith("complex"):
            values = values + 1j * random.standard_normal(shape)
        return fw.from_numpy(np.array(values)).to(getattr(fw, dtype))

    first, *others = parameters = [noise(shape).requires_grad_() for shape in shapes]
    groups = [{"params": [first], "lr": 0.03}, {"params": others}]
    optimizer = getattr(fw.optim, name)(groups, **options)
    for step in range(steps):
        for parameter in parameters:
            parameter.grad = noise(tuple(parameter.shape)) + parameter.detach() * 0.1
        if step % 7 == 3:
            first.grad = None
        optimizer.step()
    return outcome(parameters, optimizer)


def outcome(parameters, optimizer):
    states = optimizer.state_dict()["state"].items()
    kept = {(number, key): value for number, state in states for key, value in state.items()}
    return {**dict(enumerate(parameters)), **kept}


def assert_same_outcome(run, tolerance):
    ours, theirs = run(zgrad), run(torch)
    assert ours.keys() == theirs.keys()
    for key in ours:
        expected = theirs[key].to_dense() if torch.is_tensor(theirs[key]) else theirs[key]
        assert_close(ours[key], expected, tolerance, key)


@pytest.mark.parametrize(("name", "options"), OPTIMIZERS)
@pytest.mark.parametrize(("dtype", "tolerance"), [("float64", 1e-7), ("float32", 2e-5)])
def test_parameters_and_state(name, options, dtype, tolerance):
    assert_same_outcome(lambda fw: trained(fw, name, options, dtype), tolerance)


@pytest.mark.parametrize(
    ("name", "options"),
    [
        *(case for case in OPTIMIZERS if case[0] != "Adafactor"),
        ("SGD", {"momentum": 0.5, "weight_decay": 0.1}),
        ("AdamW", {}),
        ("Adam", {"amsgrad": True, "weight_decay": 0.1}),
    ],
)
def test_complex_parameters(name, options):
    assert_same_outcome(lambda fw: trained(fw, name, options, "complex128", steps=20), 1e-7)


@pytest.mark.filterwarnings("ignore:Sparse invariant checks")
@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("SGD", {}),
        ("SGD", {"maximize": True}),
        ("SGD", {"momentum": 0.8, "dampening": 0.1}),
        ("SGD", {"momentum": 0.8, "nesterov": True}),
        ("Adagrad", {}),
        ("Adagrad", {"lr_decay": 0.1, "initial_accumulator_value": 0.3, "maximize": True}),
        ("SparseAdam", {}),
        ("SparseAdam", {"betas": (0.5, 0.8), "eps": 0.1, "maximize": True}),
    ],
)
def test_sparse_gradients(name, options):
    def run(fw):
        random = np.random.default_rng(0)
        table = fw.tensor(random.standard_normal((30, 3)), requires_grad=True)
        optimizer = getattr(fw.optim, name)([table], lr=0.05, **options)
        for step in range(STEPS):
            optimizer.zero_grad()
            for _ in range(1 + step % 2):
                ids = fw.from_numpy(random.integers(25, size=(step % 9, 2)))
                fw.nn.functional.embedding(ids, table, sparse=True).sin().sum().backward()
            assert table.grad.is_sparse
            optimizer.step()
        return outcome([table], optimizer)

    assert_same_outcome(run, 1e-7)


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"lr": 0.02, "nesterov": False, "momentum": 0.5, "weight_decay": 0.3},
        {"lr": 0.02, "adjust_lr_fn": "match_rms_adamw", "eps": 50.0},
        {"lr": 0.02, "ns_coefficients": (1.5, -0.5, 0.0), "ns_steps": 8},
    ],
)
def test_muon(options):
    shapes = [(5, 3), (3, 6), (4, 4)]
    assert_same_outcome(lambda fw: trained(fw, "Muon", options, "float64", shapes), 1e-7)


def test_muon_on_larger_matrices():
    # Long sums round to different bfloat16 values, so the steps agree only to about a percent.
    def moved(fw, steps):
        result = trained(fw, "Muon", {"lr": 0.03}, "float32", [(96, 40), (64, 64)], steps)
        return np.concatenate([values(result[number]).ravel() for number in range(2)])

    ours, theirs = (moved(fw, STEPS) - moved(fw, 0) for fw in (zgrad, torch))
    assert np.linalg.norm(ours - theirs) < 0.01 * np.linalg.norm(theirs)


@pytest.mark.parametrize("module", ["optim", "optim.lr_scheduler", "utils.data"])
def test_arguments_have_pytorchs_names_order_and_defaults(module):
    ours, theirs = (pytest.importorskip(f"{fw}.{module}") for fw in ("zgrad", "torch"))
    for name in ours.__all__:
        if name[0].isupper() and "__init__" in vars(getattr(ours, name)):
            mine, full = (inspect.signature(getattr(m, name)).parameters for m in (ours, theirs))
            assert {k: p.default for k, p in mine.items()} == {k: full[k].default for k in mine}
            positional = [k for k, p in mine.items() if p.kind is p.POSITIONAL_OR_KEYWORD]
            assert positional == list(full)[: len(positional)], name


def sequence(make_second):
    return lambda s, opt: s.SequentialLR(
        opt, [s.ConstantLR(opt, 0.5, 9), make_second(s, opt), s.ExponentialLR(opt, 0.9)], [4, 30]
    )


SCHEDULES = {
    "step": lambda s, opt: s.StepLR(opt, 7, 0.5),
    "multistep": lambda s, opt: s.MultiStepLR(opt, [20, 0, 3, 3], 0.7),
    "exponential": lambda s, opt: s.ExponentialLR(opt, 0.95),
    "constant": lambda s, opt: s.ConstantLR(opt),
    "polynomial": lambda s, opt: s.PolynomialLR(opt, 40, 2.5),
    "multiplicative": lambda s, opt: s.MultiplicativeLR(opt, [lambda n: 0.9, lambda n: 1 + n / 99]),
    "restarts": lambda s, opt: s.CosineAnnealingWarmRestarts(opt, 7),
    "longer restarts": lambda s, opt: s.CosineAnnealingWarmRestarts(opt, 3, 2, 0.01),
    "chained": lambda s, opt: s.ChainedScheduler([s.ConstantLR(opt, 0.2), s.StepLR(opt, 3, 0.9)]),
    "cyclic": lambda s, opt: s.CyclicLR(opt, 0.1, [0.9, 0.4], 4),
    "halving": lambda s, opt: s.CyclicLR(opt, [0.1, 0], 0.9, 3, 8, "triangular2"),
    "shrinking": lambda s, opt: s.CyclicLR(
        opt, 0.1, 0.9, 5, mode="exp_range", gamma=0.9, base_momentum=[0.1, 0.2], max_momentum=0.7
    ),
    "by cycle": lambda s, opt: s.CyclicLR(opt, 0.1, 0.9, 5, scale_fn=lambda n: 1 / n),
    "by step": lambda s, opt: s.CyclicLR(
        opt, 0.1, 0.9, 5, scale_fn=lambda n: 0.9**n, scale_mode="iterations", cycle_momentum=False
    ),
    "one cycle": lambda s, opt: s.OneCycleLR(opt, [0.9, 0.3], STEPS),
    "three phases": lambda s, opt: s.OneCycleLR(
        opt, 0.9, None, 7, 9, 0.25, "linear", True, 0.5, [0.6, 0.7], 10, 100, True
    ),
    "no rise": lambda s, opt: s.OneCycleLR(opt, 0.9, STEPS, pct_start=0.0, cycle_momentum=False),
}
SCHEDULES |= {
    f"then {name}": sequence(SCHEDULES[name])
    for name in ("step", "constant", "polynomial", "multiplicative", "longer restarts")
}


def two_groups(fw, name="SGD"):
    first, second = (fw.ones(1, requires_grad=True) for _ in range(2))
    return getattr(fw.optim, name)([{"params": [first]}, {"params": [second], "lr": 0.2}], lr=0.5)


def settings(optimizer, schedule, arguments):
    """Each group's rate and momentum, before each step."""
    for argument in arguments:
        yield from schedule.get_last_lr()
        for group in optimizer.param_groups:
            yield from (group["lr"], *group.get("betas", [group.get("momentum")]))
        optimizer.step()
        schedule.step(*argument)


def assert_same_settings(make, arguments, optimizer_name="SGD"):
    def run(fw):
        optimizer = two_groups(fw, optimizer_name)
        return list(settings(optimizer, make(fw.optim.lr_scheduler, optimizer), arguments))

    assert run(zgrad) == pytest.approx(run(torch), rel=1e-9)


@pytest.mark.parametrize("optimizer", ["SGD", "AdamW"])
@pytest.mark.parametrize("name", SCHEDULES)
def test_schedules(name, optimizer):
    assert_same_settings(SCHEDULES[name], [()] * STEPS, optimizer)


@pytest.mark.parametrize("name", ["restarts", "longer restarts"])
def test_restarts_at_fractions_of_an_epoch(name):
    assert_same_settings(SCHEDULES[name], [(n / 4,) for n in range(90)] + [(2.5,), (), ()])


@pytest.mark.parametrize(
    ("name", "arguments"),
    [
        ("StepLR", (3,)),
        ("MultiStepLR", ([6, 8],)),
        ("ExponentialLR", (0.9,)),
        ("ConstantLR", (0.5, 8)),
        ("PolynomialLR", (9,)),
        ("MultiplicativeLR", (lambda step: 0.9,)),
        ("CosineAnnealingWarmRestarts", (4,)),
        ("CyclicLR", (0.1, 0.9, 4)),
        ("OneCycleLR", (0.9, 20)),
    ],
)
def test_resuming_from_last_epoch(name, arguments):
    def resumed(s, optimizer):
        list(settings(optimizer, getattr(s, name)(optimizer, *arguments), [()] * 5))
        # Not at a milestone, where PyTorch scales the rate a second time.
        return getattr(s, name)(optimizer, *arguments, last_epoch=4)

    assert_same_settings(resumed, [()] * 10)


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"patience": 1, "factor": 0.5, "cooldown": 3, "min_lr": [0.05, 0.0]},
        {"patience": 2, "mode": "max", "threshold": 0.1, "eps": 0.01},
        {"patience": 2, "threshold": 0.2, "factor": 0.9},
        {"patience": 0, "threshold": 0.3, "threshold_mode": "abs", "factor": 0.9, "min_lr": 0.1},
        {"patience": 1, "mode": "max", "threshold": 0.3, "threshold_mode": "abs", "factor": 0.9},
    ],
)
def test_plateaus(options):
    walk = 9 + np.random.default_rng(0).standard_normal(100).cumsum() / 3
    metrics = [(value,) for value in (*walk, np.nan, *(walk - 9))]
    assert_same_settings(lambda s, opt: s.ReduceLROnPlateau(opt, **options), metrics)


@pytest.mark.parametrize("search", [None, "strong_wolfe"])
@pytest.mark.parametrize("lr", [0.05, 1.0])
def test_lbfgs_tries_the_same_points_on_rosenbrocks_function(search, lr):
    def losses(fw):
        x, seen = fw.tensor([-1.2, 1.0, 0.3], dtype=fw.float64, requires_grad=True), []
        optimizer = fw.optim.LBFGS([x], lr, max_iter=6, history_size=4, line_search_fn=search)

        def closure():
            optimizer.zero_grad()
            loss = (100 * (x[1:] - x[:-1] ** 2) ** 2 + (1 - x[:-1]) ** 2).sum()
            loss.backward()
            seen.append(loss.item())
            return loss

        for _ in range(4):
            optimizer.step(closure)
        return seen

    assert losses(zgrad) == pytest.approx(losses(torch), rel=1e-6)
