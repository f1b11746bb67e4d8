"""Training and using models, as the `zgrad` command does."""

from zgrad.training.finetuning import finetune
from zgrad.training.from_scratch import train
from zgrad.training.run import Run, load_run

__all__ = ["Run", "finetune", "load_run", "train"]
