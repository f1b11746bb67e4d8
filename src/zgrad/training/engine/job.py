"""What a command hands over to be trained."""

import os
from collections.abc import Callable, Iterable, Mapping
from typing import Any, NamedTuple

from zgrad.backends.storage import Array
from zgrad.data.records import Records
from zgrad.formats.run_folder import RunFolder
from zgrad.training.batches import Batch, Batches
from zgrad.training.engine.optimizers import Trainable
from zgrad.training.settings import Offload, TrainingSettings
from zgrad.training.tasks.task import Objective


def names_of(paths: Iterable[str]) -> str:
    """For a report, which is passed on to others, and so tells nothing of this host's folders."""
    return ", ".join(os.path.basename(x) if os.path.isabs(x) else x for x in paths)


class Job(NamedTuple):
    """A run that is ready for its next step."""

    model: Trainable
    objective: Objective
    batches: Batches
    validation: Callable[[], Iterable[Batch]]
    settings: TrainingSettings
    offload: Offload
    summary: str  # for the user
    memory: int  # one rank's estimated bytes
    is_pretrained: bool = False
    create: Callable[[RunFolder], None] | None = None  # fills a new run's folder
    facts: Mapping[str, Any] = {}  # of the model and the data, for the report; None hides a setting
    records: tuple[Records, Records] | None = None  # to train and to validate on, by `Example.row`
    lengths: Array | None = None  # of the training examples, in tokens

    @property
    def parameters(self) -> dict[str, str]:
        """What a report and a tracker say of how the run was made."""
        nnpa = {"nnpa": self.offload.mode, "nnpa_backward": self.offload.backward or None}
        found = {**self.facts, **self.settings.model_dump(), **nnpa, **self.facts}
        return {name: str(value) for name, value in found.items() if value is not None}
