"""The flags and the steps that `train` and `finetune` share."""

import argparse
import dataclasses
from collections.abc import Mapping
from contextlib import nullcontext
from pathlib import Path
from typing import Any

from zgrad.backends.profiler import profile
from zgrad.backends.simd.settings import empty_cache, get_isa, get_num_threads
from zgrad.cli import arguments, nnpa, savings
from zgrad.cli.arguments import flag, natural, positive_float, positive_int
from zgrad.cli.progress import follow
from zgrad.training import team
from zgrad.training.batches import Batches
from zgrad.training.loop import Diverged, Trainer, steps_in_epoch
from zgrad.training.memory import gigabytes
from zgrad.training.run_folder import RunFolder
from zgrad.training.settings import PRECISIONS, Offload, TrainingSettings

_NUMBER_FLAGS = {
    "steps": (positive_int, "optimizer steps"),
    "batch_size": (positive_int, "rows, or windows of text, in a batch"),
    "accumulate": (positive_int, "batches in a step"),
    "max_length": (positive_int, "tokens in a row or a window"),
    "lr": (positive_float, "peak learning rate"),
    "seed": (natural, "seed of the new weights, of dropout and of the data's order"),
    "eval_every": (positive_int, "steps between validations"),
    "save_every": (positive_int, "steps between checkpoints"),
}
SETTING_FLAGS = (*_NUMBER_FLAGS, "precision")
FREE_ON_RESUME = ("eval_every", "save_every")  # they do not change the weights


def add_arguments(parser: argparse.ArgumentParser, defaults: Mapping[str, object]) -> None:
    """`defaults` is what the help says of each setting."""
    add = parser.add_argument
    arguments.add_encoding(parser)
    add("--out", type=Path, metavar="DIR", help="the run folder (default: a new one in runs/)")
    add("--resume", action="store_true", help="continue the run in --out, with its settings")
    add("--profile", action="store_true", help="print the time that each kernel took")
    arguments.add_nnpa(parser)
    add("--nnpa-backward", action="store_true", help="offload the gradients' matmuls too")

    training = parser.add_argument_group("training")
    length = training.add_mutually_exclusive_group()
    length.add_argument("--epochs", type=positive_float, metavar="N", help="passes over the data")
    for name, (kind, text) in _NUMBER_FLAGS.items():
        (length if name == "steps" else training).add_argument(
            flag(name), type=kind, metavar="N", help=f"{text} (default {defaults[name]})"
        )
    training.add_argument(
        "--precision",
        choices=PRECISIONS,
        help="of the forward pass; weights stay fp32 (default fp32)",
    )
    savings.add_arguments(parser)


def given_settings(args: argparse.Namespace, base: TrainingSettings) -> TrainingSettings:
    given = {name: value for name in SETTING_FLAGS if (value := getattr(args, name)) is not None}
    return dataclasses.replace(base, **given)


def lasting(settings: TrainingSettings, epochs: float | None, data: Batches) -> TrainingSettings:
    if epochs is None:
        return settings
    steps = min(epochs * steps_in_epoch(data, settings.accumulate), 2**62)
    return dataclasses.replace(settings, steps=max(1, round(steps)))


def check_unchanged(folder: RunFolder, pairs: Mapping[str, tuple[Any, Any]]) -> None:
    """On resuming, each flag must be left out or be as it was: `pairs` has (asked, original)."""
    for name, (asked, original) in pairs.items():
        if asked not in (None, original) and name not in FREE_ON_RESUME:
            had = f"no {flag(name)}" if original in (None, False) else f"{flag(name)} {original}"
            raise ValueError(f"the run in {folder.path} has {had}, not {asked}")


def setting_pairs(
    asked: TrainingSettings, original: TrainingSettings
) -> dict[str, tuple[Any, Any]]:
    return {name: (getattr(asked, name), getattr(original, name)) for name in SETTING_FLAGS}


def resources(memory: int) -> str:
    """What the run will use, given one rank's estimated bytes."""
    share = f"{get_num_threads()} threads and at least {gigabytes(memory)} of memory"
    ranks = f"{team.size()} ranks of " * (team.size() > 1)
    return f"{get_isa()}, {ranks}{share}"


def train(
    trainer: Trainer[Any], unit: str, offload: Offload, profiled: bool, baseline: bool = False
) -> int:
    """With `baseline`, validate before the first step too. Returns the exit status."""
    empty_cache()  # or the allocator would size its cache by what loading took
    with nnpa.reported(offload):
        with profile() if profiled else nullcontext() as kernel_times:
            if baseline and not trainer.step and (scores := trainer.validate()):
                print(f"Validation loss at the start: {scores['val_loss']:.4f} {unit}", flush=True)
            try:
                status = follow(trainer, unit)
            except Diverged as error:
                raise ValueError(
                    f"{error}; start again in another --out, with a lower --lr"
                ) from None
            except OSError as error:
                advice = f"once that is put right, add --resume --out {trainer.folder.path}"
                error.strerror = f"{error.strerror}; {advice}"
                raise
        if kernel_times:
            print(f"\n{kernel_times}")
    return status
