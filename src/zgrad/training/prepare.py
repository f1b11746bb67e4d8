"""From a user's files to the examples that a run trains and validates on."""

import hashlib
import itertools
from collections.abc import Sequence
from dataclasses import dataclass, field
from datetime import datetime
from pathlib import Path
from typing import NamedTuple

import numpy as np

from zgrad.data import folders, records
from zgrad.data.layouts import Layout, RowReader
from zgrad.data.records import Records
from zgrad.formats.fields import check_number_fields
from zgrad.models.heads.sequence_classification import SequenceClassifier
from zgrad.models.pretrained import Pretrained
from zgrad.models.text.tokenizer import Tokenizer
from zgrad.training.encoding import ClassEncoder, Encoder, LanguageEncoder
from zgrad.training.examples import Examples, GroupedByLength
from zgrad.training.labels import class_numbers, class_weights, labels_of
from zgrad.training.objectives import Classification, NextToken, Objective
from zgrad.training.settings import TrainingSettings
from zgrad.training.validation_split import apart_from, copy_groups, held_out

DEFAULT_WINDOW = 512


@dataclass(frozen=True)
class DataChoices:
    files: list[str]
    encoding: str | None
    columns: dict[str, str]  # from a role, such as "text", to a column's name
    validation_share: float  # unless there is a validation file
    chat_template: bool
    class_weights: str | None
    date: str  # that the chat template sees
    # The defaults are how runs of versions 1 and 2 read their data, as they must again to resume.
    ignored: list[str] = field(default_factory=list)  # columns
    window: int | None = None  # into which plain text is cut, if that is not the rows' length
    strict: bool = False  # whether rows and files are checked for more meaning, and for copies
    has_class_numbers: bool = True  # whether a label may be given as its number

    def __post_init__(self) -> None:
        check_number_fields(self)
        datetime.fromisoformat(self.date)
        if self.validation_share >= 1:
            raise ValueError(f"validation_share must be below 1, got {self.validation_share}")

    def tokenizer(self, folder: Path) -> Tokenizer:
        return Tokenizer(folder, datetime.fromisoformat(self.date), lenient=not self.strict)


def layouts_for(model: Pretrained) -> list[Layout]:
    if isinstance(model, SequenceClassifier):
        return [records.LABELLED]
    return [records.CHAT, records.PAIR, records.TEXT]


def encoder_for(
    model: Pretrained,
    tokenizer: Tokenizer,
    max_length: int,
    chat: bool,
    labels: Sequence[str] | None,
    window: int | None,
    by_number: bool,
) -> Encoder:
    if not 2 <= max_length <= model._context_length:
        raise ValueError(
            f"--max-length must be from 2 to this model's {model._context_length}, got {max_length}"
        )
    if isinstance(model, SequenceClassifier):
        return ClassEncoder(tokenizer, max_length, model._vocabulary, labels, by_number)
    chat &= tokenizer.template_source is not None
    return LanguageEncoder(tokenizer, max_length, model._vocabulary, chat, window)


class Data(NamedTuple):
    training: Examples
    validation: Examples
    objective: Objective
    labels: list[str] | None
    remarks: list[str]
    has_validation_file: bool
    is_chat: bool  # whether any row went through the chat template
    has_pairs: bool = False
    has_class_numbers: bool = False

    def batches(self, settings: TrainingSettings) -> GroupedByLength:
        return GroupedByLength(self.training, settings.batch_size, settings.seed)

    def sha256(self) -> str:
        """Of the tokens, so that it also tells if the tokenizer or the template has changed."""
        digest = hashlib.sha256(repr(self.labels).encode())
        for part in itertools.chain(self.training.as_bytes(), self.validation.as_bytes()):
            digest.update(part)
        return digest.hexdigest()


def _read(reader: RowReader, choices: DataChoices) -> tuple[Records, Records, list[str]]:
    """The rows to train on, any that the data itself sets apart to validate on, and remarks."""
    rows, validation = (
        records.read_records(files, choices.encoding, reader)
        for files in folders.split_files(choices.files, choices.strict)
    )
    names = [folders.VALIDATION, folders.TEST]
    splits = np.fromiter(([*names, x.split].index(x.split) for x in rows), np.int8, len(rows))
    named, tests, training = (rows.chosen(np.flatnonzero(splits == n)) for n in range(3))
    remarks = [f"Left out {len(tests):,} rows whose 'split' is test"] * bool(tests)
    validation += named
    apart = apart_from(training, validation) if validation and choices.strict else training
    if copies := len(training) - len(apart):
        remarks.append(
            f"Left {copies:,} rows out of training, whose input a validation row has too"
        )
    return apart, validation, remarks


def prepare(outline: Pretrained, choices: DataChoices, settings: TrainingSettings) -> Data:
    """`outline` is the model as `loading.build` gives it, so that bad data is found at once."""
    tokenizer = choices.tokenizer(outline._origin.source.folder)
    reader = RowReader(layouts_for(outline), choices.columns, choices.ignored, choices.strict)
    training, validation, remarks = _read(reader, choices)
    has_validation_file, everything = bool(validation), training + validation
    is_all_copies = False
    if not validation:
        groups = copy_groups(training) if choices.strict else np.arange(len(training))
        if copies := len(groups) - len(np.unique(groups)):
            remarks.append(
                f"Found {copies:,} repeated inputs; copies stay on one side of the split"
            )
        training, validation = held_out(training, groups, choices.validation_share, settings.seed)
        if is_all_copies := bool(copies and not validation):
            remarks.append("There are too few distinct inputs to hold any out for validation")
    labels = None
    if isinstance(outline, SequenceClassifier):
        has_head = "architectures" in outline._origin.config and not outline._new_modules
        labels = labels_of(everything, outline._head.labels if has_head else ())
    encoder = encoder_for(
        outline,
        tokenizer,
        settings.max_length,
        choices.chat_template,
        labels,
        choices.window,
        by_number=True,
    )
    examples = encoder.encode(training), encoder.encode(validation)
    remarks += encoder.remarks()
    for purpose, part in zip(("train", "validate"), examples, strict=True):
        if not part and not (purpose == "validate" and is_all_copies):
            causes = "; ".join(remarks) or "There are too few rows"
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
    numbers = set(class_numbers(labels or ()))
    has_pairs = bool(labels) and any(row.text_pair for row in everything)
    has_numbers = bool(labels) and any(row.label in numbers for row in everything)
    return Data(
        *examples, objective, labels, remarks, has_validation_file, is_chat, has_pairs, has_numbers
    )
