"""Choosing the task from the data's columns."""

import itertools
import warnings
from collections.abc import Collection, Mapping, Sequence
from pathlib import Path
from typing import Any

from zgrad.data import folders
from zgrad.data.layouts import Cells, RowReader, Values
from zgrad.data.records import given_records, read_records
from zgrad.data.rows import Row
from zgrad.models.heads import HEADS
from zgrad.models.pretrained import Pretrained
from zgrad.training.settings import DataSettings
from zgrad.training.tasks import TASKS

_SAMPLED_ROWS = 100  # since those of JSON need not all have the same columns
_MEANINGLESS = {"", "id", "split"}


class _ColumnNames(RowReader):
    def values(self, row: Row, is_first: bool) -> Values:
        return dict.fromkeys(Cells(row, self._ignored).all)


def chosen_task(
    model: Pretrained, data: DataSettings, rows: Sequence[Mapping[str, Any]], asks: bool = True
) -> str:
    """The task that reads the most of the columns. The model's own head settles a tie.

    Where none fits, it is one whose reading will say what the data lacks. If it `asks`, it refuses
    to choose a task that `needs_naming` for data with other columns.
    """
    heads = {kind._name for kind in HEADS if kind._fits(model._backbone)}
    possible = [name for name, task in TASKS.items() if task.head.name in heads]
    takers = [
        name
        for name in possible
        if any(data.columns.keys() <= set(layout.roles) for layout in TASKS[name].layouts)
    ]
    own = [name for name in takers if TASKS[name].suits(model._head) and not model._has_new_head]
    own = [name for name in own if not TASKS[name].needs_naming]
    columns = _columns(takers, data, rows) if takers else set()
    readers: dict[frozenset[str], str] = {}
    for takes_other_names, name in itertools.product((False, True), takers):
        reader = RowReader(TASKS[name].layouts, data.columns, data.ignored, takes_other_names)
        for names in filter(columns.issuperset, reader.wanted):
            readers.setdefault(frozenset(names), name)
    widest = {x: name for x, name in readers.items() if not any(x < other for other in readers)}
    widest = {x: name for x, name in widest.items() if not TASKS[name].needs_naming} or widest
    fitting = list(dict.fromkeys(widest.values()))
    if len(fitting) > 1 and len(fitting := [name for name in fitting if name in own]) != 1:
        ways = (f"--task {name} to learn from {_spelled(names)}" for names, name in widest.items())
        raise ValueError(f"the columns fit more than one task; give {', or '.join(ways)}")
    name = [*fitting, *own, *takers, *possible][0]
    unread = columns.difference(_MEANINGLESS, *widest)
    if asks and unread and TASKS[name].needs_naming:
        raise ValueError(
            f"the data has {_spelled(unread)} beside its text; name the column to learn with"
            f" --label-column, --labels-column or --score-column, or give --task {name} to learn"
            " from the text alone"
        )
    return name


def _spelled(columns: Collection[str]) -> str:
    return " and ".join(repr(name[:30]) for name in sorted(columns)[:12])


def _columns(tasks: list[str], data: DataSettings, rows: Sequence[Mapping[str, Any]]) -> set[str]:
    """Empty if they cannot be read now: a pipe can be read only once, and a fault is told later."""
    layouts = [layout for name in tasks for layout in TASKS[name].layouts]
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            reader = _ColumnNames(layouts, data.columns, data.ignored)
            files = list(filter(Path.is_file, folders.split_files(data.files)[0][:1]))
            sample = read_records(files, data.encoding, reader, _SAMPLED_ROWS, data.copybook)
            sample += given_records(rows[:_SAMPLED_ROWS], reader)
    except ValueError:
        return set()
    return {name for x in sample for name in (["text"] if x.document else x.values)}
