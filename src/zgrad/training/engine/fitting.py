"""What `train` and `finetune` share, from the choice of a folder to the last step."""

import signal
import sys
import tempfile
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager, nullcontext
from dataclasses import asdict
from pathlib import Path
from typing import Any, TypeVar

from zgrad.backends import dtypes
from zgrad.backends._native import int8_is_fast
from zgrad.backends.context import autocast_as
from zgrad.backends.nnpa import modes
from zgrad.backends.profiler import profile
from zgrad.backends.simd.settings import empty_cache, get_isa, get_num_threads
from zgrad.core.generator import default_generator
from zgrad.core.grad_mode import enable_grad
from zgrad.distributed.world import ranks_on_host
from zgrad.formats.run_folder import RunFolder
from zgrad.models.pretrained import Pretrained
from zgrad.models.runs import Lora
from zgrad.training import ranks
from zgrad.training.batches import Batches, in_parts
from zgrad.training.engine import dry_run, progress
from zgrad.training.engine.job import Job as Job
from zgrad.training.engine.loop import MemoryOptions, Trainer, steps_in_epoch
from zgrad.training.engine.memory import MemoryPlan, check_memory, gigabytes
from zgrad.training.options import RunOptions, flag
from zgrad.training.printing import print_pieces
from zgrad.training.report.tracking import TRACKERS, Tracker
from zgrad.training.settings import (
    FinetuneDescription,
    Offload,
    TableDescription,
    TrainDescription,
    TrainingSettings,
)
from zgrad.training.tasks.task import Objective

Stored = TypeVar("Stored", TrainDescription, TableDescription, FinetuneDescription)

_FREE_ON_RESUME = ("eval_every", "save_every")  # they do not change the weights
_SGD_RATE = 30  # times AdamW's default, since SGD does not scale its steps up to the gradients


@contextmanager
def as_a_command() -> Iterator[None]:
    """A run is the same whatever modes its caller has set, and leaves the caller's seed alone."""
    with ranks.joined(), enable_grad(), autocast_as(None), ExitStack() as undo:
        undo.callback(default_generator.set_state, default_generator.get_state())
        undo.callback(dtypes.set_default_dtype, dtypes.get_default_dtype())
        dtypes.set_default_dtype(dtypes.float32)
        yield


def run_to_resume(given: RunOptions, has_more: bool) -> RunFolder | None:
    """None if a run is to start, as one that was killed too soon to describe itself must again.

    That takes its first command, which differs from a bare --resume in giving a setting, or in
    that it `has_more`.
    """
    if given.steps:
        given.refuse(["epochs"], "--steps says how long to train")
    if given.dry_run:
        given.refuse(["resume"], "--dry-run is for a run that has not started")
    if not given.track:
        given.refuse(["track_to"], "there is no --track")
    if given.out is None:
        if given.resume:
            raise ValueError("--resume needs --out, the folder of the run to continue")
        return None
    folder, settings = RunFolder(given.out), {"epochs", *TrainingSettings.model_fields}
    is_bare = not (has_more or given.chosen(settings.difference(_FREE_ON_RESUME)))

    def decide() -> str:
        if given.resume and folder.description_file.exists():
            return "resume"
        if given.resume and (is_bare or folder.is_used()):
            raise ValueError(
                f"{folder.path} has no run.json, so there is no run to resume; if one was stopped"
                " before it began, repeat its first command"
            )
        folder.check_unused()
        return "start"

    return folder if ranks.from_leader(decide) == "resume" else None


def given_settings(given: RunOptions, defaults: TrainingSettings) -> TrainingSettings:
    """Those of a new run."""
    if given.optimizer == "sgd":
        defaults = defaults.with_(lr=_SGD_RATE * defaults.lr)
    if given.patience:
        defaults = defaults.with_(checkpoint="best")
    return defaults.with_(**given.chosen(TrainingSettings.model_fields))


def for_epochs(settings: TrainingSettings, epochs: float | None, data: Batches) -> TrainingSettings:
    if epochs is None:
        return settings
    steps = min(epochs * steps_in_epoch(data, settings.accumulate), 2**62)
    return settings.with_(steps=max(1, round(steps)))


def check_unchanged(folder: RunFolder, given: RunOptions, originals: Mapping[str, Any]) -> None:
    """On resuming, each option must be left out or be as it was."""
    for name, asked in given.chosen(originals).items():
        if asked != (original := originals[name]) and name not in _FREE_ON_RESUME:
            is_absent = original is None or original is False
            had = f"no {flag(name)}" if is_absent else f"{flag(name)} {original}"
            raise ValueError(f"the run in {folder.path} has {had}, not {asked}")


def resumed(folder: RunFolder, given: RunOptions, stored: Stored, data: Batches) -> Stored:
    """The run's description, with the few settings that the options may change."""
    steps = for_epochs(stored.training, given.epochs, data).steps
    check_unchanged(folder, given.with_(steps=given.steps or steps), stored.training.model_dump())
    settings = stored.training.with_(**given.chosen(_FREE_ON_RESUME))
    return stored.with_(training=settings, offload=offload_of(given, stored.offload))


def offload_of(given: RunOptions, stored: Offload | None = None) -> Offload:
    """What the options ask for, or else what a resumed run had, if this machine can do it."""
    inherited = stored if stored and not given.nnpa else Offload(mode=given.nnpa)
    offload = inherited.with_(backward=inherited.backward or given.nnpa_backward)
    found = modes.describe(offload.mode)
    if offload.backward and not found["enabled"]:
        raise ValueError(f"--nnpa-backward needs an NNPA or a simulator, but {found['reason']}")
    modes.check_available(found["mode"])
    return offload


def check_fits(
    given: RunOptions,
    unloaded: Pretrained,
    objective: Objective,
    data: Batches,
    settings: TrainingSettings,
    offload: Offload,
    lora: Lora | None = None,
    base_dtype: str | None = None,
) -> int:
    """One rank's estimated bytes. Only a pretrained model has a `base_dtype`."""
    if isinstance(scratch := given.offload_activations, Path):
        nearest = next(path for path in (scratch, *scratch.absolute().parents) if path.exists())
        try:
            tempfile.TemporaryFile(dir=nearest).close()
        except OSError as error:
            raise ValueError(f"cannot write in {scratch}: {error.strerror}") from None
    batch = max(in_parts([data.largest()], objective.size), key=objective.size)
    rows, length = len(batch), max(len(example.tokens) for example in batch)
    device = modes.describe(offload.mode)
    transposes = offload.backward and "matmul_transposed" not in device["functions"]
    plan = MemoryPlan(
        rows=-(-rows // ranks.size()),
        length=length,
        fill=objective.size(batch) / (rows * length),
        lora_rank=lora.rank if lora else None,
        lora_targets=lora.targets if lora else None,
        base_dtype=base_dtype or "fp32",
        precision=settings.precision,
        optimizer=settings.optimizer,
        checkpoint_activations=given.checkpoint_activations,
        offload_activations=bool(scratch),
        shard_optimizer=given.shard_optimizer,
        ranks=ranks.size(),
        ranks_on_host=ranks_on_host(),
        pretrained=base_dtype is not None,
        needs_base=objective.needs_base,
        device_copies=device["enabled"] + transposes,
        overlaps=device["enabled"] and settings.accumulate > 1,
    )
    return check_memory(unloaded, plan)


def fit(job: Job, given: RunOptions, command: str) -> Path | None:
    """Takes the job's remaining steps, and returns its folder. A dry run has none."""
    if job.settings.patience and not any(True for _ in job.validation()):
        raise ValueError("--patience does not apply: there are no rows to validate on")
    validations = -(-job.settings.steps // job.settings.eval_every)
    if given.patience and validations < given.patience + 2:
        print(
            f"--patience {given.patience} cannot shorten this run, which has too few validations;"
            " give a smaller --eval-every or more --steps.",
            file=sys.stderr,
        )
    if given.dry_run:
        _rehearse(job, given)
        return None
    tracker = TRACKERS[given.track](given.track_to) if given.track and ranks.leads() else Tracker()
    with _locked_folder(given.out, command, job.create) as folder:
        asked = given.offload_activations
        if scratch := asked if isinstance(asked, Path) else folder.path if asked else None:
            scratch.mkdir(parents=True, exist_ok=True)
        trainer = trainer_of(job, given, folder, scratch)
        if not job.create:
            trainer.resume()
        if given.shard_optimizer and ranks.size() == 1:  # one script may serve any number of ranks
            print("--shard-optimizer saves nothing, since there is only one rank.", file=sys.stderr)
        offloads_int8 = "matmul_int8" in modes.describe(job.offload.mode).get("functions", ())
        if job.settings.precision == "int8" and not (int8_is_fast() or offloads_int8):
            print(
                f"--precision int8 will not be faster, since the {get_isa()} kernels have no fast"
                " integer product on this CPU.",
                file=sys.stderr,
            )
        print(
            f"{job.summary}; {get_isa()}, {f'{ranks.size()} ranks of ' * (ranks.size() > 1)}"
            f"{get_num_threads()} threads and at least {gigabytes(job.memory)} of memory",
            file=sys.stderr,
        )
        empty_cache()  # or the allocator would size its cache by what loading took
        with _reported_offload(job.offload), profile() if given.profile else nullcontext() as times:
            stopped_by = progress.follow(job, trainer, tracker, given.report_text)
            if times:
                print(f"\n{times}")
    if stopped_by:
        raise KeyboardInterrupt if stopped_by == signal.SIGINT else progress.Stopped(stopped_by)
    return folder.path


def trainer_of(job: Job, given: RunOptions, folder: RunFolder, scratch: Path | None) -> Trainer:
    memory = MemoryOptions(given.checkpoint_activations, scratch, given.shard_optimizer)
    return Trainer(*job[:5], folder, memory)


def _rehearse(job: Job, given: RunOptions) -> None:
    print_pieces(f"{line}\n" for line in dry_run.preview(job))
    with tempfile.TemporaryDirectory() as nowhere:
        asked, scratch = given.offload_activations, Path(nowhere)
        scratch = asked if isinstance(asked, Path) and asked.is_dir() else scratch
        trainer = trainer_of(job, given, RunFolder(Path(nowhere)), scratch if asked else None)
        with _reported_offload(job.offload):
            print_pieces(f"{line}\n" for line in dry_run.costs(job, trainer))


@contextmanager
def _locked_folder(
    out: Path | None, command: str, create: Callable[[RunFolder], None] | None
) -> Iterator[RunFolder]:
    """No other run can write there during the block."""

    def claim() -> str:
        folder = RunFolder(out) if out else RunFolder.numbered(Path("runs"), command)
        held.enter_context(folder.locked())
        if create:
            create(folder)
        return str(folder.path)

    with ExitStack() as held:
        yield RunFolder(Path(ranks.from_leader(claim)))


@contextmanager
def _reported_offload(offload: Offload) -> Iterator[None]:
    """Offloads in the block, and then prints how much went to the accelerator."""
    with modes.offload(offload.mode or modes.default_mode, backward=offload.backward) as counts:
        yield
    if (found := modes.describe(offload.mode))["enabled"]:
        tally = ", ".join(f"{count:,} {name}" for name, count in asdict(counts).items())
        print(f"NNPA {found['generation']}{' (simulated)' * found['simulated']}: {tally}")
