"""The columns that --keep copies from each row of the data into its result."""

import json
from collections.abc import Callable, Iterable, Sequence
from typing import Any

from zgrad.data.cells import as_text
from zgrad.data.records import Record, Records
from zgrad.training.tasks.task import Prediction


def keeper(
    names: Sequence[str] | None, records: Records, for_json: bool
) -> Callable[[Record, Prediction], Prediction]:
    for name in names or ():
        if not any(name in record.values.get("kept", ()) for record in records):
            raise ValueError(f"--keep: the data has no column {name!r}")

    def with_kept(record: Record, result: Prediction) -> Prediction:
        kept, copied = record.values.get("kept", {}), _for_json if for_json else _for_csv
        return with_cells(result, ((x, copied(kept.get(x))) for x in dict.fromkeys(names or ())))

    return with_kept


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
