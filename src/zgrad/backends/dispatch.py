"""The kernel registry, and the choice of a backend for each call."""

from collections.abc import Callable, Sequence
from time import perf_counter
from typing import TYPE_CHECKING, Any, Generic, NamedTuple, ParamSpec, Protocol, TypeVar

import numpy as np

from zgrad.backends._native import Shortcut, signature
from zgrad.backends.callers import calling_op
from zgrad.backends.context import context, report
from zgrad.backends.dtypes import BY_NUMPY, HALVES, DType, float32
from zgrad.backends.storage import Array, empty_like, settle, storage_of

P = ParamSpec("P")
R = TypeVar("R")


class Backend(Protocol):
    name: str

    def refusal(self, kernel: "AnyKernel", dtypes: Sequence[DType | None]) -> str | None:
        """Why it cannot run `kernel`, if it cannot. A non-array argument's dtype is None."""

    def implementation(self, kernel: "AnyKernel") -> Callable[..., Any]:
        """A function that takes the reference's arguments and gives its results."""

    def narrow_implementation(
        self, kernel: "AnyKernel", dtypes: Sequence[DType | None]
    ) -> Callable[..., Any] | None:
        """One that takes half-precision operands as they are, if it has one."""


class Placement(NamedTuple):
    run: Callable[..., Any]  # first, where the native shortcut reads it
    backend: str
    reason: str  # why the faster backends declined


registry: dict[str, "AnyKernel"] = {}
backends: list[Backend] = []  # fastest first


def install_backend(backend: Backend) -> None:
    """Put a backend ahead of those already installed."""
    backends.insert(0, backend)
    for kernel in registry.values():
        kernel._placements.clear()


class Kernel(Shortcut, Generic[P, R]):
    """A named array function, defined by its NumPy reference and run by the fastest backend.

    The first `arity` arguments are arrays. A kernel changes the first `writes` of them, and its
    results are fresh arrays. Half-precision operands are computed in float32, unless the kernel
    `converts` dtypes itself, and its first result is rounded back, unless that `stays_wide`.
    Complex operands are an error, unless it `takes_complex`.
    """

    def __init__(
        self,
        reference: Callable[P, R],
        category: str,
        arity: int,
        flops: Callable[..., int],
        *,
        writes: int = 0,
        converts: bool = False,
        stays_wide: bool = False,
        takes_complex: bool = False,
    ) -> None:
        self.name = reference.__name__
        self.reference = reference
        self.category = category
        self.arity = arity
        self.flops = flops
        self.writes = writes
        self.converts = converts
        self.stays_wide = stays_wide
        self.takes_complex = takes_complex
        self._placements: dict[bytes, Placement] = {}
        self._context = context
        registry[self.name] = self

    if TYPE_CHECKING:

        def __call__(self, *args: P.args, **keywords: P.kwargs) -> R: ...

    def _dispatch(self, *args: P.args, **keywords: P.kwargs) -> R:
        """A call that the native shortcut (csrc/bindings/dispatch.cpp) does not take."""
        if keywords:
            raise TypeError(f"{self.name}: a kernel takes its arguments by position")
        if (recorder := context.recorder) is not None:
            return recorder.run(self, args)  # type: ignore[no-any-return]
        declined = ""
        if (accelerator := context.accelerator) is not None:
            outcome: R | str = accelerator.attempt(self, args)
            if not isinstance(outcome, str):
                return outcome
            declined = outcome
        return self._on_cpu(args, declined)

    def _on_cpu(self, args: tuple[Any, ...], declined: str) -> R:
        while (key := signature(args)) is None:
            for array in (arg for arg in args if isinstance(arg, np.ndarray)):
                settle(array)
        placement = self._placements.get(key)
        if placement is None:
            placement = self._placements[key] = self.place(args, backends)
        if self.writes:
            # Counted here, so that no backend's kernel can write behind the tape's back.
            written: Any = args[: self.writes]
            for array in written:
                storage_of(array).version += 1
        if not context.observers:
            return placement.run(*args)  # type: ignore[no-any-return]
        start = perf_counter()
        result: R = placement.run(*args)
        seconds = perf_counter() - start
        reason = "; ".join(filter(None, (declined, placement.reason)))
        report(self.name, placement.backend, reason, seconds, self.flops(*args))
        return result

    def place(self, args: Sequence[Any], candidates: Sequence[Backend]) -> Placement:
        """Choose the first of `candidates` that accepts arguments like these."""
        dtypes = [BY_NUMPY[arg.dtype] if isinstance(arg, np.ndarray) else None for arg in args]
        for dtype in () if self.takes_complex else dtypes:
            if dtype and dtype.is_complex:
                raise NotImplementedError(f"{calling_op(self.name)}: not defined for {dtype}")
        widen = not self.converts and any(dtype in HALVES for dtype in dtypes)
        wide = [float32 if widen and dtype in HALVES else dtype for dtype in dtypes]
        reasons = []
        for backend in candidates:
            if refusal := backend.refusal(self, wide):
                reasons.append(f"{backend.name}: {refusal}")
                continue
            run = backend.implementation(self)
            if widen:
                narrow = backend.narrow_implementation(self, dtypes)
                run = narrow or _in_float32(self, run, candidates)
            return Placement(run, backend.name, "; ".join(reasons))
        raise NotImplementedError(f"{self.name}: no backend can run it ({'; '.join(reasons)})")

    def __repr__(self) -> str:
        return f"<kernel {self.name}>"


AnyKernel = Kernel[..., Any]


def _in_float32(
    kernel: AnyKernel, run: Callable[..., Any], candidates: Sequence[Backend]
) -> Callable[..., Any]:
    """Widen half-precision operands, and round back what is written and the first result.

    Further results are statistics, which stay wide, or gradients, which the tape casts.
    """

    def store(target: Array, source: Array) -> Array:
        registry["copy"].place((target, source), candidates).run(target, source)
        return target

    def widened(*args: Any) -> Any:
        dtypes = [BY_NUMPY[a.dtype] if isinstance(a, np.ndarray) else None for a in args]
        wide = [
            store(empty_like(arg, float32._numpy), arg) if dtype in HALVES else arg
            for arg, dtype in zip(args, dtypes, strict=True)
        ]
        results = run(*wide)
        for target, source in zip(args[: kernel.writes], wide, strict=False):
            store(target, source)
        if kernel.stays_wide:
            return results

        first, *rest = results if isinstance(results, tuple) else (results,)
        narrow = next(dtype for dtype in dtypes if dtype and dtype.is_floating_point)
        if narrow in HALVES and first is not None and first.dtype == np.float32:
            first = store(empty_like(first, narrow._numpy), first)
        return (first, *rest) if isinstance(results, tuple) else first

    return widened
