"""What a model can be taught. A task is one file here, and its line in `TASKS`."""

from pkgutil import resolve_name

from zgrad.models.pretrained import HeadConfig
from zgrad.training.tasks.task import Task

_CLASSES = {
    "generate": "generate:Generate",
    "classify": "classify:Classify",
    "multilabel": "multilabel:Multilabel",
    "regress": "regress:Regress",
    "tag": "tag:Tag",
    "embed": "embed:Embed",
    "dpo": "dpo:Dpo",
    "mask": "mask:Mask",
}
TASKS: dict[str, type[Task]] = {k: resolve_name(f"{__name__}.{v}") for k, v in _CLASSES.items()}


def usual_task(head: HeadConfig) -> str:
    """The first task that the head does as it is, or else the first with a head of its kind."""
    kin = [name for name, task in TASKS.items() if task.head.name == head.name]
    return next((name for name in kin if TASKS[name].suits(head)), kin[0])
