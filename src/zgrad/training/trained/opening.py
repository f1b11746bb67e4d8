"""Opening a trained model as the kind of run that it is."""

from pathlib import Path

from zgrad.data.records import (
    PathName,
)
from zgrad.formats.run_folder import BYTE_DECODER, TABLE, Checkpoint, RunFolder
from zgrad.training.trained.byte_run import ByteRun
from zgrad.training.trained.run import Run
from zgrad.training.trained.table_run import TableRun

_KINDS: dict[str | None, type[Run]] = {BYTE_DECODER: ByteRun, TABLE: TableRun}


def load_run(
    path: PathName, model: PathName | None = None, checkpoint: Checkpoint | None = None
) -> Run:
    """Open a trained model, to score it, to use it on text or to export it.

    Args:
        path: A run's folder, a model's or an adapter's, or a name on the Hugging Face hub.
        model: The base of a LoRA run or of an adapter, if that has moved.
        checkpoint: "best" or "last". By default it is the one that the run ended on.

    Example:
        >>> run = zgrad.training.load_run("HuggingFaceTB/SmolLM2-135M-Instruct")
        >>> sorted(run.evaluate([{"prompt": "Hello", "completion": "Good morning"}]))
        ['loss', 'perplexity', 'tokens']
    """
    return _KINDS.get(RunFolder(Path(path)).kind(), Run)(path, model, checkpoint)
