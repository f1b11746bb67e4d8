"""Training and using models, as the `zgrad` command does."""

from zgrad.training.finetuning import finetune
from zgrad.training.from_scratch import train
from zgrad.training.trained.opening import load_run
from zgrad.training.trained.run import Run

__all__ = ["Run", "finetune", "load_run", "train"]
