"""Logging for TensorBoard, through tensorboardX, which the `tensorboard` extra installs."""

import functools
from typing import Any

from zgrad.core.tensor import Tensor
from zgrad.formats.extras import extra_library

__all__ = ["SummaryWriter"]


class SummaryWriter:
    """Has the `add_*` methods, `flush` and `close` of tensorboardX's writer, and takes tensors.

    Args:
        log_dir: The folder to write to. The default is a new one in `runs`.
        comment: What to add to the name of that default folder.
        **options: Those of tensorboardX's writer, such as `flush_secs`.

    Example:
        >>> from zgrad.utils.tensorboard import SummaryWriter
        >>> with SummaryWriter("logs") as writer:
        ...     writer.add_scalar("loss", zgrad.tensor(0.5), 1)
    """

    def __init__(self, log_dir: Any = None, comment: str = "", **options: Any) -> None:
        library = extra_library("tensorboard", "tensorboardX")
        self._writer = library.SummaryWriter(log_dir and str(log_dir), comment, **options)
        self.log_dir = self._writer.logdir

    def __getattr__(self, name: str) -> Any:
        if name == "add_graph" or name.startswith("_"):
            raise AttributeError(f"zgrad lacks SummaryWriter.{name}")
        method = getattr(self._writer, name)

        @functools.wraps(method)
        def call(*args: Any, **options: Any) -> Any:
            return method(*map(_plain, args), **_plain(options))

        return call if callable(method) else method

    def __enter__(self) -> "SummaryWriter":
        return self

    def __exit__(self, *_: object) -> None:
        self._writer.close()


def _plain(value: Any) -> Any:
    if isinstance(value, dict):
        return {name: _plain(item) for name, item in value.items()}
    if isinstance(value, Tensor):
        is_narrow = value.is_floating_point() and value.dtype.itemsize < 4
        return (value.float() if is_narrow else value).detach().numpy()
    return value
