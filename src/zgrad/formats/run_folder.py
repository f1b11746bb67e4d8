"""A run's description, checkpoints, metrics and report. See docs/reference/stored-formats.md."""

import fcntl
import itertools
import json
import math
import re
import time
import warnings
from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, BinaryIO, Literal, TypeVar

from zgrad.formats import files, state
from zgrad.formats.json_files import parse_json, write_object

FORMAT_VERSION = 3  # docs/reference/stored-formats.md says what each version added
KEPT_CHECKPOINTS = 2
LOCK_PATIENCE = 3.0  # seconds: a killed run holds its lock until the system has freed its memory
BYTE_DECODER, FINETUNE, TABLE = "byte-decoder", "finetune", "table"
# That make each kind of run.
_COMMANDS = {BYTE_DECODER: "train", FINETUNE: "finetune", TABLE: "train --target"}
_CHECKPOINT_NAME = r"step-(\d+)\.safetensors"

Checkpoint = Literal["best", "last"]
Metrics = dict[str, Any]
R = TypeVar("R")


class RunFolder:
    def __init__(self, path: Path) -> None:
        self.path = path
        self.description_file = path / "run.json"
        self.metrics_file = path / "metrics.jsonl"
        self.plot_file = path / "loss.svg"
        self.report_file = path / "report.html"
        self.checkpoint_folder = path / "checkpoints"
        self.model_folder = path / "pretrained"  # a fine-tuned model's config and tokenizer
        self._pending_file = path / ".run.json.pending"  # until the rest of the run is in place

    @classmethod
    def numbered(cls, parent: Path, name: str) -> "RunFolder":
        """Makes the first of `name`, `name-2`, `name-3` and so on that does not exist yet."""
        parent.mkdir(parents=True, exist_ok=True)
        for number in itertools.count(1):
            path = parent / (name if number == 1 else f"{name}-{number}")
            with suppress(FileExistsError):
                path.mkdir()
                break
        return cls(path)

    @contextmanager
    def locked(self) -> Iterator[None]:
        """Keeps other runs out, and clears up after a killed one, whose lock the system lifted."""
        self.path.mkdir(parents=True, exist_ok=True)
        # A lock on the folder itself would not reach the other hosts of a network file system.
        with (self.path / ".lock").open("ab") as lock:
            try:
                _acquire(lock)
            except BlockingIOError:
                raise ValueError(f"{self.path} is in use by a run that is still going") from None
            except OSError as error:
                warnings.warn(f"{self.path} cannot be locked ({error.strerror})", stacklevel=3)
            else:
                self._remove_leftovers()
            yield

    def _remove_leftovers(self) -> None:
        own = self._pending_file, self.metrics_file, self.plot_file, self.report_file
        names = (re.escape(path.name) for path in (*own, self.model_folder))
        files.remove_drafts(self.path, "|".join(names))
        files.remove_drafts(self.checkpoint_folder, _CHECKPOINT_NAME)

    def is_used(self) -> bool:
        own = self.description_file, self.metrics_file, self.plot_file, self.checkpoint_folder
        return any(map(Path.exists, (*own, self.report_file)))

    def kind(self) -> str | None:
        """None if it is not a run's folder."""
        return self.description()["kind"] if self.description_file.exists() else None

    def check_unused(self) -> None:
        if self.is_used():
            raise ValueError(
                f"{self.path} already holds a run; continue it with --resume, or choose another"
                " --out"
            )

    def create(
        self,
        kind: str,
        description: dict[str, Any],
        fill_model_folder: Callable[[Path], None] | None = None,
    ) -> None:
        """run.json comes last, so a folder that has one is complete."""
        self.check_unused()
        if fill_model_folder:
            if self._pending_file.exists():  # so that folder is a killed run's, and not the user's
                files.remove(self.model_folder)
            files.check_vacant(self.model_folder)
        write_object(
            self._pending_file, {"format_version": FORMAT_VERSION, "kind": kind, **description}
        )
        if fill_model_folder:
            with files.new_folder(self.model_folder) as draft:
                fill_model_folder(draft)
        files.rename(self._pending_file, self.description_file)

    def description(self, kind: str | None = None) -> dict[str, Any]:
        """What run.json says. The run must be of this `kind`, if one is given."""
        if not self.description_file.is_file():
            raise ValueError(f"{self.path} is not a run folder: it has no run.json")
        try:
            description: dict[str, Any] = parse_json(self.description_file.read_bytes())
            version = description["format_version"]
        except (ValueError, KeyError, TypeError) as error:
            raise self._damaged(error) from None
        if version not in range(1, FORMAT_VERSION + 1):
            raise ValueError(
                f"{self.description_file} has format version {version!r}, and this zgrad reads"
                f" up to {FORMAT_VERSION}; upgrade zgrad"
            )
        found = str(description.get("kind"))
        if found not in _COMMANDS:
            raise self._damaged(ValueError(f"its kind is {found!r}"))
        if kind not in (None, found):
            raise ValueError(f"{self.path} holds a run of `zgrad {_COMMANDS[found]}`")
        return description

    def read(self, kind: str | None, build: Callable[[dict[str, Any]], R]) -> R:
        """What `build` makes of the rest of run.json, beside its version and its kind."""
        description = self.description(kind)
        del description["format_version"], description["kind"]
        try:
            return build(description)
        except (KeyError, TypeError, ValueError) as error:
            raise self._damaged(error) from None

    def _damaged(self, cause: Exception) -> ValueError:
        detail = f"it lacks {cause}" if isinstance(cause, KeyError) else cause
        return ValueError(f"{self.description_file} is damaged: {detail}")

    def checkpoints(self) -> list[Path]:
        """Oldest first."""
        names = (re.fullmatch(_CHECKPOINT_NAME, p.name) for p in self.checkpoint_folder.glob("*"))
        return [
            self.checkpoint_folder / name[0]
            for name in sorted(filter(None, names), key=lambda m: int(m[1]))
        ]

    def newest_checkpoint(self, keys: Collection[str] | None = None) -> tuple[Path, Any] | None:
        """Its path, and its entries or those named. A damaged one gives way to the one before."""
        for number, path in reversed(list(enumerate(self.checkpoints()))):
            try:
                return path, state.read(path, keys)
            except ValueError as error:
                if not number:
                    raise ValueError(f"{error}; there is no checkpoint before it") from None
                warnings.warn(f"{error}; using the checkpoint before it", stacklevel=2)
        return None

    def checkpoint_file(self, step: int) -> Path:
        return self.checkpoint_folder / f"step-{step:06}.safetensors"

    def save_checkpoint(
        self, step: int, checkpoint: dict[str, Any], spared: Collection[int] = ()
    ) -> None:
        """Keeps the newest few, and those of the `spared` steps."""
        self.checkpoint_folder.mkdir(exist_ok=True)
        # After a power cut, no step that the checkpoint has taken may be missing from the metrics.
        for earlier in filter(Path.exists, (self.metrics_file, self.path)):
            files.sync(earlier)
        path = self.checkpoint_file(step)
        state.write(checkpoint, path, checksummed=True)
        kept = self.checkpoints()
        # Any later one was passed over as damaged, and must not push out a sound one.
        end = kept.index(path) + 1
        for old in kept[:end][:-KEPT_CHECKPOINTS] + kept[end:]:
            if old not in map(self.checkpoint_file, spared):
                old.unlink()

    def log(self, metrics: Metrics) -> None:
        try:
            with self.metrics_file.open("ab") as file:
                file.write(_line(metrics))
        except OSError as error:
            raise OSError(error.errno, error.strerror, str(self.metrics_file)) from None

    def metrics(self) -> list[Metrics]:
        """Every whole line; a run that was killed may have left part of one."""
        data = self.metrics_file.read_bytes() if self.metrics_file.exists() else b""
        rows = []
        for number, line in enumerate(data.split(b"\n")[:-1], 1):
            try:
                rows.append(_parsed(line))
            except (ValueError, KeyError, TypeError, OverflowError):
                place = f"{self.metrics_file}, line {number}"
                warnings.warn(f"{place}: not a step's metrics, so it is left out", stacklevel=2)
        return rows

    def forget_metrics_after(self, step: int) -> None:
        """For a resumed run, which will take those steps again."""
        kept = [row for row in self.metrics() if row["step"] <= step]
        with files.replacing(self.metrics_file) as file:
            file.writelines(map(_line, kept))


def _acquire(lock: BinaryIO) -> None:
    deadline = time.monotonic() + LOCK_PATIENCE
    while True:
        try:
            return fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            if time.monotonic() > deadline:
                raise
        time.sleep(0.05)


@contextmanager
def must_belong(checkpoint: Path) -> Iterator[None]:
    try:
        yield
    except (KeyError, TypeError, RuntimeError) as error:
        raise ValueError(f"{checkpoint} does not belong to this run: {error}") from None


def _parsed(line: bytes) -> Metrics:
    metrics: Metrics = parse_json(line)
    if type(metrics["step"]) is not int:
        raise TypeError("a step has a whole number")
    return _finite(metrics)


def _line(metrics: Metrics) -> bytes:
    return f"{json.dumps(_finite(metrics))}\n".encode()


def _finite(metrics: Metrics) -> Metrics:
    """JSON has no NaN or infinity, so they become null. All but numbers are refused."""
    return {k: v if v is not None and math.isfinite(v) else None for k, v in metrics.items()}
