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
    """Copy each token to the experts that were chosen for it. No token is dropped.

    Args:
        input: The tokens, of shape (..., width).
        expert_ids: The experts of each token, as integers of shape (..., choices).
        num_experts: The number of experts.

    Returns:
        Three tensors. `rows`, of shape (tokens * choices, width), holds the copies in order of
        expert and then of token. `counts`, of shape (num_experts,), says how many rows each expert
        has. `slots`, of shape (..., choices), gives the row of each choice, for `moe_combine`.

    Example:
        >>> tokens, ids = zgrad.tensor([[10.0], [20.0], [30.0]]), zgrad.tensor([[1], [0], [1]])
        >>> rows, counts, slots = F.moe_dispatch(tokens, ids, num_experts=2)
        >>> rows.flatten(), counts, slots.flatten()
        (tensor([20., 10., 30.]), tensor([1, 2]), tensor([1, 0, 2]))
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
    """Give each token the weighted sum of its experts' results.

    Args:
        rows: The experts' results in the order of `moe_dispatch`, of shape (rows, width).
        slots: The row of each choice, of shape (..., choices), as `moe_dispatch` returned it.
        weights: The weight of each choice, in the shape of `slots`.

    Returns:
        A tensor of shape (..., width).

    Example:
        >>> rows, counts, slots = F.moe_dispatch(zgrad.tensor([[4.0]]), zgrad.tensor([[0, 1]]), 2)
        >>> first, second = rows.split(counts.tolist())
        >>> results = zgrad.cat([first + 1, second * 10])  # the work of two experts
        >>> F.moe_combine(results, slots, zgrad.tensor([[0.75, 0.25]]))
        tensor([[13.7500]])
    """
    op = "moe_combine"
    check_floats(op, weights, rows)
    is_matrix = array_of(op, rows).ndim == 2
    if not (is_matrix and weights.ndim) or array_of(op, slots).shape != weights.shape:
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
    """Apply `linear` to each token, with the weights of the experts that were chosen for it.

    It takes one matrix product for each expert that is in use.

    Args:
        input: The tokens, of shape (..., choices, inputs). With the shape (..., 1, inputs), all of
            a token's experts get the same input.
        weight: The experts' matrices, of shape (experts, outputs, inputs).
        expert_ids: The experts of each token, as integers of shape (..., choices).
        bias: The experts' biases, of shape (experts, outputs), or None.

    Returns:
        A tensor of shape (..., choices, outputs).

    Example:
        >>> weight = zgrad.tensor([[[1.0, 1.0]], [[1.0, -1.0]]])  # one adds, and one subtracts
        >>> F.indexed_linear(zgrad.tensor([[5.0, 3.0]]), weight, zgrad.tensor([1, 0]))
        tensor([[2.],
                [8.]])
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
