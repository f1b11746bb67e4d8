"""Threads that share a gradient, a graph or a generator, and a loader's workers."""

import random
import sys
import threading
import time
import warnings
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import zgrad
from helpers import leaf
from zgrad.utils.checkpoint import checkpoint
from zgrad.utils.data import DataLoader, RandomSampler


@pytest.fixture(autouse=True)
def _frequent_switches():
    usual = sys.getswitchinterval()
    sys.setswitchinterval(1e-5)
    yield
    sys.setswitchinterval(usual)


def in_threads(work, times):
    with ThreadPoolExecutor(4) as pool:
        return list(pool.map(lambda _: work(), range(times)))


class Square(zgrad.autograd.Function):
    @staticmethod
    def forward(ctx, x):
        ctx.save_for_backward(x)
        return x * x

    @staticmethod
    def backward(ctx, grad):
        time.sleep(0)
        return grad * 2 * ctx.saved_tensors[0]


@pytest.mark.parametrize(
    "square", [zgrad.square, Square.apply, lambda x: checkpoint(Square.apply, x)]
)
def test_threads_that_share_a_graph_lose_no_gradient(square):
    weight = zgrad.ones(40_000, requires_grad=True)
    loss = square(weight).sum()
    in_threads(lambda: loss.backward(retain_graph=True), 100)
    assert weight.grad.unique().tolist() == [200]


def test_compiled_steps_in_threads_lose_no_gradient():
    def work():
        step = zgrad.compile(lambda x: (weight * x).sum().backward())
        for _ in range(50):
            step(one)

    weight, one = zgrad.ones(40_000, requires_grad=True), zgrad.ones(())
    in_threads(work, 4)
    assert weight.grad.unique().tolist() == [200]


def test_threads_lose_no_sparse_gradient():
    table = zgrad.nn.Embedding(3, 2, sparse=True)
    in_threads(lambda: table(zgrad.tensor([1])).sum().backward(), 100)
    assert table.weight.grad.to_dense()[1].tolist() == [100, 100]


def test_threads_never_draw_the_same_numbers_even_beside_a_gradient_check():
    def draw_and_check():
        assert zgrad.autograd.gradcheck(zgrad.nn.Dropout(), leaf([1, 2], zgrad.float64))
        return zgrad.rand((), dtype=zgrad.float64).item()

    assert len(set(in_threads(draw_and_check, 40))) == 40


class Samples:
    def __init__(self, sample):
        self.sample = sample

    def __len__(self):
        return 12

    def __getitem__(self, index):
        time.sleep(index * 7 % 3 / 2000)  # so that workers finish out of order
        return self.sample(index)


def own(generator, draw):
    return lambda _: draw(generator)


SOURCES = {
    "zgrad": lambda: lambda _: zgrad.rand(()).item(),
    "random": lambda: lambda _: random.random(),
    "numpy": lambda: lambda _: np.random.rand(),
    "late": lambda: lambda index: random.random() if index > 4 else zgrad.rand(()).item(),
    "own zgrad": lambda: own(zgrad.Generator(), lambda g: zgrad.rand((), generator=g).item()),
    "own random": lambda: own(random.Random(1), random.Random.random),
    "own numpy": lambda: own(np.random.default_rng(1), np.random.Generator.random),
}


@pytest.mark.parametrize("source", SOURCES)
def test_one_seed_gives_the_same_epochs_on_any_number_of_workers(source):
    def two_epochs(workers):
        zgrad.manual_seed(3)
        loader = DataLoader(Samples(SOURCES[source]()), 2, num_workers=workers)
        return [x for _ in range(2) for b in loader for x in (*b.tolist(), zgrad.rand(()).item())]

    with warnings.catch_warnings(record=True) as said:
        warnings.simplefilter("always")
        first = two_epochs(3)
        assert first == two_epochs(2)
    assert len(set(first)) == 36
    assert bool(said) == (source != "zgrad")


def test_a_sample_that_seeds_itself_disturbs_no_other_stream():
    def seeded(index):
        zgrad.manual_seed(index)
        time.sleep(0.001)
        return zgrad.rand(()).item()

    expected = list(map(seeded, range(12)))
    zgrad.manual_seed(99)
    assert list(DataLoader(Samples(seeded), None, num_workers=3)) == expected
    assert zgrad.initial_seed() == 99


def test_workers_run_at_once_and_change_no_order():
    def orders(workers, sample):
        zgrad.manual_seed(3)
        loader = DataLoader(Samples(sample), 6, shuffle=True, num_workers=workers)
        return [batch.tolist() for _ in range(2) for batch in loader]

    assert orders(2, int) == orders(0, int)
    both = threading.Barrier(2, timeout=30)
    pairs = Samples(lambda index: both.wait() if index else None)
    assert set(DataLoader(pairs, None, sampler=range(3), num_workers=2)) == {None, 0, 1}


@pytest.mark.parametrize("workers", [0, 2])
@pytest.mark.parametrize(("error", "seen"), [(KeyError, KeyError), (StopIteration, RuntimeError)])
def test_an_error_in_a_sample_comes_in_its_place_and_leaves_no_thread(workers, error, seen):
    def fail_at_5(index):
        if index == 5:
            raise error
        return index

    threads, got = threading.active_count(), []
    with pytest.raises(seen):
        got.extend(DataLoader(Samples(fail_at_5), None, num_workers=workers))
    assert (got, threading.active_count()) == ([0, 1, 2, 3, 4], threads)


@pytest.mark.parametrize("replacement", [False, True])
def test_a_samplers_order_is_fixed_when_its_pass_starts(replacement, monkeypatch):
    monkeypatch.setattr("zgrad.utils.data.sampler._DRAWN_AT_ONCE", 4)
    sampler, state = RandomSampler(range(5), replacement, 17), zgrad.get_rng_state()
    among_other_draws = [(index, zgrad.rand(1))[0] for index in sampler]
    zgrad.set_rng_state(state)
    assert list(sampler) == among_other_draws
    assert len(among_other_draws) == 17
