"""A recorded step: kernel calls on views of buffers, with no values and no addresses."""

import enum
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from types import SimpleNamespace
from typing import Any, NamedTuple

import numpy as np

from zgrad.backends.context import Accelerator, Phase
from zgrad.backends.dispatch import Kernel
from zgrad.backends.dtypes import bfloat16, float32
from zgrad.backends.storage import Array, Shape, byte_offset, retyped

NATIVE_FLOATS = {float32._numpy, bfloat16._numpy}  # what fused kernels take


@dataclass(eq=False, slots=True)
class Buffer:
    """Stands for a Storage."""

    nbytes: int
    # An array over memory that outlives the step, as a parameter's does. Other buffers are planned.
    fixed: Array | None = None
    written: bool = False  # in place, after it was made


class View(NamedTuple):
    """Stands for an array. Strides and the offset count bytes."""

    buffer: Buffer
    dtype: np.dtype[Any]
    shape: Shape
    strides: Shape
    offset: int

    @classmethod
    def of(cls, array: Array, buffer: Buffer) -> "View":
        return cls(buffer, array.dtype, array.shape, array.strides, byte_offset(array))

    def within(self, memory: Array) -> Array:
        """`memory` is any array over the buffer's Storage."""
        offset = self.offset - byte_offset(memory)
        return retyped(memory, self.dtype, self.shape, self.strides, offset)

    def meta_array(self) -> Array:
        """An array of this layout, whose addresses may be compared but must never be read."""
        start = _NOWHERE.ctypes.data + self.offset
        layout = {"shape": self.shape, "strides": self.strides, "data": (start, True)}
        interface = dict(layout, version=3, typestr=f"|V{self.dtype.itemsize}")
        return np.asarray(SimpleNamespace(__array_interface__=interface))

    @property
    def fills_buffer(self) -> bool:
        """Whether it has each of the buffer's elements once."""
        reach = self.dtype.itemsize
        for stride, size in sorted(zip(self.strides, self.shape, strict=True)):
            if size != 1 and stride != reach:
                return False
            reach *= size
        return reach == self.buffer.nbytes


_NOWHERE = np.empty(1)


class Route(enum.Enum):
    NATIVE = enum.auto()  # captured into the native program
    DEVICE = enum.auto()  # likewise, as its plans for an accelerator, with the CPU's way in reserve
    PYTHON = enum.auto()  # called: a reference kernel, or a host function


@dataclass(slots=True)
class Step:
    function: Callable[..., Any]  # a Kernel, a Chain or a host function
    args: tuple[Any, ...]  # with a View for each array
    results: tuple[View | None, ...]
    writes: int  # how many of the leading arguments it changes
    route: Route
    phase: Phase
    # Set only if the step's own Python turned offload on or off around it.
    offload: tuple[Accelerator | None] | None = None
    plans: Any = None  # the accelerator's, on the route to the device

    @property
    def name(self) -> str:
        """A native kernel's, or else nothing: only those are fused."""
        is_native_kernel = self.route is Route.NATIVE and isinstance(self.function, Kernel)
        return self.function.name if is_native_kernel else ""  # type: ignore[attr-defined]

    @property
    def operands(self) -> list[View]:
        return [arg for arg in self.args if isinstance(arg, View)]

    def views(self) -> Iterator[View]:
        yield from self.operands
        yield from filter(None, self.results)


def arrays_of(outcome: Any) -> tuple[Any, ...]:
    """What a step's function returned, as a tuple."""
    return outcome if isinstance(outcome, tuple) else () if outcome is None else (outcome,)


@dataclass
class Section:
    """What one call replays: a whole step, or a module's forward or backward pass."""

    inputs: list[View] = field(default_factory=list)  # filled before the steps
    steps: list[Step] = field(default_factory=list)
    outputs: list[View] = field(default_factory=list)  # read after them


def count_uses(sections: Sequence[Section]) -> Counter[Buffer]:
    """How often each buffer is an operand, a result or an output."""
    uses = Counter(view.buffer for section in sections for view in section.outputs)
    uses.update(view.buffer for section in sections for s in section.steps for view in s.views())
    return uses
