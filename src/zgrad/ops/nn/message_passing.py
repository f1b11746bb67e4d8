"""Graph networks. `reduce` is "sum", "mean", "max" or "min"; each gives 0 over no elements."""

import math

from zgrad.backends.dtypes import int64
from zgrad.core.tensor import Tensor, describe
from zgrad.ops.checks import array_of, check_choice, check_floats, checked_positions, named_sizes
from zgrad.ops.promotion import widened
from zgrad.ops.shapes import whole_number
from zgrad.ops.tensor.creation import ones_like, zeros


def _per_row(x: Tensor, like: Tensor) -> Tensor:
    return x.view(len(x), *[1] * (like.ndim - 1))


def _aggregate(op: str, rows: Tensor, groups: Tensor, count: int, reduce: str) -> Tensor:
    check_choice(op, "reduce", reduce, ("sum", "mean", "max", "min"))
    if whole_number(op, "the number of results", count) < 0:
        raise ValueError(f"{op}: the number of results cannot be negative, got {count}")
    groups = checked_positions(op, groups, count, f"{count} results")
    shape = (count, *rows.shape[1:])
    sizes = _per_row(groups.new_zeros(count).scatter_add(0, groups, ones_like(groups)), rows)
    if reduce in ("sum", "mean"):
        terms = widened(rows) if reduce == "sum" else widened(rows) / sizes[groups]
        return terms.new_zeros(shape).index_add(0, groups, terms).to(rows.dtype)
    start = rows.new_full(shape, -math.inf if reduce == "max" else math.inf)
    index = _per_row(groups, rows).expand(rows.shape)
    return start.scatter_reduce(0, index, rows, f"a{reduce}").masked_fill(sizes == 0, 0)


def _check_nodes(op: str, input: Tensor, *others: Tensor | None) -> None:
    check_floats(op, input, *others)
    if not input.ndim:
        raise RuntimeError(f"{op}: expected (nodes, ...), got {describe(input)}")


def message_passing(
    input: Tensor,
    edge_index: Tensor,
    edge_weight: Tensor | None = None,
    *,
    reduce: str = "sum",
    num_targets: int | None = None,
) -> Tensor:
    """For each node of a graph, reduce the features of the nodes that have an edge to it.

    Args:
        input: The nodes' features, of shape (nodes, ...).
        edge_index: Integers of shape (2, edges). The first row holds the sources, and the second
            holds the targets.
        edge_weight: A factor for each edge's message, of shape (edges,), or None.
        reduce: "sum", "mean", "max" or "min". Each gives 0 where there is nothing to reduce, and
            ties share the gradient.
        num_targets: The number of rows of the result, for a bipartite graph. The default is the
            number of nodes.

    Returns:
        A tensor of shape (num_targets, ...).

    Example:
        >>> edges = zgrad.tensor([[0, 1, 2], [2, 2, 0]])  # 0 to 2, 1 to 2, and 2 to 0
        >>> F.message_passing(zgrad.tensor([1.0, 2.0, 4.0]), edges)
        tensor([4., 0., 3.])
    """
    op = "message_passing"
    _check_nodes(op, input, edge_weight)
    if array_of(op, edge_index).shape[:-1] != (2,):
        raise RuntimeError(f"{op}: edge_index must be (2, edges), got {describe(edge_index)}")
    sources, targets = edge_index.unbind()
    named_sizes(op, edge_index=(sources, "edges"), edge_weight=(edge_weight, "edges"))
    sources = checked_positions(op, sources, len(input), f"{len(input)} nodes")
    messages = widened(input).index_select(0, sources)
    if edge_weight is not None:
        messages = messages * _per_row(edge_weight, messages)
    count = len(input) if num_targets is None else num_targets
    return _aggregate(op, messages, targets, count, reduce).to(input.dtype)


def graph_pool(
    input: Tensor,
    graph_ids: Tensor | None = None,
    *,
    reduce: str = "sum",
    num_graphs: int | None = None,
) -> Tensor:
    """Reduce the nodes of each graph in a batch to one row.

    Args:
        input: The nodes' features, of shape (nodes, ...).
        graph_ids: The graph of each node, as integers of shape (nodes,). With None, all the nodes
            belong to one graph.
        reduce: "sum", "mean", "max" or "min". Each gives 0 where there is nothing to reduce, and
            ties share the gradient.
        num_graphs: The number of rows of the result. The default is the largest id plus 1.

    Returns:
        A tensor of shape (num_graphs, ...).

    Example:
        >>> F.graph_pool(zgrad.tensor([1.0, 3.0, 8.0]), zgrad.tensor([0, 0, 1]), reduce="mean")
        tensor([2., 8.])
    """
    op = "graph_pool"
    _check_nodes(op, input)
    if graph_ids is None:
        graph_ids = zeros(len(input), dtype=int64)
        num_graphs = 1 if num_graphs is None else num_graphs
    if array_of(op, graph_ids).shape != input.shape[:1]:
        raise RuntimeError(
            f"{op}: {describe(input)} needs an id for each node, got {describe(graph_ids)}"
        )
    if num_graphs is None:
        num_graphs = max(int(graph_ids.max()) + 1, 0) if len(input) else 0
    return _aggregate(op, widened(input), graph_ids, num_graphs, reduce).to(input.dtype)
