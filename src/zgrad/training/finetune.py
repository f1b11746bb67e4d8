"""Runs of `zgrad finetune`: a pretrained model, whole or through adapters, on a user's data."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path

from zgrad.core.generator import manual_seed
from zgrad.formats.fields import check_among, check_number_fields
from zgrad.formats.json_files import JsonObject, read_object, write_object
from zgrad.formats.mapped import sampled_fingerprint
from zgrad.models import hub, loading
from zgrad.models.adapters.lora import add_lora
from zgrad.models.config_fields import MOST_WIDTH
from zgrad.models.heads import SEQUENCE_CLASSIFICATION, HeadConfig
from zgrad.models.heads.causal_lm import CausalLm
from zgrad.models.pretrained import Pretrained
from zgrad.models.text.tokenizer import Tokenizer
from zgrad.models.text.tokenizer_files import copy_tokenizer_files
from zgrad.models.token_rows import train_tokens, untrained_rows
from zgrad.training.examples import Examples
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
    tokens: list[int] = field(default_factory=list)  # whose rows learn too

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
            write_object(target / hub.CONFIG, model._current_config())
            copy_tokenizer_files(model._origin.tokenizer_sources, target)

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

    def outline(self, folder: RunFolder) -> Pretrained:
        """The model, with its weights unset, from what the run keeps of it."""
        return loading.build(self._kept(folder))

    def _kept(self, folder: RunFolder) -> hub.Source:
        return hub.Source(self.base.name, None, folder.model_folder)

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
        if source.has_adapter():
            raise ValueError(f"{source.name} differs from {folder.path}'s base: it has an adapter")
        model = starting_model(source, self.labels, self.lora, self.training.seed, self.base.dtype)
        same_config = model._current_config() == read_object(folder.model_folder / hub.CONFIG)
        is_sampled = folder.description()["format_version"] < 3
        found = sampled_fingerprint(source.weights().values()) if is_sampled else None
        if (found or model._origin.fingerprint) != self.base.fingerprint or not same_config:
            raise ValueError(
                f"{source.name} is not the model that {folder.path} started from: its"
                f" {'weights differ' if same_config else 'config.json differs'}"
            )
        model._origin = model._origin._replace(tokenizer_sources=(self._kept(folder),))
        return model

    def remarks(self, model: Pretrained) -> list[str]:
        """On what the run does to its base that no flag asked for."""
        if model._dropped_head:
            return [f"A new head, for the data's labels, replaces {model._dropped_head}"]
        if not (self.lora and self.lora.tokens):
            return []
        backend = self.data.tokenizer(model._origin.tokenizer_sources[0].folder).backend
        names = ", ".join(repr(backend.id_to_token(id)) for id in self.lora.tokens[:12])
        more = ", ..." * (len(self.lora.tokens) > 12)
        return [f"The base never learned {names}{more}; each gets its own row trained"]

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
    head = labels and HeadConfig(SEQUENCE_CLASSIFICATION, tuple(labels))
    model = loading.load_from(source, head or None, base_dtype=base_dtype)
    if lora is not None:
        add_lora(model, lora.rank, lora.alpha, lora.targets, lora.dropout)
        _train_tokens(model, lora.tokens)
    return model


def with_untrained_tokens(
    model: Pretrained, lora: Lora, tokenizer: Tokenizer, examples: Examples
) -> Lora:
    """Lets the rows learn of those control tokens that the data has and the base never learned."""
    control = {*tokenizer.backend.get_added_tokens_decoder(), *tokenizer.stop_ids}
    if not isinstance(model, CausalLm) or not (used := examples.among(control)):
        return lora
    weights = {model.get_parameter(f"{path}.weight") for path in model._token_paths()}
    tokens = sorted({id for weight in weights for id in untrained_rows(weight, used)})
    _train_tokens(model, tokens)
    return replace(lora, tokens=tokens)


def _train_tokens(model: Pretrained, tokens: Sequence[int]) -> None:
    if tokens and isinstance(model, CausalLm):
        if not all(0 <= id < model._vocabulary for id in tokens):
            raise ValueError(f"the run trains the tokens {tokens}, which the model does not have")
        train_tokens(model, dict.fromkeys(model._token_paths(), tokens))
