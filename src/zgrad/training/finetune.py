"""Runs of `zgrad finetune`: a pretrained model, whole or through adapters, on a user's data."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass, replace
from pathlib import Path

from zgrad.autograd.generator import manual_seed
from zgrad.formats.fields import check_among, check_number_fields
from zgrad.formats.json_files import JsonObject, read_object, read_object_if_any, write_object
from zgrad.formats.mapped import sampled_fingerprint
from zgrad.models import hub, loading
from zgrad.models.config_fields import MOST_WIDTH
from zgrad.models.encoder import Classifier
from zgrad.models.lora import add_lora
from zgrad.models.pretrained import Pretrained
from zgrad.models.saving import copy_companions, current_config
from zgrad.models.tokenizer import Tokenizer
from zgrad.training.loop import Trainer
from zgrad.training.prepare import Data, DataChoices
from zgrad.training.run_folder import FINETUNE, RunFolder
from zgrad.training.settings import Offload, Savings, TrainingSettings


@dataclass(frozen=True)
class Base:
    """The pretrained model that a run starts from."""

    name: str  # on the hub, or an absolute path
    revision: str | None
    fingerprint: str | None
    dtype: str = "fp32"  # in which it is held in memory, if it is frozen

    def __post_init__(self) -> None:
        check_among("the base's dtype", self.dtype, loading.BASE_DTYPES)


@dataclass(frozen=True)
class Lora:
    rank: int
    alpha: float
    dropout: float
    targets: list[str] | None

    def __post_init__(self) -> None:
        check_number_fields(self, may_be_zero=("dropout",))
        if self.rank > MOST_WIDTH:
            raise ValueError(f"the adapters' rank is {self.rank}, past the limit of {MOST_WIDTH}")


@dataclass(frozen=True)
class FinetuneRun:
    """What run.json says."""

    base: Base
    lora: Lora | None
    data: DataChoices
    sha256: str
    labels: list[str] | None
    is_chat: bool
    training: TrainingSettings
    offload: Offload

    def create(self, folder: RunFolder, model: Pretrained) -> None:
        def keep_all_but_weights(target: Path) -> None:
            write_object(target / hub.CONFIG, current_config(model))
            copy_companions(model._origin.companions, target)
            if self.is_chat:
                _record_reply_endings(self.data.tokenizer(target))

        folder.create({"kind": FINETUNE, **asdict(self)}, keep_all_but_weights)

    @classmethod
    def read(cls, folder: RunFolder) -> "FinetuneRun":
        def build(stored: JsonObject) -> FinetuneRun:
            return cls(
                Base(**stored["base"]),
                stored["lora"] and Lora(**stored["lora"]),
                DataChoices(**stored["data"]),
                stored["sha256"],
                stored["labels"],
                stored["is_chat"],
                TrainingSettings(**stored["training"]),
                Offload(**stored["offload"]),
            )

        return folder.read_run(FINETUNE, build)

    def uncompressed(self) -> "FinetuneRun":
        return replace(self, base=replace(self.base, dtype="fp32"))

    def outline(self, folder: RunFolder) -> Pretrained:
        """The model, with its weights unset, from what the run keeps of it."""
        return loading.build(hub.Source(self.base.name, None, folder.model_folder))

    def model(self, folder: RunFolder, moved_base: str | None) -> Pretrained:
        """A model that a checkpoint will complete, or else that is ready for the first step."""
        if self.lora is None and folder.checkpoints() and moved_base is None:
            return self.outline(folder)
        try:
            source = hub.locate(moved_base or self.base.name, self.base.revision)
        except ValueError as error:
            hint = "" if moved_base else "; if it has moved, name it with --model"
            raise ValueError(
                f"{folder.path} needs the model that it started from: {error}{hint}"
            ) from None
        model = starting_model(source, self.labels, self.lora, self.training.seed, self.base.dtype)
        same_config = current_config(model) == read_object(folder.model_folder / hub.CONFIG)
        is_sampled = folder.description()["format_version"] < 3
        found = sampled_fingerprint(source.weights().values()) if is_sampled else None
        if (found or model._origin.fingerprint) != self.base.fingerprint or not same_config:
            raise ValueError(
                f"{source.name} is not the model that {folder.path} started from: its"
                f" {'weights differ' if same_config else 'config.json differs'}"
            )
        model._origin = model._origin._replace(companions=folder.model_folder)
        return model

    def trainer(
        self, model: Pretrained, data: Data, folder: RunFolder, savings: Savings
    ) -> Trainer[Pretrained]:
        return Trainer(
            model,
            data.objective,
            data.batches(self.training),
            lambda: data.validation.in_order_of_length(self.training.batch_size),
            self.training,
            folder,
            savings,
        )


def starting_model(
    source: hub.Source,
    labels: Sequence[str] | None,
    lora: Lora | None,
    seed: int,
    base_dtype: str = "fp32",
) -> Pretrained:
    manual_seed(seed)
    model = loading.load_from(source, labels, base_dtype=base_dtype)
    if isinstance(model, Classifier):  # whatever it did before, it will choose one label now
        model._config = replace(model._config, problem_type=None)
    if lora is not None:
        add_lora(model, lora.rank, lora.alpha, lora.targets, lora.dropout)
    return model


def _record_reply_endings(tokenizer: Tokenizer) -> None:
    """The model learns to end a reply as its template does, so other tools must stop there too."""
    if tokenizer.reply_ending_ids != tokenizer.stop_ids:
        path = tokenizer.folder / hub.GENERATION_CONFIG
        write_object(path, read_object_if_any(path) | {"eos_token_id": tokenizer.reply_ending_ids})
