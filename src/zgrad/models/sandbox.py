"""Jinja's sandbox, which keeps a template from Python, with limits on its time and its memory."""

from collections.abc import Callable, Iterable, Iterator
from typing import Any

from jinja2 import nodes, pass_context
from jinja2.exceptions import SecurityError
from jinja2.runtime import Context
from jinja2.sandbox import ImmutableSandboxedEnvironment
from jinja2.visitor import NodeTransformer

MOST_STEPS = 1 << 20  # turns of loops, calls and filters, in one rendering
MOST_LENGTH = 1 << 26  # of any text or list
_ITEMS_A_STEP = 1024  # so that making long texts counts too
_MOST_BITS = 1 << 12  # of a number
_SEQUENCES = (str, bytes, list, tuple)


class Sandbox(ImmutableSandboxedEnvironment):
    """It renders one template at a time."""

    intercepted_binops = frozenset(("*", "**"))

    def __init__(self, **options: Any) -> None:
        # The optimizer would work out constant expressions as it compiles, outside the limits.
        super().__init__(**options, optimized=False)
        self._steps = 0
        del self.globals["lipsum"]  # whose loops are Python's
        self.filters["_turns"] = pass_context(lambda _, items: self._turns(items))
        self.filters["_step"] = pass_context(lambda _, result: self._step(result))
        self.filters["_argument"] = pass_context(lambda _, value: _checked_argument(value))

    def renderer(self, source: str) -> Callable[..., str]:
        """A function from the template's variables to its text."""
        tree = _Metering().visit(self.parse(source))
        template = self.from_string(tree.set_lineno(1).set_environment(self))

        def render(**variables: Any) -> str:
            self._steps, length, parts = 0, 0, []
            for part in template.generate(variables):
                _check_length(length := length + len(part))
                parts.append(part)
            return "".join(parts)

        return render

    def call_binop(self, context: Context, operator: str, left: Any, right: Any) -> Any:
        """A product or a power is refused before it is worked out."""
        if isinstance(left, int) and isinstance(right, int):
            bits = left.bit_length()
            if (bits * right if operator == "**" else bits + right.bit_length()) > _MOST_BITS:
                raise SecurityError(f"it makes a number past the limit of {_MOST_BITS:,} bits")
        for items, times in ((left, right), (right, left)):
            if isinstance(items, _SEQUENCES) and isinstance(times, int):
                _check_length(len(items) * times)
        return self._step(super().call_binop(context, operator, left, right))

    def _turns(self, items: Iterable[Any]) -> Iterator[Any]:
        return map(self._step, items)

    def _step(self, result: Any) -> Any:
        length = len(result) if isinstance(result, _SEQUENCES) else 0
        _check_length(length)
        self._steps += 1 + length // _ITEMS_A_STEP
        if self._steps > MOST_STEPS:
            raise SecurityError(f"it runs past the limit of {MOST_STEPS:,} steps")
        return result


class _Metering(NodeTransformer):
    """Passes whatever can repeat or grow through one of the sandbox's filters."""

    def visit(self, node: nodes.Node, *args: Any, **kwargs: Any) -> Any:
        self.generic_visit(node, *args, **kwargs)
        if isinstance(node, nodes.CallBlock):  # whose call must stay one
            node.call = node.call.node  # type: ignore[assignment]
        if isinstance(node, nodes.AssignBlock) and node.filter is None:
            node.filter = _filtered(None, "_step")
        if isinstance(node, nodes.For):
            node.iter = _filtered(node.iter, "_turns")
        if isinstance(node, nodes.Call | nodes.Filter):
            node.args = [_filtered(argument, "_argument") for argument in node.args]
            for keyword in node.kwargs:
                keyword.value = _filtered(keyword.value, "_argument")
        grows = isinstance(node, nodes.Call | nodes.Filter | nodes.Concat | nodes.Add | nodes.Mod)
        return _filtered(node, "_step") if grows else node


def _filtered(node: nodes.Node | None, name: str) -> nodes.Filter:
    """A filter of no node applies to its block."""
    return nodes.Filter(node, name, [], [], None, None)


def _checked_argument(value: Any) -> Any:
    """A number may be a width to pad to."""
    if isinstance(value, int):
        _check_length(value)
    return value


def _check_length(length: int) -> None:
    if length > MOST_LENGTH:
        raise SecurityError(f"it makes a text or a list past the limit of {MOST_LENGTH:,} items")
