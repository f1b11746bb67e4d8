"""A module's members of one kind, as the dicts in which PyTorch keeps them."""

from collections.abc import Iterator, MutableMapping
from typing import Any


class Members(MutableMapping[str, Any]):
    """A live view: to write to it changes the module. A new entry takes the first of `roles`."""

    def __init__(self, module: Any, *roles: str) -> None:
        self._module, self._roles = module, roles

    def __iter__(self) -> Iterator[str]:
        return iter([name for name, role in self._module._roles.items() if role in self._roles])

    def __len__(self) -> int:
        return sum(role in self._roles for role in self._module._roles.values())

    def __getitem__(self, name: str) -> Any:
        if self._module._roles.get(name) not in self._roles:
            raise KeyError(name)
        return vars(self._module)[name]

    def __setitem__(self, name: str, value: Any) -> None:
        """Unchecked, as in PyTorch, where meta-learning puts computed tensors for parameters."""
        if name not in self:
            self._module._roles[name] = self._roles[0]
        vars(self._module)[name] = value

    def __delitem__(self, name: str) -> None:
        if name not in self:
            raise KeyError(name)
        delattr(self._module, name)

    def __repr__(self) -> str:
        return repr(dict(self))
