"""DistributedDataParallel, against one process."""

import copy
from contextlib import nullcontext

import pytest

import zgrad
from helpers import assert_close
from zgrad import distributed as dist
from zgrad import nn, optim
from zgrad.distributed import world
from zgrad.distributed.gradient_buckets import GradientReducer
from zgrad.distributed.optim import ZeroRedundancyOptimizer
from zgrad.models.adapters.compression import CompressedParameter
from zgrad.nn import functional as F
from zgrad.nn.parallel import DistributedDataParallel
from zgrad.testing.kernels.compressed import compressed
from zgrad.utils.checkpoint import checkpoint
from zgrad.utils.data import DistributedSampler

TINY_BUCKETS = 100 / 2**20


class Tied(nn.Module):
    """Its embedding is also its output layer, and one layer is frozen."""

    def __init__(self, sparse=False):
        super().__init__()
        self.embedding, self.head = nn.Embedding(7, 4, sparse=sparse), nn.Linear(4, 7)
        self.body = nn.Sequential(nn.Linear(4, 5), nn.Tanh(), nn.Linear(5, 4))
        self.frozen = nn.Linear(4, 4).requires_grad_(False)
        if not sparse:
            self.head.weight = self.embedding.weight

    def forward(self, tokens):
        hidden = checkpoint(self.body, self.embedding(tokens), use_reentrant=False)
        return F.cross_entropy(self.head(self.frozen(hidden)), (tokens + 1) % 7)


def assert_same_gradients(model, alone, tolerance=1e-5):
    for (name, ours), theirs in zip(model.named_parameters(), alone.parameters(), strict=True):
        assert (ours.grad is None) == (theirs.grad is None), name
        if ours.grad is not None:
            assert_close(ours.grad, theirs.grad, tolerance, name)


def assert_same_on_every_rank(tensors):
    for tensor in tensors:
        dist.broadcast(first := tensor.detach().clone(), 0)
        assert tensor.equal(first)


def check_training_equals_one_process(rank, size):
    alone = Tied()
    zgrad.manual_seed(rank)  # the wrapper must make the copies equal
    model = DistributedDataParallel(Tied(), bucket_cap_mb=TINY_BUCKETS)
    zgrad.manual_seed(5)
    optimizers = [optim.AdamW(each.parameters(), lr=0.01) for each in (model, alone)]
    for step in range(20):
        tokens = zgrad.randint(7, (size, 3))
        for optimizer in optimizers:
            optimizer.zero_grad(set_to_none=step % 2 == 0)
        (loss := model(tokens[rank])).backward()
        (expected := alone(tokens.flatten())).backward()
        assert_same_gradients(model, alone)
        dist.all_reduce(loss, dist.ReduceOp.AVG)
        assert_close(loss, expected)
        for optimizer in optimizers:
            optimizer.step()
    assert_same_on_every_rank(model.parameters())


def check_accumulating_gradients(rank, size):
    alone, tokens = Tied(), zgrad.randint(7, (4, size, 3))
    model = DistributedDataParallel(copy.deepcopy(alone), bucket_cap_mb=TINY_BUCKETS)
    for batch, syncs in zip(tokens, (False, True, False, True), strict=True):
        before = world.bytes_sent()
        with nullcontext() if syncs else model.no_sync():
            model(batch[rank]).backward()
        alone(batch.flatten()).backward()
        assert (world.bytes_sent() > before) == syncs
    assert_same_gradients(model, alone)

    for loss in [model(batch[rank]) for batch in tokens]:  # each backward is averaged
        loss.backward()
    sum(alone(batch.flatten()) for batch in tokens).backward()
    assert_same_gradients(model, alone)
    before = world.bytes_sent()
    zgrad.autograd.grad(model(tokens[0, rank]), model.module.head.bias)
    assert world.bytes_sent() == before


def check_buckets_are_reduced_during_backward(rank, size):
    layers = nn.Sequential(nn.Linear(64, 64), nn.Linear(64, 64), nn.Linear(64, 64))
    reducer = GradientReducer(layers.parameters(), bucket_bytes=64 * 65 * 4)
    assert [len(bucket) for bucket in reducer.buckets] == [2, 2, 2]
    other = zgrad.zeros(1, requires_grad=True)

    def wait_for_two_buckets(_grad):
        """Only the calls that backward itself makes can complete them."""
        assert len(reducer._sent) == 2
        assert layers[0].weight.grad is None
        while reducer._moving:
            other.backward()
        assert (reducer._sent[0][0] == size).all()

    hidden = layers[0](zgrad.ones(64))
    hidden.register_hook(wait_for_two_buckets)
    reducer.arm()
    layers[1:](hidden).sum().backward()
    assert reducer.finish() == []


def check_a_sum_with_a_rank_that_has_no_batch(rank, size):
    alone, tokens = Tied(), zgrad.randint(7, (size, 3))
    model = copy.deepcopy(alone)
    reducer = GradientReducer([p for p in model.parameters() if p.requires_grad], bucket_bytes=100)
    for idle in range(size):
        model.zero_grad(), alone.zero_grad()
        if rank != idle:
            reducer.arm()
            model(tokens[rank]).backward()
        reducer.finish()
        sum(alone(tokens[i]) for i in range(size) if i != idle).backward()
        assert_same_gradients(model, alone)


class Branching(nn.Module):
    def __init__(self):
        super().__init__()
        self.branches = nn.ModuleList(nn.Linear(2, 2) for _ in range(4))

    def forward(self, input, branch):
        return self.branches[branch](input).square().sum()


def check_unused_parameters(rank, size):
    alone, input = Branching(), zgrad.randn(2)
    model = DistributedDataParallel(
        copy.deepcopy(alone), bucket_cap_mb=0, find_unused_parameters=True
    )
    model(input, rank).backward()
    (sum(alone(input, i) for i in range(size)) / size).backward()
    assert_same_gradients(model, alone)
    assert model.module.branches[3].weight.grad is None
    strict = DistributedDataParallel(Branching())
    with pytest.raises(RuntimeError, match=r"branches\.0\.weight got no gradient on some rank"):
        strict(input, rank).backward()


class Nested(zgrad.autograd.Function):
    """Runs a backward pass of its own, as a reentrant checkpoint does."""

    @staticmethod
    def forward(ctx, layer, input):
        ctx.layer, ctx.input = layer, input.detach().requires_grad_()
        return layer(input)

    @staticmethod
    def backward(ctx, grad):
        with zgrad.enable_grad():
            ctx.layer(ctx.input).backward(grad)
        return None, ctx.input.grad


class Repeating(nn.Linear):
    def forward(self, input):
        layer = super().forward
        return Nested.apply(layer, Nested.apply(layer, layer(input))).square().mean()


def check_gradients_that_grow_after_their_bucket_has_left(rank, size):
    alone, inputs = Repeating(3, 3), zgrad.randn(size, 3)
    model = DistributedDataParallel(copy.deepcopy(alone))
    model(inputs[rank]).backward()
    alone(inputs).backward()
    assert_same_gradients(model, alone)


class Shifted(nn.Linear):
    """Its bias has its gradient before backward needs anything that was saved."""

    def forward(self, input):
        return (F.linear(input, self.weight) + self.bias).mean()


def check_a_checkpoint_around_the_wrapper(rank, size):
    alone, inputs = Shifted(3, 3), zgrad.randn(size, 3)
    model = DistributedDataParallel(copy.deepcopy(alone), bucket_cap_mb=0)
    checkpoint(model, inputs[rank]).backward()
    alone(inputs).backward()
    assert_same_gradients(model, alone)


def check_gradients_of_other_kinds(rank, size):
    alone, tokens = Tied(sparse=True), zgrad.randint(7, (size, 3))
    model = DistributedDataParallel(copy.deepcopy(alone))
    model(tokens[rank]).backward()
    alone(tokens.flatten()).backward()
    assert_same_gradients(model, alone)

    class Mixed(nn.ParameterList):
        def forward(self, scale):
            return sum((p * scale).real.float().sum() for p in self)

    kinds = zgrad.float32, zgrad.bfloat16, zgrad.float64, zgrad.complex64
    mixed = Mixed(nn.Parameter(zgrad.ones(2, 3, dtype=dtype).T) for dtype in kinds)
    wrapped = DistributedDataParallel(mixed)
    wrapped(rank + 1).backward()
    for parameter, dtype in zip(mixed, kinds, strict=True):
        assert parameter.grad.equal(zgrad.full((3, 2), (size + 1) / 2, dtype=dtype))


def check_a_compressed_base(rank, size):
    alone, tokens = Tied(), zgrad.randint(7, (size, 3))
    model = copy.deepcopy(alone)
    matrix = compressed(alone.frozen.weight.numpy(), "int8")
    alone.frozen.weight = model.frozen.weight = CompressedParameter(matrix)
    wrapped = DistributedDataParallel(model)
    wrapped(tokens[rank]).backward()
    alone(tokens.flatten()).backward()
    assert_same_gradients(model, alone)
    ZeroRedundancyOptimizer(model.parameters(), optim.SGD, lr=0.1).step()
    optim.SGD(alone.parameters(), lr=0.1).step()
    assert_close(model.head.weight, alone.head.weight)


def check_buffers_follow_the_first_rank(rank, size):
    norms = [nn.BatchNorm1d(2) for _ in range(3)]
    inputs = zgrad.randn(size, 4, 2)
    shared = DistributedDataParallel(norms[0])
    apart = DistributedDataParallel(norms[1], broadcast_buffers=False)
    for model in (shared, apart):
        model(inputs[rank]).sum().backward()
        model.eval()
        (model(inputs[0]) + model(inputs[1])).sum().backward()  # the first one saved the buffers
    norms[2](inputs[0])
    assert_close(norms[0].running_mean, norms[2].running_mean, 0)
    assert norms[1].running_mean.equal(norms[2].running_mean) == (rank == 0)


def check_mistakes_with_the_wrapper(rank, size):
    with pytest.raises(RuntimeError, match=r"disagree.*\[1, 2\].*\[2, 2\]"):
        DistributedDataParallel(nn.Linear(2, rank + 1))
    with pytest.raises(RuntimeError, match="disagree"):  # beyond what a label has room for
        DistributedDataParallel(nn.Sequential(*[Tied() for _ in range(3)], nn.Linear(2, rank + 1)))
    with pytest.raises(RuntimeError, match="no parameter that requires grad"):
        DistributedDataParallel(nn.ReLU())
    with pytest.raises(ValueError, match="device_ids"):
        DistributedDataParallel(nn.Linear(2, 2), device_ids=[0])
    model = DistributedDataParallel(nn.Linear(2, 2))
    with pytest.raises(NotImplementedError, match="create_graph"):
        model(zgrad.ones(2)).square().sum().backward(create_graph=True)


def check_the_sampler_knows_its_rank(rank, size):
    assert list(DistributedSampler(range(2 * size), shuffle=False)) == [rank, size + rank]


def check_a_copy_averages_and_so_does_a_layer_thawed_later(rank, size):
    alone, tokens = Tied(), zgrad.randint(7, (size, 3))
    original = DistributedDataParallel(copy.deepcopy(alone), process_group=dist.new_group())
    for model in (original, copy.deepcopy(original)):
        for thawed in (False, True):
            for each in (model.module, alone):
                each.frozen.requires_grad_(thawed)
                each.zero_grad()
            model(tokens[rank]).backward()
            alone(tokens.flatten()).backward()
            assert_same_gradients(model.module, alone)
