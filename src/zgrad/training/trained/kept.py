"""A row's result: its number, the columns that --keep copies, the model's fields, and its file."""

import json
from collections.abc import Callable, Iterable, Sequence
from typing import Any

from zgrad.data.cells import as_text
from zgrad.data.records import Record, Records
from zgrad.training.tasks.task import Prediction


def result_maker(
    names: Sequence[str] | None, records: Records, for_json: bool
) -> Callable[[Record, Prediction], Prediction]:
    has_files, copied = records.has_several_files(), _for_json if for_json else _for_csv

    def result_of(record: Record, fields: Prediction) -> Prediction:
        result = {"row": record.number, **fields} | ({"file": record.file} if has_files else {})
        kept = record.values.get("kept", {})
        return with_cells(result, ((x, copied(kept.get(x))) for x in dict.fromkeys(names or ())))

    return result_of


def _for_json(cell: Any) -> Any:
    """JSON has no NaN or infinity, so they become null."""
    return json.loads(json.dumps(cell), parse_constant=lambda _: None)


def _for_csv(cell: Any) -> str | int:
    """A float stays as it was written, where a CSV line would round it."""
    return cell if type(cell) is int else as_text(cell, True)


def with_cells(result: Prediction, cells: Iterable[tuple[str, object]]) -> Prediction:
    """Adds them after its `row`. One whose name the result has becomes `input_NAME`."""
    kept = {"row": result["row"]}
    for name, cell in cells:
        while name in result or name in kept:
            name = f"input_{name}"
        kept[name] = cell
    return kept | result
