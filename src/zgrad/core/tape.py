"""Recording ops.

An op hands `record` its result, its gradient rule, its inputs and the values that the rule will
need. Rules are written with ops, so they are recorded in turn under `create_graph`. A rule returns
new tensors or views of the gradient that it was given, never a saved tensor itself. Hooks (see
graph.py) may take the saved tensors and arrays away, out of tuples too; a list is the rule's own.

Between rules, a complex gradient is the conjugate of the one that users see. So the rule of a
holomorphic op is `grad * derivative`, just as for real numbers. The engine conjugates what enters
and leaves it.
"""

import threading
from collections.abc import Callable, Sequence
from typing import Any

from zgrad.backends.storage import Array, storage_of
from zgrad.core.anomaly import Origin, anomaly_mode
from zgrad.core.grad_mode import grad_mode
from zgrad.core.node import Node, next_serial
from zgrad.core.tensor import Tensor, node_of, wrap

Wanted = Sequence[bool]
Grads = Sequence[Tensor | None]


class _Saving(threading.local):
    def __init__(self) -> None:
        # Gives what an op of this thread keeps in place of a value that it saves.
        self.pack: Callable[[Any], Any] | None = None
        self.outer: list[Callable[[Any], Any] | None] = []  # those of the enclosing blocks


saving = _Saving()


class StandIn:
    """Saved in place of a value, which `resolve` gives when the rule needs it."""

    __slots__ = ("_array",)
    _array: Array  # which must not be written to meanwhile

    def resolve(self, node: "OpNode", /) -> Any:
        raise NotImplementedError


class Output(StandIn):
    """Saves an op's own result, without the reference cycle that its tensor would form."""

    __slots__ = ("index",)

    def __init__(self, array: Array, index: int = 0) -> None:
        self._array = array
        self.index = index

    def resolve(self, node: "OpNode", /) -> Tensor:
        return node.restore(self)


_STAMPED = (Tensor, StandIn)


class OpNode(Node):
    """An op of several inputs. Its rule is `rule(grad, wanted, *saved)`, with a result for each."""

    __slots__ = ("rule", "saved", "stamps")

    def __init__(
        self,
        op: str,
        parents: Sequence[Node | None],
        array: Array,
        rule: Callable[..., Any],
        saved: Sequence[Any],
    ) -> None:
        # Node's fields, without the call that every op would pay for.
        self.op, self.parents, self.serial = op, parents, next_serial()
        self.shape, self.dtype = array.shape, array.dtype
        self.hooks = self.keeper = None
        self.rule = rule
        if saving.pack is not None:
            saved = list(map(saving.pack, saved))
        self.saved: Sequence[Any] | None = saved
        self.stamps: list[tuple[Tensor | StandIn, Array, int]] = []
        for value in saved:
            if isinstance(value, _STAMPED):
                self.stamps.append((value, value._array, storage_of(value._array).version))
        if anomaly_mode.enabled:
            self.origin = Origin(self, array)

    def backward(self, grad: Any, wanted: Wanted, /) -> Sequence[Any]:
        grads: Sequence[Any] = self.rule(grad, wanted, *self.unpack())
        return grads

    def release(self) -> None:
        if self.stamps:
            self.saved, self.stamps = None, []

    def unpack(self) -> Sequence[Any]:
        """The saved values, checked to be as they were."""
        if self.saved is None:
            raise RuntimeError(
                f"{self.op}: backward ran a second time, but the first freed the saved tensors;"
                " pass retain_graph=True to the first"
            )
        has_stand_in = False
        for value, array, version in self.stamps:
            if value._array is not array or storage_of(array).version != version:
                raise self.modified(array)
            has_stand_in |= isinstance(value, StandIn)
        if not has_stand_in:
            return self.saved
        return [x.resolve(self) if isinstance(x, StandIn) else x for x in self.saved]

    def modified(self, array: Array) -> RuntimeError:
        return RuntimeError(
            f"{self.op}: a tensor of shape {list(array.shape)} that its gradient needs has"
            " been modified by an inplace operation since; clone it before changing it"
        )

    def restore(self, output: Output) -> Tensor:
        tensor = wrap(output._array)
        tensor._node = self
        return tensor


class UnaryNode(OpNode):
    """An op of one input. Its rule is `rule(grad, *saved)`, with one result."""

    __slots__ = ()

    def backward(self, grad: Any, _wanted: Wanted, /) -> Sequence[Any]:
        return (self.rule(grad, *self.unpack()),)


class Fork(OpNode):
    """An op of several results. Its rule gets their gradients as a dict, by position."""

    __slots__ = ()

    def restore(self, output: Output) -> Tensor:
        return self.branch(output._array, output.index)

    def branch(self, array: Array, index: int) -> Tensor:
        tensor = wrap(array)
        tensor._node = Branch(self, array, index)
        return tensor


class Branch(Node):
    """One result of a Fork."""

    __slots__ = ("index",)

    def __init__(self, fork: Fork, array: Array, index: int) -> None:
        super().__init__(fork.op, (fork,), array)
        self.index = index


def record(
    op: str, array: Array, rule: Callable[..., Tensor | None], input: Tensor, *saved: Any
) -> Tensor:
    """The result of an op of one differentiable input."""
    result = wrap(array)
    if grad_mode.enabled and (parent := node_of(input)) is not None:
        result._node = UnaryNode(op, (parent,), array, rule, saved)
    return result


def record_joint(
    op: str, array: Array, rule: Callable[..., Grads], inputs: Sequence[object], *saved: Any
) -> Tensor:
    """The result of an op of several inputs, of which some may be numbers or None."""
    result = wrap(array)
    if parents := recorded_parents(inputs):
        result._node = OpNode(op, parents, array, rule, saved)
    return result


def record_fork(
    op: str, arrays: Sequence[Array], rule: Callable[..., Grads], input: Tensor, *saved: Any
) -> list[Tensor]:
    """The results of an op that has several."""
    if not (arrays and (parents := recorded_parents((input,)))):
        return [wrap(array) for array in arrays]
    fork = Fork(op, parents, arrays[0], rule, saved)
    return [fork.branch(array, index) for index, array in enumerate(arrays)]


def recorded_parents(inputs: Sequence[object]) -> list[Node | None] | None:
    """The inputs' nodes, or None if an op on them is not to be recorded."""
    if not grad_mode.enabled:
        return None
    # Every op comes here, so it spares the calls of a comprehension and, mostly, of `node_of`.
    parents: list[Node | None] = []
    for input in inputs:
        if isinstance(input, Tensor):
            parents.append(input._node if input._view is None else node_of(input))
        else:
            parents.append(None)
    return parents if any(parents) else None


def needed_by(other: object, value: Any) -> Any:
    """`value` if `other` will get a gradient. What is not saved can be freed or changed."""
    if not isinstance(other, Tensor):
        return None
    return None if (other._node if other._view is None else node_of(other)) is None else value


def wrap_all(arrays: Sequence[Array | None]) -> list[Tensor | None]:
    return [None if array is None else wrap(array) for array in arrays]


def pass_through(grad: Tensor) -> Tensor:
    """The rule of an op that only copies, casts or broadcasts: the engine undoes those."""
    return grad
