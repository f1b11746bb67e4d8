"""Opens libzdnn, or the simulator in its place, and finds out what it and the machine can do."""

import ctypes
import functools
from pathlib import Path
from typing import Any, NamedTuple

from zgrad.backends import _native
from zgrad.backends.nnpa import abi
from zgrad.backends.nnpa.problems import Unavailable


class Limits(NamedTuple):
    stack: int
    rows: int
    columns: int
    bytes: int


@functools.cache
def foreign_interface() -> Any:
    import cffi  # slow to import, and most hosts never need it

    ffi = cffi.FFI()
    ffi.cdef(abi.DECLARATIONS)
    return ffi


def simulator_path(generation: str) -> str:
    return str(Path(_native.__file__).with_name(f"libzdnn_sim_{generation}.so"))


class Library:
    def __init__(self, path: str) -> None:
        try:
            # Tried before cffi, which is slow to start and slower to fail.
            ctypes.CDLL(path)
        except OSError as error:
            raise Unavailable(f"libzdnn cannot be loaded ({error})") from None
        self.path, self.ffi = path, foreign_interface()
        self.c = self.ffi.dlopen(path)
        try:
            # The library loads anywhere, but without the facility any other call may be fatal.
            installed = self.c.zdnn_is_nnpa_installed()
            self.version = self.c.zdnn_get_library_version()
        except AttributeError:
            raise Unavailable(f"{path} is not IBM's libzdnn") from None
        if self.version < abi.VERSION_1_0:  # it numbers the layouts differently
            number = ".".join(map(str, self.version.to_bytes(3, "big")))
            raise Unavailable(f"{path} is libzdnn {number}, but zgrad needs 1.0 or later")
        if not installed:
            raise Unavailable(
                f"{path} loaded, but this machine has no NNPA facility; that needs z16 or later,"
                " and a hypervisor that exposes it"
            )

        self.version_text = self.ffi.string(self.c.zdnn_get_library_version_str()).decode()
        self.generation = "z17" if self._has_format(1) else "z16"
        self.functions = {name for name in abi.FUNCTIONS if self._has_function(name)}
        stack, rows, columns = map(self._dim_limit, (4, 2, 1))
        self.limits = Limits(stack, rows, columns, self.c.zdnn_get_nnpa_max_tensor_size())
        self.height_limit = self._dim_limit(3)  # only images and filters have that dimension
        if min(self.limits[:3]) < abi.STICK_CELLS or self.limits.bytes < 2 * abi.PAGE_BYTES:
            raise Unavailable(f"{path} reports limits that no tensor fits: {self.limits}")

    @property
    def is_simulator(self) -> bool:
        """Only for labelling results. Nothing computes differently because of it."""
        return "simulator" in self.version_text

    def _has_format(self, number: int) -> bool:
        return bool(self.c.zdnn_is_nnpa_parmblk_fmt_installed(1, self.ffi.cast("int", number)))

    def _has_function(self, name: str) -> bool:
        symbol, code, block_format = abi.FUNCTIONS[name]
        return (
            hasattr(self.c, symbol)
            and (self.version >= abi.VERSION_1_1 or name not in abi.NEEDS_LIBRARY_1_1)
            and self.c.zdnn_is_nnpa_function_installed(1, self.ffi.cast("int", code))
            and self._has_format(block_format)
        )

    def _dim_limit(self, dimension: int) -> int:
        has_own = hasattr(self.c, "zdnn_get_max_for_dim")
        own = self.c.zdnn_get_max_for_dim(dimension) if has_own else 0
        return int(own or self.c.zdnn_get_nnpa_max_dim_idx_size())

    def holds(self, shape: tuple[int, ...], size: int) -> bool:
        """Whether a tensor of 3 or 4 dimensions, and of `size` bytes, is within the limits."""
        stack, *rest = self.limits
        most = stack, *[self.height_limit] * (len(shape) - 3), *rest
        return all(0 < n <= limit for n, limit in zip((*shape, size), most, strict=True))

    def describe_failure(self, symbol: str, status: int) -> str:
        text = self.c.zdnn_get_status_message(status)
        message = self.ffi.string(text).decode(errors="replace") if text else "unknown"
        return f"{symbol} returned {status:#010x} ({message})"
