"""Optimizers and schedules. parity/ compares their steps with PyTorch's."""

import io

import pytest

import zgrad
from helpers import leaf
from zgrad import nn, optim
from zgrad.optim import lr_scheduler


def new_run(make_optimizer):
    zgrad.manual_seed(0)
    model = nn.Linear(3, 2)
    optimizer = make_optimizer([{"params": model.weight}, {"params": [model.bias], "lr": 0.3}])
    stages = [
        lr_scheduler.LinearLR(optimizer, 0.1, total_iters=2),
        lr_scheduler.CosineAnnealingLR(optimizer, 6),
    ]
    return model, optimizer, lr_scheduler.SequentialLR(optimizer, stages, [2])


def train(model, optimizer, schedule, steps):
    def closure():
        optimizer.zero_grad()
        loss = model(zgrad.ones(3)).square().sum()
        loss.backward()
        return loss.item()

    return [(optimizer.step(closure), schedule.step())[0] for _ in range(steps)]


@pytest.mark.parametrize(
    "make_optimizer",
    [
        lambda groups: optim.SGD(groups, 0.05, momentum=0.5),
        lambda groups: optim.Adam(groups, 0.05, amsgrad=True),
        lambda groups: optim.AdamW(groups, 0.05),
        lambda groups: optim.RMSprop(groups, 0.01, 0.5, momentum=0.5, centered=True),
        lambda groups: optim.Muon(groups[:1], 0.05),
        *(optim.Adadelta, optim.Adafactor, optim.Adagrad, optim.Adamax, optim.NAdam, optim.RAdam),
        *(optim.ASGD, optim.Rprop),
        lambda groups: optim.LBFGS(groups[:1], 0.1, max_iter=2),
    ],
)
@pytest.mark.parametrize("pause", [1, 4])
def test_saved_state_continues_bit_for_bit(make_optimizer, pause):
    unbroken = train(*new_run(make_optimizer), 8)
    before, after, file = new_run(make_optimizer), new_run(make_optimizer), io.BytesIO()
    losses = train(*before, pause)
    zgrad.save([part.state_dict() for part in before], file)
    file.seek(0)
    for part, state in zip(after, zgrad.load(file), strict=True):
        part.load_state_dict(state)
    assert losses + train(*after, 8 - pause) == unbroken
    assert unbroken[-1] < unbroken[0]


@pytest.mark.parametrize(
    "make",
    [
        lambda opt: lr_scheduler.StepLR(opt, 2),
        lambda opt: lr_scheduler.MultiStepLR(opt, iter([2, 6, 6])),
        lambda opt: lr_scheduler.MultiplicativeLR(opt, lambda step: 1 / step),
        lambda opt: lr_scheduler.PolynomialLR(opt, 9, 2),
        lambda opt: lr_scheduler.CosineAnnealingWarmRestarts(opt, 2, 2),
        lambda opt: lr_scheduler.CyclicLR(opt, 0.1, 0.9, 3, scale_fn=lambda cycle: 1 / cycle),
        lambda opt: lr_scheduler.OneCycleLR(opt, 0.9, 10, pct_start=0.1),
        lambda opt: lr_scheduler.ReduceLROnPlateau(opt, patience=2, cooldown=2),
        lambda opt: lr_scheduler.ChainedScheduler(
            [lr_scheduler.ConstantLR(opt, 0, 6), lr_scheduler.ExponentialLR(opt, 0.5)]
        ),
    ],
)
def test_a_saved_schedule_continues(make):
    def start():
        optimizer = optim.Adam([leaf([1])], 0.5)
        return optimizer, make(optimizer)

    def settings(optimizer, schedule, steps):
        metric = [1.0] * isinstance(schedule, lr_scheduler.ReduceLROnPlateau)
        for _ in range(steps):
            schedule.step(*metric)
            yield schedule.get_last_lr()[0], optimizer.param_groups[0]["betas"]

    unbroken, before, after, file = list(settings(*start(), 9)), start(), start(), io.BytesIO()
    first = list(settings(*before, 4))
    zgrad.save([part.state_dict() for part in before], file)
    file.seek(0)
    for part, state in zip(after, zgrad.load(file), strict=True):
        part.load_state_dict(state)
    assert first + list(settings(*after, 5)) == unbroken
    assert len(set(unbroken[3:])) > 1


def test_a_chain_starts_afresh_within_a_sequence():
    optimizer = optim.SGD([leaf([1])], 1.0)
    links = [lr_scheduler.ConstantLR(optimizer, 0.25, 2), lr_scheduler.StepLR(optimizer, 1, 0.5)]
    stages = [lr_scheduler.ExponentialLR(optimizer, 3), lr_scheduler.ChainedScheduler(links)]
    schedule = lr_scheduler.SequentialLR(optimizer, stages, [2])
    rates = [(schedule.get_last_lr()[0], schedule.step())[0] for _ in range(5)]
    assert rates == [1, 3, 0.25, 0.125, 0.25]


def test_warm_up_then_cosine():
    _, optimizer, schedule = new_run(lambda groups: optim.SGD(groups, 1.0))
    rates = [(optimizer.param_groups[0]["lr"], schedule.step())[0] for _ in range(9)]
    assert rates == pytest.approx([0.1, 0.55, 1, 0.93301, 0.75, 0.5, 0.25, 0.06699, 0], abs=1e-5)


@pytest.mark.parametrize("dtype", [zgrad.float16, zgrad.bfloat16])
def test_half_precision_and_strided_parameters_are_updated(dtype):
    p = zgrad.ones(2, 3, dtype=dtype).t().requires_grad_()
    p.grad = zgrad.ones(3, 2, dtype=dtype)
    optim.AdamW([p], lr=0.25, weight_decay=0).step()
    assert (p == 0.75).all()


def with_sparse_gradient():
    table = leaf([[1], [2], [3]])
    nn.functional.embedding(zgrad.tensor([2, 0, 2]), table, sparse=True).sum().backward()
    return table


@pytest.mark.parametrize(
    ("make", "expected"),
    [(optim.SGD, [0.5, 2, 2]), (optim.Adagrad, [0.5, 2, 2.5]), (optim.SparseAdam, [0.5, 2, 2.5])],
)
def test_a_sparse_gradient_moves_its_own_rows(make, expected):
    table = with_sparse_gradient()
    make([table], 0.5).step()
    assert table.flatten().tolist() == pytest.approx(expected)


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (optim.AdamW, "AdamW: only SGD, Adagrad and SparseAdam take a sparse gradient"),
        (optim.RMSprop, "RMSprop: only SGD"),
        (optim.Muon, "Muon: only SGD"),
        (optim.SparseAdam, "SparseAdam: expected a sparse gradient"),
        (lambda params: optim.Adagrad(params, weight_decay=1), "weight_decay needs a dense"),
    ],
)
def test_a_refused_gradient_changes_nothing(make, message):
    dense, table = leaf([[1]]), with_sparse_gradient()
    dense.grad = zgrad.ones(1, 1)
    with pytest.raises(RuntimeError, match=message):
        make([dense, table]).step()
    assert (dense.item(), table.sum().item()) == (1, 6)


def test_a_state_of_another_shape_is_refused():
    p, other = leaf([1, 2]), optim.Adam([leaf([1])])
    p.grad = zgrad.ones(2)
    optimizer = optim.Adam([p], lr=0.5)
    optimizer.step()
    with pytest.raises(ValueError, match=r"its exp_avg is float32 \[2\]"):
        other.load_state_dict(optimizer.state_dict())
    assert other.param_groups[0]["lr"] == 1e-3


def one_cycle(parameter):
    return lr_scheduler.OneCycleLR(optim.SGD([parameter]), 1, 4)


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda p: optim.SGD([]), "empty"),
        (lambda p: optim.SGD([p], lr=-1), "lr must be at least 0"),
        (lambda p: optim.SGD([p], nesterov=True), "momentum"),
        (lambda p: optim.SGD([p * 2]), "leaves"),
        (lambda p: optim.SGD([{"params": [p]}, {"params": [p]}]), "more than one group"),
        (lambda p: optim.AdamW([{"params": [p], "betas": (0.9, 1)}]), "betas"),
        (lambda p: lr_scheduler.LinearLR(optim.SGD([p]), 0), "start_factor"),
        (lambda p: optim.RMSprop([p], alpha=-1), "RMSprop: alpha"),
        (lambda p: optim.Adagrad([p], initial_accumulator_value=-1), "Adagrad: initial"),
        (lambda p: optim.Adadelta([p], rho=2), "Adadelta: rho"),
        (lambda p: optim.NAdam([p], momentum_decay=-1), "NAdam: momentum_decay"),
        (lambda p: optim.Adafactor([p], eps=1e-8), "Adafactor: eps must be two"),
        (lambda p: optim.Adafactor([p], d=0.5), "Adafactor: .* d >= 1"),
        (lambda p: optim.Muon([p]), r"Muon: can only optimize matrices, got float32 \[1\]"),
        (lambda p: optim.Muon([p], adjust_lr_fn="rms"), "Muon: adjust_lr_fn"),
        (lambda p: lr_scheduler.StepLR(optim.SGD([p]), 0), "StepLR: step_size"),
        (lambda p: lr_scheduler.CyclicLR(optim.SGD([p]), 0, [1, 2]), "max_lr needs 1"),
        (lambda p: lr_scheduler.CyclicLR(optim.Adagrad([p]), 0, 1), "momentum or betas"),
        (lambda p: lr_scheduler.OneCycleLR(optim.SGD([p]), 1, epochs=3), "steps_per_epoch"),
        (lambda p: [*map(lr_scheduler.OneCycleLR.step, [one_cycle(p)] * 5)], "has 4 steps"),
        (lambda p: lr_scheduler.ReduceLROnPlateau(optim.SGD([p]), "low"), "min or max"),
        (lambda p: lr_scheduler.ChainedScheduler([one_cycle(p), one_cycle(p)]), "same optimizer"),
    ],
)
def test_bad_options(make, message):
    with pytest.raises(ValueError, match=message):
        make(leaf([1]))
