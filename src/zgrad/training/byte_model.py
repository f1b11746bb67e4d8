"""Runs of `zgrad train`: a decoder that predicts the next byte of UTF-8 text."""

import hashlib
from collections.abc import Iterable, Sequence
from dataclasses import asdict, dataclass
from pathlib import Path

import numpy as np

from zgrad.backends.storage import Array
from zgrad.core.generator import manual_seed
from zgrad.data.spool import Spool
from zgrad.data.text import StoredText, read_text
from zgrad.formats.json_files import JsonObject
from zgrad.models.families.decoder_config import DecoderConfig
from zgrad.models.heads.causal_lm import CausalLm
from zgrad.models.loading import build_decoder, random_decoder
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


def read_joined(files: Sequence[str], encoding: str | None) -> list[StoredText]:
    """The files' texts, which lie in one spool as UTF-8, with a line end between each two."""
    spool, texts = Spool(), list[StoredText]()
    for file in files:
        spool.append(b"\n" * bool(texts))
        texts.append(read_text(Path(file), encoding, spool))
    return texts


def _pythons_manual() -> StoredText:
    from pydoc_data.topics import topics

    spool = Spool()
    spool.append("\n".join(topics.values()).encode())
    return StoredText(Path("Python's manual"), spool, 0, len(spool))


def _digest(pieces: Iterable[bytes]) -> str:
    digest = hashlib.sha256()
    for piece in pieces:
        digest.update(piece)
    return digest.hexdigest()


def _split(texts: Sequence[StoredText]) -> list[Array]:
    """All but the last tenth, and that. A file's copies lose what is held out of the file."""
    originals: dict[str, StoredText] = {}
    keys = (_digest("".join(x.casefold().split()).encode() for x in t.pieces()) for t in texts)
    given = [originals.setdefault(key, text) for key, text in zip(keys, texts, strict=True)]
    tokens = texts[0].spool.mapped("uint8")
    if all(
        original is text or text.is_blank() for original, text in zip(given, texts, strict=True)
    ):
        return np.split(tokens, [-(len(tokens) // 10)])
    training, validation, cuts = Spool(), Spool(), {}
    left = sum(text.stop - text.start for text in originals.values()) * 9 // 10
    for text in originals.values():
        cuts[text] = min(text.stop + 1, text.start + max(left, 0))
        validation.append(tokens[cuts[text] : text.stop + 1].tobytes())
        left -= text.stop - text.start
    for text in given:
        training.append(tokens[text.start : cuts[text]].tobytes())
    return [training.mapped("uint8"), validation.mapped("uint8")]


class Corpus:
    """The text of some files, or else of Python's own manual, with its last tenth held out."""

    def __init__(self, files: Sequence[str], encoding: str | None) -> None:
        texts = read_joined(files, encoding) if files else [_pythons_manual()]
        data = texts[0].spool
        self.files, self.encoding = [str(Path(file).resolve()) for file in files], encoding
        self.sha256 = _digest(data.pieces(0, len(data)))
        self.training, self.validation = _split(texts)
        if len(data) < _FEWEST_BYTES or len(self.validation) < 2:
            raise ValueError(
                f"{', '.join(files)}: {len(data)} bytes of text are too few; training needs at"
                f" least {_FEWEST_BYTES}, not counting copies"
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

    def starting_model(self) -> CausalLm:
        manual_seed(self.settings.seed)
        return random_decoder(self.config)

    def trainer(
        self, model: CausalLm, corpus: Corpus, folder: RunFolder, savings: Savings
    ) -> Trainer[CausalLm]:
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


def load_model(folder: RunFolder) -> CausalLm:
    """The model of the newest checkpoint, in eval mode."""
    model = build_decoder(ByteRun.read(folder).config)
    load_newest_parameters(model, folder)
    return model.eval()
