"""Optimizers and learning-rate schedules."""

from zgrad.optim import lr_scheduler
from zgrad.optim.adam import Adam, AdamW
from zgrad.optim.optimizer import Optimizer
from zgrad.optim.sgd import SGD

__all__ = ["SGD", "Adam", "AdamW", "Optimizer", "lr_scheduler"]
