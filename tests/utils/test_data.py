"""Datasets, the loader and the text reader."""

from collections import namedtuple

import numpy as np
import pytest

import zgrad
from zgrad.utils import data

NUMBERS = data.TensorDataset(zgrad.arange(10), zgrad.arange(10.0).view(10, 1))


def batches(dataset=NUMBERS, **options):
    loader = data.DataLoader(dataset, **options)
    result = [batch[0].tolist() for batch in loader]
    assert len(loader) == len(result)
    return result


@pytest.mark.parametrize("dataset", [NUMBERS, data.Subset(NUMBERS, range(10))])
@pytest.mark.parametrize("num_workers", [0, 2])
def test_batching(dataset, num_workers):
    options = {"dataset": dataset, "num_workers": num_workers}
    assert batches(batch_size=4, **options) == [[0, 1, 2, 3], [4, 5, 6, 7], [8, 9]]
    assert batches(batch_size=4, drop_last=True, **options) == [[0, 1, 2, 3], [4, 5, 6, 7]]
    assert batches(batch_size=None, **options) == list(range(10))
    assert batches(sampler=[3, 1], **options) == [[3], [1]]
    assert batches(batch_sampler=[[3, 1], [2]], **options) == [[3, 1], [2]]


def test_shuffling_is_seeded_and_new_each_epoch():
    def epochs():
        loader = data.DataLoader(NUMBERS, 10, True, generator=zgrad.Generator().manual_seed(3))
        return [next(iter(loader))[0].tolist() for _ in range(2)]

    first, second = epochs()
    assert [first, second] == epochs()
    assert first != second
    assert sorted(first) == list(range(10))
    assert sorted(data.RandomSampler(range(2), num_samples=4)) == [0, 0, 1, 1]
    assert set(data.RandomSampler(range(2), replacement=True, num_samples=40)) == {0, 1}


def test_collation_keeps_the_structure():
    point = namedtuple("point", "x name")
    samples = [{"p": point(np.full(2, i, np.float32), f"n{i}"), "w": (i, i / 2)} for i in range(2)]
    (batch,) = data.DataLoader(samples, 2)
    assert (batch["p"].x.tolist(), batch["p"].name) == ([[0, 0], [1, 1]], ("n0", "n1"))
    assert [x.dtype for x in batch["w"]] == [zgrad.int64, zgrad.float64]


class Countdown(data.IterableDataset):
    def __iter__(self):
        return iter([3, 2, 1])


def test_a_stream_is_batched():
    assert list(data.DataLoader(Countdown(), 2, collate_fn=sum)) == [5, 1]
    with pytest.raises(ValueError, match="IterableDataset"):
        data.DataLoader(Countdown(), shuffle=True)


def test_datasets_join():
    joined = data.ConcatDataset(["ab", "", "cde"]) + "f"
    assert (len(joined), "".join(joined), joined[-2], joined[zgrad.tensor(2)]) == (
        6,
        "abcdef",
        "e",
        "c",
    )
    with pytest.raises(IndexError, match="no sample -7 among 6"):
        joined[-7]
    assert list(Countdown() + Countdown()) == [3, 2, 1, 3, 2, 1]
    with pytest.raises(TypeError, match="expected an IterableDataset"):
        list(Countdown() + NUMBERS)
    assert list(data.StackDataset("ab", range(2))) == [("a", 0), ("b", 1)]
    assert data.StackDataset(x="ab", y=range(2))[1] == {"x": "b", "y": 1}


def test_a_subset_is_shuffled():
    sampler = data.SubsetRandomSampler(range(10, 30), zgrad.Generator().manual_seed(1))
    first, second = list(sampler), list(sampler)
    assert first != second
    assert sorted(first) == sorted(second) == list(range(10, 30))
    assert first == list(data.SubsetRandomSampler(range(10, 30), zgrad.Generator().manual_seed(1)))


def test_weights_set_how_often_a_sample_is_drawn():
    sampler = data.WeightedRandomSampler([1, 0, 3], 4000)
    assert np.bincount(list(sampler)) / len(sampler) == pytest.approx([0.25, 0, 0.75], abs=0.03)
    weights = zgrad.tensor([1, 0, 1e9, 1])
    first, *rest = data.WeightedRandomSampler(weights, 3, replacement=False)
    assert (first, sorted(rest)) == (2, [0, 3])


def test_random_split():
    parts = data.random_split(range(11), [0.7, 0.3])
    assert [len(part) for part in parts] == [8, 3]
    assert sorted([*parts[0], *parts[1]]) == list(range(11))
    with pytest.raises(ValueError, match="cannot split 11"):
        data.random_split(range(11), [5, 5])


@pytest.mark.parametrize(
    "make",
    [
        lambda: data.DataLoader(NUMBERS, 0),
        lambda: data.DataLoader(NUMBERS, shuffle=True, sampler=[0]),
        lambda: data.DataLoader(NUMBERS, 2, batch_sampler=[[0]]),
        lambda: data.TensorDataset(zgrad.ones(2), zgrad.ones(3)),
        lambda: data.StackDataset("ab", "c"),
        lambda: data.StackDataset("a", b="c"),
        lambda: data.ConcatDataset([Countdown()]),
        lambda: data.WeightedRandomSampler([[1.0]], 1),
    ],
)
def test_contradictions_are_refused(make):
    with pytest.raises(ValueError, match=r"batch_size|exclude|: expected"):
        make()


def test_worker_init_fn_runs_for_each_worker_and_leaves_the_generators_alone():
    def start(number):
        started.append(number)
        zgrad.manual_seed(5)

    started, seed = [], zgrad.manual_seed(1).initial_seed()
    assert len(list(data.DataLoader(range(4), num_workers=2, worker_init_fn=start))) == 4
    assert (started, zgrad.initial_seed()) == ([0, 1], seed)


@pytest.mark.parametrize("workers", [0, 2])
@pytest.mark.parametrize("replacement", [False, True])
def test_an_endless_sampler_draws_only_what_is_taken(replacement, workers):
    sampler = data.RandomSampler(NUMBERS, replacement, num_samples=10**15)
    numbers, _ = next(iter(data.DataLoader(NUMBERS, 200, sampler=sampler, num_workers=workers)))
    assert set(numbers.tolist()) == set(range(10))
