"""Arguments for a whole recurrent layer, and that kernel in plain Python."""

import math
from typing import Any

import numpy as np

from zgrad.backends.storage import Array
from zgrad.testing.kernels.draws import Draws


def sample(draw: Draws) -> tuple[Any, ...]:
    steps, batch, inputs, width = draw.size(4, 1), draw.size(4), draw.size(70, 1), draw.size(70, 1)
    cell = draw.floats((batch, width)) if draw.flag() else None
    rows = width * (3 if cell is None else 4)
    return (
        draw.floats((steps, batch, inputs), -1, 1),
        draw.floats((batch, width), -1, 1),
        cell,
        *(draw.floats((rows, columns), -0.3, 0.3) for columns in (inputs, width)),
        *(draw.maybe_vector(rows) for _ in range(2)),
        draw.flag(),
    )


def _sigmoid(x: float) -> float:
    return 1 / (1 + math.exp(-x))


def _gates(x: Array, weight: Array, bias: Array | None, unit: int, width: int) -> list[float]:
    rows = range(unit, len(weight), width)
    return [math.fsum([*weight[row] * x, 0 if bias is None else bias[row]]) for row in rows]


def definition(x: Array, hidden: Array, cell: Array | None, *rest: Any) -> list[Any]:
    weight_ih, weight_hh, bias_ih, bias_hh, reverse = rest
    outputs, width = np.empty((len(x), *hidden.shape)), hidden.shape[1]
    cell = None if cell is None else cell.copy()
    for t in sorted(range(len(x)), reverse=reverse):
        for row, unit in np.ndindex(hidden.shape):
            new = _gates(x[t, row], weight_ih, bias_ih, unit, width)
            old = _gates(hidden[row], weight_hh, bias_hh, unit, width)
            sums = [a + b for a, b in zip(new, old, strict=True)]
            if cell is None:
                reset, update, _ = map(_sigmoid, sums)
                candidate = math.tanh(new[2] + reset * old[2])
                outputs[t, row, unit] = (1 - update) * candidate + update * hidden[row, unit]
            else:
                input, forget, _, output = map(_sigmoid, sums)
                cell[row, unit] = forget * cell[row, unit] + input * math.tanh(sums[2])
                outputs[t, row, unit] = output * math.tanh(cell[row, unit])
        hidden = outputs[t]
    return [*outputs.flat, *([] if cell is None else cell.flat)]
