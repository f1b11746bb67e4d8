"""Optimizers and learning-rate schedules."""

from zgrad.optim import lr_scheduler, swa_utils
from zgrad.optim.adafactor import Adafactor
from zgrad.optim.adam import Adam, AdamW
from zgrad.optim.adam_variants import Adamax, NAdam, RAdam, SparseAdam
from zgrad.optim.adaptive import Adadelta, Adagrad, RMSprop
from zgrad.optim.asgd import ASGD
from zgrad.optim.lbfgs import LBFGS
from zgrad.optim.muon import Muon
from zgrad.optim.optimizer import Optimizer
from zgrad.optim.rprop import Rprop
from zgrad.optim.sgd import SGD

__all__ = [
    "ASGD", "LBFGS", "SGD", "Adadelta", "Adafactor", "Adagrad", "Adam", "AdamW", "Adamax", "Muon",
    "NAdam", "Optimizer", "RAdam", "RMSprop", "Rprop", "SparseAdam", "lr_scheduler", "swa_utils",
]  # fmt: skip
