"""The sequence mixers of Mamba, RWKV and gated linear attention.

Each takes the state before its first position, or zeros, and returns its outputs and the state
after its last. So a sequence gives the same results whole as in parts.
"""

from typing import Any

from zgrad.core.tensor import Tensor
from zgrad.ops.autocasting import autocast_float32
from zgrad.ops.checks import check_floats, named_sizes
from zgrad.ops.nn.activations import softplus
from zgrad.ops.nn.sequence.chunked_scan import Step, recur
from zgrad.ops.promotion import widened
from zgrad.ops.tensor.joining import cat

Scanned = tuple[Tensor, Tensor]

_KEYS, _VALUES = "batch length heads width", "batch length heads value_width"
_KEY_BY_VALUE = "batch heads width value_width"


def _checked(op: str, **operands: tuple[Tensor | None, str]) -> dict[str, int]:
    """The sizes of floats of one dtype, of which only the state and a bias may be None."""
    given: list[Any] = [
        x for name, (x, _) in operands.items() if x is not None or name not in ("state", "bias")
    ]
    for tensor in given:
        check_floats(op, tensor, given[0])
    return named_sizes(op, **operands)


def _scan(
    op: str, step: Step, state: Tensor | None, shape: list[int], like: Tensor, *sequences: Tensor
) -> Scanned:
    """The outputs have the shape and dtype of `like`. A missing state is zeros of `shape`."""
    state = like.new_zeros(shape) if state is None else state
    if not like.size(1):
        return like.clone(), state.clone()
    outputs, state = recur(op, step, widened(state), *map(widened, sequences))
    return outputs.to(like.dtype), state.to(like.dtype)


def _shape(sizes: dict[str, int], layout: str) -> list[int]:
    return [sizes[name] for name in layout.split()]


def _column(x: Tensor) -> Tensor:
    return x.unsqueeze(-1)


def _row(x: Tensor) -> Tensor:
    return x.unsqueeze(-2)


def ssm_conv(
    input: Tensor, weight: Tensor, bias: Tensor | None = None, state: Tensor | None = None
) -> Scanned:
    """Mamba's causal convolution of each channel of (batch, length, channels) on its own.

    `weight` is (channels, taps), and its last tap meets the present position. The state is the
    inputs before the first, as (batch, taps - 1, channels).
    """
    sizes = _checked(
        "ssm_conv",
        input=(input, "batch length channels"),
        weight=(weight, "channels taps"),
        bias=(bias, "channels"),
        state=(state, "batch past channels"),
    )
    batch, length, channels, taps = _shape(sizes, "batch length channels taps")
    if not taps or sizes.get("past", taps - 1) != taps - 1:
        raise RuntimeError(
            f"ssm_conv: a weight of shape {list(weight.shape)} needs a tap, and a state of one"
            f" position fewer than its taps; got {sizes.get('past', 'no')} positions"
        )
    history = cat(
        [input.new_zeros(batch, taps - 1, channels) if state is None else state, input], 1
    )
    wide, factors = widened(history), widened(weight).t().contiguous()
    total = wide[:, :length] * factors[0]
    for tap in range(1, taps):
        total = total + wide[:, tap : tap + length] * factors[tap]
    return (total if bias is None else total + bias).to(input.dtype), history[:, length:].clone()


def ssm_scan(
    input: Tensor, dt: Tensor, A: Tensor, B: Tensor, C: Tensor, state: Tensor | None = None
) -> Scanned:
    """Mamba's selective scan of (batch, length, heads, width).

    With `d = softplus(dt)`: `S = exp(d * A) * S + d * outer(input, B)`, and the output is `S @ C`.
    `dt` is (batch, length, heads). `A` is (heads, size) for Mamba 1 and (heads, 1) for Mamba 2.
    `B` and `C` are (batch, length, groups, size), each group serving consecutive heads. The state
    is (batch, heads, width, size).
    """
    layout = "batch heads width size"
    sizes = _checked(
        "ssm_scan",
        input=(input, _KEYS),
        dt=(dt, "batch length heads"),
        A=(A, "heads rates"),
        B=(B, "batch length groups size"),
        C=(C, "batch length groups size"),
        state=(state, layout),
    )
    heads, groups = _shape(sizes, "heads groups")
    if not groups or heads % groups or sizes["rates"] not in (1, sizes["size"]):
        raise RuntimeError(
            f"ssm_scan: B's groups must divide A's heads, and A needs 1 or B's size of columns;"
            f" got A {list(A.shape)} and B {list(B.shape)}"
        )

    def step(s: Tensor, x: Tensor, decay: Tensor, b: Tensor, c: Tensor) -> Scanned:
        b, c = (_row(y.repeat_interleave(heads // groups, 1)) for y in (b, c))
        s = s * _row(decay) + _column(x) * b
        return (s * c).sum(-1), s

    interval = _column(softplus(widened(dt)))
    sequences = input * interval, (interval * A).exp(), B, C
    return _scan("ssm_scan", step, state, _shape(sizes, layout), input, *sequences)


@autocast_float32
def gated_linear_attention(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    gate: Tensor,
    state: Tensor | None = None,
    *,
    scale: float | None = None,
) -> Scanned:
    """`S = diag(gate) @ S + outer(key, value)`, and the output is `scale * query @ S`.

    Operands are (batch, length, heads, width), and the state is (batch, heads, width,
    value_width). `gate` holds factors, not their logarithms. `scale` defaults to 1 / sqrt(width).
    """
    op = "gated_linear_attention"
    keys = {"query": (query, _KEYS), "key": (key, _KEYS), "gate": (gate, _KEYS)}
    sizes = _checked(op, **keys, value=(value, _VALUES), state=(state, _KEY_BY_VALUE))

    def step(s: Tensor, q: Tensor, k: Tensor, v: Tensor, g: Tensor) -> Scanned:
        s = s * _column(g) + _column(k) * _row(v)
        return (_row(q) @ s).squeeze(-2), s

    scaled = widened(query) * ((sizes["width"] or 1) ** -0.5 if scale is None else float(scale))
    return _scan(op, step, state, _shape(sizes, _KEY_BY_VALUE), value, scaled, key, value, gate)


@autocast_float32
def rwkv6(
    receptance: Tensor,
    key: Tensor,
    value: Tensor,
    decay: Tensor,
    bonus: Tensor,
    state: Tensor | None = None,
) -> Scanned:
    """RWKV 6. With `kv = outer(key, value)`, the output is `receptance @ (S + diag(bonus) @ kv)`.

    Then `S = diag(decay) @ S + kv`. Operands are (batch, length, heads, width) but `bonus`, which
    is (heads, width). The state is (batch, heads, width, value_width). `decay` holds factors.
    """
    keys = {"receptance": (receptance, _KEYS), "key": (key, _KEYS), "decay": (decay, _KEYS)}
    sizes = _checked(
        "rwkv6",
        **keys,
        value=(value, _VALUES),
        bonus=(bonus, "heads width"),
        state=(state, _KEY_BY_VALUE),
    )

    def step(s: Tensor, r: Tensor, k: Tensor, v: Tensor, w: Tensor, own: Tensor) -> Scanned:
        return (_row(r) @ s).squeeze(-2) + own * v, s * _column(w) + _column(k) * _row(v)

    own = (widened(receptance) * bonus * key).sum(-1, keepdim=True)
    sequences = receptance, key, value, decay, own
    return _scan("rwkv6", step, state, _shape(sizes, _KEY_BY_VALUE), value, *sequences)


@autocast_float32
def rwkv7(
    receptance: Tensor,
    key: Tensor,
    value: Tensor,
    decay: Tensor,
    a: Tensor,
    b: Tensor,
    state: Tensor | None = None,
) -> Scanned:
    """RWKV 7. `S = S @ (diag(decay) + outer(a, b)) + outer(value, key)`; then `S @ receptance`.

    Operands are (batch, length, heads, width), and the state is (batch, heads, value_width, width).
    `decay` holds factors.
    """
    layout = "batch heads value_width width"
    named = {"receptance": receptance, "key": key, "decay": decay, "a": a, "b": b}
    keys = {name: (x, _KEYS) for name, x in named.items()}
    sizes = _checked("rwkv7", **keys, value=(value, _VALUES), state=(state, layout))

    def step(s: Tensor, v: Tensor, r: Tensor, k: Tensor, w: Tensor, *ab: Tensor) -> Scanned:
        s = s * _row(w) + (s @ _column(ab[0])) * _row(ab[1]) + _column(v) * _row(k)
        return (s @ _column(r)).squeeze(-1), s

    return _scan("rwkv7", step, state, _shape(sizes, layout), value, value, *named.values())
