"""A run's folder: its description, checkpoints, metrics and plot. See docs/formats.md."""

import fcntl
import itertools
import json
import math
import os
import re
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from zgrad.formats import state
from zgrad.formats.files import replacing
from zgrad.formats.json_files import write_object

FORMAT_VERSION = 1
KEPT_CHECKPOINTS = 2
BYTE_DECODER, FINETUNE = "byte-decoder", "finetune"
_COMMANDS = {BYTE_DECODER: "train", FINETUNE: "finetune"}  # that make each kind of run

Metrics = dict[str, Any]


class RunFolder:
    def __init__(self, path: Path) -> None:
        self.path = path
        self.description_file = path / "run.json"
        self.metrics_file = path / "metrics.jsonl"
        self.plot_file = path / "loss.svg"
        self.checkpoint_folder = path / "checkpoints"
        self.model_folder = path / "pretrained"  # a fine-tuned model's config and tokenizer

    @classmethod
    def numbered(cls, parent: Path, name: str) -> "RunFolder":
        """The first of `name`, `name-2`, `name-3` and so on that does not exist yet."""
        paths = (parent / (name if n == 1 else f"{name}-{n}") for n in itertools.count(1))
        return cls(next(path for path in paths if not path.exists()))

    @contextmanager
    def locked(self) -> Iterator[None]:
        """Keeps other runs out. The system lifts the lock if this process dies."""
        self.path.mkdir(parents=True, exist_ok=True)
        descriptor = os.open(self.path, os.O_RDONLY)
        try:
            try:
                fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except BlockingIOError:
                raise ValueError(f"{self.path} is in use by a run that is still going") from None
            except OSError as error:
                warnings.warn(f"{self.path} cannot be locked ({error.strerror})", stacklevel=3)
            yield
        finally:
            os.close(descriptor)

    def check_unused(self) -> None:
        for own in (
            self.description_file,
            self.metrics_file,
            self.plot_file,
            self.checkpoint_folder,
        ):
            if own.exists():
                raise ValueError(
                    f"{self.path} already holds a run ({own.name}); continue it with --resume, or"
                    " choose another --out"
                )

    def create(self, description: dict[str, Any]) -> None:
        self.check_unused()
        self.path.mkdir(parents=True, exist_ok=True)
        write_object(self.description_file, {"format_version": FORMAT_VERSION, **description})

    def description(self, kind: str | None = None) -> dict[str, Any]:
        """What run.json says. The run must be of this `kind`, if one is given."""
        if not self.description_file.is_file():
            raise ValueError(f"{self.path} is not a run folder: it has no run.json")
        try:
            description: dict[str, Any] = json.loads(self.description_file.read_bytes())
            version = description["format_version"]
        except (ValueError, KeyError, TypeError, RecursionError) as error:
            raise self.damaged(error) from None
        if version != FORMAT_VERSION:
            raise ValueError(
                f"{self.description_file} has format version {version!r}, and this zgrad reads"
                f" {FORMAT_VERSION}; upgrade zgrad"
            )
        found = str(description.get("kind"))
        if found not in _COMMANDS:
            raise self.damaged(ValueError(f"its kind is {found!r}"))
        if kind not in (None, found):
            raise ValueError(f"{self.path} holds a run of `zgrad {_COMMANDS[found]}`")
        return description

    def damaged(self, cause: Exception) -> ValueError:
        detail = f"it lacks {cause}" if isinstance(cause, KeyError) else cause
        return ValueError(f"{self.description_file} is damaged: {detail}")

    def checkpoints(self) -> list[Path]:
        """Oldest first."""
        names = (
            re.fullmatch(r"step-(\d+)\.safetensors", p.name)
            for p in self.checkpoint_folder.glob("*")
        )
        return [
            self.checkpoint_folder / name[0]
            for name in sorted(filter(None, names), key=lambda m: int(m[1]))
        ]

    def newest_checkpoint(self) -> tuple[Path, Any] | None:
        """Its path and its contents. One that cannot be read gives way to the one before it."""
        for number, path in reversed(list(enumerate(self.checkpoints()))):
            try:
                return path, state.load(path)
            except ValueError as error:
                if not number:
                    raise
                warnings.warn(f"{error}; using the checkpoint before it", stacklevel=2)
        return None

    def save_checkpoint(self, step: int, checkpoint: dict[str, Any]) -> None:
        self.checkpoint_folder.mkdir(exist_ok=True)
        path = self.checkpoint_folder / f"step-{step:06}.safetensors"
        state.save(checkpoint, path)
        kept = self.checkpoints()
        # Any later one was passed over as damaged, and must not push out a sound one.
        end = kept.index(path) + 1
        for old in kept[:end][:-KEPT_CHECKPOINTS] + kept[end:]:
            old.unlink()

    def log(self, metrics: Metrics) -> None:
        with self.metrics_file.open("ab") as file:
            file.write(_line(metrics))

    def metrics(self) -> list[Metrics]:
        """Every whole line; a run that was killed may have left part of one."""
        data = self.metrics_file.read_bytes() if self.metrics_file.exists() else b""
        rows = []
        for number, line in enumerate(data.split(b"\n")[:-1], 1):
            try:
                rows.append({"step": int((row := json.loads(line))["step"]), **row})
            except (ValueError, KeyError, TypeError):
                raise ValueError(
                    f"{self.metrics_file}, line {number}: not a step's metrics"
                ) from None
        return rows

    def forget_metrics_after(self, step: int) -> None:
        """For a resumed run, which will take those steps again."""
        kept = [row for row in self.metrics() if row["step"] <= step]
        with replacing(self.metrics_file) as file:
            file.writelines(map(_line, kept))


@contextmanager
def blaming(checkpoint: Path) -> Iterator[None]:
    try:
        yield
    except (KeyError, TypeError, RuntimeError) as error:
        raise ValueError(f"{checkpoint} does not belong to this run: {error}") from None


def _line(metrics: Metrics) -> bytes:
    """JSON has no NaN or infinity, so they become null."""
    finite = {k: v if v is not None and math.isfinite(v) else None for k, v in metrics.items()}
    return f"{json.dumps(finite)}\n".encode()
