"""A schedule that is restored at any step, in any usual way, goes on as an unbroken one."""

import io

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import zgrad
from zgrad.optim import lr_scheduler as lr

STEPS = 14


class Halving:
    def __init__(self):
        self.factor = 2.0

    def __call__(self, _step):
        self.factor /= 2
        return self.factor


SINGLE = {
    "step": lambda o, **k: lr.StepLR(o, 3, 0.5, **k),
    "multi-step": lambda o, **k: lr.MultiStepLR(o, [0, 2, 5, 5], 0.5, **k),
    "exponential": lambda o, **k: lr.ExponentialLR(o, 0.8, **k),
    "constant": lambda o, **k: lr.ConstantLR(o, 0.25, 4, **k),
    "linear": lambda o, **k: lr.LinearLR(o, 0.1, total_iters=6, **k),
    "polynomial": lambda o, **k: lr.PolynomialLR(o, 20, 2, **k),
    "lambda": lambda o, **k: lr.LambdaLR(o, lambda step: 1 / (1 + step), **k),
    "multiplicative": lambda o, **k: lr.MultiplicativeLR(o, lambda step: 0.9, **k),
    "cosine": lambda o, **k: lr.CosineAnnealingLR(o, 5, 0.01, **k),
    "restarts": lambda o, **k: lr.CosineAnnealingWarmRestarts(o, 2, 2, **k),
    "cyclic": lambda o, **k: lr.CyclicLR(o, 0.1, 0.9, 3, mode="triangular2", **k),
    "one cycle": lambda o, **k: lr.OneCycleLR(o, 0.9, STEPS, **k),
}
MAKERS = SINGLE | {
    "stateful": lambda o: lr.LambdaLR(o, Halving()),
    "plateau": lambda o: lr.ReduceLROnPlateau(o, patience=2, cooldown=1),
}
nested = st.recursive(
    st.sampled_from([*SINGLE, "stateful"]),
    lambda parts: st.tuples(st.none() | st.integers(1, 8), parts, parts),
    max_leaves=4,
)


def build(plan, optimizer):
    """A plan is a name, or two plans with their milestone; with none they are chained."""
    if isinstance(plan, str):
        return MAKERS[plan](optimizer)
    parts = [build(part, optimizer) for part in plan[1:]]
    return lr.SequentialLR(optimizer, parts, plan[:1]) if plan[0] else lr.ChainedScheduler(parts)


def new_optimizer():
    groups = [{"params": [zgrad.zeros(1)], "lr": rate} for rate in (1.0, 0.3)]
    return zgrad.optim.AdamW(groups)


def advance(optimizer, schedules, steps):
    seen = []
    for _ in range(steps):
        seen.append([(group["lr"], group["betas"]) for group in optimizer.param_groups])
        for schedule in schedules:
            schedule.step(*[1.0] * isinstance(schedule, lr.ReduceLROnPlateau))
    return seen


def stored(holder):
    zgrad.save(holder.state_dict(), file := io.BytesIO())
    file.seek(0)
    return zgrad.load(file)


@settings(max_examples=2 * settings.default.max_examples)
@given(
    st.lists(nested | st.just("plateau"), min_size=1, max_size=2),
    st.integers(0, STEPS - 1),
    st.sampled_from(["obs", "bos", "bso", "bs"]),  # load the optimizer, build, load the schedules
)
def test_from_a_state_dict(plans, step, order):
    optimizer = new_optimizer()
    schedules = [build(plan, optimizer) for plan in plans]
    advance(optimizer, schedules, step)
    saved, *states = map(stored, (optimizer, *schedules))
    expected = advance(optimizer, schedules, STEPS - step)

    optimizer = new_optimizer()
    for action in order:
        if action == "o":
            optimizer.load_state_dict(saved)
        elif action == "b":
            schedules = [build(plan, optimizer) for plan in plans]
        else:
            for schedule, state in reversed(list(zip(schedules, states, strict=True))):
                schedule.load_state_dict(state)
    assert advance(optimizer, schedules, STEPS - step) == expected


@pytest.mark.parametrize("make", SINGLE.values(), ids=SINGLE)
@pytest.mark.parametrize("lag", [0, 1, STEPS], ids=["after its step", "before it", "at the start"])
def test_from_last_epoch_whenever_the_optimizer_was_saved(make, lag):
    optimizer = new_optimizer()
    schedule, saved, expected = make(optimizer), [], []
    for _ in range(STEPS):
        saved.append(optimizer.state_dict())
        expected += advance(optimizer, [schedule], 1)
    for step in range(STEPS):
        optimizer, state = new_optimizer(), saved[max(0, step - lag)]
        optimizer.load_state_dict(state)
        for group in optimizer.param_groups if lag == STEPS else ():
            group["lr"] = group["initial_lr"]
        schedule = make(optimizer, last_epoch=step - 1)
        assert advance(optimizer, [schedule], STEPS - step) == expected[step:], step


@pytest.mark.parametrize("step", range(8))
def test_a_state_that_lacks_the_present_rates_resumes_at_the_last_ones(step):
    def older(state):
        del state["_options"], state["_functions"]
        for part in state.get("_schedulers", ()):
            older(part)
        return state

    optimizer, plan = new_optimizer(), (4, "linear", "cosine")
    advance(optimizer, [schedule := build(plan, optimizer)], step)
    saved, state = stored(optimizer), older(stored(schedule))
    expected = advance(optimizer, [schedule], 5)
    (optimizer := new_optimizer()).load_state_dict(saved)
    (schedule := build(plan, optimizer)).load_state_dict(state)
    assert advance(optimizer, [schedule], 5) == expected


def test_two_lengths_for_one_cycle_must_agree():
    with pytest.raises(ValueError, match="epochs"):
        lr.OneCycleLR(new_optimizer(), 0.9, total_steps=10, epochs=3, steps_per_epoch=4)
