"""Records of the ops that send rows where indices say: experts and graphs."""

import itertools
from typing import Any

import numpy as np

from zgrad.testing.ops.records import Call, Op, below, constant, real


def _dispatch(framework: Any, x: Any, ids: Any, experts: int) -> Any:
    rows, counts = [x.reshape(-1, x.size(-1))[:0]], framework.zeros(experts, dtype=framework.int64)
    slots = framework.zeros_like(ids)
    for expert, at in itertools.product(range(experts), np.ndindex(ids.shape)):
        if ids[at] == expert:
            slots[at] = len(rows) - 1
            counts[expert] += 1
            rows.append(x[at[:-1]].unsqueeze(0))
    return framework.cat(rows), counts, slots


def _combine(_: Any, rows: Any, slots: Any, weights: Any) -> Any:
    result = weights.sum(-1, keepdim=True) * rows.sum(0) * 0
    for at in np.ndindex(slots.shape):
        result[at[:-1]] += weights[at] * rows[int(slots[at])]
    return result


def _indexed_linear(_: Any, x: Any, weight: Any, ids: Any, bias: Any = None) -> Any:
    x = x.expand(*ids.shape, x.size(-1))
    result = x @ weight[0].t() * 0
    for at in np.ndindex(ids.shape):
        expert = int(ids[at])
        result[at] = weight[expert] @ x[at] + (0 if bias is None else bias[expert])
    return result


def _reduce_groups(framework: Any, rows: Any, groups: list[int], count: int, reduce: str) -> Any:
    result = rows.new_zeros(count, *rows.shape[1:]) + rows[:0].sum(0)
    for group in set(groups):
        members = framework.stack([rows[i] for i, own in enumerate(groups) if own == group])
        result[group] = getattr(members, {"max": "amax", "min": "amin"}.get(reduce, reduce))(0)
    return result


def _message_passing(
    framework: Any,
    x: Any,
    edges: Any,
    weight: Any = None,
    reduce: str = "sum",
    num_targets: Any = None,
) -> Any:
    sources, targets = edges.tolist()
    messages = [x[[s]] * (1 if weight is None else weight[e]) for e, s in enumerate(sources)]
    count = len(x) if num_targets is None else num_targets
    return _reduce_groups(framework, framework.cat([x[:0], *messages]), targets, count, reduce)


def _graph_pool(
    framework: Any, x: Any, ids: Any = None, reduce: str = "sum", num_graphs: Any = None
) -> Any:
    groups = [0] * len(x) if ids is None else ids.tolist()
    return _reduce_groups(framework, x, groups, num_graphs or max(groups, default=-1) + 1, reduce)


_REDUCTIONS = "sum", "mean", "max", "min"
_EXPERTS = real(4, 2, 3)

FUNCTIONS = [
    Op(
        "moe_dispatch",
        [
            Call(real(5, 3), below(4, 5, 2), 6),
            Call(real(2, 2, 3), below(3, 2, 2, 1), 3),
            Call(real(3), below(3, 2), 3),
            Call(real(0, 3), below(3, 0, 2), 3),
        ],
        [
            Call(real(5, 3), below(4, 4, 2), 4),
            Call(real(5, 3), below(9, 5, 2, low=4), 4),
            Call(real(5, 3), real(5, 2), 4),
            Call(real(0, 3), below(3, 0, 2), 0),
        ],
        _dispatch,
    ),
    Op(
        "moe_combine",
        [
            Call(real(6, 3), below(6, 3, 2), real(3, 2)),
            Call(real(4, 3), below(4, 2, 2, 1), constant(2, 2, 1)),
            Call(real(0, 3), below(1, 0, 2), real(0, 2)),
        ],
        [
            Call(real(6, 3), below(6, 3, 2), real(3)),
            Call(real(6, 3), below(9, 3, 2, low=6), real(3, 2)),
            Call(real(6), below(6, 3, 2), real(3, 2)),
        ],
        _combine,
    ),
    Op(
        "indexed_linear",
        [
            Call(real(5, 2, 3), _EXPERTS, below(4, 5, 2), real(4, 2)),
            Call(real(2, 2, 1, 3), _EXPERTS, below(2, 2, 2, 3)),
            Call(constant(1, 3), _EXPERTS, below(4, 1)),
            Call(real(0, 2, 3), _EXPERTS, below(4, 0, 2)),
        ],
        [
            Call(real(5, 3), _EXPERTS, below(4, 5, 2)),
            Call(real(5, 2, 3), _EXPERTS, below(9, 5, 2, low=4)),
            Call(real(5, 2, 3), _EXPERTS, below(4, 5, 2), real(2)),
            Call(real(5, 2, 3), real(2, 3), below(2, 5, 2)),
        ],
        _indexed_linear,
    ),
    Op(
        "message_passing",
        [
            *(Call(real(6, 2), below(5, 2, 9), reduce=how) for how in _REDUCTIONS),
            *(Call(real(4, 2, 2), below(3, 2, 5), real(5), reduce=how) for how in _REDUCTIONS),
            Call(real(4), below(2, 2, 5), num_targets=3),
            Call(real(3, 2), below(3, 2, 0), reduce="max"),
        ],
        [
            Call(real(3, 2), below(3, 4, 2)),
            Call(real(3, 2), below(9, 2, 4, low=3), num_targets=9),
            Call(real(3, 2), below(3, 2, 4, low=1), num_targets=1),
            Call(real(3, 2), below(3, 2, 4), real(3)),
            Call(real(3, 2), below(3, 2, 4), reduce="prod"),
        ],
        _message_passing,
    ),
    Op(
        "graph_pool",
        [
            *(Call(real(7, 2), below(3, 7), reduce=how, num_graphs=4) for how in _REDUCTIONS),
            Call(real(5), below(3, 5)),
            Call(real(4, 2, 2), reduce="mean"),
            Call(real(0, 2), below(3, 0), reduce="min"),
        ],
        [
            Call(real(3, 2), below(3, 4)),
            Call(real(3, 2), below(0, 3, low=-3)),
            Call(real(3, 2), below(5, 3, low=2), num_graphs=2),
            Call(real()),
        ],
        _graph_pool,
    ),
]
