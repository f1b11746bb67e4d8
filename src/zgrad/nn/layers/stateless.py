"""The base of the layers that learn nothing."""

from collections.abc import Callable
from typing import Any

from zgrad.nn.module import Module

_BUFFERS = ("weight", "pos_weight", "_random_samples")


class Stateless(Module):
    """Keeps its settings as attributes, and passes them to `_function` by name."""

    _function: Callable[..., Any]

    def __init__(self, **settings: Any) -> None:
        super().__init__()
        self._shown = tuple(settings)
        for name, value in settings.items():
            (self.register_buffer if name in _BUFFERS else self.__setattr__)(name, value)

    def forward(self, *inputs: Any, **named: Any) -> Any:
        settings = {name: getattr(self, name) for name in self._shown}
        return self._function(*inputs, **named, **settings)
