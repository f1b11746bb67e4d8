"""Lists and dicts of modules or parameters."""

import operator
from collections.abc import ItemsView, Iterable, Iterator, KeysView, Mapping, ValuesView
from typing import Any, TypeVar

from zgrad.core.tensor import Tensor
from zgrad.nn.module import Module, Role
from zgrad.nn.parameter import Parameter

L = TypeVar("L", bound="_List")


class _Container(Module):
    _role: Role = "module"

    def _members(self) -> dict[str, Any]:
        return {name: vars(self)[name] for name, role in self._roles.items() if role == self._role}

    def _put(self, name: str, member: Any) -> None:
        if self._role == "parameter" and type(member) is Tensor:
            member = Parameter(member)
        self._register(name, member, self._role)

    def __len__(self) -> int:
        return len(self._members())


class _List(_Container):
    def __iter__(self) -> Iterator[Any]:
        return iter(self._members().values())

    def _name_at(self, index: int) -> str:
        names = list(self._members())
        if not -len(names) <= operator.index(index) < len(names):
            raise IndexError(
                f"{type(self).__name__}: index {index} is out of range for {len(names)}"
            )
        return names[index]

    def _sliced(self, members: list[tuple[str, Any]]) -> Any:
        raise NotImplementedError

    def __getitem__(self, index: int | slice) -> Any:
        if isinstance(index, slice):
            return self._sliced(list(self._members().items())[index])
        return vars(self)[self._name_at(index)]

    def __setitem__(self, index: int, member: Any) -> None:
        self._put(self._name_at(index), member)

    def __delitem__(self, index: int | slice) -> None:
        members = list(self)
        del members[index]
        self._renumber(members)

    def _renumber(self, members: list[Any]) -> None:
        for name in self._members():
            delattr(self, name)
        self.extend(members)

    def append(self: L, member: Any) -> L:
        """Add a member at the end, and return the container."""
        number = len(self)
        while str(number) in self._roles:  # a slice of a Sequential keeps its old numbers
            number += 1
        self._put(str(number), member)
        return self

    def extend(self: L, members: Iterable[Any]) -> L:
        """Append each of `members`, and return the container."""
        for member in list(members):
            self.append(member)
        return self

    __iadd__ = extend

    def insert(self: L, index: int, member: Any) -> L:
        """Add a member before a position, and number all the members anew.

        Args:
            index: The position that the new member takes.
            member: A module, or in a `ParameterList` a parameter.

        Returns:
            This container.

        Example:
            >>> layers = nn.ModuleList([nn.Tanh()]).insert(0, nn.Identity())
            >>> list(layers)
            [Identity(), Tanh()]
        """
        *members, newest = self.append(member)
        members.insert(index, newest)
        self._renumber(members)
        return self

    def pop(self, index: int = -1) -> Any:
        """Remove a member, and number the others anew.

        Args:
            index: Its position. The default is the last.

        Returns:
            The member that was removed.

        Example:
            >>> layers = nn.ModuleList([nn.Identity(), nn.Tanh()])
            >>> layers.pop(), len(layers)
            (Tanh(), 1)
        """
        member = self[index]
        del self[index]
        return member


class Sequential(_List):
    """Passes its input through some modules in turn.

    It can be indexed, sliced and iterated over as a list can.

    Args:
        *args: The modules in order, or one dict of them by name.

    Example:
        >>> model = nn.Sequential(nn.Linear(4, 8), nn.ReLU(), nn.Linear(8, 2))
        >>> model(zgrad.ones(5, 4)).shape
        zgrad.Size([5, 2])
        >>> model[0]
        Linear(in_features=4, out_features=8, bias=True)
    """

    def __init__(self, *args: Module | Mapping[str, Module]) -> None:
        super().__init__()
        named = args[0] if len(args) == 1 and isinstance(args[0], Mapping) else None
        for name, module in enumerate(args) if named is None else named.items():
            self._put(str(name), module)

    def _sliced(self, members: list[tuple[str, Any]]) -> "Sequential":
        return Sequential(dict(members))

    def forward(self, input: Any) -> Any:
        for module in self:
            input = module(input)
        return input


class ModuleList(_List):
    """A list whose modules are registered, so that their parameters are trained and saved.

    It has no `forward` of its own.

    Args:
        modules: The modules to start with.

    Example:
        >>> layers = nn.ModuleList(nn.Linear(4, 4, bias=False) for _ in range(2))
        >>> list(layers.state_dict())
        ['0.weight', '1.weight']
    """

    def __init__(self, modules: Iterable[Module] | None = None) -> None:
        super().__init__()
        self.extend(modules or ())

    def _sliced(self, members: list[tuple[str, Any]]) -> "ModuleList":
        return ModuleList(module for _, module in members)


class ParameterList(_List):
    """A list whose tensors are registered as parameters."""

    _role = "parameter"

    def __init__(self, values: Iterable[Tensor] | None = None) -> None:
        super().__init__()
        self.extend(values or ())

    def _sliced(self, members: list[tuple[str, Any]]) -> "ParameterList":
        return ParameterList(parameter for _, parameter in members)


class _Dict(_Container):
    def __getitem__(self, key: str) -> Any:
        if key not in self:
            raise KeyError(key)
        return vars(self)[key]

    def __setitem__(self, key: str, member: Any) -> None:
        self._put(key, member)

    def __delitem__(self, key: str) -> None:
        self.pop(key)

    def __contains__(self, key: str) -> bool:
        return self._roles.get(key) == self._role

    def __iter__(self) -> Iterator[str]:
        return iter(self._members())

    def keys(self) -> KeysView[str]:
        """The members' names, in the order in which they were added."""
        return self._members().keys()

    def values(self) -> ValuesView[Any]:
        """The members."""
        return self._members().values()

    def items(self) -> ItemsView[str, Any]:
        """Each name with its member."""
        return self._members().items()

    def pop(self, key: str) -> Any:
        """Remove and return a member."""
        member = self[key]
        delattr(self, key)
        return member

    def clear(self) -> None:
        """Remove every member."""
        for key in self:
            delattr(self, key)

    def update(self, members: Any) -> None:
        """Add the members of a mapping, or of a list of pairs."""
        for key, member in dict(members).items():
            self._put(key, member)


class ModuleDict(_Dict):
    """A dict whose modules are registered, so that their parameters are trained and saved.

    It keeps its order, and has no `forward` of its own.

    Args:
        modules: The modules to start with, as a dict or as pairs of a name and a module.

    Example:
        >>> heads = nn.ModuleDict({"topic": nn.Linear(4, 5), "score": nn.Linear(4, 1)})
        >>> heads["topic"](zgrad.ones(2, 4)).shape
        zgrad.Size([2, 5])
    """

    def __init__(self, modules: Mapping[str, Module] | None = None) -> None:
        super().__init__()
        self.update(modules or {})


class ParameterDict(_Dict):
    """A dict whose tensors are registered as parameters."""

    _role = "parameter"

    def __init__(self, parameters: Mapping[str, Tensor] | None = None) -> None:
        super().__init__()
        self.update(parameters or {})
