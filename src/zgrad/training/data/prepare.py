"""From a user's data to the examples that a run trains and validates on."""

import hashlib
import itertools
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from zgrad.data import folders
from zgrad.data.layouts import RowReader
from zgrad.data.records import Records, given_records, read_records
from zgrad.models.pretrained import Pretrained
from zgrad.training.data.validation_split import apart_from, copy_groups, held_out
from zgrad.training.examples import Examples
from zgrad.training.tasks.task import Task

Rows = Sequence[Mapping[str, Any]]


class PreparedData(NamedTuple):
    training: Examples
    validation: Examples
    labels: list[str] | None
    remarks: list[str]
    names_its_validation: bool
    records: tuple[Records, Records] | None = None  # that gave each of the two

    def sha256(self) -> str:
        """Of the tokens, so that it also tells if the tokenizer or the template has changed."""
        digest = hashlib.sha256(repr(self.labels).encode())
        for part in itertools.chain(self.training.as_bytes(), self.validation.as_bytes()):
            digest.update(part)
        return digest.hexdigest()


def _read(task: Task, rows: Rows, is_new: bool) -> tuple[Records, Records, list[str]]:
    """The records to train on, any that the data itself sets apart to validate on, and remarks."""
    data = task.usage.data
    reader = RowReader(task.layouts, data.columns, data.ignored, data.strict)
    files = folders.split_files(data.files, data.strict)
    records, validation = (
        read_records(paths, data.encoding, reader, copybook=data.copybook) for paths in files
    )
    records += given_records(rows, reader)
    if is_new:  # a run that has started must resume, whatever it ignores
        reader.check_found("--ignore", data.ignored)
    splits = [folders.VALIDATION, folders.TEST]
    found = (folders.SPLITS.get(record.values.get("split", "")) for record in records)
    numbers = np.fromiter(([*splits, x].index(x) for x in found), np.int8, len(records))
    named, tests, training = (records.chosen(np.flatnonzero(numbers == n)) for n in range(3))
    remarks = [f"Left out {len(tests):,} rows whose 'split' is test"] * bool(tests)
    validation += named
    apart = apart_from(task, training, validation) if validation and data.strict else training
    if copies := len(training) - len(apart):
        remarks.append(
            f"Left {copies:,} rows out of training, whose input a validation row has too"
        )
    return apart, validation, remarks


def prepare(
    task: Task,
    model: Pretrained,
    rows: Rows,
    seed: int,
    is_named: bool = True,
    is_new: bool = False,
) -> PreparedData:
    """Of the task's files, or else of `rows`. The model's weights need not be loaded yet.

    Unless the task `is_named` by the user, data that may be meant for another is refused.
    """
    data, may_not_validate = task.usage.data, not task.usage.data.strict
    training, validation, remarks = _read(task, rows, is_new)
    names_its_validation, records = bool(validation), training + validation
    if not is_named:
        task.doubt(model, records)
    if not validation:
        groups = copy_groups(task, training) if data.strict else np.arange(len(training))
        if copies := len(groups) - len(np.unique(groups)):
            remarks.append(
                f"Found {copies:,} repeated inputs; copies stay on one side of the split"
            )
        share, role = data.validation_share, task.stratified_by
        training, validation = held_out(training, groups, role, share, seed)
        if copies and not validation:
            may_not_validate = True
            remarks.append("There are too few distinct inputs to hold any out for validation")

    if training:
        task.survey(model, records)
    # So that a run on pairs of texts, say, is not later given single ones.
    inputs = [task.input_layout] if task.input_layout else task.layouts
    optional = (role for layout in inputs for role in layout.optional)
    used = {role: role for role in optional if any(x.values.get(role) for x in records)}
    task.usage = task.usage.with_data(columns=used | data.columns)
    examples = task.tokenized(training), task.tokenized(validation)
    remarks += task.text.remarks()
    if not examples[0] or not (examples[1] or may_not_validate):
        purpose, causes = "validate" if examples[0] else "train", "; ".join(remarks)
        raise ValueError(
            f"{', '.join(data.files) or 'data'}: nothing is left to {purpose} on."
            f" {causes or 'There are too few rows'}"
        )
    remarks += task.begin(examples[0])
    labels = list(task.head.labels) or None
    return PreparedData(*examples, labels, remarks, names_its_validation, (training, validation))
