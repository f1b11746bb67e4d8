"""Jinja's sandbox, which keeps a template from Python, with a stop for one that runs away."""

import time
from collections.abc import Callable
from typing import Any

from jinja2 import nodes, pass_context
from jinja2.exceptions import SecurityError
from jinja2.sandbox import ImmutableSandboxedEnvironment

MOST_SECONDS = 5.0  # of the processor's time, for one rendering
MOST_LENGTH = 1 << 27  # of a text or a list; a number may have as many bits as its square root


class Sandbox(ImmutableSandboxedEnvironment):
    """It renders one template at a time."""

    intercepted_binops = frozenset(("*", "**"))
    _has_run_away = False  # once it has, it gets no more time

    def renderer(self, source: str) -> Callable[..., str]:
        """A function from the template's variables to its text."""
        self.filters["_turns"] = pass_context(lambda _, items: map(self._checked, items))
        tree = self.parse(source)
        for loop in list(tree.find_all(nodes.For)):
            loop.iter = nodes.Filter(loop.iter, "_turns", [], [], None, None, lineno=loop.lineno)
        tree.set_environment(self)
        template = self.from_string(tree)

        def render(**variables: Any) -> str:
            self._deadline, length, parts = time.thread_time() + MOST_SECONDS, 0, []
            for part in template.generate(variables):
                _check_length(length := length + len(part))
                parts.append(part)
            return "".join(parts)

        return render

    def getattr(self, obj: Any, attribute: str) -> Any:
        """Only in an attribute can a loop keep a text that it doubles."""
        if isinstance(value := super().getattr(obj, attribute), str | list | tuple):
            _check_length(len(value))
        return value

    def call(self, context: Any, function: Any, /, *args: Any, **options: Any) -> Any:
        return super().call(context, function, *map(self._checked, args), **options)

    def call_binop(self, context: Any, operator: str, left: Any, right: Any) -> Any:
        if isinstance(left, int) and isinstance(right, int):
            _check_length((left.bit_length() * (right if operator == "**" else 2)) ** 2)
        for items, times in ((left, right), (right, left)):
            if isinstance(items, str | list | tuple) and isinstance(times, int):
                _check_length(len(items) * times)
        return super().call_binop(context, operator, left, right)

    def _checked(self, value: Any) -> Any:
        if self._has_run_away or time.thread_time() > self._deadline:
            self._has_run_away = True
            raise SecurityError(f"it runs past the limit of {MOST_SECONDS:g} seconds")
        _check_length(len(value) if isinstance(value, str | list | tuple) else 0)
        return value


def _check_length(length: int) -> None:
    if length > MOST_LENGTH:
        raise SecurityError("it makes a text, a list or a number past the limit on their size")
