"""Tensor and pipeline parallelism, against one process."""

import copy
import itertools

import pytest

import zgrad
from helpers import assert_close
from ranks.data_parallel import assert_same_gradients
from zgrad import distributed as dist
from zgrad import nn
from zgrad.distributed.nn import (
    ColumnParallelLinear,
    RowParallelLinear,
    parallel_all_reduce,
    parallel_split,
)
from zgrad.distributed.pipelining import PipelineStage, Schedule1F1B, ScheduleGPipe
from zgrad.nn import functional as F


def check_tensor_parallelism_gives_one_process_s_gradients(rank, size):
    for hidden, joined, bias in itertools.product((6, 7, 1), (False, True), (False, True)):
        zgrad.manual_seed(0)
        alone = nn.Sequential(nn.Linear(4, hidden, bias), nn.GELU(), nn.Linear(hidden, 3, bias))
        input, weights = zgrad.randn(2, 5, 4, requires_grad=True), zgrad.randn(2, 5, 3)
        zgrad.manual_seed(rank)
        model = nn.Sequential(
            ColumnParallelLinear(4, hidden, bias, gather_output=joined),
            nn.GELU(),
            RowParallelLinear(hidden, 3, bias, input_is_parallel=not joined),
        )
        found = []
        for each in (model, alone):
            output = each(input)
            (slope,) = zgrad.autograd.grad((output * weights).sum(), input, create_graph=True)
            (output.square().sum() + slope.square().sum()).backward()
            found.append((output, slope, input.grad))
            input.grad = None
        for ours, theirs in zip(*found, strict=True):
            assert_close(ours, theirs)
        for layer, whole, dim in (model[0], alone[0], 0), (model[2], alone[2], 1):
            assert_close(layer.weight.grad, whole.weight.grad.tensor_split(size, dim)[rank])
        if bias:
            assert_close(model[0].bias.grad, alone[0].bias.grad.tensor_split(size)[rank])
            assert_close(model[2].bias.grad, alone[2].bias.grad)


def check_clipping_measures_the_whole_of_a_divided_weight(rank, size):
    for hidden, order in itertools.product((7, 1), (2, 1, float("inf"))):
        alone = nn.Sequential(nn.Linear(4, hidden), nn.Linear(hidden, 3))
        first = ColumnParallelLinear(4, hidden, gather_output=False).load_linear(alone[0])
        second = RowParallelLinear(hidden, 3, input_is_parallel=True).load_linear(alone[1])
        model, input, norms = copy.deepcopy(nn.Sequential(first, second)), zgrad.randn(5, 4), []
        for each in (model, alone):
            each(input).square().sum().backward()
            norms.append(nn.utils.clip_grad_norm_(each.parameters(), 0.1, order))
        assert_close(*norms)
        assert_close(model[0].weight.grad, alone[0].weight.grad.tensor_split(size)[rank])
        assert_close(model[1].bias.grad, alone[1].bias.grad)


def check_a_sum_of_parts_has_the_whole_gradient(rank, size):
    whole = zgrad.arange(10.0).view(5, 2).requires_grad_()
    part = parallel_split(whole, 0)
    assert part.equal(whole.tensor_split(size)[rank])
    (total := parallel_all_reduce(part.square().sum())).backward()
    assert total.item() == 285
    assert whole.grad.equal(2 * whole)


def check_parallel_layers_take_a_whole_one_s_values(rank, size):
    whole, input = nn.Linear(5, 7), zgrad.randn(2, 5)
    pair = dist.new_group([size - 2, size - 1])
    for kind in (ColumnParallelLinear, RowParallelLinear) if rank >= size - 2 else ():
        assert_close(kind(5, 7, group=pair).load_linear(whole)(input), whole(input))


class Stage(nn.Module):
    """Passes on a tensor that has a gradient, one that has none, and one that nobody uses."""

    def __init__(self, is_last):
        super().__init__()
        self.layer, self.is_last = nn.Linear(4, 4), is_last

    def forward(self, hidden, ids, _unused=None, scale=1):
        hidden = self.layer(hidden if _unused is None else hidden.tanh_()) * scale + ids
        return hidden if self.is_last else (hidden, ids + 1, self.layer.bias * 2)


def check_pipelines_give_one_process_s_gradients(rank, size):
    stages = [Stage(i == size - 1) for i in range(size)]
    stage = PipelineStage(copy.deepcopy(stages[rank]), rank, size, "cpu")
    for kind, count, rows in (ScheduleGPipe, 3, 7), (Schedule1F1B, 5, 11), (Schedule1F1B, 1, 2):
        # Messages this large are not buffered, so a wrong order of sends would deadlock.
        inputs = zgrad.randn(rows, 5000, 4), zgrad.randint(3, (rows, 1, 1))
        target, expected = zgrad.randn(rows, 5000, 4), inputs
        for each in stages:
            expected = each(*expected, scale=2)
        F.mse_loss(expected, target).backward()

        schedule, losses = kind(stage, count, F.mse_loss), []
        arguments = inputs if stage.is_first else ()
        output = schedule.step(*arguments, target=target, losses=losses, scale=2)
        again = schedule.eval(*arguments, scale=2)
        assert_same_gradients(stage.submod, stages[rank])
        if not stage.is_last:
            assert (output, again, losses) == (None, None, [])
            continue
        assert output.allclose(expected, atol=1e-5)
        assert again.equal(output)
        parts = zip(expected.tensor_split(count), target.tensor_split(count), strict=True)
        assert_close(zgrad.stack(losses), zgrad.stack([F.mse_loss(*part) for part in parts]))


def check_the_order_of_a_pipeline_s_passes(rank, size):
    layer, events = nn.Linear(2, 2), []
    layer.register_forward_hook(lambda *_: events.append("F"))
    layer.bias.register_hook(lambda _: events.append("B"))
    stage, ahead = PipelineStage(layer, rank, size), size - 1 - rank
    orders = {
        ScheduleGPipe: "FFFFBBBB",
        Schedule1F1B: "F" * ahead + "FB" * (4 - ahead) + "B" * ahead,
    }
    for kind, order in orders.items():
        events.clear(), layer.zero_grad()
        schedule = kind(stage, 4, lambda output, _: output.sum(), scale_grads=False)
        schedule.step(*[zgrad.ones(8, 2)][rank:], target=zgrad.ones(8))
        assert "".join(events) == order
        assert not stage.is_last or layer.bias.grad.tolist() == [8, 8]


def check_a_frozen_first_stage(rank, size):
    alone, input = nn.Sequential(*[nn.Linear(2, 2) for _ in range(size)]), zgrad.randn(4, 2)
    alone[0].requires_grad_(False)
    stage = PipelineStage(copy.deepcopy(alone[rank]), rank, size)
    Schedule1F1B(stage, 2, F.mse_loss).step(*[input][rank:], target=input)
    F.mse_loss(alone(input), input).backward()
    assert_same_gradients(stage.submod, alone[rank])


def check_a_tied_weight_may_not_drift_apart(rank, size):
    def train(kind, sums):
        zgrad.manual_seed(0)
        first = nn.Embedding(4, 4) if kind == "embedding" else nn.Linear(4, 4)
        model = nn.Sequential(first, *[nn.Linear(4, 4) for _ in range(size - 1)])
        model[-1].weight = copy.deepcopy(first.weight) if kind == "equal" else first.weight
        own = copy.deepcopy(model[rank]) if kind == "embedding" else model[rank]
        stage, optimizer = PipelineStage(own, rank, size), zgrad.optim.SGD(own.parameters(), 0.1)
        input, target = zgrad.arange(4) if kind == "embedding" else zgrad.eye(4), zgrad.eye(4)
        for _ in range(2):
            optimizer.zero_grad()
            ScheduleGPipe(stage, 2, F.mse_loss).step(*[input][rank:], target=target)
            if sums:
                dist.all_reduce(own.weight.grad if rank in (0, size - 1) else zgrad.zeros(4, 4))
            optimizer.step()

    train("equal", False)
    for kind in ("linear", "embedding"):
        train(kind, True)
        with pytest.raises(RuntimeError, match=f"stage 0 and weight of stage {size - 1} are one"):
            train(kind, False)


def check_mistakes_with_a_pipeline(rank, size):
    with pytest.raises(ValueError, match=f"got stage {rank} of 9"):
        PipelineStage(nn.ReLU(), rank, 9)
    stage = PipelineStage(nn.ReLU(), rank, size)
    with pytest.raises(ValueError, match=r"cannot divide float32 \[2\] into 3"):
        ScheduleGPipe(stage, 3, F.mse_loss).step(target=zgrad.ones(2))
    with pytest.raises(ValueError, match="got a target, but the schedule has no loss_fn"):
        ScheduleGPipe(stage, 2).step(target=zgrad.ones(2))
    with pytest.raises(ValueError, match="losses, but the schedule has no loss_fn"):
        ScheduleGPipe(stage, 2).step(losses=[])
    with pytest.raises(ValueError, match="scale_grads does not apply"):
        ScheduleGPipe(stage, 2, scale_grads=False)
    with pytest.raises(RuntimeError, match=r"disagree.*GPipe, 1.*GPipe, 2"):
        ScheduleGPipe(stage, rank + 1).step(*[zgrad.ones(4)][rank:])
