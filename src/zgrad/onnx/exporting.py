"""`export`: from a module and example inputs to an ONNX file."""

import copy
import os
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from zgrad.backends.context import autocast_as
from zgrad.backends.nnpa import offload
from zgrad.backends.storage import storage_of
from zgrad.core.generator import private_default
from zgrad.core.grad_mode import no_grad
from zgrad.core.tensor import Tensor, describe
from zgrad.formats import onnx as onnx_file
from zgrad.formats.onnx import ELEMENT_TYPES, OPSETS, Graph, Port
from zgrad.nn.module import Module
from zgrad.onnx import forms  # noqa: F401
from zgrad.onnx.nodes import Node, digest_of, graph_of, operator_node
from zgrad.onnx.paths import only_graph
from zgrad.onnx.sizes import example_of, is_symbolic, vector
from zgrad.onnx.trace import Trace
from zgrad.onnx.values import traced, value_of

Axes = Mapping[int, str] | Sequence[int]
Result = tuple[Node, Tensor]
DEFAULT_OPSET = 20  # the first that has Gelu


def export(
    model: Module | Callable[..., Any],
    args: Any,
    f: str | os.PathLike[str],
    kwargs: Mapping[str, Any] | None = None,
    *,
    input_names: Sequence[str] | None = None,
    output_names: Sequence[str] | None = None,
    dynamic_axes: Mapping[str, Axes] | None = None,
    opset_version: int | None = None,
    metadata: Mapping[str, str] | None = None,
    export_params: bool = True,
    do_constant_folding: bool = True,  # noqa: ARG001
    dynamo: bool = False,  # noqa: ARG001
) -> None:
    """Write a model's forward pass, in eval mode, as an ONNX file.

    The file computes what the model does for any values of its inputs, and for any size of their
    dynamic axes. If it could not, a NotImplementedError names the op or the line in the way.

    Args:
        model: A module, or a function of tensors.
        args: An example input, or a tuple of them. Tensors become the file's inputs, also within
            lists, tuples and dicts. Anything else is fixed.
        f: The file to write. Weights of over 2 GB go beside it, in a file that ends in `.data`.
        kwargs: More example inputs, by keyword.
        input_names: Names for the first inputs. The others are `input_0` and so on, by position.
        output_names: Names for the first outputs. The others are `output_0` and so on.
        dynamic_axes: For an input's name, the axes whose size may vary: a list, or a dict that
            gives each a name. Axes of one name must have one size. An output's entry only names
            its axes.
        opset_version: From 13 to 22. The default is 20.
        metadata: Texts to keep in the file, by name.
        export_params: It must be True, since the file always holds the weights.
        do_constant_folding: Chooses how PyTorch exports, so it has no effect.
        dynamo: The same.

    Example:
        >>> import os, tempfile
        >>> path = os.path.join(tempfile.mkdtemp(), "layer.onnx")
        >>> axes = {"x": {0: "batch"}}
        >>> zgrad.onnx.export(
        ...     zgrad.nn.Linear(4, 2), zgrad.ones(1, 4), path, input_names=["x"], dynamic_axes=axes
        ... )
    """
    if not export_params:
        raise NotImplementedError("export: the file always holds the weights")
    opset = DEFAULT_OPSET if opset_version is None else opset_version
    if opset not in OPSETS:
        raise ValueError(f"export: opset_version must be from 13 to 22, got {opset_version!r}")
    onnx_file.model_class()  # a missing extra is better reported before the work
    arguments = args if isinstance(args, tuple) else (args,), dict(kwargs or {})
    names = input_names or (), output_names or ()
    with no_grad(), autocast_as(None), offload("off"):
        graph = _Export(model, arguments, dynamic_axes or {}).graph(*names, opset)
    onnx_file.write(graph, Path(f), metadata or {})


class _Export:
    def __init__(self, model: Any, arguments: Any, dynamic_axes: Mapping[str, Axes]) -> None:
        self._model, self._arguments, self._dynamic_axes = model, arguments, dynamic_axes
        owner = getattr(model, "__self__", model)
        self._root = owner if isinstance(owner, Module) else Module()
        named = [
            (f"{path}.{name}".lstrip("."), x)
            for path, module in self._root.named_modules()
            for name, x in vars(module).items()
            if isinstance(x, Tensor)
        ]
        named += [*self._root.named_parameters(), *self._root.named_buffers()]
        dense = ((name, x) for name, x in named if not (x.is_compressed or x.is_sparse))
        self._state = {storage_of(x._array): name for name, x in dense}
        self._examples = tensors_in(arguments)

    def graph(self, input_names: Sequence[str], output_names: Sequence[str], opset: int) -> Graph:
        names = _named("input", input_names, len(self._examples))
        for name, x in zip(names, self._examples, strict=True):
            if x.is_sparse or x.dtype._name not in ELEMENT_TYPES:
                raise NotImplementedError(
                    f"export: {name} is {describe(x)}, which has no ONNX form"
                )
        expected = self._example_results()
        result_names = _named("output", output_names, len(expected))
        if len({*names, *result_names}) < len(names) + len(result_names):
            raise ValueError(f"export: a name occurs twice in {names} and {result_names}")
        for name in self._dynamic_axes.keys() - {*names, *result_names}:
            raise ValueError(
                f"export: dynamic_axes has {name!r}, but the names are {names + result_names}"
            )
        inputs = [self._port(name, x) for name, x in zip(names, self._examples, strict=True)]
        lengths = dict[int | str, int]()
        for port, x in zip(inputs, self._examples, strict=True):
            for axis, length in zip(port.shape, x.shape, strict=True):
                if lengths.setdefault(axis, length) != length:
                    raise ValueError(f"export: the inputs' axes named {axis!r} differ in size")
        results = only_graph(
            lambda answers: Trace(opset, self._state, answers),
            lambda trace: self._traced_results(trace, inputs),
            lambda results: [node.key for node, _ in results],
        )
        _check_alike([x for _, x in results], expected)
        ports = (self._port(name, x) for name, (_, x) in zip(result_names, results, strict=True))
        return graph_of(inputs, list(zip(ports, (node for node, _ in results), strict=True)), opset)

    def _call(self, tensors: Sequence[Tensor]) -> list[Tensor]:
        args, kwargs = replaced(self._arguments, iter(tensors))
        with _left_as_found(self._root):
            result = self._model(*args, **kwargs)
        if not isinstance(result, Tensor | list | tuple | Mapping) and hasattr(result, "__dict__"):
            result = [item for name, item in vars(result).items() if not name.startswith("_")]
        return tensors_in(result)

    def _example_results(self) -> list[Tensor]:
        """An ordinary call, which reports bad inputs in the ops' own words."""
        versions = {storage: storage.version for storage in self._state}
        with private_default(0):
            results = self._call([x.detach().clone() for x in self._examples])
        for storage in (x for x, version in versions.items() if x.version != version):
            raise NotImplementedError(
                f"export: the model changes {self._state[storage]}, but a graph has no state"
            )
        if not results:
            raise ValueError("export: the model returns no tensor")
        return results

    def _traced_results(self, trace: Trace, inputs: Sequence[Port]) -> list[Result]:
        axes, tensors = dict[str, Any](), []
        for (name, dtype, sizes), example in zip(inputs, self._examples, strict=True):
            node = Node(digest_of("input", name), name=name)
            for dim, size in enumerate(sizes):
                if isinstance(size, str):
                    read = operator_node("Gather", operator_node("Shape", node), vector([dim]))
                    length = example.size(dim)
                    axes.setdefault(size, trace.size(read, size, length, min(length, 1)))
            tensors.append(traced(node, [axes.get(size, size) for size in sizes], dtype))  # type: ignore[arg-type]
        with trace.running():
            results = [trace.lifted(x) for x in self._call(tensors)]
            return [(value_of(x).read(), x) for x in results]

    def _port(self, name: str, x: Tensor) -> Port:
        given = self._dynamic_axes.get(name, {})
        axes = given if isinstance(given, Mapping) else {dim: f"{name}_{dim}" for dim in given}
        shape: list[int | str] = [repr(size) if is_symbolic(size) else size for size in x.shape]
        for dim, axis in axes.items():
            if not -x.ndim <= dim < x.ndim:
                raise ValueError(
                    f"export: dynamic_axes has axis {dim} of {name}, which has {x.ndim}"
                )
            shape[dim] = str(axis)
        return Port(name, x.dtype, shape)


def _named(kind: str, given: Sequence[str], count: int) -> list[str]:
    if isinstance(given, str) or len(given) > count:
        raise ValueError(f"export: {kind}_names must be a list of at most {count}, got {given!r}")
    return [*given, *(f"{kind}_{number}" for number in range(len(given), count))]


def tensors_in(nest: Any) -> list[Tensor]:
    if isinstance(nest, Tensor):
        return [nest]
    if isinstance(nest, list | tuple | Mapping):
        items = nest.values() if isinstance(nest, Mapping) else nest
        return [x for item in items for x in tensors_in(item)]
    return []


def replaced(nest: Any, tensors: Iterator[Tensor]) -> Any:
    if isinstance(nest, Mapping):
        return {key: replaced(item, tensors) for key, item in nest.items()}
    if isinstance(nest, list | tuple):
        return getattr(type(nest), "_make", type(nest))(replaced(item, tensors) for item in nest)
    return next(tensors) if isinstance(nest, Tensor) else nest


@contextmanager
def _left_as_found(root: Module) -> Iterator[None]:
    """In eval mode meanwhile. No traced tensor stays in an attribute, nor in a list there."""
    tables = [vars(module) for module in root.modules()]
    holders = tables + [x for table in tables for x in table.values() if isinstance(x, list | dict)]
    saved = list(map(copy.copy, holders))
    try:
        root.eval()
        yield
    finally:
        for holder, content in zip(holders, saved, strict=True):
            holder.clear()
            (holder.extend if isinstance(holder, list) else holder.update)(content)


def _check_alike(results: Sequence[Tensor], expected: Sequence[Tensor]) -> None:
    def fits(x: Tensor, real: Tensor) -> bool:
        sizes = zip(map(example_of, x.shape), real.shape, strict=False)
        return (x.dtype, x.ndim) == (real.dtype, real.ndim) and all(
            a in (b, None) for a, b in sizes
        )

    if len(results) != len(expected) or not all(map(fits, results, expected)):
        raise NotImplementedError(
            f"export: the graph would give {list(map(describe, results))}, but the model gives"
            f" {list(map(describe, expected))}; `squeeze()` does this to a dynamic axis of size 1"
        )
