"""The base of all layers and models."""

from __future__ import annotations

import textwrap
from collections import OrderedDict
from collections.abc import Callable, Iterator, Mapping
from typing import Any, Literal, TypeVar, cast

from zgrad.backends import dtypes
from zgrad.backends.dtypes import DType
from zgrad.core.hooks import RemovableHandle
from zgrad.core.shared_memory import share
from zgrad.core.tensor import Tensor, clear_gradients
from zgrad.nn.hooks import CallHooks
from zgrad.nn.loading import EXTRA_STATE, IncompatibleKeys, load_own, load_state
from zgrad.nn.members import Members
from zgrad.nn.parameter import Buffer, Parameter
from zgrad.ops.casts import requested_dtype
from zgrad.ops.checks import Device

M = TypeVar("M", bound="Module")
Role = Literal["parameter", "buffer", "unsaved buffer", "computed", "module"]


def _no_forward(self: Module, *_args: Any, **_kwargs: Any) -> Any:
    raise NotImplementedError(f"{type(self).__name__} does not define forward")


class Module:
    """The base class of layers and models, which holds parameters, buffers and other modules.

    A subclass calls `super().__init__()`, assigns its parameters and modules as attributes, and
    defines `forward`. Call the module itself, and not `forward`, so that its hooks run.

    Attributes:
        training: Whether it is in training mode, which `train` and `eval` switch.

    Example:
        >>> class Residual(nn.Module):
        ...     def __init__(self, width):
        ...         super().__init__()
        ...         self.linear = nn.Linear(width, width)
        ...
        ...     def forward(self, x):
        ...         return x + self.linear(x).relu()
        >>> model = Residual(4)
        >>> model(zgrad.ones(2, 4)).shape
        zgrad.Size([2, 4])
        >>> list(model.state_dict())
        ['linear.weight', 'linear.bias']
    """

    forward: Callable[..., Any] = _no_forward
    training: bool
    # Members are ordinary attributes, so reading one costs nothing. This says which they are.
    _roles: dict[str, Role]
    _hooks: CallHooks | None
    _shown: tuple[str, ...] = ()  # the attributes that `extra_repr` lists
    _version = 1  # of its state, which a subclass's own loader may ask

    def __init__(self) -> None:
        vars(self).update(training=True, _roles={}, _hooks=None)

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        if self._hooks is None:
            return self.forward(*args, **kwargs)
        return self._hooks.call(self, args, kwargs)

    # Members

    def __setattr__(self, name: str, value: Any) -> None:
        role = vars(self).get("_roles", {}).get(name)
        if isinstance(value, Parameter):
            role = "parameter"
        elif isinstance(value, Module) and role != "parameter":
            role = "module"
        elif isinstance(value, Buffer):
            role = "buffer" if value.persistent else "unsaved buffer"
        if role is None:
            object.__setattr__(self, name, value)
        else:
            self._register(name, value, role, replace=not hasattr(type(self), name))

    def __delattr__(self, name: str) -> None:
        object.__delattr__(self, name)
        self._roles.pop(name, None)

    def __getstate__(self) -> dict[str, Any]:
        # The next call computes these anew, and their history cannot be copied.
        computed = {name: tensor.detach() for name, tensor in self._own("computed")}
        return vars(self) | computed | {"_roles": dict(self._roles)}

    def _register(self, name: str, value: Any, role: Role, replace: bool = False) -> None:
        owner = type(self).__name__
        if "_roles" not in vars(self):
            raise AttributeError(f"{owner}: call super().__init__() before assigning {name!r}")
        kind = {"parameter": Parameter, "module": Module}.get(role, Tensor)
        if value is not None and not isinstance(value, kind):
            raise TypeError(
                f"{owner}: {role} {name!r} must be a {kind.__name__} or None,"
                f" got {type(value).__name__}"
            )
        if not isinstance(name, str) or not name or "." in name:
            raise KeyError(f"{owner}: a member's name must be a string without dots, got {name!r}")
        # A class may declare a member's default, as in `bias = None`.
        taken = getattr(self, name, None) is not None and name not in self._roles
        if taken and not replace:
            raise KeyError(f"{owner}: attribute {name!r} already exists")
        self._roles[name], vars(self)[name] = role, value

    def register_parameter(self, name: str, param: Parameter | None) -> None:
        """Add a parameter, or reserve its name with None."""
        self._register(name, param, "parameter")

    def register_buffer(self, name: str, tensor: Tensor | None, persistent: bool = True) -> None:
        """Add a tensor that belongs to the module but is not trained, such as a running mean.

        Args:
            name: The attribute that will hold it.
            tensor: A tensor of any shape, or None.
            persistent: Whether it is part of the state dict.

        Example:
            >>> module = nn.Module()
            >>> module.register_buffer("total", zgrad.zeros(2))
            >>> module.total, list(module.state_dict()), list(module.parameters())
            (tensor([0., 0.]), ['total'], [])
        """
        self._register(name, tensor, "buffer" if persistent else "unsaved buffer")

    def add_module(self, name: str, module: Module | None) -> None:
        """Add a child."""
        self._register(name, module, "module")

    register_module = add_module

    def _own(self, *roles: Role) -> Iterator[tuple[str, Any]]:
        for name, role in list(self._roles.items()):
            if role in roles and (member := vars(self)[name]) is not None:
                yield name, member

    @property
    def _parameters(self) -> Members:
        return Members(self, "parameter")

    @property
    def _buffers(self) -> Members:
        return Members(self, "buffer", "unsaved buffer")

    @property
    def _modules(self) -> Members:
        return Members(self, "module")

    @_modules.setter
    def _modules(self, children: Mapping[str, Module | None]) -> None:
        members, children = self._modules, dict(children)
        members.clear()
        members.update(children)

    # Walking the tree

    def named_children(self) -> Iterator[tuple[str, Module]]:
        """The modules directly below it, with their names."""
        return _distinct(self._own("module"))

    def children(self) -> Iterator[Module]:
        """The modules directly below it, each once."""
        return (child for _, child in self.named_children())

    def named_modules(
        self, *, prefix: str = "", remove_duplicate: bool = True
    ) -> Iterator[tuple[str, Module]]:
        """Iterate over pairs of a dotted path and a module, for this one and all below it.

        Args:
            prefix: The path of this module, with which the others begin.
            remove_duplicate: Whether a module that is used twice comes only once.

        Example:
            >>> model = nn.Sequential(nn.Linear(4, 3), nn.Tanh())
            >>> [(path, type(module).__name__) for path, module in model.named_modules()]
            [('', 'Sequential'), ('0', 'Linear'), ('1', 'Tanh')]
        """
        seen: set[int] = set()
        stack = [(prefix, self)]
        while stack:
            path, module = stack.pop()
            if not (remove_duplicate and id(module) in seen):
                seen.add(id(module))
                yield path, module
                stack += reversed([(_join(path, n), child) for n, child in module._own("module")])

    def modules(self) -> Iterator[Module]:
        """This module and all below it, each once."""
        return (module for _, module in self.named_modules())

    def _named(
        self, roles: tuple[Role, ...], prefix: str, recurse: bool, remove_duplicate: bool
    ) -> Iterator[tuple[str, Any]]:
        modules = self.named_modules(prefix=prefix, remove_duplicate=remove_duplicate)
        members = (
            (_join(path, name), member)
            for path, module in (modules if recurse else [(prefix, self)])
            for name, member in module._own(*roles)
        )
        return _distinct(members) if remove_duplicate else members

    def named_parameters(
        self, prefix: str = "", recurse: bool = True, remove_duplicate: bool = True
    ) -> Iterator[tuple[str, Parameter]]:
        """Iterate over pairs of a dotted name and a parameter.

        Args:
            prefix: A path to put before each name, with a dot between them.
            recurse: Whether to include those of the modules below this one.
            remove_duplicate: Whether a tied parameter comes only once, by its first name.

        Example:
            >>> model = nn.Sequential(nn.Linear(4, 3))
            >>> {name: tuple(p.shape) for name, p in model.named_parameters()}
            {'0.weight': (3, 4), '0.bias': (3,)}
        """
        return self._named(("parameter",), prefix, recurse, remove_duplicate)

    def parameters(self, recurse: bool = True) -> Iterator[Parameter]:
        """Iterate over the parameters, as an optimizer takes them. A tied one comes once.

        Args:
            recurse: Whether to include those of the modules below this one.

        Example:
            >>> sum(parameter.numel() for parameter in nn.Linear(4, 3).parameters())
            15
        """
        return (parameter for _, parameter in self.named_parameters(recurse=recurse))

    def named_buffers(
        self, prefix: str = "", recurse: bool = True, remove_duplicate: bool = True
    ) -> Iterator[tuple[str, Tensor]]:
        """Each buffer with its dotted path."""
        return self._named(("buffer", "unsaved buffer"), prefix, recurse, remove_duplicate)

    def buffers(self, recurse: bool = True) -> Iterator[Tensor]:
        """Each buffer once; without `recurse`, only its own."""
        return (buffer for _, buffer in self.named_buffers(recurse=recurse))

    def get_submodule(self, target: str) -> Module:
        """The module at a dotted path."""
        module = self
        for name in target.split(".") if target else ():
            child: Module | None = dict(module._own("module")).get(name)
            if child is None:
                raise AttributeError(f"get_submodule: no module {name!r} on the path {target!r}")
            module = child
        return module

    def set_submodule(self, target: str, module: Module) -> None:
        """Put `module` at a dotted path, in place of any module that is there."""
        parent, _, name = target.rpartition(".")
        self.get_submodule(parent).add_module(name, module)

    def get_parameter(self, target: str) -> Parameter:
        """The parameter with a dotted name."""
        return cast(Parameter, self._member(target, "parameter"))

    def get_buffer(self, target: str) -> Tensor:
        """The buffer with a dotted name."""
        return self._member(target, "buffer", "unsaved buffer")

    def _member(self, target: str, *roles: Role) -> Tensor:
        found: Tensor | None = dict(self._named(roles, "", True, False)).get(target)
        if found is None:
            raise AttributeError(f"get_{roles[0]}: there is no {roles[0]} {target!r}")
        return found

    def apply(self: M, fn: Callable[[Module], object]) -> M:
        """Call a function on every module below this one, and last on this one.

        Args:
            fn: A function that takes a module. It often initialises the weights.

        Returns:
            This module.

        Example:
            >>> def clear_bias(module):
            ...     if isinstance(module, nn.Linear):
            ...         nn.init.zeros_(module.bias)
            >>> nn.Sequential(nn.Linear(4, 2), nn.Tanh()).apply(clear_bias)[0].bias.tolist()
            [0.0, 0.0]
        """
        for child in self.children():
            child.apply(fn)
        fn(self)
        return self

    # Modes and dtypes

    def train(self: M, mode: bool = True) -> M:
        """Put this module and all below it in training mode, or take them out of it.

        The mode matters to layers such as dropout and batch norm. A new module is in training mode.

        Args:
            mode: True for training, or False for evaluation.

        Returns:
            This module.

        Example:
            >>> model = nn.Sequential(nn.Dropout()).eval()
            >>> model.train()[0].training
            True
        """
        if not isinstance(mode, bool):
            raise ValueError(f"train: mode must be True or False, got {mode!r}")
        self.training = mode
        for child in self.children():
            child.train(mode)
        return self

    def eval(self: M) -> M:
        """Put this module and all below it in evaluation mode, as `train(False)` does.

        Dropout then drops nothing, and batch norm uses its running statistics. Ops are still
        recorded, unless you also use `zgrad.no_grad`.

        Returns:
            This module.

        Example:
            >>> nn.Dropout().eval()(zgrad.ones(3))
            tensor([1., 1., 1.])
        """
        return self.train(False)

    def requires_grad_(self: M, requires_grad: bool = True) -> M:
        """Freeze or unfreeze all the parameters.

        Args:
            requires_grad: Whether they are to get gradients.

        Returns:
            This module.

        Example:
            >>> nn.Linear(4, 3).requires_grad_(False).weight.requires_grad
            False
        """
        for parameter in self.parameters():
            parameter.requires_grad_(requires_grad)
        return self

    def zero_grad(self, set_to_none: bool = True) -> None:
        """Clear the gradients of all the parameters.

        Args:
            set_to_none: Whether to drop the gradients, or else fill them with zeros.

        Example:
            >>> layer = nn.Linear(2, 1)
            >>> layer(zgrad.ones(2)).backward()
            >>> layer.zero_grad()
            >>> layer.weight.grad is None
            True
        """
        clear_gradients(self.parameters(), set_to_none)

    def to(
        self: M,
        *targets: Any,
        dtype: DType | None = None,
        device: Device = None,
        non_blocking: bool = False,  # noqa: ARG002
    ) -> M:
        """Cast the floating-point parameters, gradients and buffers in place.

        A complex dtype casts the complex ones too.

        Args:
            *targets: A dtype, a device, both, or a tensor whose dtype to take.
            dtype: A floating-point or complex dtype, given by name.
            device: Only "cpu" or None is accepted.
            non_blocking: Allows a copy to finish late. On a CPU none does.

        Returns:
            This module.

        Example:
            >>> nn.Linear(4, 3).to(zgrad.float64).weight.dtype
            zgrad.float64
        """
        dtype = requested_dtype("to", targets, dtype, device)
        if dtype is not None and not dtype._has_gradients:
            raise TypeError(
                f"to: a module takes only floating-point and complex dtypes, got {dtype}"
            )
        for tensor in (*self.parameters(), *self.buffers()):
            if dtype is None or tensor.dtype is dtype:
                continue
            if tensor.is_floating_point() or (tensor.is_complex() and dtype.is_complex):
                tensor.data = tensor.detach().to(dtype)
                tensor.grad = None if tensor.grad is None else tensor.grad.to(dtype)
        return self

    def cpu(self: M) -> M:
        """This module itself, since it is on the CPU already."""
        return self

    def share_memory(self: M) -> M:
        """Call `share_memory_` on every parameter and buffer, so that processes can train them."""
        share([*self.parameters(), *self.buffers()])
        return self

    def half(self: M) -> M:
        """`to(zgrad.float16)`"""
        return self.to(dtypes.float16)

    def bfloat16(self: M) -> M:
        """`to(zgrad.bfloat16)`"""
        return self.to(dtypes.bfloat16)

    def float(self: M) -> M:
        """`to(zgrad.float32)`"""
        return self.to(dtypes.float32)

    def double(self: M) -> M:
        """`to(zgrad.float64)`"""
        return self.to(dtypes.float64)

    # State

    def _saved_members(self) -> list[tuple[str, Tensor]]:
        return [*self._own("parameter"), *self._own("buffer")]

    def _save_to_state_dict(self, destination: Any, prefix: str, keep_vars: bool) -> None:
        for name, tensor in self._saved_members():
            destination[prefix + name] = tensor if keep_vars else tensor.detach()
        if hasattr(self, "get_extra_state"):
            destination[prefix + EXTRA_STATE] = self.get_extra_state()

    _load_from_state_dict = load_own

    def state_dict(
        self, *, destination: Any = None, prefix: str = "", keep_vars: bool = False
    ) -> OrderedDict[str, Tensor]:
        """Collect the parameters and the persistent buffers by their dotted names.

        The tensors share the module's memory, so clone them to keep a snapshot. A module that has
        other state defines `get_extra_state()` and `set_extra_state(state)`.

        Args:
            destination: A dict to add them to, in place of a new one.
            prefix: Text to put before each name.
            keep_vars: Whether to give the parameters themselves, and not detached tensors.

        Returns:
            An ordered dict, which `zgrad.save` can write and `load_state_dict` can take.

        Example:
            >>> list(nn.Linear(4, 3).state_dict())
            ['weight', 'bias']
        """
        state = OrderedDict[str, Tensor]() if destination is None else destination
        self._save_to_state_dict(state, prefix, keep_vars)
        for name, child in self._own("module"):
            child.state_dict(destination=state, prefix=f"{prefix}{name}.", keep_vars=keep_vars)
        return state

    def _before_loading(self, _state: Mapping[str, Any], _prefix: str, /) -> None:
        """A lazy module takes its sizes from the state."""

    def load_state_dict(
        self, state_dict: Mapping[str, Any], strict: bool = True, assign: bool = False
    ) -> IncompatibleKeys:
        """Copy saved values into the parameters and buffers. An error changes nothing.

        Args:
            state_dict: Tensors by name, each in the shape of the one that it replaces.
            strict: Whether a missing or an unexpected name is an error.
            assign: Whether to use the given tensors themselves, without a copy. Tied parameters
                stay tied.

        Returns:
            A named tuple of the `missing_keys` and the `unexpected_keys`.

        Example:
            >>> layer = nn.Linear(2, 1)
            >>> layer.load_state_dict({"weight": zgrad.ones(1, 2)}, strict=False).missing_keys
            ['bias']
            >>> layer.weight.tolist()
            [[1.0, 1.0]]
        """
        return load_state(self, state_dict, strict, assign)

    # Hooks

    def _call_hooks(self) -> CallHooks:
        hooks = self._hooks = self._hooks or CallHooks()
        return hooks

    def register_forward_pre_hook(
        self, hook: Callable[..., Any], *, prepend: bool = False, with_kwargs: bool = False
    ) -> RemovableHandle:
        """Call `hook(module, args)` before forward. It may return new arguments."""
        return RemovableHandle(self._call_hooks().before, (hook, with_kwargs), prepend)

    def register_forward_hook(
        self, hook: Callable[..., Any], *, prepend: bool = False, with_kwargs: bool = False
    ) -> RemovableHandle:
        """Have a function called after each call of this module.

        Args:
            hook: It is called as `hook(module, args, output)`. Anything but None that it returns
                replaces the output.
            prepend: Whether it runs before the hooks that are already there.
            with_kwargs: Whether it is called as `hook(module, args, kwargs, output)` instead.

        Returns:
            A handle, whose `remove()` takes the hook away.

        Example:
            >>> layer = nn.Linear(4, 3)
            >>> handle = layer.register_forward_hook(lambda module, args, out: print(out.shape))
            >>> y = layer(zgrad.ones(2, 4))
            zgrad.Size([2, 3])
            >>> handle.remove()
        """
        return RemovableHandle(self._call_hooks().after, (hook, with_kwargs), prepend)

    def register_full_backward_pre_hook(
        self, hook: Callable[..., Any], prepend: bool = False
    ) -> RemovableHandle:
        """Call `hook(module, grad_output)` before backward. It may return a new `grad_output`."""
        return RemovableHandle(self._call_hooks().before_backward, hook, prepend)

    def register_full_backward_hook(
        self, hook: Callable[..., Any], prepend: bool = False
    ) -> RemovableHandle:
        """Call `hook(module, grad_input, grad_output)`. It may return a new `grad_input`."""
        return RemovableHandle(self._call_hooks().after_backward, hook, prepend)

    # Printing

    def extra_repr(self) -> str:
        """The settings to show in `repr`."""
        return self._settings(*self._shown)

    def _changed(self, **usual: object) -> list[str]:
        """The names of the settings that differ from their usual values."""
        return [name for name, value in usual.items() if getattr(self, name, value) != value]

    def _settings(self, *names: str) -> str:
        return ", ".join(f"{name}={getattr(self, name)!r}" for name in names)

    def __repr__(self) -> str:
        extra = self.extra_repr()
        children = [f"({name}): {child!r}" for name, child in self._own("module")]
        if not children:
            return f"{type(self).__name__}({extra})"
        lines = textwrap.indent("\n".join(filter(None, [extra, *children])), "  ")
        return f"{type(self).__name__}(\n{lines}\n)"


def _join(path: str, name: str) -> str:
    return f"{path}.{name}" if path else name


def _distinct(members: Iterator[tuple[str, Any]]) -> Iterator[tuple[str, Any]]:
    seen: set[int] = set()
    for name, member in members:
        if id(member) not in seen:
            seen.add(id(member))
            yield name, member
