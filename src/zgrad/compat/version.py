"""What `torch.__version__` is when `torch` means zgrad.

Programs choose their paths by it, and some of those for old versions give other results.
"""

import operator
import re
from collections.abc import Callable
from typing import Any

from zgrad.version import __version__


def _release(version: object) -> tuple[int, ...]:
    text = ".".join(map(str, version)) if isinstance(version, tuple) else str(version)
    numbers = re.findall(r"\d+", re.split(r"[^\d.]", text)[0])
    return (*map(int, numbers), 0, 0, 0)[:3]


def _by_release(compare: Callable[[Any, Any], bool]) -> Callable[[str, object], bool]:
    return lambda self, other: compare(_release(self), _release(other))


class Version(str):
    """Orders by its numbers, as PyTorch's does. As text, "2.13" would come before "2.2"."""

    __lt__ = _by_release(operator.lt)
    __le__ = _by_release(operator.le)
    __gt__ = _by_release(operator.gt)
    __ge__ = _by_release(operator.ge)


AS_TORCH = Version(f"2.13.0+zgrad.{__version__}")
