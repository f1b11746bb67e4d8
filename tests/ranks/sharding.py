"""The sharded optimizer, against the plain ones."""

import copy
import io

import pytest

import zgrad
from ranks.data_parallel import Tied
from zgrad import distributed as dist
from zgrad import optim
from zgrad.distributed.optim import ZeroRedundancyOptimizer


def groups_of(model):
    return [
        {"params": [p for p in model.parameters() if p.ndim > 1]},
        {"params": [p for p in model.parameters() if p.ndim == 1], "weight_decay": 0.0},
    ]


def train_alike(pairs, steps):
    """Every rank takes the same batches, so the results must be equal to the last bit."""
    for tokens in zgrad.randint(7, (steps, 5)):
        for model, optimizer in pairs:
            optimizer.zero_grad()
            optimizer.step(lambda model=model, tokens=tokens: model(tokens).backward())
            for group in optimizer.param_groups:
                group["lr"] *= 0.9
    for model, _ in pairs[1:]:
        for ours, theirs in zip(model.parameters(), pairs[0][0].parameters(), strict=True):
            assert ours.equal(theirs)


def stored(state):
    zgrad.save(state, file := io.BytesIO())
    return file.getvalue()


def check_sharded_optimizers_equal_plain_ones(rank, size):
    pair = dist.new_group([0, 1])
    for kind, options in (optim.AdamW, {}), (optim.SGD, {"momentum": 0.9}), (optim.Adafactor, {}):
        alone = Tied()
        plain, model = kind(groups_of(alone), lr=0.1, **options), copy.deepcopy(alone)
        sharded = ZeroRedundancyOptimizer(groups_of(model), kind, lr=0.1, **options)
        train_alike([(alone, plain), (model, sharded)], 3)
        dist.all_reduce(states := zgrad.tensor(len(sharded.state)))
        assert 0 < len(sharded.state) < states.item() == len(plain.state)

        for to in range(size):
            sharded.consolidate_state_dict(to)
        state, expected = sharded.state_dict(), plain.state_dict()
        assert state["param_groups"] == expected["param_groups"]
        assert stored(state["state"]) == stored(dict(sorted(expected["state"].items())))
        pairs = [(alone, plain)]
        for group in [None, pair] if rank < 2 else [None]:
            resumed = copy.deepcopy(alone)
            pairs.append((resumed, ZeroRedundancyOptimizer(groups_of(resumed), kind, group, lr=1)))
            pairs[-1][1].load_state_dict(state)
        train_alike([*pairs, (model, sharded)], 2)
        with pytest.raises(RuntimeError, match="first call consolidate_state_dict"):
            sharded.state_dict()


def check_a_sharded_optimizer_with_ranks_to_spare(rank, size):
    first, second = (zgrad.ones(1, requires_grad=True) for _ in range(2))
    optimizer = ZeroRedundancyOptimizer([first], optim.SGD, lr=0.5)
    schedule = optim.lr_scheduler.StepLR(optimizer, 1, 0.5)
    first.grad, second.grad = zgrad.ones(1), zgrad.ones(1)
    optimizer.step()
    schedule.step()
    optimizer.add_param_group({"params": [second], "lr": 2.0})
    optimizer.step()
    assert (first.item(), second.item()) == (0.25, -1)
    with pytest.raises(ValueError, match="lr must be at least 0"):
        ZeroRedundancyOptimizer([first], optim.SGD, lr=-1)
