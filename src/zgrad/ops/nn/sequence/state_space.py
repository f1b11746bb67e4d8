"""The sequence mixers of Mamba, RWKV and gated linear attention.

Each takes the state before its first position, or zeros, and returns its outputs and the state
after its last. So a sequence gives the same results whole as in parts.
"""

from typing import Any

from zgrad.core.tensor import Tensor
from zgrad.ops.autocasting import autocast_float32
from zgrad.ops.checks import check_floats, named_sizes
from zgrad.ops.nn.activations import softplus
from zgrad.ops.nn.sequence.linear_scan import Scanned, linear_scan
from zgrad.ops.promotion import widened
from zgrad.ops.tensor.joining import cat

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


def _scan(like: Tensor, state: Tensor | None, value: Tensor, *keys: Tensor) -> Scanned:
    """`linear_scan`, from zeros by default. The results have the dtype of `like`."""
    batch, length, heads, rows = value.shape
    state = like.new_zeros(batch, heads, rows, keys[0].size(3)) if state is None else state
    if not length:
        return like.clone(), state.clone()
    outputs, state = linear_scan([widened(x) for x in (state, value, *keys)])
    return outputs.to(like.dtype), state.to(like.dtype)


def _scan_by_key(state: Tensor | None, value: Tensor, *keys: Tensor) -> Scanned:
    """`_scan`, with states of (width, value_width)."""
    outputs, last = _scan(value, None if state is None else state.mT, value, *keys)
    return outputs, last.mT.contiguous()


def ssm_conv(
    input: Tensor, weight: Tensor, bias: Tensor | None = None, state: Tensor | None = None
) -> Scanned:
    """Apply Mamba's causal convolution, which filters each channel on its own.

    Args:
        input: Floats of shape (batch, length, channels).
        weight: The filters, of shape (channels, taps). The last tap meets the present position.
        bias: A vector of shape (channels,), or None.
        state: The inputs that came before the first, of shape (batch, taps - 1, channels). The
            default is zeros.

    Returns:
        The outputs, in the shape of `input`, and the last state. Pass that state to the next call
        to continue the sequence.

    Example:
        >>> x = zgrad.tensor([1.0, 2.0, 3.0]).view(1, 3, 1)
        >>> output, state = F.ssm_conv(x, zgrad.tensor([[10.0, 1.0]]))
        >>> output.flatten(), state.flatten()
        (tensor([ 1., 12., 23.]), tensor([3.]))
    """
    sizes = _checked(
        "ssm_conv",
        input=(input, "batch length channels"),
        weight=(weight, "channels taps"),
        bias=(bias, "channels"),
        state=(state, "batch past channels"),
    )
    (batch, length, channels), taps = input.shape, sizes["taps"]
    if not taps or sizes.get("past", taps - 1) != taps - 1:
        raise RuntimeError(
            f"ssm_conv: a weight of shape {list(weight.shape)} needs a tap, and a state of one"
            f" position fewer than its taps; got {sizes.get('past', 'no')} positions"
        )
    past = input.new_zeros(batch, taps - 1, channels) if state is None else state
    history = cat([past, input], 1)
    wide, factors = widened(history), widened(weight).t().contiguous()
    total = wide[:, :length] * factors[0]
    for tap in range(1, taps):
        total = total + wide[:, tap : tap + length] * factors[tap]
    return (total if bias is None else total + bias).to(input.dtype), history[:, length:].clone()


def ssm_scan(
    input: Tensor, dt: Tensor, A: Tensor, B: Tensor, C: Tensor, state: Tensor | None = None
) -> Scanned:
    """Run Mamba's selective scan, which sums up the past in a matrix `S` for each head.

    At each position, with `d = softplus(dt)`, `S = exp(d * A) * S + d * outer(input, B)`, and the
    output is `S @ C`.

    Args:
        input: Floats of shape (batch, length, heads, width).
        dt: The time steps before the softplus, of shape (batch, length, heads).
        A: The rates of decay, which are usually negative. Their shape is (heads, size) for Mamba 1,
            and (heads, 1) for Mamba 2.
        B: What writes to the state, of shape (batch, length, groups, size). Each group serves
            consecutive heads.
        C: What reads the state, in the shape of `B`.
        state: The state to start from, of shape (batch, heads, width, size). The default is zeros.

    Returns:
        The outputs, in the shape of `input`, and the last state. Pass that state to the next call
        to continue the sequence.

    Example:
        >>> x = zgrad.tensor([1.0, 0.0, 0.0]).view(1, 3, 1, 1)
        >>> dt, A = zgrad.zeros(1, 3, 1), -zgrad.ones(1, 1)  # the state halves at each step
        >>> B = C = zgrad.ones(1, 3, 1, 1)
        >>> output, state = F.ssm_scan(x, dt, A, B, C)
        >>> output.flatten()
        tensor([0.6931, 0.3466, 0.1733])
    """
    sizes = _checked(
        "ssm_scan",
        input=(input, _KEYS),
        dt=(dt, "batch length heads"),
        A=(A, "heads rates"),
        B=(B, "batch length groups size"),
        C=(C, "batch length groups size"),
        state=(state, "batch heads width size"),
    )
    heads, groups = sizes["heads"], sizes["groups"]
    if not groups or heads % groups or sizes["rates"] not in (1, sizes["size"]):
        raise RuntimeError(
            f"ssm_scan: B's groups must divide A's heads, and A needs 1 or B's size of columns;"
            f" got A {list(A.shape)} and B {list(B.shape)}"
        )
    interval = softplus(widened(dt)).unsqueeze(-1)
    query, key = (x.repeat_interleave(heads // groups, 2) for x in (C, B))
    return _scan(input, state, input * interval, query, key, (interval * A).exp().expand(key.shape))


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
    """Run gated linear attention, which sums up the past in a matrix `S` for each head.

    At each position, `S = diag(gate) @ S + outer(key, value)`, and the output is
    `scale * query @ S`.

    Args:
        query: The queries, of shape (batch, length, heads, width).
        key: The keys, of shape (batch, length, heads, width).
        value: The values, of shape (batch, length, heads, value_width).
        gate: The factors by which the state fades, in the shape of `key`. They are not logarithms.
        state: The state to start from, of shape (batch, heads, width, value_width). The default is
            zeros.
        scale: The factor of the output. The default is `1 / sqrt(width)`.

    Returns:
        The outputs, in the shape of `value`, and the last state. Pass that state to the next call
        to continue the sequence.

    Example:
        >>> ones = zgrad.ones(1, 3, 1, 1)
        >>> output, state = F.gated_linear_attention(ones, ones, ones, gate=ones / 2)
        >>> output.flatten()
        tensor([1.0000, 1.5000, 1.7500])
    """
    op = "gated_linear_attention"
    keys = {"query": (query, _KEYS), "key": (key, _KEYS), "gate": (gate, _KEYS)}
    sizes = _checked(op, **keys, value=(value, _VALUES), state=(state, _KEY_BY_VALUE))
    scaled = widened(query) * ((sizes["width"] or 1) ** -0.5 if scale is None else float(scale))
    return _scan_by_key(state, value, scaled, key, gate)


@autocast_float32
def rwkv6(
    receptance: Tensor,
    key: Tensor,
    value: Tensor,
    decay: Tensor,
    bonus: Tensor,
    state: Tensor | None = None,
) -> Scanned:
    """Run the time mixing of RWKV 6, which sums up the past in a matrix `S` for each head.

    At each position, with `kv = outer(key, value)`, the output is
    `receptance @ (S + diag(bonus) @ kv)`. Then `S = diag(decay) @ S + kv`.

    Args:
        receptance: What reads the state, of shape (batch, length, heads, width).
        key: The keys, of shape (batch, length, heads, width).
        value: The values, of shape (batch, length, heads, value_width).
        decay: The factors by which the state fades, in the shape of `key`. They are not logarithms.
        bonus: The weight of the present position, of shape (heads, width).
        state: The state to start from, of shape (batch, heads, width, value_width). The default is
            zeros.

    Returns:
        The outputs, in the shape of `value`, and the last state. Pass that state to the next call
        to continue the sequence.

    Example:
        >>> ones = zgrad.ones(1, 3, 1, 1)
        >>> output, state = F.rwkv6(ones, ones, ones, decay=ones / 2, bonus=zgrad.zeros(1, 1))
        >>> output.flatten()
        tensor([0.0000, 1.0000, 1.5000])
    """
    keys = {"receptance": (receptance, _KEYS), "key": (key, _KEYS), "decay": (decay, _KEYS)}
    others = {"bonus": (bonus, "heads width"), "state": (state, _KEY_BY_VALUE)}
    _checked("rwkv6", **keys, value=(value, _VALUES), **others)
    # A position reads the state before its own step, so the scan reads for the next position.
    query = widened(receptance)
    ahead, last = _scan_by_key(state, widened(value), query.roll(-1, 1), key, decay)
    first = query[:, :1].unsqueeze(-1) * (0 if state is None else state.unsqueeze(1))
    past = cat([first.sum(-2).expand_as(ahead[:, :1]), ahead[:, :-1]], 1)
    own = (query * bonus * key).sum(-1, keepdim=True) * value
    return (past + own).to(value.dtype), last.to(value.dtype)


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
    """Run the time mixing of RWKV 7, which sums up the past in a matrix `S` for each head.

    At each position, `S = S @ (diag(decay) + outer(a, b)) + outer(value, key)`, and the output is
    `S @ receptance`.

    Args:
        receptance: What reads the state, of shape (batch, length, heads, width).
        key: The keys, of shape (batch, length, heads, width).
        value: The values, of shape (batch, length, heads, value_width).
        decay: The factors by which the state fades, in the shape of `key`. They are not logarithms.
        a: The vectors that read from the state for its correction, in the shape of `key`.
        b: The vectors along which that correction is written, in the shape of `key`.
        state: The state to start from, of shape (batch, heads, value_width, width). The default is
            zeros.

    Returns:
        The outputs, in the shape of `value`, and the last state. Pass that state to the next call
        to continue the sequence.

    Example:
        >>> ones = zgrad.ones(1, 3, 1, 1)
        >>> output, state = F.rwkv7(ones, ones, ones, decay=ones, a=-ones, b=ones / 2)
        >>> output.flatten()
        tensor([1.0000, 1.5000, 1.7500])
    """
    layout = "batch heads value_width width"
    named = {"receptance": receptance, "key": key, "decay": decay, "a": a, "b": b}
    keys = {name: (x, _KEYS) for name, x in named.items()}
    _checked("rwkv7", **keys, value=(value, _VALUES), state=(state, layout))
    return _scan(value, state, value, *named.values())
