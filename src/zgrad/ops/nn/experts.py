"""Mixtures of experts: sending each token to a few experts, and mixing what they return."""

from zgrad.core.tensor import Tensor, describe
from zgrad.ops.autocasting import autocast_low
from zgrad.ops.checks import array_of, check_floats, checked_positions, named_sizes
from zgrad.ops.linalg.products import as_rows
from zgrad.ops.nn.embedding import embedding
from zgrad.ops.nn.linear import linear
from zgrad.ops.shapes import whole_number
from zgrad.ops.tensor.creation import ones_like
from zgrad.ops.tensor.joining import cat
from zgrad.ops.tensor.sequences import arange


def _routes(op: str, expert_ids: Tensor, experts: int) -> tuple[Tensor, Tensor, Tensor]:
    """The choices in order of expert, each expert's count, and each choice's place in the order."""
    ids = checked_positions(op, expert_ids, experts, f"{experts} experts").flatten()
    order = ids.argsort(stable=True)
    counts = ids.new_zeros(experts).scatter_add(0, ids, ones_like(ids))
    return order, counts, order.scatter(0, order, arange(len(ids))).view(expert_ids.shape)


def moe_dispatch(
    input: Tensor, expert_ids: Tensor, num_experts: int
) -> tuple[Tensor, Tensor, Tensor]:
    """Copy each token (..., width) to its chosen experts (..., choices). No token is dropped.

    Returns `rows` (tokens * choices, width), ordered by expert and then by token; `counts`
    (num_experts), by which to split those; and `slots` (..., choices), the row of each choice.
    """
    op = "moe_dispatch"
    check_floats(op, input)
    shape = array_of(op, expert_ids).shape
    if not input.ndim or not shape or shape[:-1] != input.shape[:-1]:
        raise RuntimeError(
            f"{op}: expected (..., width) and (..., choices),"
            f" got {describe(input)} and {describe(expert_ids)}"
        )
    if whole_number(op, "num_experts", num_experts) < 1:
        raise ValueError(f"{op}: num_experts must be at least 1, got {num_experts}")
    order, counts, slots = _routes(op, expert_ids, num_experts)
    return embedding(order // (shape[-1] or 1), as_rows(input)), counts, slots


def moe_combine(rows: Tensor, slots: Tensor, weights: Tensor) -> Tensor:
    """Each token's weighted sum of its experts' results, which are in `moe_dispatch`'s order.

    (rows, width), (..., choices), (..., choices) -> (..., width)
    """
    op = "moe_combine"
    check_floats(op, weights, rows)
    if (
        array_of(op, rows).ndim != 2
        or not weights.ndim
        or array_of(op, slots).shape != weights.shape
    ):
        raise RuntimeError(
            f"{op}: expected a matrix, and slots and weights of one shape (..., choices);"
            f" got {describe(rows)}, {describe(slots)} and {describe(weights)}"
        )
    results = embedding(checked_positions(op, slots, len(rows), f"{len(rows)} rows"), rows)
    return (results * weights.unsqueeze(-1)).sum(-2)


@autocast_low
def indexed_linear(
    input: Tensor, weight: Tensor, expert_ids: Tensor, bias: Tensor | None = None
) -> Tensor:
    """`linear` with the matrix that `expert_ids` (..., choices) picks: one product an expert.

    (..., choices or 1, inputs), (experts, outputs, inputs), (experts, outputs)
    -> (..., choices, outputs)
    """
    op = "indexed_linear"
    check_floats(op, weight, input, bias)
    named_sizes(op, weight=(weight, "experts outputs inputs"), bias=(bias, "experts outputs"))
    shape, (experts, _, inputs) = array_of(op, expert_ids).shape, weight.shape
    fitting = (*shape, inputs), (*shape[:-1], 1, inputs)
    if not shape or not experts or array_of(op, input).shape not in fitting:
        raise RuntimeError(
            f"{op}: expected (..., choices or 1, inputs), (experts, outputs, inputs) and"
            f" (..., choices); got {describe(input)}, {describe(weight)} and {describe(expert_ids)}"
        )
    order, counts, slots = _routes(op, expert_ids, experts)
    sources = order if input.size(-2) == shape[-1] else order // (shape[-1] or 1)
    groups = embedding(sources, as_rows(input)).split(counts.tolist())
    biases = [None] * experts if bias is None else bias.unbind()
    jobs = list(zip(groups, weight.unbind(), biases, strict=True))
    busy = [job for job in jobs if len(job[0])] or jobs[:1]
    return embedding(slots, cat([linear(*job) for job in busy]))
