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
    """For each node, reduce the features (nodes, ...) of those that have an edge to it.

    `edge_index` is (2, edges): the sources, then the targets. `edge_weight` (edges) scales each
    message. In a bipartite graph, `num_targets` is the number of rows of the result.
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
    """Reduce the nodes of each graph in a batch: (nodes, ...), (nodes) -> (num_graphs, ...).

    Without `graph_ids` there is one graph. By default, the largest id sets `num_graphs`.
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
