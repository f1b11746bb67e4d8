"""Runs of `zgrad train`: a decoder that predicts the next byte of UTF-8 text."""

import hashlib
from collections.abc import Sequence
from dataclasses import asdict, dataclass
from pathlib import Path

import numpy as np

from zgrad.autograd.generator import manual_seed
from zgrad.data.spool import Spool
from zgrad.data.text import read_joined
from zgrad.formats.json_files import JsonObject
from zgrad.models.decoder import Decoder, random_decoder
from zgrad.models.decoder_config import DecoderConfig
from zgrad.training.batches import ShuffledWindows, consecutive_windows
from zgrad.training.loop import Trainer, load_newest_parameters
from zgrad.training.objectives import NextToken
from zgrad.training.run_folder import BYTE_DECODER, RunFolder
from zgrad.training.settings import Offload, Savings, TrainingSettings

VOCABULARY = 256
_MODEL_FIELDS = (
    "vocab_size", "hidden_size", "intermediate_size", "num_hidden_layers", "num_attention_heads",
    "num_key_value_heads", "max_position_embeddings", "rms_norm_eps", "rope_theta",
)  # fmt: skip
_FEWEST_BYTES = 20  # whose last tenth still holds a byte and its successor


def _pythons_manual() -> Spool:
    from pydoc_data.topics import topics

    spool = Spool()
    spool.append("\n".join(topics.values()).encode())
    return spool


class Corpus:
    """The text of some files, or else of Python's own manual, with its last tenth held out."""

    def __init__(self, files: Sequence[str], encoding: str | None) -> None:
        data = read_joined(files, encoding) if files else _pythons_manual()
        if len(data) < _FEWEST_BYTES:
            raise ValueError(
                f"{', '.join(files)}: {len(data)} bytes of text are too few; training needs at"
                f" least {_FEWEST_BYTES}"
            )
        self.files, self.encoding = [str(Path(file).resolve()) for file in files], encoding
        digest = hashlib.sha256()
        for piece in data.pieces(0, len(data)):
            digest.update(piece)
        self.sha256 = digest.hexdigest()
        self.training, self.validation = np.split(data.mapped("uint8"), [-(len(data) // 10)])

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
    offload: Offload

    def create(self, folder: RunFolder) -> None:
        data = {"files": self.files, "encoding": self.encoding, "sha256": self.sha256}
        folder.create(
            {
                "kind": BYTE_DECODER,
                "model": {name: getattr(self.config, name) for name in _MODEL_FIELDS},
                "training": asdict(self.settings),
                "data": data,
                "offload": asdict(self.offload),
            }
        )

    @classmethod
    def read(cls, folder: RunFolder) -> "ByteRun":
        def build(stored: JsonObject) -> ByteRun:
            config = DecoderConfig(**stored["model"])
            settings = TrainingSettings(**stored["training"])
            offload = Offload(**stored.get("offload", {}))
            return cls(config, settings, **stored["data"], offload=offload)

        return folder.read_run(BYTE_DECODER, build)

    def starting_model(self) -> Decoder:
        manual_seed(self.settings.seed)
        return random_decoder(self.config)

    def trainer(
        self, model: Decoder, corpus: Corpus, folder: RunFolder, savings: Savings
    ) -> Trainer[Decoder]:
        settings = self.settings
        return Trainer(
            model,
            NextToken(),
            corpus.batches(settings),
            lambda: consecutive_windows(
                corpus.validation, settings.max_length, settings.batch_size
            ),
            settings,
            folder,
            savings,
        )


def load_model(folder: RunFolder) -> Decoder:
    """The model of the newest checkpoint, in eval mode."""
    model = Decoder(ByteRun.read(folder).config)
    load_newest_parameters(model, folder)
    return model.eval()
