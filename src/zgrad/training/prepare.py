"""From a user's files to the examples that a run trains and validates on."""

import hashlib
import itertools
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import datetime
from pathlib import Path
from typing import NamedTuple

from zgrad.data import records
from zgrad.data.folders import split_files
from zgrad.data.records import Layout
from zgrad.formats.fields import check_number_fields
from zgrad.models.encoder import Classifier
from zgrad.models.pretrained import Pretrained
from zgrad.models.tokenizer import Tokenizer
from zgrad.training.encoding import ClassEncoder, Encoder, LanguageEncoder
from zgrad.training.examples import Examples, GroupedByLength
from zgrad.training.labels import class_weights, labels_of
from zgrad.training.objectives import Classification, NextToken, Objective
from zgrad.training.settings import TrainingSettings
from zgrad.training.validation_split import held_out


@dataclass(frozen=True)
class DataChoices:
    files: list[str]
    encoding: str | None
    columns: dict[str, str]  # from a role, such as "text", to a column's name
    validation_share: float  # unless there is a validation file
    chat_template: bool
    class_weights: str | None
    date: str  # that the chat template sees

    def __post_init__(self) -> None:
        check_number_fields(self)
        datetime.fromisoformat(self.date)
        if self.validation_share >= 1:
            raise ValueError(f"validation_share must be below 1, got {self.validation_share}")

    def tokenizer(self, folder: Path) -> Tokenizer:
        return Tokenizer(folder, datetime.fromisoformat(self.date))


def layouts_for(model: Pretrained) -> list[Layout]:
    if isinstance(model, Classifier):
        return [records.LABELLED]
    return [records.CHAT, records.PAIR, records.TEXT]


def encoder_for(
    model: Pretrained,
    tokenizer: Tokenizer,
    max_length: int,
    chat: bool,
    labels: Sequence[str] | None,
) -> Encoder:
    if not 2 <= max_length <= model._context_length:
        raise ValueError(
            f"--max-length must be from 2 to this model's {model._context_length}, got {max_length}"
        )
    if isinstance(model, Classifier):
        return ClassEncoder(tokenizer, max_length, model._vocabulary, labels)
    chat &= tokenizer.template_source is not None
    return LanguageEncoder(tokenizer, max_length, model._vocabulary, chat)


class Data(NamedTuple):
    training: Examples
    validation: Examples
    objective: Objective
    labels: list[str] | None
    remarks: list[str]
    has_validation_file: bool
    is_chat: bool  # whether any row went through the chat template

    def batches(self, settings: TrainingSettings) -> GroupedByLength:
        return GroupedByLength(self.training, settings.batch_size, settings.seed)

    def sha256(self) -> str:
        """Of the tokens, so that it also tells if the tokenizer or the template has changed."""
        digest = hashlib.sha256(repr(self.labels).encode())
        for part in itertools.chain(self.training.as_bytes(), self.validation.as_bytes()):
            digest.update(part)
        return digest.hexdigest()


def prepare(outline: Pretrained, choices: DataChoices, settings: TrainingSettings) -> Data:
    """`outline` is the model as `loading.build` gives it, so that bad data is found at once."""
    tokenizer = choices.tokenizer(outline._origin.source.folder)
    training, validation = (
        records.read_records(files, choices.encoding, layouts_for(outline), choices.columns)
        for files in split_files(choices.files)
    )
    has_validation_file, everything = bool(validation), training + validation
    if not validation:
        training, validation = held_out(training, choices.validation_share, settings.seed)
    labels = None
    if isinstance(outline, Classifier):
        has_head = "architectures" in outline._origin.config and not outline._untrained
        labels = labels_of(everything, outline._config.labels if has_head else ())
    encoder = encoder_for(outline, tokenizer, settings.max_length, choices.chat_template, labels)
    examples = encoder.encode(training), encoder.encode(validation)
    for purpose, part in zip(("train", "validate"), examples, strict=True):
        if not part:
            causes = "; ".join(encoder.remarks()) or "There are too few rows"
            raise ValueError(
                f"{', '.join(choices.files)}: nothing is left to {purpose} on. {causes}"
            )

    objective: Objective = NextToken()
    if labels:
        weights = class_weights(choices.class_weights, labels, examples[0].targets)
        objective = Classification(labels, weights)
    elif choices.class_weights is not None:
        raise ValueError("--class-weights is for classifiers, but this model generates text")
    is_chat = choices.chat_template and tokenizer.template_source is not None
    is_chat = is_chat and any(row.layout in (records.CHAT, records.PAIR) for row in everything)
    return Data(*examples, objective, labels, encoder.remarks(), has_validation_file, is_chat)
