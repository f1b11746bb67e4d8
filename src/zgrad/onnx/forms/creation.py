"""New tensors whose sizes or values depend on the inputs, and random ones."""

from collections.abc import Callable
from typing import Any, NoReturn

from zgrad.backends import dtypes
from zgrad.backends.dtypes import DType
from zgrad.core.generator import Generator
from zgrad.core.tensor import Tensor
from zgrad.onnx.forms.form import Shape, common_dtype, form, listed, node, scalar
from zgrad.onnx.nodes import Unexportable
from zgrad.onnx.sizes import is_symbolic
from zgrad.onnx.trace import current
from zgrad.ops.tensor import creation, joining, random, sequences


@form(creation.full)
def _full(shape: Shape, value: Any, dtype: DType | None, *_: Any) -> Tensor:
    return current().lifted(scalar(value, dtype or common_dtype(value))).expand(shape).clone()


@form(creation.full_like)
def _full_like(x: Tensor, value: Any, dtype: DType | None, *_: Any) -> Tensor:
    return _full(x.shape, value, dtype or x.dtype)


form(creation.zeros, creation.empty)(
    lambda sizes, named, dtype, *_: _full(listed(sizes, named), 0.0, dtype)
)
form(creation.ones)(lambda sizes, named, dtype, *_: _full(listed(sizes, named), 1.0, dtype))
form(creation.zeros_like, creation.empty_like)(lambda x, dtype, *_: _full_like(x, 0, dtype))
form(creation.ones_like)(lambda x, dtype, *_: _full_like(x, 1, dtype))
form(creation.as_element)(lambda _op, value, dtype: scalar(value, dtype)._array)


@form(creation.tensor)
def _tensor(data: Any, dtype: DType | None, *_: Any) -> Tensor:
    if isinstance(data, list | tuple):
        return joining.stack([_tensor(item, dtype) for item in data])
    return scalar(data, dtype or common_dtype(data)).clone()


@form(creation.eye)
def _eye(rows: Any, columns: Any, dtype: DType | None, *_: Any) -> Tensor:
    ones = sequences.arange(rows)[:, None] == sequences.arange(rows if columns is None else columns)
    return ones.to(dtype or dtypes.get_default_dtype())


def counting(count: Any) -> Tensor:
    """`arange(count)` as a node, so that a long one takes no room in the file."""
    bounds = (scalar(bound, dtypes.int64) for bound in (0, count, 1))
    return node("Range", *bounds, shape=(count,))


@form(sequences.arange)
def _arange(start: Any, end: Any, step: Any, dtype: DType | None, *_: Any) -> Tensor:
    start, end = (0, start) if end is None else (0 if start is None else start, end)
    if not all(isinstance(bound, int) for bound in (start, end, step)):
        raise Unexportable("has no ONNX form unless its bounds are integers or sizes")
    numbers = counting(-((start - end) // step) if is_symbolic(step) or step != 1 else end - start)
    is_plain = not is_symbolic(start) and not is_symbolic(step) and (start, step) == (0, 1)
    return (numbers if is_plain else numbers * step + start).to(dtype or dtypes.int64)


@form(sequences.linspace)
def _linspace(start: Any, end: Any, steps: Any, dtype: DType | None, *_: Any) -> Any:
    gaps = scalar(steps - 1, dtypes.float64).clamp(min=1)
    numbers = counting(steps).double() / gaps * (end - start) + start
    return numbers.to(dtype or dtypes.get_default_dtype())


def _drawn(op_type: str) -> Callable[..., Tensor]:
    def draw(sizes: Shape, named: Any, generator: Any, dtype: DType | None, *_: Any) -> Tensor:
        if generator is not None:
            raise Unexportable("has no ONNX form with a generator")
        like = _full(listed(sizes, named), 0, dtypes.float32)
        # A seed of its own also keeps one draw from being merged with another.
        drawn = node(op_type, like, seed=float(current().steps))
        return drawn.to(dtype or dtypes.get_default_dtype())

    return draw


form(random.rand, always=True)(_drawn("RandomUniformLike"))
form(random.randn, always=True)(_drawn("RandomNormalLike"))


@form(Generator._next_key, always=True)
def _refuse_draw(*_: Any) -> NoReturn:
    raise Unexportable("draws random numbers in a way that has no ONNX form")
