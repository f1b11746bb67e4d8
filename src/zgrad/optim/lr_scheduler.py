"""Learning-rate schedules. Call a schedule's `step` after the optimizer's.

Warm-up followed by cosine decay is
`SequentialLR(optimizer, [LinearLR(optimizer, ...), CosineAnnealingLR(optimizer, ...)], [steps])`.
"""

from zgrad.optim.schedules.base import LRScheduler
from zgrad.optim.schedules.combined import ChainedScheduler, SequentialLR
from zgrad.optim.schedules.cycles import (
    CosineAnnealingLR,
    CosineAnnealingWarmRestarts,
    CyclicLR,
    OneCycleLR,
)
from zgrad.optim.schedules.factors import (
    ConstantLR,
    ExponentialLR,
    LambdaLR,
    LinearLR,
    MultiplicativeLR,
    MultiStepLR,
    PolynomialLR,
    StepLR,
)
from zgrad.optim.schedules.plateau import ReduceLROnPlateau

__all__ = [
    "ChainedScheduler", "ConstantLR", "CosineAnnealingLR", "CosineAnnealingWarmRestarts",
    "CyclicLR", "ExponentialLR", "LRScheduler", "LambdaLR", "LinearLR", "MultiStepLR",
    "MultiplicativeLR", "OneCycleLR", "PolynomialLR", "ReduceLROnPlateau", "SequentialLR", "StepLR",
]  # fmt: skip
