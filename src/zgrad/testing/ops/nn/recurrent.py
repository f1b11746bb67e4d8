"""Records of the recurrent cells and layers."""

from typing import Any

from zgrad.testing.ops.records import Call, Op, Values, below, constant, real, small


def _recurrent(kind: str, gates: int) -> list[Op]:
    rows = 3 * gates

    def state(*shape: int) -> Any:
        return (small(*shape, 3),) * 2 if kind == "lstm" else small(*shape, 3)

    def weights(inputs: int, biases: bool = True) -> list[Values]:
        return [small(rows, inputs), small(rows, 3), *[small(rows)] * 2 * biases]

    x, plain = real(3, 2, 2), (True, 1, 0.0, False, False, False)
    cells = [
        Call(real(2, 4), state(2), *weights(4)),
        Call(real(1, 2), state(1), *weights(2, False)),
        Call(real(0, 2), state(0), *weights(2)),
    ]
    bad_cells = [
        Call(real(2, 4), state(2), *weights(3)),
        Call(real(2, 4), state(3), *weights(4)),
        Call(below(3, 2, 4), state(2), *weights(4)),
    ]
    stacked = weights(2, False) * 2 + weights(6, False) * 2
    layers = [
        Call(x, state(1, 2), weights(2), *plain),
        Call(x, state(4, 3), stacked, False, 2, 0.5, False, True, True),
        Call(constant(1, 2, 2), state(2, 2), weights(2) * 2, True, 1, 0.0, True, True, False),
        Call(real(2, 0, 2), state(1, 0), weights(2), *plain),
    ]
    bad_layers = [
        Call(x, state(1, 2), weights(2)[:3], *plain),
        Call(real(0, 2, 2), state(1, 2), weights(2), *plain),
    ]
    dropping = Call(x, state(2, 2), weights(2) + weights(3), True, 2, 0.3, True, False, False)
    return [Op(f"{kind}_cell", cells, bad_cells), Op(kind, layers, bad_layers, None, [dropping])]


OPS = [
    *_recurrent("rnn_tanh", 1),
    *_recurrent("rnn_relu", 1),
    *_recurrent("gru", 3),
    *_recurrent("lstm", 4),
]
