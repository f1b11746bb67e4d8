"""From a table to the rows to train on and those to validate on."""

from typing import Any, NamedTuple

import numpy as np

from zgrad.backends.storage import Array
from zgrad.data.columns import MISSING, UNSEEN, Description, Table, read_table, read_table_like
from zgrad.data.reading import Reading
from zgrad.training.printing import tell
from zgrad.training.settings import TableSettings
from zgrad.training.tables import splits
from zgrad.training.tables.measuring import repeated
from zgrad.training.tables.rows import Rows
from zgrad.training.tasks.labels import unknown_label

_MOST_VALUES, MOST_CLASSES = 10_000, 1000  # of a category, and of the target
_FEW_NUMBERS, _MOST_NUMBERED_CLASSES = 10, 30


class Split(NamedTuple):
    training: Rows
    validation: Rows
    inputs: Description  # whose categories have only the values that recur in training
    labels: list[str]


def read_columns(data: Any, source: TableSettings) -> Table:
    targets = [source.target] if source.target else []
    groups = [source.group_column] if source.group_column else []
    return read_table(
        data,
        source.reading,
        needed=[*targets, *groups, *filter(None, [source.time_column])],
        ignore=[*source.ignore, *groups],
        categorical=source.categorical + targets * (source.task == "classify"),
        numeric=source.numeric + targets * (source.task == "regress"),
    )


def recognise_target(table: Table, source: TableSettings, target: str) -> None:
    """Makes it a category, if it is classes that are written as numbers."""
    column = table.description[target]
    if column.kind == "unused":
        raise ValueError(f"{target!r} is the target, so it cannot be ignored or be the group")
    if column.kind == "date":
        raise ValueError(f"the target {target!r} is a date, but must be a class or a number")
    is_forced = source.task or any(table.description[x] is column for x in source.numeric)
    if column.kind == "number" and not is_forced and _are_classes(table.exact(target)):
        table.make_category(target)
        if (count := len(table.description[target].categories)) > 2:
            tell([f"Taking the {count} numbers in {target!r} as classes; or give --task regress"])
    count = len((column := table.description[target]).categories)
    if column.kind == "category" and not 2 <= count <= min(max(20, len(table) / 2), MOST_CLASSES):
        raise ValueError(
            f"the target {target!r} has {count:,} different value{'s' * (count != 1)} in"
            f" {len(table):,} rows; it must be a number, or from 2 to {MOST_CLASSES:,} classes"
            " that recur"
        )


def _are_classes(numbers: Array) -> bool:
    """Two values, a few whole ones, or more if they count up from 0 or 1 and none is rare."""
    values, counts = np.unique(numbers[~np.isnan(numbers)], return_counts=True)
    if len(values) <= 2:
        return True
    if (values != values.round()).any() or counts.mean() < 2:
        return False
    counts_up = values[0] in (0, 1) and values[-1] - values[0] == len(values) - 1
    is_even = counts_up and counts.min() > counts.mean() / 3
    return len(values) <= (_MOST_NUMBERED_CLASSES if is_even else _FEW_NUMBERS)


def answers_of(table: Table, target: str) -> tuple[Array, Array]:
    """Each row's class or number, and whether it has one."""
    column, values = table.description[target], table.pop(target)
    if column.kind != "category":
        values = table.exact(target)
        is_known = ~np.isnan(values)
    elif not (values == UNSEEN).any():
        values, is_known = values.astype(np.int16), values != MISSING
    else:
        row = int((values == UNSEEN).argmax())
        label = next(cell for number, cell in enumerate(table.cells(target)) if number == row)
        raise ValueError(f"{table.place(row)}: {unknown_label(label, column.categories)}")
    if not is_known.any():
        raise ValueError(f"no row has a value for {target!r}")
    if skipped := np.count_nonzero(~is_known):
        tell([f"Skipped {skipped:,} row{'s' * (skipped != 1)} with no value for {target!r}"])
    return values, is_known


def with_answers(data: Any, columns: Description, target: str, reading: Reading) -> Rows:
    """Those that have one, read as an earlier table was."""
    table = read_table_like(data, columns, reading)
    answers, is_known = answers_of(table, target)
    return Rows.taken_from(table, columns.without(target), answers).chosen(is_known)


def split_table(
    table: Table,
    source: TableSettings,
    answers: Array,
    is_known: Array,
    labels: list[str],
    seed: int,
    validation_files: Any = None,
) -> Split:
    """The table gives up its columns."""
    targets = [source.target] if source.target else []
    if not table.description.without(*targets).used:
        raise ValueError("there is no column left to learn from")
    trains, validates = is_known.copy(), np.zeros_like(is_known)
    if not validation_files:
        classes = answers[is_known] if labels else None
        trains[is_known], validates[is_known] = _masks(table, source, classes, is_known, seed)
        if not (trains.any() and validates.any()):
            why = "groups" if source.group_column else "times" if source.time_column else "rows"
            raise ValueError(f"there are too few different {why} to hold some out for validation")
    _forget_rare_values(table, targets, trains)
    inputs = table.description.without(*targets)
    rows = Rows.taken_from(table, inputs, answers)
    if validation_files and source.target:
        held = with_answers(validation_files, table.description, source.target, source.reading)
        return Split(rows.chosen(trains), held, inputs, labels)
    return Split(rows.chosen(trains), rows.chosen(validates), inputs, labels)


def _masks(
    table: Table, source: TableSettings, classes: Array | None, is_known: Array, seed: int
) -> tuple[Array, Array]:
    """Which of the rows that have an answer are to train on, and which to validate on."""
    count = int(is_known.sum())
    share = source.validation_share or splits.usual_share(count)

    def groups() -> Array:
        if source.group_column:
            return splits.numbered_groups(table.groups(source.group_column)[is_known], seed)
        used = table.description.without(*filter(None, [source.target])).used
        inputs = (table[column.name][is_known] for column in used)
        return splits.numbered_groups(splits.copy_keys(inputs, count), seed)

    if not source.time_column:
        is_held = splits.at_random(groups(), classes, share)
        return ~is_held, is_held
    times = table.exact(source.time_column)
    if (lacks_time := np.isnan(times) & is_known).any():
        place = table.place(int(lacks_time.argmax()))
        raise ValueError(f"{place}: {source.time_column!r} is empty, but is the --time-column")
    is_late = splits.latest(times[is_known], share)
    if source.group_column and is_late.any():
        return splits.of_new_groups(groups(), is_late, share)
    return ~is_late, is_late


def _forget_rare_values(table: Table, targets: list[str], trains: Array) -> None:
    """A category keeps the values that recur in training, and the others count as unseen."""
    kept_values = {}
    for column in table.description.without(*targets).used:
        if column.kind == "category":
            codes, count = table[column.name], len(column.categories)
            counts = np.bincount(codes[trains & (codes >= 0)], minlength=count)
            kept = repeated(counts, _MOST_VALUES)
            new_codes = np.array([UNSEEN] * count + [MISSING], codes.dtype)
            new_codes[kept] = np.arange(len(kept))
            codes[:] = new_codes[codes]
            kept_values[column.name] = [column.categories[code] for code in kept]
    columns = [
        column.with_(categories=kept_values.get(column.name, column.categories))
        for column in table.description.columns
    ]
    table.description = table.description.with_(columns=columns)
