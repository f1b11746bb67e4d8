"""What a run was asked to do."""

from dataclasses import dataclass
from pathlib import Path

from zgrad.formats.fields import check_among, check_number_fields

PRECISIONS = ("fp32", "bf16")


@dataclass(frozen=True)
class TrainingSettings:
    steps: int
    batch_size: int = 16
    accumulate: int = 1  # batches in a step
    max_length: int = 128
    lr: float = 3e-3
    seed: int = 0
    eval_every: int = 100
    save_every: int = 250
    weight_decay: float = 0.1
    max_grad_norm: float = 1.0
    warm_up_share: float = 0.05  # of the steps
    final_lr_share: float = 0.1  # of the peak
    precision: str = "fp32"  # of a step's forward pass

    def __post_init__(self) -> None:
        check_number_fields(
            self, may_be_zero=("seed", "weight_decay", "warm_up_share", "final_lr_share")
        )
        check_among("precision", self.precision, PRECISIONS)


@dataclass(frozen=True)
class Savings:
    """Ways to use less memory. They change no result, so a run does not store them."""

    checkpoint_activations: bool = False
    offload_activations: Path | None = None  # a folder
    shard_optimizer: bool = False


@dataclass(frozen=True)
class Offload:
    """What the flags asked of the NNPA. It changes the rounding, so a resumed run does the same."""

    mode: str | None = None
    backward: bool = False
