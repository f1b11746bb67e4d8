"""Runs of `zgrad train`: a decoder that predicts the next byte of UTF-8 text."""

import hashlib
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import asdict, dataclass
from pathlib import Path

import numpy as np

from zgrad.autograd.generator import manual_seed
from zgrad.data.text import read_text
from zgrad.formats import state
from zgrad.models.decoder import Decoder, DecoderConfig
from zgrad.training.batches import ShuffledWindows, consecutive_windows
from zgrad.training.loop import Trainer
from zgrad.training.run_folder import RunFolder
from zgrad.training.settings import TrainingSettings

KIND = "byte-decoder"
VOCABULARY = 256
_FEWEST_BYTES = 20  # whose last tenth still holds a byte and its successor


class Corpus:
    """The text of some files, or else of Python's own manual, with its last tenth held out."""

    def __init__(self, files: Sequence[str], encoding: str | None) -> None:
        if files:
            texts = [read_text(Path(file), encoding) for file in files]
        else:
            from pydoc_data.topics import topics

            texts = list(topics.values())
        data = "\n".join(texts).encode()
        if len(data) < _FEWEST_BYTES:
            raise ValueError(
                f"{', '.join(files)}: {len(data)} bytes of text are too few; training needs at"
                f" least {_FEWEST_BYTES}"
            )
        self.files, self.encoding = [str(Path(file).resolve()) for file in files], encoding
        self.sha256 = hashlib.sha256(data).hexdigest()
        self.training, self.validation = np.split(
            np.frombuffer(data, np.uint8), [-(len(data) // 10)]
        )

    def batches(self, settings: TrainingSettings) -> ShuffledWindows:
        return ShuffledWindows(
            self.training, settings.max_length, settings.batch_size, settings.seed
        )


@dataclass(frozen=True)
class ByteRun:
    """What run.json says."""

    config: DecoderConfig
    settings: TrainingSettings
    files: list[str]
    encoding: str | None
    sha256: str

    def create(self, folder: RunFolder) -> None:
        data = {"files": self.files, "encoding": self.encoding, "sha256": self.sha256}
        folder.create(
            {
                "kind": KIND,
                "model": asdict(self.config),
                "training": asdict(self.settings),
                "data": data,
            }
        )

    @classmethod
    def read(cls, folder: RunFolder) -> "ByteRun":
        description = folder.description()
        try:
            if description["kind"] != KIND:
                raise ValueError(f"its kind is {description['kind']!r}, not {KIND!r}")
            config = DecoderConfig(**description["model"])
            return cls(config, TrainingSettings(**description["training"]), **description["data"])
        except (KeyError, TypeError, ValueError) as error:
            raise folder.damaged(error) from None

    def trainer(self, corpus: Corpus, folder: RunFolder) -> Trainer:
        """A trainer at step zero."""
        settings = self.settings
        manual_seed(settings.seed)
        return Trainer(
            Decoder(self.config),
            corpus.batches(settings),
            lambda: consecutive_windows(
                corpus.validation, settings.max_length, settings.batch_size
            ),
            settings,
            folder,
        )


def resume(trainer: Trainer) -> None:
    """Continue from the newest checkpoint or, if there is none yet, from the start."""
    for path in trainer.folder.checkpoints()[-1:]:
        with _blaming(path):
            trainer.restore(state.load(path))
    trainer.folder.forget_metrics_after(trainer.step)


def load_model(folder: RunFolder) -> Decoder:
    """The model of the newest checkpoint, in eval mode."""
    config, checkpoints = ByteRun.read(folder).config, folder.checkpoints()
    if not checkpoints:
        raise ValueError(f"{folder.path} has no checkpoint yet")
    model = Decoder(config)
    with _blaming(checkpoints[-1]):
        model.load_state_dict(state.load(checkpoints[-1])["model"])
    return model.eval()


@contextmanager
def _blaming(checkpoint: Path) -> Iterator[None]:
    try:
        yield
    except (KeyError, TypeError, RuntimeError) as error:
        raise ValueError(f"{checkpoint} does not belong to this run: {error}") from None
