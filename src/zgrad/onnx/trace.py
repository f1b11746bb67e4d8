"""One run of a model's Python on tensors that hold nodes."""

import builtins
import inspect
import threading
import traceback
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from typing import Any, NamedTuple, NoReturn, cast

import numpy as np

from zgrad.backends.context import context
from zgrad.backends.dtypes import BY_NUMPY, int64
from zgrad.backends.recording import recording
from zgrad.backends.storage import Array, Storage, byte_offset, restride, retyped, storage_of
from zgrad.core.compressed_tensor import dense
from zgrad.core.tensor import Tensor, wrap
from zgrad.onnx.callers import culprit
from zgrad.onnx.nodes import Node, Unexportable, constant_node, digest_of, operator_node
from zgrad.onnx.redirection import redirected
from zgrad.onnx.sizes import Scope, SymInt, vector
from zgrad.onnx.values import Value, is_traced, traced, value_of, view_of
from zgrad.ops.tensor.creation import from_values
from zgrad.ops.tensor.sequences import arange


class Form(NamedTuple):
    """How an op is written in ONNX. An op that has none runs its own code on the traced tensors."""

    function: Callable[..., Any]
    signature: inspect.Signature  # the op's
    arity: int | None  # how many of the op's arguments it takes; the rest must be left alone
    always: bool  # or else an op on constants is computed now


FORMS: dict[Any, Form] = {}
# The in-place ops end in these kernels.
_WRITES: dict[str, Callable[[Tensor, Any], Tensor]] = {
    "copy": lambda _, new: new,
    "add_": Tensor.add,
    "sub_": Tensor.sub,
    "mul_": Tensor.mul,
    "div_": Tensor.div,
}


class _Current(threading.local):
    trace: "Trace | None" = None


_current = _Current()


def current() -> "Trace":
    assert _current.trace is not None
    return _current.trace


def is_in_onnx_export() -> bool:
    """Whether `export` is running the model, which may then take a simpler path.

    Example:
        >>> zgrad.onnx.is_in_onnx_export()
        False
    """
    return _current.trace is not None


class Question(NamedTuple):
    """One that the model asked about a dynamic size."""

    text: str
    answer: bool
    steps: int  # the ops traced before it
    asker: str


class Trace(Scope):
    """It also stands in for the compiler's recorder, to see the kernels of ops without a form."""

    def __init__(self, opset: int, state: Mapping[Storage, str], given: Mapping[str, bool]) -> None:
        """`state` names the model's own tensors. `given` holds answers to some questions."""
        super().__init__()
        self.opset, self._state, self._given = opset, state, given
        self.questions: dict[str, Question] = {}
        self.steps = 0
        self._overlays: dict[Storage, Tensor] = {}  # constants that traced values were written to

    @contextmanager
    def running(self) -> Iterator[None]:
        with redirected(FORMS, self._call), _symbolic_len(), recording(cast(Any, self)):
            _current.trace = self
            try:
                yield
            finally:
                _current.trace, self.is_open = None, False

    def answer(self, question: str, usual: bool) -> bool:
        if question not in self.questions:
            answer = self._given.get(question, usual)
            asker = culprit(traceback.walk_stack(inspect.currentframe()))
            self.questions[question] = Question(question, answer, self.steps, asker)
        return self.questions[question].answer

    def as_tensor(self, size: SymInt) -> Tensor:
        return traced(operator_node("Squeeze", vector([size]), vector([0])), (), int64)

    def _call(self, op: Any, original: Any, args: tuple[Any, ...], keywords: Any) -> Any:
        form = FORMS[op]
        if not (form.always or self._varies([*args, *keywords.values()])):
            return original(*args, **keywords)
        if context.autocast:
            raise Unexportable("has no ONNX form under autocast")
        bound = form.signature.bind(*args, **keywords)
        bound.apply_defaults()
        given = list(bound.arguments.items())
        for name, value in given[form.arity :] if form.arity is not None else ():
            if value != form.signature.parameters[name].default:
                raise Unexportable(f"has no ONNX form with {name}={value!r}")
        result = form.function(*(value for _, value in given[: form.arity]))
        return original(*args, **keywords) if result is NotImplemented else result

    def _varies(self, item: Any) -> bool:
        if isinstance(item, Tensor):
            return is_traced(item) or self._is_overlaid(item._meta)
        if isinstance(item, slice):
            item = item.start, item.stop, item.step
        if isinstance(item, list | tuple):
            return any(map(self._varies, item))
        return type(item) in (SymInt, Value)

    def _is_overlaid(self, array: Any) -> bool:
        return bool(self._overlays) and storage_of(array) in self._overlays

    def lifted(self, tensor: Tensor) -> Tensor:
        """A constant as a traced tensor."""
        if is_traced(tensor):
            return tensor
        array = dense(tensor)._array
        if (whole := self._overlays.get(storage_of(array))) is not None:
            return self._part(whole, array)
        if name := self._state.get(storage_of(array)):
            digest = digest_of(name, byte_offset(array), array.shape, array.strides, array.dtype)
            return traced(Node(digest, array=array, name=name), array.shape, tensor.dtype)
        return traced(constant_node(array), array.shape, tensor.dtype)

    def writable(self, target: Tensor) -> Value:
        """A write to a constant goes to a traced copy of its memory, which later ops then read."""
        if not is_traced(target) and (storage := storage_of(target._array)) not in self._overlays:
            if storage in self._state:
                raise Unexportable(f"changes {self._state[storage]}, but a graph has no state")
            array, count = target._array, storage.nbytes // target._array.itemsize
            if array.size != count or not array.flags.c_contiguous:
                array = retyped(
                    array, array.dtype, (count,), (array.itemsize,), -byte_offset(array)
                )
            self._overlays[storage] = self.lifted(wrap(array))
        return value_of(self.lifted(target))

    def _part(self, whole: Tensor, array: Array) -> Tensor:
        if array.dtype != whole._array.dtype:
            raise Unexportable("has no ONNX form for memory that is seen as two dtypes")
        if array.shape == whole.shape and array.flags.c_contiguous:
            return whole
        steps = [8 * stride // array.itemsize for stride in array.strides]
        start = 8 * byte_offset(array) // array.itemsize
        places = wrap(restride(arange(whole.numel())._array, array.shape, steps, start))
        return view_of(whole, whole.take(places), lambda base: base.take(places))

    def run(self, kernel: Any, args: Sequence[Any]) -> Any:
        arrays = [arg for arg in args if isinstance(arg, np.ndarray)]
        if not any(type(arg) is Value for arg in args) and not self._overlaps(arrays):
            with recording(None):
                return kernel(*args)
        if kernel.name not in _WRITES:
            raise Unexportable("has no ONNX form")
        target, operand = (_as_operand(arg) for arg in args)
        value = self.writable(target)
        new = _WRITES[kernel.name](value.snapshot(), operand)
        return value.write(self.lifted(new).to(target.dtype).expand(target.shape))

    def _overlaps(self, arrays: Sequence[Array]) -> bool:
        return any(getattr(x, "base", None) is not None and self._is_overlaid(x) for x in arrays)

    def read(self, array: Any) -> None:
        if type(array) is Value or self._overlaps([array]):
            raise Unexportable(
                "reads a tensor's values in Python, so the file would hold one input's path;"
                " choose between results with zgrad.where"
            )

    def call(self, function: Callable[..., Any], args: Sequence[Any], _writes: int) -> Any:
        return function(*args)

    def give_up(self, _reason: str) -> None:
        pass

    def pause(self) -> AbstractContextManager[None]:
        return nullcontext()

    def _trains(self, *_: Any, **__: Any) -> NoReturn:
        raise Unexportable("uses gradients, but a graph holds only the forward pass")

    watch = watch_groups = hand_over = touch_grad = walk = _trains


@contextmanager
def _symbolic_len() -> Iterator[None]:
    """Python's own `len` would turn a dynamic size into a plain integer."""
    plain = builtins.len

    def length(sized: Any) -> Any:
        has_nodes = isinstance(sized, Tensor) and is_traced(sized) and sized.ndim
        return sized.size(0) if has_nodes else plain(sized)

    builtins.len = length
    try:
        yield
    finally:
        builtins.len = plain


def _as_operand(arg: Any) -> Any:
    if isinstance(arg, np.ndarray) and arg.base is None:
        return from_values(arg, BY_NUMPY[arg.dtype])
    return wrap(cast(Array, arg)) if isinstance(arg, np.ndarray | Value) else arg
