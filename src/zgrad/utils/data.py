"""Datasets, samplers and the loader."""

from zgrad.data.collate import default_collate
from zgrad.data.datasets import Dataset, IterableDataset, Subset, TensorDataset, random_split
from zgrad.data.loader import DataLoader
from zgrad.data.samplers import BatchSampler, RandomSampler, Sampler, SequentialSampler

__all__ = [
    "BatchSampler", "DataLoader", "Dataset", "IterableDataset", "RandomSampler", "Sampler",
    "SequentialSampler", "Subset", "TensorDataset", "default_collate", "random_split",
]  # fmt: skip
