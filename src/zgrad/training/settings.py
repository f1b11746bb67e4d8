"""What a run stores of how it was trained. See docs/reference/stored-formats.md."""

from datetime import datetime
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import AfterValidator, Field

from zgrad.data.columns import Description
from zgrad.data.copybooks.reader import Copybook
from zgrad.data.reading import Reading
from zgrad.formats.json_files import read_object
from zgrad.formats.run_folder import Checkpoint
from zgrad.formats.settings import (
    Count,
    Fraction,
    NonNegative,
    Positive,
    Probability,
    Seed,
    Settings,
)
from zgrad.models.runs import Base, Lora
from zgrad.models.tables.config import TableConfig
from zgrad.models.text.tokenizer import Tokenizer

Precision = Literal["fp32", "bf16", "int8"]
OptimizerName = Literal["adamw", "muon", "sgd"]
Schedule = Literal["cosine", "linear", "constant"]

DEFAULT_WINDOW = 512


class TrainingSettings(Settings):
    steps: Count
    batch_size: Count = 16
    accumulate: Count = 1  # batches in a step
    max_length: Count = 128
    lr: Positive = 3e-3
    seed: Seed = 0
    eval_every: Count = 100
    save_every: Count = 250
    weight_decay: NonNegative = 0.1
    max_grad_norm: Positive = 1.0
    warm_up_share: NonNegative = 0.05  # of the steps
    final_lr_share: NonNegative = 0.1  # of the peak
    precision: Precision = "fp32"  # of a step's products; validation is always in fp32
    optimizer: OptimizerName = "adamw"
    schedule: Schedule = "cosine"
    checkpoint: Checkpoint = "last"  # which is the run's result
    patience: Count | None = None  # validations without a new best, after which the run ends
    averaging: Probability = 0.0  # the decay of a moving average of the weights, if there is one


class Offload(Settings):
    """What was asked of the NNPA. It changes the rounding, so a resumed run does the same."""

    mode: str | None = None
    backward: bool = False


class DataSettings(Settings):
    files: list[str] = Field(default_factory=list)  # none, for rows given in Python
    encoding: str | None = None
    copybook: Copybook | None = None
    columns: dict[str, str] = Field(default_factory=dict)  # the name of each role's
    validation_share: Fraction = 0.1  # unless the data names its validation rows
    chat_template: bool = True
    class_weights: str | None = None
    beta: Positive | None = None  # DPO's, unless it is the default
    scale: Positive | None = None  # of embeddings' similarities, likewise
    joints: list[str] = Field(default_factory=list)  # of signs within a tagger's words
    # That the chat template sees.
    date: Annotated[str, AfterValidator(lambda text: datetime.fromisoformat(text).isoformat())]
    # The defaults below are how runs of versions 1 and 2 read their data, as they must to resume.
    ignored: list[str] = Field(default_factory=list)  # columns
    window: Count | None = None  # into which plain text is cut, if that is not the rows' length
    strict: bool = False  # whether rows and files are checked for more meaning, and for copies
    has_class_numbers: bool = True  # whether a label may be given as its number

    def tokenizer(self, folder: Path) -> Tokenizer:
        return Tokenizer(folder, datetime.fromisoformat(self.date), lenient=not self.strict)


class Usage(Settings):
    """How a model is shown text. An export keeps its run's, as zgrad.json."""

    format_version: Literal[1] = 1
    data: DataSettings
    max_length: Count
    is_chat: bool  # whether prompts go through the chat template
    task: str | None = None  # or else the usual one of the model's head
    base: Base | None = None  # from which the run started

    @classmethod
    def read(cls, path: Path) -> "Usage":
        stored = read_object(path)
        if (version := stored.get("format_version")) != 1:
            raise ValueError(f"{path} has format version {version!r}; upgrade zgrad")
        try:
            return cls.of(stored)
        except ValueError as error:
            raise ValueError(f"{path} is damaged: {error}") from None

    def with_data(self, **changes: Any) -> "Usage":
        return self.with_(data=self.data.with_(**changes))


class FinetuneDescription(Settings):
    """The run.json of `finetune`."""

    task: str | None = None
    base: Base
    lora: Lora | None
    data: DataSettings
    sha256: str
    labels: list[str] | None
    is_chat: bool
    training: TrainingSettings
    offload: Offload

    @property
    def usage(self) -> Usage:
        shared = {name: getattr(self, name) for name in ("data", "is_chat", "task", "base")}
        return Usage(max_length=self.training.max_length, **shared)


class CorpusSettings(Settings):
    files: list[str]
    encoding: str | None
    sha256: str


class TrainDescription(Settings):
    """The run.json of `train`."""

    model: dict[str, Any]  # which DecoderConfig checks
    training: TrainingSettings
    data: CorpusSettings
    offload: Offload = Offload()


class TableSettings(Settings):
    """How a table was read and split. Each is a flag of the same name, or holds some."""

    files: list[str] = Field(default_factory=list)  # none, for rows given in Python
    reading: Reading
    target: str | None = None  # or else an estimator was given the answers apart
    task: Literal["classify", "regress"] | None = None
    ignore: list[str] = Field(default_factory=list)
    categorical: list[str] = Field(default_factory=list)
    numeric: list[str] = Field(default_factory=list)
    group_column: str | None = None
    time_column: str | None = None
    validation_share: Fraction | None = None


class TableDescription(Settings):
    """The run.json of `train --target`."""

    data: TableSettings
    sha256: str
    training: TrainingSettings
    offload: Offload
    columns: Description
    model: TableConfig
