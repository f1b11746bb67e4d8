"""The flags that save memory, and the check that a run will fit."""

import argparse
import sys
import tempfile
from pathlib import Path
from typing import Any

from zgrad.distributed.world import ranks_on_host
from zgrad.models.pretrained import Pretrained
from zgrad.training import team
from zgrad.training.memory import MemoryPlan, check_memory
from zgrad.training.run_folder import RunFolder
from zgrad.training.settings import Savings


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument_group("less memory, with the same results").add_argument
    add(
        "--checkpoint-activations",
        action="store_true",
        help="compute each block again in backward, instead of keeping its activations",
    )
    add(
        "--offload-activations",
        type=_writable_folder,
        nargs="?",
        const=True,
        metavar="DIR",
        help="keep activations on disk, in this folder (default: the run's)",
    )
    add("--shard-optimizer", action="store_true", help="divide AdamW's state among the ranks")


def _writable_folder(name: str) -> Path:
    """One that does not exist yet is made when the run starts, in the nearest that does."""
    path = Path(name)
    nearest = next(folder for folder in (path, *path.absolute().parents) if folder.exists())
    try:
        tempfile.TemporaryFile(dir=nearest).close()
    except OSError as error:
        raise argparse.ArgumentTypeError(f"cannot write in {name}: {error.strerror}") from None
    return path


def savings_of(args: argparse.Namespace, folder: RunFolder) -> Savings:
    scratch = folder.path if args.offload_activations is True else args.offload_activations
    if scratch:
        scratch.mkdir(parents=True, exist_ok=True)
    if args.shard_optimizer and team.size() == 1:  # one script may serve any number of ranks
        print("--shard-optimizer saves nothing, since there is only one rank.", file=sys.stderr)
    return Savings(args.checkpoint_activations, scratch, args.shard_optimizer)


def check_fits(
    args: argparse.Namespace,
    outline: Pretrained,
    rows: int,
    length: int,
    precision: str,
    **learning: Any,
) -> int:
    """One rank's bytes, for a global batch of (rows, length). `learning` completes a MemoryPlan."""
    plan = MemoryPlan(
        rows=-(-rows // team.size()),
        length=length,
        precision=precision,
        checkpoint_activations=args.checkpoint_activations,
        offload_activations=args.offload_activations is not None,
        shard_optimizer=args.shard_optimizer,
        ranks=team.size(),
        ranks_on_host=ranks_on_host(),
        **learning,
    )
    return check_memory(outline, plan)
