"""Lists of callbacks that can be removed again."""

import itertools
from typing import TypeVar

T = TypeVar("T")

_keys = itertools.count()


class RemovableHandle:
    """Undoes the registration of a hook, by `remove()` or at the end of a `with` block."""

    def __init__(self, hooks: dict[int, T], hook: T, prepend: bool = False) -> None:
        self._hooks, self._key = hooks, next(_keys)
        while self._key in hooks:  # an unpickled module brings another process's keys
            self._key = next(_keys)
        later = {key: hooks.pop(key) for key in list(hooks)} if prepend else {}
        hooks.update({self._key: hook, **later})

    def remove(self) -> None:
        self._hooks.pop(self._key, None)

    def __enter__(self) -> "RemovableHandle":
        return self

    def __exit__(self, *_: object) -> None:
        self.remove()
