"""A run of `train` on a table, whose model reads raw records."""

import functools
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from zgrad.backends.storage import Array
from zgrad.core.generator import get_rng_state, set_rng_state
from zgrad.data.columns import read_table_like
from zgrad.data.folders import files_to_test
from zgrad.data.reading import Reading
from zgrad.data.sources.opening import files_of
from zgrad.formats.run_folder import TABLE
from zgrad.models.pretrained import check_finite
from zgrad.models.runs import restore_result
from zgrad.models.tables.export import export_onnx
from zgrad.models.tables.model import TableModel
from zgrad.training.options import (
    ROLES,
    EvaluateOptions,
    ExportOptions,
    GenerateOptions,
    PredictOptions,
    RowOptions,
)
from zgrad.training.printing import tell
from zgrad.training.settings import TableDescription
from zgrad.training.tables.explaining import effects
from zgrad.training.tables.outputs import ROWS_AT_ONCE, predicted
from zgrad.training.tables.preparing import with_answers
from zgrad.training.tables.rows import Rows
from zgrad.training.tables.task import TableTask
from zgrad.training.tasks.labels import Thresholds, label_fields
from zgrad.training.tasks.task import Prediction, Scores
from zgrad.training.trained.kept import with_cells
from zgrad.training.trained.replying import Replier
from zgrad.training.trained.run import Run
from zgrad.training.trained.stored import offloading

_FOR_TEXT = "max_length", "prompt_name", "no_chat_template", "ignore"
_REASONS = 3  # columns that --explain names


class TableRun(Run):
    """A run of `train` with a target. Its data may also be an array or a data frame."""

    _prints_json = False

    @functools.cached_property
    def _description(self) -> TableDescription:
        return self._folder.read(TABLE, TableDescription.of)

    @functools.cached_property
    def _table_model(self) -> TableModel:
        return self.load()

    def load(self) -> TableModel:  # type: ignore[override]
        if self._base is not None:
            raise ValueError(f"{self._name} was trained from scratch, and needs no --model")
        state = get_rng_state()
        model = TableModel(self._description.model)
        set_rng_state(state)
        restore_result(model, self._folder, self._checkpoint)
        return model.eval()

    def evaluate(self, data: Any, **options: Any) -> Scores:
        given, stored = EvaluateOptions.given(options), self._description
        reading, size = self._reading(given)
        source = files_to_test(files_of(data)) or data
        rows = with_answers(source, stored.columns, stored.data.target or "", reading)
        task = TableTask(stored.model, rows, rows, given.threshold)
        with offloading(given.nnpa):
            found = task.evaluate(self._table_model, rows.batches(size))
        return {name: score for name, score in found.items() if name != "views"}

    def _predictions(self, data: Any, options: Mapping[str, Any]) -> Iterator[Prediction]:
        given, stored = PredictOptions.given(options), self._description
        reading, size = self._reading(given)
        inputs = stored.columns.without(stored.data.target or "")
        sources = files_to_test(files_of(data)) or [data]
        names = list(dict.fromkeys(given.keep or ()))
        tables = [read_table_like(x, inputs, reading, needed=names) for x in sources]
        for source, table in zip(sources, tables, strict=True):
            rows, cells = Rows.taken_from(table, inputs), [table.cells(name) for name in names]
            file = {"file": str(source)} if len(sources) > 1 else {}
            found = (x for piece in rows.pieces(size) for x in self._fields(piece, given))
            for number, fields, *kept in zip(table.row_numbers, found, *cells, strict=True):
                yield with_cells(
                    {"row": int(number), **fields, **file}, zip(names, kept, strict=True)
                )

    def _fields(self, rows: Rows, given: PredictOptions) -> list[Prediction]:
        model, classes = self._table_model, None
        labels, results = model.config.labels, list[Prediction]()
        with offloading(given.nnpa):
            check_finite(outputs := predicted(model, rows, len(rows)))
            if labels:
                chosen = Thresholds(given.threshold, labels).chosen(outputs)
                results += label_fields(labels, chosen, outputs)
                likeliest = np.where(chosen < 0, outputs.argmax(1), chosen)
                classes = np.ones_like(chosen) if len(labels) == 2 else likeliest
            else:
                results += ({"score": score} for score in outputs[:, 0].tolist())
            if given.explain:
                for result, own in zip(results, effects(model, rows, classes), strict=True):
                    result |= _reasons(model.config.columns, own)
        return results

    def _reading(self, given: RowOptions) -> tuple[Reading, int]:
        """How the options say to read the data, and how many rows to take at once."""
        given.refuse([*_FOR_TEXT, *(f"{x}_column" for x in ROLES)], "the model reads a table")
        if not (labels := self._description.model.labels):
            given.refuse(["threshold"], "the model predicts a number")
        tell(Thresholds(given.threshold, labels).remarks())
        size = given.batch_size if "batch_size" in given.model_fields_set else ROWS_AT_ONCE
        return given.reading, size

    def _export(self, format: str, to: Path, given: ExportOptions) -> list[str]:
        if format != "onnx":
            raise ValueError(f"{self._name} reads a table, so it exports only as --format onnx")
        given.refuse(["kv_cache"], "the model reads a table")
        export_onnx(self._table_model, self._description.columns, to)
        return [
            "Its metadata lists the columns of its inputs, and the values that the codes number"
        ]

    def _replier(self, _given: GenerateOptions, _prompt_name: str, /) -> Replier:
        raise ValueError(
            f"{self._name} is a table's model, and writes no text; use `zgrad predict`"
        )


def _reasons(columns: Sequence[str], moved: Array) -> Prediction:
    found: Prediction = {}
    for rank, place in enumerate(np.argsort(-abs(moved), kind="stable")[:_REASONS], 1):
        found |= {f"column_{rank}": columns[place], f"effect_{rank}": float(moved[place])}
    return found
