"""The columns that --keep copies from each row of the data into its result."""

from collections.abc import Callable, Iterable, Sequence

from zgrad.data.cells import as_text, is_empty
from zgrad.data.records import Record, Records
from zgrad.training.tasks.task import Prediction


def keeper(
    names: Sequence[str] | None, records: Records, for_json: bool
) -> Callable[[Record, Prediction], Prediction]:
    for name in names or ():
        if not any(name in record.values.get("kept", ()) for record in records):
            raise ValueError(f"--keep: the data has no column {name!r}")

    def with_kept(record: Record, result: Prediction) -> Prediction:
        cells = []
        for name in dict.fromkeys(names or ()):
            cell = record.values.get("kept", {}).get(name)
            if not isinstance(cell, str | int):  # a CSV line would round a float
                cell = (None if is_empty(cell) else cell) if for_json else as_text(cell, True)
            cells.append((name, cell))
        return with_cells(result, cells)

    return with_kept


def with_cells(result: Prediction, cells: Iterable[tuple[str, object]]) -> Prediction:
    """Adds them after its `row`. One whose name the result has becomes `input_NAME`."""
    kept = {"row": result["row"]}
    for name, cell in cells:
        while name in result or name in kept:
            name = f"input_{name}"
        kept[name] = cell
    return kept | result
