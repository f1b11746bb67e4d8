"""The nodes of an ONNX graph. Each is known by a digest of what it computes, so none repeats."""

import hashlib
import itertools
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from zgrad.backends.storage import Array
from zgrad.formats.onnx import Graph, Operator, Port


class Unexportable(BaseException):
    """Its text follows the name of the op. No `except Exception` of a model's may catch it."""


@dataclass(frozen=True, eq=False, repr=False)
class Node:
    """One result of an operator, an initializer, or one of the graph's inputs."""

    digest: str
    op_type: str = ""
    inputs: tuple["Node | None", ...] = ()
    attributes: Mapping[str, Any] = field(default_factory=dict)
    results: int = 1  # how many the operator has
    position: int = 0  # among them
    array: Array | None = None  # an initializer's
    name: str = ""  # an input's or a parameter's

    @property
    def key(self) -> tuple[str, int]:
        return self.digest, self.position


def digest_of(*parts: object, content: bytes = b"") -> str:
    return hashlib.sha256(repr(parts).encode() + content).hexdigest()


def operator_node(op_type: str, *inputs: Node | None, results: int = 1, **attributes: Any) -> Node:
    keys = [x and x.key for x in inputs]
    digest = digest_of(op_type, keys, results, attributes)
    return Node(digest, op_type, inputs, attributes, results)


def constant_node(array: Array) -> Node:
    """It holds a copy, since the model may yet write to the array."""
    return Node(digest_of(array.dtype, array.shape, content=array.tobytes()), array=array.copy())


def integers_node(numbers: Sequence[int]) -> Node:
    return constant_node(np.array(numbers, np.int64))


def _in_order(outputs: Sequence[Node]) -> Iterator[Node]:
    """Each operator once, after its inputs. A loop, since a graph is deeper than Python's stack."""
    seen, stack = set[str](), [(node, False) for node in reversed(outputs)]
    while stack:
        node, is_ready = stack.pop()
        if is_ready:
            yield node
        elif node.digest not in seen:
            seen.add(node.digest)
            stack += [(node, True), *((x, False) for x in reversed(node.inputs) if x)]


def graph_of(inputs: Sequence[Port], outputs: Sequence[tuple[Port, Node]], opset: int) -> Graph:
    """What the outputs depend on, with a name for each tensor."""
    taken = {port.name for port in inputs} | {port.name for port, _ in outputs}
    wanted = {node.key: port.name for port, node in reversed(outputs) if node.op_type}
    names, numbers = dict[tuple[str, int], str](), itertools.count()
    operators, initializers = list[Operator](), dict[str, Array]()

    def fresh(stem: str, as_it_is: bool = False) -> str:
        name = stem if as_it_is else f"{stem}_{next(numbers)}"
        if name in taken:
            return fresh(stem)
        taken.add(name)
        return name

    for node in _in_order([node for _, node in outputs]):
        if node.array is not None:
            names[node.key] = fresh(node.name or "constant", bool(node.name))
            initializers[names[node.key]] = node.array
        elif node.op_type:
            keys = [(node.digest, position) for position in range(node.results)]
            names |= {key: wanted.get(key) or fresh(node.op_type) for key in keys}
            operands = [names[x.key] if x else "" for x in node.inputs]
            results = [names[key] for key in keys]
            operators.append(Operator(node.op_type, operands, results, node.attributes))
        else:
            names[node.key] = node.name
    for port, node in outputs:
        if names[node.key] != port.name:
            operators.append(Operator("Identity", [names[node.key]], [port.name], {}))
    return Graph(operators, initializers, inputs, [port for port, _ in outputs], opset)
