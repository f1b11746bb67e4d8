"""Scoring a trained model on rows, and predicting for them."""

import itertools
import os
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from zgrad.core.grad_mode import no_grad
from zgrad.data.folders import files_to_test
from zgrad.data.layouts import Layout, RowReader
from zgrad.data.records import Data, Records, by_line, files_and_rows
from zgrad.models.pretrained import Pretrained, check_finite
from zgrad.training.batches import by_length, in_order_of_length
from zgrad.training.examples import Examples
from zgrad.training.options import (
    EvaluateOptions,
    PredictOptions,
    RowOptions,
)
from zgrad.training.printing import tell
from zgrad.training.tasks import TASKS
from zgrad.training.tasks.choice import chosen_task
from zgrad.training.tasks.task import Prediction, Scores, Task
from zgrad.training.trained.kept import result_maker
from zgrad.training.trained.stored import StoredModel, offloading, read_data

_ROWS_AT_ONCE = 1 << 14  # whose predictions wait in memory to be put in order


def scores(stored: StoredModel, data: Data, options: Mapping[str, Any]) -> Scores:
    given = EvaluateOptions.given(options)
    given.refuse_those_for_tables()
    given.refuse(["prompt_name"], "anchors get the query's prompt, and other texts the document's")
    task = stored._task(given)
    if task.needs_naming and not stored._usage:
        _check_meant(stored, task, data, given)
    examples = _tokenized(task, _read(task, task.layouts, data, given))
    with offloading(given.nnpa):
        found = task.evaluate(stored._model, in_order_of_length(examples, given.batch_size))
    return {name: score for name, score in found.items() if name != "views"}


def _check_meant(stored: StoredModel, task: Task, data: Data, given: RowOptions) -> None:
    """A pretrained encoder's accuracy on masked tokens must not pass for that on the labels."""
    files, rows = files_and_rows(data)
    reading = task.usage.data.with_(
        files=list(map(str, files_to_test(files)[:1])),
        columns=given.columns,
        ignored=given.ignore or [],
        encoding=given.encoding,
        copybook=given.read_copybook(rows),
    )
    if TASKS[chosen_task(stored._model, reading, rows, asks=False)] is not type(task):
        raise ValueError(
            f"{stored._name} has no trained classifier; give it one with `zgrad finetune`"
        )


def predictions(
    stored: StoredModel, data: Data, options: Mapping[str, Any]
) -> Iterator[Prediction]:
    given = PredictOptions.given(options)
    given.refuse_those_for_tables()
    if (layout := stored._task_class.input_layout) is None:
        raise ValueError(f"{stored._name} does not classify or score texts, so it cannot predict")
    task = stored._task(given)
    if isinstance(data, str) and not os.path.exists(data):
        raise FileNotFoundError(f"there is no file {data!r:.60}; put a single text in a list")
    if not isinstance(data, str | os.PathLike) and not hasattr(data, "keys"):
        role = next(iter(layout.columns))
        name = given.columns.get(role, task.usage.data.columns.get(role, role))
        items: list[Any] = [x if isinstance(x, Mapping | os.PathLike) else {name: x} for x in data]
        data = items
    records = by_line(_read(task, [layout], data, given, given.keep or ()))
    result_of = result_maker(given.keep, records, task.prints_json)
    examples = _tokenized(task, records)
    shown = [
        x for x in layout.roles if x in layout.columns or any(r.values.get(x) for r in records)
    ]
    found = zip(records, _predicted(task, stored._model, examples, given), strict=True)
    return (
        result_of(record, prediction | {role: record.values.get(role, "") for role in shown})
        for record, prediction in found
    )


def _read(
    task: Task, layouts: Sequence[Layout], data: Data, given: RowOptions, kept: Sequence[str] = ()
) -> Records:
    usual = task.usage.data
    kin = {role for x in layouts if given.columns.keys() <= set(x.roles) for role in x.roles}
    known = {role: name for role, name in usual.columns.items() if role in kin}
    ignored = [*(given.ignore or ()), *(set(usual.ignored) - {*(known | given.columns).values()})]
    reader = RowReader(layouts, given.columns, ignored, kept=kept, usual=known)
    return read_data(data, reader, given)


def _tokenized(task: Task, records: Records) -> Examples:
    if not (examples := task.tokenized(records)):
        raise ValueError(f"no row is left. {'; '.join(task.text.remarks())}")
    tell(task.text.remarks())
    return examples


def _predicted(
    task: Task, model: Pretrained, examples: Examples, given: RowOptions
) -> Iterator[Prediction]:
    """In the examples' order, though batches hold those of about one length."""
    lengths = examples.lengths()
    for first in range(0, len(examples), _ROWS_AT_ONCE):
        found: dict[int, Prediction] = {}
        with no_grad(), offloading(given.nnpa):
            for group in by_length(lengths[first : first + _ROWS_AT_ONCE], given.batch_size):
                batch = [examples[first + number] for number in group]
                found.update(zip(group.tolist(), task.predict(model, batch), strict=True))
        values = itertools.chain.from_iterable(map(dict.values, found.values()))
        check_finite([x for x in values if isinstance(x, float)])
        yield from map(found.pop, range(len(found)))
