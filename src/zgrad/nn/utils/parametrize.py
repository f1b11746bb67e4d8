"""Computing a module's parameter from another one, each time that it is read."""

import contextlib
import threading
from collections.abc import Iterator
from typing import Any, TypeVar

from zgrad.core.grad_mode import no_grad
from zgrad.core.tensor import Tensor, describe
from zgrad.nn.containers import ModuleDict, ModuleList
from zgrad.nn.module import Module
from zgrad.nn.parameter import Parameter

__all__ = [
    "ParametrizationList", "cached", "is_parametrized", "register_parametrization",
    "remove_parametrizations", "type_before_parametrizations",
]  # fmt: skip

M = TypeVar("M", bound=Module)
_thread = threading.local()  # inside `cached`, its `values` are those computed so far


class ParametrizationList(ModuleList):
    """The modules that compute one tensor, in order, from the trained `original`.

    If the first one's `right_inverse` gives several tensors, they are `original0`, `original1`
    and so on.
    """

    def __init__(self, modules: list[Module], original: Tensor) -> None:
        super().__init__(modules)
        parts = self._inverted(original.detach().clone())
        if isinstance(parts, Tensor):
            original.data = parts
        named = {"": original} if isinstance(parts, Tensor) else dict(enumerate(parts))
        self._names = [f"original{suffix}" for suffix in named]
        for name, part in zip(self._names, named.values(), strict=True):
            if not isinstance(original, Parameter):
                self.register_buffer(name, part)
            else:
                kept = original if part is original else Parameter(part, original.requires_grad)
                self.register_parameter(name, kept)

    def _originals(self) -> list[Tensor]:
        return [getattr(self, name) for name in self._names]

    def _inverted(self, value: Any) -> Any:
        for module in reversed(list(self)):
            with no_grad(), contextlib.suppress(NotImplementedError):
                value = getattr(module, "right_inverse", lambda x: x)(value)
        return value

    def right_inverse(self, value: Tensor) -> None:
        """Set the originals so that the result is `value`."""
        if not all(hasattr(module, "right_inverse") for module in self):
            raise RuntimeError("parametrize: to be assigned, each step needs a right_inverse")
        parts = self._inverted(value)
        parts = [parts] if isinstance(parts, Tensor) else parts
        for original, part in zip(self._originals(), parts, strict=True):
            original.data = part.detach().clone()

    def forward(self) -> Any:
        values = self._originals()
        for module in self:
            values = [module(*values)]
        return values[0]


def _lists(module: Module) -> dict[str, Any]:
    found = getattr(module, "parametrizations", None)
    return dict(found.items()) if isinstance(found, ModuleDict) else {}


def _computed(name: str) -> property:
    def read(module: Any) -> Any:
        steps, values = module.parametrizations[name], getattr(_thread, "values", {})
        if steps not in values:
            values[steps] = steps()
        return values[steps]

    return property(read, lambda module, value: module.parametrizations[name].right_inverse(value))


def _retype(module: Module, plain: type[Module]) -> None:
    """A new class each time, since copies of the module share the old one."""
    members = {name: _computed(name) for name in _lists(module)}
    module.__class__ = (
        type(f"Parametrized{plain.__name__}", (plain,), members) if members else plain
    )


def is_parametrized(module: Module, tensor_name: str | None = None) -> bool:
    """Whether that tensor of the module is computed or, with no name, whether any is."""
    return bool(_lists(module)) if tensor_name is None else tensor_name in _lists(module)


def type_before_parametrizations(module: Module) -> type[Module]:
    """The class that the module had before any of its tensors was parametrized."""
    return type(module).__bases__[0] if is_parametrized(module) else type(module)


def register_parametrization(
    module: M, tensor_name: str, parametrization: Module, *, unsafe: bool = False
) -> M:
    """Make a parameter or buffer the result of `parametrization`, after any earlier ones.

    Args:
        module: The tensor's owner, which is changed and returned.
        tensor_name: The tensor's name. It moves to `module.parametrizations[tensor_name].original`.
        parametrization: A module from tensor to tensor. If it has a method `right_inverse`, that
            gives the first original, and the tensor can be assigned.
        unsafe: Whether the result may have another shape or dtype.

    Example:
        >>> from zgrad.nn.utils import parametrize
        >>> layer = parametrize.register_parametrization(nn.Linear(4, 3), "bias", nn.ReLU())
        >>> bool((layer.bias >= 0).all())
        True
    """
    op, plain, lists = (
        "register_parametrization",
        type_before_parametrizations(module),
        _lists(module),
    )
    if tensor_name not in {*lists, *dict(module._own("parameter", "buffer", "unsaved buffer"))}:
        raise ValueError(f"{op}: {plain.__name__} has no parameter or buffer {tensor_name!r}")
    before = getattr(module, tensor_name)
    values = before.detach()
    parametrization.train(module.training)
    steps = lists.get(tensor_name) or ParametrizationList([parametrization], before)
    if not unsafe:
        after = parametrization(before) if tensor_name in lists else steps()
        if (after.shape, after.dtype) != (values.shape, values.dtype):
            before.data = values
            raise ValueError(f"{op}: {describe(values)} would become {describe(after)}")
    if tensor_name in lists:
        steps.append(parametrization)
        return module
    delattr(module, tensor_name)
    module.add_module("parametrizations", ModuleDict({**lists, tensor_name: steps}))
    _retype(module, plain)
    return module


def remove_parametrizations(module: M, tensor_name: str, leave_parametrized: bool = True) -> M:
    """Make a computed tensor a plain one again, with its computed values or else its original's."""
    op, plain, lists = (
        "remove_parametrizations",
        type_before_parametrizations(module),
        _lists(module),
    )
    if (steps := lists.pop(tensor_name, None)) is None:
        raise ValueError(f"{op}: {plain.__name__} has no parametrization on {tensor_name!r}")
    tensor, *others = steps._originals()
    if others and not leave_parametrized:
        raise ValueError(f"{op}: {tensor_name!r} has several originals, so none can take its place")
    if others and isinstance(tensor, Parameter):
        tensor = Parameter(steps().detach(), tensor.requires_grad)
    elif leave_parametrized:
        tensor.data = steps().detach()
    delattr(module, "parametrizations")
    if lists:
        module.add_module("parametrizations", ModuleDict(lists))
    _retype(module, plain)
    module._register(
        tensor_name, tensor, "parameter" if isinstance(tensor, Parameter) else "buffer"
    )
    return module


@contextlib.contextmanager
def cached() -> Iterator[None]:
    """Inside this block, each parametrized tensor is computed only once."""
    is_outermost = not hasattr(_thread, "values")
    vars(_thread).setdefault("values", {})
    try:
        yield
    finally:
        if is_outermost:
            del _thread.values
