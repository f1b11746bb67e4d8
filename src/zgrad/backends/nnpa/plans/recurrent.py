"""How one direction of an LSTM or a GRU runs as a single call of the library's."""

from zgrad.backends.nnpa import abi, underflow
from zgrad.backends.nnpa.arguments import Argument
from zgrad.backends.nnpa.builder import Plan, WorkArea, ZTensor
from zgrad.backends.nnpa.device import Device
from zgrad.backends.nnpa.tiling import device_bytes, round_up

# The device's order, by their places in PyTorch's.
_GATES = {"lstm": (1, 0, 2, 3), "gru": (1, 0, 2)}


def _gates(plan: Plan, kind: str, array: Argument | None, rows: int, width: int) -> ZTensor:
    """(rows, gates * width) as the device takes it, with each gate padded to whole sticks."""
    count = len(_GATES[kind])
    shape = 1, rows, count * round_up(width, abi.STICK_CELLS)
    plan.device.require_room(shape)
    if array is None:
        return plan.constant(0.0, (1, 1, shape[2]))
    tiles = plan.operand(array, (1, rows, count * width), (1, rows, width))
    underflow.check_whole(tiles.values())
    joined = plan.temporary(shape)
    plan.native.join_columns([tiles[0, 0, gate].slot for gate in _GATES[kind]], joined.slot)
    return joined


def recurrent_layer(
    device: Device,
    x: Argument,
    hidden: Argument,
    cell: Argument | None,
    weight_ih: Argument,
    weight_hh: Argument,
    bias_ih: Argument | None,
    bias_hh: Argument | None,
    reverse: bool,
) -> Plan:
    kind = "gru" if cell is None else "lstm"
    device.require([kind])
    plan, (steps, batch, inputs), width = Plan(device), x.shape, hidden.shape[1]
    states = [plan.whole(state, (1, batch, width)) for state in (hidden, cell) if state is not None]
    operands = [plan.whole(x, x.shape), *states]
    underflow.check_whole(operands)
    for weight, bias, rows in ((weight_ih, bias_ih, inputs), (weight_hh, bias_hh, width)):
        operands += [_gates(plan, kind, weight.T, rows, width), _gates(plan, kind, bias, 1, width)]

    # The library keeps every step's product with the input, one with the state, and two states.
    projected = steps, batch, operands[-1].shape[2]
    device.require_room(projected)
    work_area = WorkArea(device_bytes(steps + 1, *projected[1:]) + device_bytes(2, batch, width))
    shapes = [(steps, batch, width), (1, batch, width)][: len(states)]
    results = [plan.temporary(shape) for shape in shapes]
    plan.call(kind, [*operands, abi.BACKWARD if reverse else abi.FORWARD, work_area], results)
    underflow.check_rows(results[0])

    outputs = plan.empty(shapes[0], x.dtype)
    last_cell = None if cell is None else plan.empty(cell.shape, cell.dtype)
    for array, result in zip((outputs, last_cell), results, strict=False):
        if array is not None:
            plan.store(array, {(0, 0, 0): result}, result.shape, result.shape)
    plan.estimate(["matmul"], projected, inputs + width)
    plan.estimate(["sigmoid"], projected)
    plan.estimate(["matmul", "add"] * steps, (1, 1, 1), is_extra=True)  # each step's two calls
    return plan.returning((outputs, last_cell))
