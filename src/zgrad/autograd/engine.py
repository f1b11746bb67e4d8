"""The backward pass."""

import heapq
import threading
import weakref
from collections.abc import Callable, Collection, Iterable
from typing import Any, Protocol

from zgrad.backends import kernels
from zgrad.backends.context import context, in_phase
from zgrad.backends.dtypes import BY_NUMPY, HALVES
from zgrad.backends.locks import fork_safe_lock
from zgrad.backends.storage import empty_like, repeats_elements, storage_of
from zgrad.core.anomaly import anomaly_mode, checked_backward
from zgrad.core.grad_mode import grad_mode, set_grad_enabled
from zgrad.core.node import Node
from zgrad.core.tape import Branch, Wanted
from zgrad.core.tensor import Tensor, describe, node_of, wrap
from zgrad.ops.tensor.creation import ones_like, zeros_like

Tensors = Tensor | Iterable[Tensor]
MaybeTensors = Tensor | Iterable[Tensor | None] | None
# Receives a node's whole gradient, and whether it is free to keep and change it.
Sink = Callable[[Node, Tensor, bool], None]

_MOST_HALF_TERMS = 4  # a longer sum of half-precision gradients is kept in float32


class Watcher(Protocol):
    def accumulated(self, tensor: Tensor) -> None:
        """Called each time that backward has added to a tensor's `.grad`."""


class _Running(threading.local):
    callbacks: dict[Callable[[], None], None] | None = None  # None outside a backward pass


watchers: weakref.WeakSet[Watcher] = weakref.WeakSet()
_running = _Running()
accumulating = fork_safe_lock()  # held from reading a `.grad` until its sum is in place


def in_backward() -> bool:
    return _running.callbacks is not None


def after_backward(callback: Callable[[], None]) -> None:
    """During backward: call `callback` once, when the outermost pass has ended without an error."""
    assert _running.callbacks is not None
    _running.callbacks[callback] = None


def backward(
    tensors: Tensors,
    grad_tensors: MaybeTensors = None,
    retain_graph: bool | None = None,
    create_graph: bool = False,
    *,
    inputs: Tensors | None = None,
) -> None:
    """Add the gradient of `tensors` to the `.grad` of every leaf, or of `inputs` alone."""
    seeds = _seeds("backward", tensors, grad_tensors)
    if inputs is None:
        _Pass(seeds, None).run(_accumulate_in_keeper, retain_graph, create_graph)
        return
    receivers = {_node("backward", "input", i, x): x for i, x in enumerate(_listed(inputs))}
    if not receivers:
        raise RuntimeError("backward: `inputs` cannot be empty")
    _Pass(seeds, receivers).run(
        lambda node, grad, owned: _accumulate(receivers[node], grad, owned),
        retain_graph,
        create_graph,
    )


def grad(
    outputs: Tensors,
    inputs: Tensors,
    grad_outputs: MaybeTensors = None,
    retain_graph: bool | None = None,
    create_graph: bool = False,
    *,
    only_inputs: bool = True,
    allow_unused: bool = False,
    materialize_grads: bool = False,
) -> tuple[Any, ...]:
    """Compute gradients and return them, without changing any tensor's `grad`.

    Args:
        outputs: The tensor to differentiate, or a sequence of them, whose gradients add up.
        inputs: The tensor to differentiate with respect to, or a sequence of them.
        grad_outputs: The gradient that arrives at each output, in its shape. It may be left out for
            outputs of one element.
        retain_graph: Whether to keep the saved values, so that backward can run again. The default
            is `create_graph`.
        create_graph: Whether the results can be differentiated in their turn.
        only_inputs: An older option of PyTorch's, which must be true.
        allow_unused: Whether an input that the outputs do not depend on gets None. Otherwise it is
            an error.
        materialize_grads: Whether such an input gets zeros.

    Returns:
        A tuple with a gradient in the shape of each input.

    Example:
        >>> x = zgrad.tensor(2.0, requires_grad=True)
        >>> (slope,) = zgrad.autograd.grad(x**3, x, create_graph=True)
        >>> (curvature,) = zgrad.autograd.grad(slope, x)
        >>> slope.item(), curvature.item(), x.grad
        (12.0, 12.0, None)
    """
    if not only_inputs:
        raise ValueError("grad: only_inputs must be true; backward fills the leaves' grad")
    seeds, inputs = _seeds("grad", outputs, grad_outputs), _listed(inputs)
    nodes = [_node("grad", "input", i, x) for i, x in enumerate(inputs)]
    if not nodes:
        raise RuntimeError("grad: `inputs` cannot be empty")
    found: dict[Node, Tensor] = {}
    _Pass(seeds, set(nodes)).run(
        lambda node, grad, _: found.update({node: grad}), retain_graph, create_graph
    )
    for i, (node, input) in enumerate(zip(nodes, inputs, strict=True)):
        if node not in found and materialize_grads:
            found[node] = zeros_like(input, requires_grad=create_graph)
        elif node not in found and not allow_unused:
            raise RuntimeError(
                f"grad: the outputs do not depend on input {i}; allow_unused=True gives None for it"
            )
    return tuple(found.get(node) for node in nodes)


def tensor_backward(
    self: Tensor,
    gradient: Tensor | None = None,
    retain_graph: bool | None = None,
    create_graph: bool = False,
    inputs: Tensors | None = None,
) -> None:
    """Add this tensor's gradient to the `grad` of every leaf that it depends on.

    Gradients add up from call to call, so clear them between training steps.

    Args:
        gradient: The gradient of the loss with respect to this tensor, in its shape. It may be left
            out if the tensor has one element.
        retain_graph: Whether to keep the saved values, so that backward can run again. The default
            is `create_graph`.
        create_graph: Whether to record the backward pass too, for derivatives of a higher order.
        inputs: The only tensors whose `grad` is to change. The default is all leaves.

    Example:
        >>> x = zgrad.tensor([1.0, 2.0], requires_grad=True)
        >>> x.square().sum().backward()
        >>> x.grad
        tensor([2., 4.])
        >>> x.sum().backward()
        >>> x.grad
        tensor([3., 5.])
    """
    backward(self, gradient, retain_graph, create_graph, inputs=inputs)


class _Pass:
    """One walk from some outputs to `targets` or, without those, to all that keep a gradient."""

    def __init__(self, seeds: list[tuple[Node, Tensor]], targets: Collection[Node] | None) -> None:
        self.seeds = seeds
        self.targets = targets
        self.waiting = _count_consumers([node for node, _ in seeds], targets)
        # A node's gradient so far, and whether only the walk holds it. A Fork's is a dict.
        self.sums: dict[Node, tuple[Any, bool]] = {}
        self.ready: list[tuple[bool, int, Node]] = []

    def run(self, sink: Sink, retain_graph: bool | None, create_graph: bool) -> None:
        retain = create_graph if retain_graph is None else retain_graph
        if (recorder := context.recorder) is not None:
            recorder.walk(self.waiting, retain)
        if _running.callbacks is not None:
            self._walk(sink, retain, create_graph)
            return
        callbacks = _running.callbacks = {}
        try:
            self._walk(sink, retain, create_graph)
        finally:
            _running.callbacks = None
        for callback in callbacks:
            callback()

    def _walk(self, sink: Sink, retain: bool, create_graph: bool) -> None:
        with set_grad_enabled(create_graph), in_phase("backward"):
            for node, seed in self.seeds:
                if node in self.waiting:
                    self._add(node, _fit(seed, node).conj(), False)
                    self._count_down(node)
            while self.ready:
                self._visit(heapq.heappop(self.ready)[2], sink, retain)

    def _visit(self, node: Node, sink: Sink, retain: bool) -> None:
        grad, owned = self.sums.pop(node, (None, False))
        wanted = [parent in self.waiting for parent in node.parents]
        if grad is not None:
            if node.dtype.itemsize == 2 and not isinstance(grad, dict):
                grad = grad.to(BY_NUMPY[node.dtype])  # it may have been summed in float32
            if node.hooks:
                grad, owned = _run_hooks(node, grad.conj()).conj(), False
            if node.keeper if self.targets is None else node in self.targets:
                sink(node, grad.conj(), owned and not any(wanted))
                owned = False
            if any(wanted):
                self._send_back(node, grad, owned, wanted)
                if not retain:
                    node.release()
        for parent, want in zip(node.parents, wanted, strict=True):
            if want and parent:
                self._count_down(parent)

    def _send_back(self, node: Node, grad: Any, owned: bool, wanted: Wanted) -> None:
        if isinstance(node, Branch):
            fork: Any = node.parents[0]
            grads = self.sums.setdefault(fork, ({}, False))[0]
            grads[node.index] = grads[node.index] + grad if node.index in grads else grad
            return
        # A view of `grad` stays ours only if `grad` was, and no other parent can get one too.
        shared = None if isinstance(grad, dict) or grad.is_sparse else storage_of(grad._array)
        views_are_owned = owned and sum(wanted) == 1
        if anomaly_mode.enabled:
            results = checked_backward(node, grad, wanted)
        else:
            results = node.backward(grad, wanted)
        for parent, want, result in zip(node.parents, wanted, results, strict=True):
            if want and parent and result is not None:
                result = _fit(result, parent)
                fresh = not (result.is_sparse or node.takes_sparse) and (
                    views_are_owned or storage_of(result._array) is not shared
                )
                self._add(parent, result, fresh and node.gives_fresh_gradients)

    def _add(self, node: Node, grad: Tensor, owned: bool) -> None:
        owned = owned and not grad_mode.enabled and not repeats_elements(grad._array)
        if node not in self.sums:
            if self.waiting[node] > _MOST_HALF_TERMS and grad.dtype in HALVES:
                grad, owned = grad.float(), not (grad_mode.enabled or grad.is_sparse)
            self.sums[node] = grad, owned
            return
        total, total_is_owned = self.sums[node]
        if total.is_sparse or grad.is_sparse:
            self.sums[node] = total + grad, False
            return
        if total_is_owned or (owned and total._array.dtype == grad._array.dtype):
            total, addend = (total, grad) if total_is_owned else (grad, total)
            kernels.add_(total._array, addend._array)
        else:
            total = total + grad
        self.sums[node] = total, not grad_mode.enabled

    def _count_down(self, node: Node) -> None:
        self.waiting[node] -= 1
        if not self.waiting[node]:
            # Leaves go first, to free their gradients early; then the ops, latest first.
            heapq.heappush(self.ready, (bool(node.parents), -node.serial, node))


def _count_consumers(roots: list[Node], targets: Collection[Node] | None) -> dict[Node, int]:
    """How many gradients each node awaits. Nodes that lead to no target are left out."""
    oldest = min(target.serial for target in targets) if targets else 0
    counts: dict[Node, int] = {}
    stack: list[Node | None] = [*roots]
    while stack:
        node = stack.pop()
        if node in counts:
            counts[node] += 1
        elif node and node.serial >= oldest:
            counts[node] = 1
            stack += node.parents
    if targets is None:
        return counts
    needed: dict[Node, int] = {}
    for node in sorted(counts, key=lambda node: node.serial):
        if node in targets or any(parent in needed for parent in node.parents):
            needed[node] = counts[node]
    return needed


def _fit(grad: Tensor, node: Node) -> Tensor:
    """Undo the broadcasting and the promotion that the forward op applied."""
    if grad.is_sparse:
        if grad.shape == node.shape and (node.takes_sparse or not node.parents):
            return grad.to(BY_NUMPY[node.dtype])
        grad = grad.to_dense()
    if grad._array.shape != node.shape:
        grad = grad.sum_to_size(node.shape)
    if grad._array.dtype == node.dtype:
        return grad
    return (grad if node.dtype.kind == "c" else grad.real).to(BY_NUMPY[node.dtype])


def _run_hooks(node: Node, grad: Tensor) -> Tensor:
    for hook in list((node.hooks or {}).values()):
        replacement = hook(grad)
        if replacement is None:
            continue
        got = (
            describe(replacement) if isinstance(replacement, Tensor) else type(replacement).__name__
        )
        if got != describe(grad):
            raise RuntimeError(f"backward: a hook must return {describe(grad)} or None, got {got}")
        grad = replacement
    return grad


def _accumulate_in_keeper(node: Node, grad: Tensor, owned: bool) -> None:
    tensor = node.keeper() if node.keeper else None
    if tensor is not None and tensor._node is node:
        _accumulate(tensor, grad, owned)


def _accumulate(tensor: Tensor, grad: Tensor, owned: bool) -> None:
    with accumulating:
        if (earlier := tensor.grad) is not None:
            replaced = grad_mode.enabled or (earlier.is_sparse and not grad.is_sparse)
            tensor._grad = earlier + grad if replaced else earlier.add_(grad)
        elif grad.is_sparse or tensor.is_sparse:
            tensor._grad = grad.clone()
        elif owned and grad.is_contiguous() and tensor.is_contiguous():
            tensor._grad = wrap(grad._array)
        else:
            tensor._grad = wrap(empty_like(tensor._array, grad._array.dtype)).copy_(grad)
    for watcher in watchers or ():
        watcher.accumulated(tensor)


def _listed(tensors: Any) -> list[Any]:
    return [tensors] if isinstance(tensors, Tensor) else list(tensors)


def _node(op: str, role: str, index: int, tensor: object) -> Node:
    if not isinstance(tensor, Tensor):
        raise TypeError(f"{op}: {role} {index} must be a tensor, got {type(tensor).__name__}")
    node = node_of(tensor)
    if node is None:
        raise RuntimeError(
            f"{op}: {role} {index} does not require grad and does not have a grad_fn"
        )
    return node


def _seeds(op: str, outputs: Tensors, grads: MaybeTensors) -> list[tuple[Node, Tensor]]:
    outputs = _listed(outputs)
    grads = [None] * len(outputs) if grads is None else _listed(grads)
    if len(grads) != len(outputs):
        raise RuntimeError(f"{op}: got {len(grads)} gradients for {len(outputs)} outputs")
    seeds = []
    for i, (output, seed) in enumerate(zip(outputs, grads, strict=True)):
        node = _node(op, "output", i, output)
        if seed is None and output.numel() != 1:
            raise RuntimeError(
                f"{op}: output {i} has shape {list(output.shape)}, but a gradient can be"
                " implicitly created only for scalar outputs"
            )
        if output.is_complex() and seed is None:
            raise RuntimeError(
                f"{op}: output {i} is {describe(output)}, but a gradient can be implicitly created"
                " only for real scalar outputs"
            )
        if seed is not None and not (isinstance(seed, Tensor) and seed.shape == output.shape):
            got = list(seed.shape) if isinstance(seed, Tensor) else type(seed).__name__
            raise RuntimeError(
                f"{op}: output {i} has shape {list(output.shape)}, its gradient {got}"
            )
        seeds.append((node, ones_like(output) if seed is None else seed))
    return seeds
