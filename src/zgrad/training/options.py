"""The options of the commands. Each is a flag on the command line, and a keyword in Python.

One that is None was not given, which matters when a run resumes.
"""

from collections.abc import Iterable, Mapping, Sized
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal, TypeVar

from pydantic import BeforeValidator, ConfigDict, Field, create_model

from zgrad.backends.nnpa.modes import MODES
from zgrad.data.copybooks.reader import Copybook, copybook_of
from zgrad.data.reading import Cobol, Reading
from zgrad.formats.run_folder import Checkpoint
from zgrad.formats.settings import Fraction, NonNegative, Positive, Probability, Seed, Settings
from zgrad.models.runs import BaseDtype
from zgrad.models.text.generation_config import DEFAULT_TEMPERATURE, DEFAULT_TOKENS
from zgrad.training.settings import OptimizerName, Precision, Schedule
from zgrad.training.tasks import TASKS

if TYPE_CHECKING:
    Mode = str
    TaskName = str
else:
    Mode, TaskName = Literal[MODES], Literal[tuple(TASKS)]
Size = Annotated[int, Field(gt=0, lt=2**31)]
Names = Annotated[list[str], BeforeValidator(lambda x: [x] if isinstance(x, str) else x)]
Given = TypeVar("Given", bound="Options")

DEFAULT_REPLIES = 16
ROLES = list(dict.fromkeys(r for task in TASKS.values() for x in task.layouts for r in x.roles))


def flag(name: str) -> str:
    return f"--{name.replace('_', '-')}"


def option(placeholder: str | None, help: str, default: Any = None) -> Any:
    return Field(default, title=placeholder, description=help)


def switch(help: str) -> Any:
    return option(None, help, False)


class Options(Settings):
    model_config = ConfigDict(strict=False)  # the command line gives numbers as text

    @classmethod
    def given(cls: type[Given], keywords: Mapping[str, Any]) -> Given:
        for name in keywords.keys() - cls.model_fields.keys():
            raise TypeError(f"unexpected option {name!r}; there are {', '.join(cls.model_fields)}")
        return cls.of({name: x for name, x in keywords.items() if x is not None}, flag)

    def chosen(self, names: Iterable[str]) -> dict[str, Any]:
        """Those of these options that were given."""
        values = ((name, getattr(self, name, None)) for name in names)
        return {name: value for name, value in values if value is not None and value is not False}

    def refuse(self, names: Iterable[str], reason: str) -> None:
        for name in self.chosen(names):
            raise ValueError(f"{flag(name)} does not apply: {reason}")

    @property
    def columns(self) -> dict[str, str]:
        """From a role to the column that was named for it."""
        named = self.chosen(f"{role}_column" for role in ROLES)
        return {name.removesuffix("_column"): column for name, column in named.items()}


class _Offload(Options):
    nnpa: Mode | None = option(
        None, "offload to IBM Z's accelerator (default: ZGRAD_NNPA, or auto)"
    )


class _Encoding(Options):
    encoding: str | None = option(
        "NAME",
        "of files with no byte-order mark, such as cp1252 or IBM-1047 (default: UTF-8; of records,"
        " IBM-037)",
    )
    copybook: Path | None = option("FILE", "the COBOL copybook that describes the data's records")
    cobol: Cobol | None = option(None, "the compiler that wrote them (default for EBCDIC: ibm)")

    @property
    def reading(self) -> Reading:
        chosen = self.chosen(Reading.model_fields)
        return Reading.of(chosen | ({"copybook": str(self.copybook)} if self.copybook else {}))

    def read_copybook(self, rows: Sized, earlier: Copybook | None = None) -> Copybook | None:
        if len(rows):
            self.refuse(_Encoding.model_fields, "the rows are not in a file")
        return copybook_of(self.reading, earlier)


class _Spelling(Options):
    """For tables with a target."""

    sheet: str | None = option("NAME", "the workbook's sheet, if several have the columns")
    decimal: Literal[".", ","] | None = option(
        "MARK", "the decimal mark where it is in doubt: . or ,"
    )
    date_order: Literal["dmy", "mdy", "ymd"] | None = option(None, "of dates that are in doubt")
    missing: Names | None = option("WORD", "cells that stand for no value, such as unknown")


class _Template(Options):
    no_chat_template: bool = switch("show the model each prompt as it is")


class _Ignore(Options):
    ignore: Names | None = option("COLUMN", "columns to leave out")


if TYPE_CHECKING:
    _Columns = _Ignore
else:
    _Columns = create_model(
        "_Columns",
        __base__=_Ignore,
        **{f"{x}_column": (str | None, option("NAME", f"in place of {x!r}")) for x in ROLES},
    )


class RunOptions(_Offload, _Encoding):
    """Where defaults differ, the help gives `train`'s for text first. A table's follow its size."""

    out: Path | None = option("DIR", "the run folder (default: a new one in runs/)")
    config: Path | None = option("FILE", "TOML with any of these flags; those given here win")
    dry_run: bool = switch("show the data as the model sees it, and the time and memory; then stop")
    resume: bool = switch("continue the run in --out, with its settings")
    steps: Size | None = option("N", "optimizer steps (default: 500; to fine-tune, 3 epochs)")
    epochs: Positive | None = option("N", "passes over the data, in place of --steps")
    batch_size: Size | None = option(
        "N", "rows or windows in a batch (default: 16; to fine-tune, 8, or 32 to embed)"
    )
    accumulate: Size | None = option("N", "batches in a step (default: 1)")
    max_length: Size | None = option(
        "N",
        "tokens in a row or a window (default: 128; to fine-tune, whole rows up to the model's"
        " context, and windows of 512)",
    )
    lr: Positive | None = option(
        "X",
        "peak learning rate (default: 0.01, or 0.003 with AdamW; to fine-tune,"
        " 0.001 with LoRA or else 0.00005, and"
        " less for DPO)",
    )
    optimizer: OptimizerName | None = option(None, "default: muon; to fine-tune, adamw")
    schedule: Schedule | None = option(None, "of the rate after its warm-up (default: cosine)")
    warm_up_share: Annotated[float, Field(ge=0, le=1)] | None = option(
        "X", "of the steps, in which the rate rises to its peak (default: 0.05)"
    )
    weight_decay: NonNegative | None = option("X", "of matrices (default: 0.1; to fine-tune, 0.01)")
    seed: Seed | None = option("N", "of new weights, dropout and the data's order (default: 0)")
    eval_every: Size | None = option("N", "steps between validations (default: 100)")
    patience: Size | None = option("N", "stop after this many validations without a new best")
    checkpoint: Checkpoint | None = option(
        None, "that the run ends on (default: last; to fine-tune or with --patience, best)"
    )
    save_every: Size | None = option(
        "N", "steps between checkpoints (default: 250; to fine-tune, 100)"
    )
    precision: Precision | None = option(None, "of the training steps' matmuls (default: fp32)")
    nnpa_backward: bool = switch("offload the gradients' matmuls too")
    report_text: bool = switch("show the text of the worst rows in report.html")
    track: Literal["tensorboard", "mlflow"] | None = option(None, "log the metrics for this tool")
    track_to: Annotated[str, BeforeValidator(str)] | None = option(
        "DIR|URL", "a folder, or an MLflow server (default: inside the run folder)"
    )
    profile: bool = switch("print the time that each kernel took")
    checkpoint_activations: bool = switch("save memory by computing each block again in backward")
    offload_activations: Path | bool = option(
        "DIR", "save memory by keeping activations in this folder (default: the run's)", False
    )
    shard_optimizer: bool = switch("save memory by dividing the optimizer's state among the ranks")


class TableOptions(_Ignore, _Spelling):
    """Those of `train` that are only for a table."""

    target: str | None = option("COLUMN", "the table's column to predict from its other columns")
    task: Literal["classify", "regress"] | None = option(None, "default: what the target calls for")
    categorical: Names | None = option("COLUMN", "columns to read as categories")
    numeric: Names | None = option("COLUMN", "columns to read as numbers")
    group_column: str | None = option("COLUMN", "validate on other values of it, such as customers")
    time_column: str | None = option("COLUMN", "validate on the latest rows by it")
    validation_share: Fraction | None = option("X", "of a table's rows to hold out (default: 0.1)")
    members: Size | None = option("N", "of a table's ensemble (default: 16)")
    dropout: Probability | None = option("P", "in a table's model (default: 0.05)")


class TrainOptions(TableOptions, RunOptions):
    layers: Size | None = option("N", "blocks of the model (default: 4; for a table, 2)")
    width: Size | None = option("N", "of each token's state, or a table's layers (default: 128)")
    heads: Size | None = option("N", "attention heads (default: 4)")
    kv_heads: Size | None = option("N", "key-value heads (default: as many as --heads)")
    hidden: Size | None = option("N", "feed-forward width (default: about 8/3 of --width)")


class FinetuneOptions(_Columns, _Template, RunOptions):
    task: TaskName | None = option(None, "what to learn (default: what the columns call for)")
    validation_share: Fraction | None = option(
        "X", "held out, unless the data names its validation rows (default: 0.1)"
    )
    class_weights: str | None = option("W", "'balanced', or a list such as fraud=20,other=1")
    beta: Positive | None = option("X", "how near DPO keeps the model to its base (default: 0.1)")
    scale: Positive | None = option("X", "multiplies embeddings' similarities (default: 20)")
    full: bool = switch("train every weight (the default for encoders)")
    lora_rank: Size | None = option("R", "train adapters (the default for decoders: 8)")
    lora_alpha: Positive | None = option("X", "the adapters' scale (default: twice the rank)")
    lora_dropout: Probability | None = option("P", "of the adapters' inputs (default: 0)")
    lora_targets: Names | None = option("NAME", "such as q_proj (default: all projections)")
    base_dtype: BaseDtype | None = option(
        None, "how the adapters' frozen base is held in memory (default: fp32)"
    )


class _Keep(Options):
    keep: Names | None = option("COLUMN", "columns to copy into each row's result, such as an id")


class RowOptions(_Columns, _Spelling, _Offload, _Encoding):
    """What `predict` and `eval` share."""

    max_length: Size | None = option("N", "tokens in a row (default: the run's, or the context)")
    batch_size: Size = option("N", "rows in a batch (default: 8; of a table, 256)", 8)
    threshold: Annotated[str, BeforeValidator(str)] | None = option(
        "P", "the least probability at which a label is given, or a list such as fraud=0.2"
    )
    prompt_name: str | None = option("NAME", "of an embedding model's prompt, such as query")

    def refuse_those_for_tables(self) -> None:
        self.refuse([*_Spelling.model_fields, "explain"], "the model reads text, and not a table")


class PredictOptions(_Keep, RowOptions):
    explain: bool = switch("name the table's columns that moved each score most")


class EvaluateOptions(_Template, RowOptions):
    pass


class GenerateOptions(_Keep, _Columns, _Template, _Offload, _Encoding):
    system: str | None = option("TEXT", "a chat's system message")
    max_tokens: Seed | None = option("N", f"default: the model's own, or {DEFAULT_TOKENS}")
    temperature: NonNegative | None = option(
        "T", f"0 takes the likeliest token (default: the model's own, or {DEFAULT_TEMPERATURE})"
    )
    top_k: Size | None = option("N", "sample only the N likeliest tokens")
    top_p: Annotated[float, Field(gt=0, le=1)] | None = option(
        "P", "sample only the likeliest tokens whose chances add up to P"
    )
    seed: Seed | None = option("N", "makes the sample repeatable")
    batch_size: Size | None = option("N", f"replies written at once (default: {DEFAULT_REPLIES})")
    base_dtype: BaseDtype | None = option(
        None, "how the model's matrices are held in memory (default: the run's, or fp32)"
    )

    @property
    def for_files(self) -> list[str]:
        """The options that say how to read prompts."""
        return [*_Columns.model_fields, *_Encoding.model_fields, *_Keep.model_fields]


def _short_dtype(name: object) -> str:
    return str(name).lower().removeprefix("zgrad.").replace("float", "f").replace("fp", "f")


class ExportOptions(Options):
    dtype: Annotated[str, BeforeValidator(_short_dtype)] = option(
        "D", "f32 (the default), f16, bf16 (hf only) or q8_0 (gguf only)", "f32"
    )
    byte_order: Literal["big", "little"] | None = option(
        None, "of GGUF; IBM Z's is big (default: this host's)"
    )
    kv_cache: bool = switch("have a decoder's ONNX file take and return its keys and values")
