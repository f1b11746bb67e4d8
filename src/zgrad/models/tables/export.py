"""Writing a table's model as an ONNX file, which holds its preprocessing and its lists of codes."""

import json
from pathlib import Path

from zgrad import onnx
from zgrad.backends.dtypes import float32, int64
from zgrad.data.columns import Description
from zgrad.models.tables.model import TableModel
from zgrad.ops.tensor.creation import zeros


def export_onnx(model: TableModel, columns: Description, path: Path) -> None:
    config = model.config
    inputs = {
        "numbers": zeros(2, len(config.numbers), dtype=float32),
        "categories": zeros(2, len(config.categories), dtype=int64),
    }
    inputs = {name: x for name, x in inputs.items() if x.shape[1]}
    lists = {
        "numbers": config.numbers,
        "dates": [config.numbers[place] for place in config.dates],
        "categories": {name: columns[name].categories for name in config.categories},
        "labels": config.labels,
    }
    path.parent.mkdir(parents=True, exist_ok=True)
    onnx.export(
        model,
        (),
        path,
        inputs,
        input_names=list(inputs),
        output_names=["probabilities" if config.labels else "score"],
        dynamic_axes={name: {0: "batch"} for name in inputs},
        metadata={name: json.dumps(value) for name, value in lists.items()},
    )
