"""Mixed precision for GPUs, which leaves the CPU's ops as they are. See `zgrad.amp`."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from zgrad import amp

__all__ = ["GradScaler", "autocast"]


@contextmanager
def autocast(enabled: bool = True, dtype: Any = None, cache_enabled: bool = True) -> Iterator[None]:  # noqa: ARG001
    """Choose the precision of the ops that run on a GPU, of which there are none."""
    yield


class GradScaler(amp.GradScaler):
    """`zgrad.amp.GradScaler("cuda")`, which is never enabled."""

    def __init__(self, *args: Any, **options: Any) -> None:
        super().__init__("cuda", *args, **options)
