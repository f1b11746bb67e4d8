"""Records of the sequence mixers. Their definitions take one head at a time, in matrices."""

import itertools
from collections.abc import Callable
from typing import Any

from zgrad.testing.ops.records import Call, Op, Values, below, real


def _each_head(step: Callable[..., Any], like: Any, state: Any) -> tuple[Any, Any]:
    """`step(S, (sequence, position, head))` gives an output and the next S."""
    (batch, length, heads, _), outputs, last = like.shape, like * 0, state * 0
    for b, h in itertools.product(range(batch), range(heads)):
        matrix = state[b, h]
        for t in range(length):
            outputs[b, t, h], matrix = step(matrix, (b, t, h))
        last[b, h] = matrix
    return outputs, last


def _or_zeros(state: Any, rows: Any, columns: Any) -> Any:
    shape = rows.size(0), rows.size(2), rows.size(3), columns.size(3)
    return rows.new_zeros(shape) if state is None else state


def _ssm_conv(framework: Any, x: Any, weight: Any, bias: Any = None, state: Any = None) -> Any:
    (batch, length, channels), taps = x.shape, weight.size(1)
    state = x.new_zeros(batch, taps - 1, channels) if state is None else state
    outputs = x * 0
    for t in range(length):
        window = framework.cat([state, x[:, t : t + 1]], 1)
        outputs[:, t], state = (window * weight.t()).sum(1), window[:, 1:]
    return outputs if bias is None else outputs + bias, state


def _ssm_scan(_: Any, x: Any, dt: Any, A: Any, B: Any, C: Any, state: Any = None) -> Any:
    def step(s: Any, at: tuple[int, int, int]) -> Any:
        b, t, h = at
        interval, group = dt[at].exp().log1p(), h // (x.size(2) // B.size(2))
        s = s * (interval * A[h]).exp() + interval * x[at].outer(B[b, t, group])
        return s @ C[b, t, group], s

    return _each_head(step, x, _or_zeros(state, x, B))


def _gated(_: Any, q: Any, k: Any, v: Any, g: Any, state: Any = None, scale: Any = None) -> Any:
    def step(s: Any, at: Any) -> Any:
        s = g[at].diag_embed() @ s + k[at].outer(v[at])
        return (scale or q.size(3) ** -0.5) * q[at] @ s, s

    return _each_head(step, v, _or_zeros(state, k, v))


def _rwkv6(_: Any, r: Any, k: Any, v: Any, w: Any, bonus: Any, state: Any = None) -> Any:
    def step(s: Any, at: Any) -> Any:
        kv = k[at].outer(v[at])
        return r[at] @ (s + bonus[at[2]].diag_embed() @ kv), w[at].diag_embed() @ s + kv

    return _each_head(step, v, _or_zeros(state, k, v))


def _rwkv7(_: Any, r: Any, k: Any, v: Any, w: Any, a: Any, b: Any, state: Any = None) -> Any:
    def step(s: Any, at: Any) -> Any:
        s = s @ (w[at].diag_embed() + a[at].outer(b[at])) + v[at].outer(k[at])
        return s @ r[at], s

    return _each_head(step, v, _or_zeros(state, v, k))


def _small(*shape: int) -> Values:
    return Values(shape, -0.6, 0.6)


def _mixer(*leading: int) -> tuple[Values, ...]:
    """Queries, keys, values and decays."""
    keys = _small(*leading, 3)
    return keys, keys, _small(*leading, 2), Values((*leading, 3), 0.2, 0.9)


def _mamba(batch: int, length: int, heads: int, groups: int, rates: int) -> tuple[Values, ...]:
    maps = _small(batch, length, groups, 3)
    x, rate = _small(batch, length, heads, 2), Values((heads, rates), -2, -0.2)
    return x, real(batch, length, heads), rate, maps, maps


_SHORT, _LONG, _EMPTY = (2, 3, 2), (1, 5, 1), (2, 0, 2)
_STATE = _small(2, 2, 3, 2)

FUNCTIONS = [
    Op(
        "ssm_conv",
        [
            Call(real(2, 5, 3), real(3, 4)),
            Call(real(2, 2, 3), real(3, 4), real(3), real(2, 3, 3)),
            Call(real(1, 3, 2), real(2, 1)),
            Call(real(2, 0, 3), real(3, 2), state=real(2, 1, 3)),
        ],
        [
            Call(real(2, 5, 3), real(2, 4)),
            Call(real(2, 5, 3), real(3, 0)),
            Call(real(2, 5, 3), real(3, 4), None, real(2, 4, 3)),
            Call(real(2, 5, 3), None),
        ],
        _ssm_conv,
    ),
    Op(
        "ssm_scan",
        [
            Call(*_mamba(1, 3, 4, 2, 1)),
            Call(*_mamba(*_SHORT, 1, 3), _small(2, 2, 2, 3)),
            Call(*_mamba(*_LONG, 1, 3)),
            Call(*_mamba(*_EMPTY, 2, 1), state=_small(2, 2, 2, 3)),
        ],
        [
            Call(*_mamba(1, 3, 3, 2, 1)),
            Call(*_mamba(*_SHORT, 1, 2)),
            Call(*_mamba(*_SHORT, 1, 3), _STATE),
        ],
        _ssm_scan,
    ),
    Op(
        "gated_linear_attention",
        [
            Call(*_mixer(*_SHORT), _STATE, scale=0.7),
            Call(*_mixer(*_LONG)),
            Call(*_mixer(*_EMPTY), _STATE),
        ],
        [
            Call(*_mixer(*_LONG), _STATE),
            Call(*_mixer(2, 3)),
            Call(*_mixer(*_SHORT)[:3], below(2, *_SHORT, 3)),
        ],
        _gated,
    ),
    Op(
        "rwkv6",
        [
            Call(*_mixer(*_SHORT), real(2, 3), _STATE),
            Call(*_mixer(*_LONG), real(1, 3)),
            Call(*_mixer(*_EMPTY), real(2, 3), state=_STATE),
        ],
        [Call(*_mixer(*_SHORT), real(3)), Call(*_mixer(*_LONG), real(1, 3), _STATE)],
        _rwkv6,
    ),
    Op(
        "rwkv7",
        [
            Call(*_mixer(*_SHORT), *_mixer(*_SHORT)[:2], _small(2, 2, 2, 3)),
            Call(*_mixer(*_LONG), *_mixer(*_LONG)[:2]),
            Call(*_mixer(*_EMPTY), *_mixer(*_EMPTY)[:2]),
        ],
        [
            Call(*_mixer(*_SHORT), *_mixer(*_LONG)[:2]),
            Call(*_mixer(*_SHORT), *_mixer(*_SHORT)[:2], _STATE),
        ],
        _rwkv7,
    ),
]
