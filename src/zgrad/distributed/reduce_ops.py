"""How MPI is to combine the ranks' values, for each operator and dtype."""

import enum
import functools
from typing import Any

import numpy as np

from zgrad.backends import dtypes
from zgrad.backends.storage import Array
from zgrad.core.tensor import Tensor, describe
from zgrad.distributed.channel import mpi
from zgrad.distributed.transfer import Transfer, dense_array, pieces


class ReduceOp(enum.Enum):
    """What a reduction computes, element by element. On bools, a sum is "or", a product "and"."""

    SUM = enum.auto()
    AVG = enum.auto()
    PRODUCT = enum.auto()
    MIN = enum.auto()
    MAX = enum.auto()
    BAND = enum.auto()
    BOR = enum.auto()
    BXOR = enum.auto()


# MPI's name for each operator, by NumPy's kind of dtype.
_BITS = {"BAND": "BAND", "BOR": "BOR", "BXOR": "BXOR"}
_INTEGERS = {"SUM": "SUM", "PRODUCT": "PROD", "MIN": "MIN", "MAX": "MAX", **_BITS}
_INEXACT = {"SUM": "SUM", "AVG": "SUM", "PRODUCT": "PROD"}
_OPERATORS = {
    "b": {"SUM": "BOR", "PRODUCT": "BAND", "MIN": "BAND", "MAX": "BOR", **_BITS},
    "i": _INTEGERS,
    "u": _INTEGERS,
    "f": {**_INEXACT, "MIN": "MIN", "MAX": "MAX"},
    "c": _INEXACT,
}


class Reduction:
    """Posts reductions of one operator and dtype. Halves travel as float32, to be rounded once."""

    def __init__(self, transfer: Transfer, op: ReduceOp, like: Tensor) -> None:
        dense_array(transfer.op, like)
        if not isinstance(op, ReduceOp):
            raise TypeError(f"{transfer.op}: op must be a ReduceOp, got {op!r}")
        self.transfer, self.comm, self.op = transfer, transfer.channel.comm, op
        self.dtype = dtypes.float32 if like.dtype in dtypes.HALVES else like.dtype
        kind = self.dtype._numpy.kind
        if not (name := _OPERATORS[kind].get(op.name)):
            raise TypeError(f"{transfer.op}: {op} is not defined for {describe(like)}")
        self._type = np.dtype(np.uint8) if kind == "b" else self.dtype._numpy
        # MPI leaves the extreme of a NaN undefined, and some get that of unsigned numbers wrong.
        is_ours = name in ("MIN", "MAX") and kind != "i"
        self._operator = _extreme(name, self._type) if is_ours else getattr(mpi(), name)

    def to_all(self, tensor: Tensor) -> None:
        for piece in pieces(self._result(tensor, filled=True)):
            request = self.comm.Iallreduce(mpi().IN_PLACE, piece, self._operator)
            self.transfer.add_collective(request, piece.nbytes)

    def to_one(self, output: Tensor, input: Tensor, root: int) -> None:
        """Only `root` writes its `output`."""
        vector = self._operand(input)
        if self.transfer.channel.rank != root:
            pairs: Any = ((piece, None) for piece in pieces(vector))
        else:
            result = self._result(output)
            pairs = zip(pieces(self._apart(vector, result)), pieces(result), strict=True)
        for piece, target in pairs:
            request = self.comm.Ireduce(piece, target, self._operator, root)
            self.transfer.add_collective(request, piece.nbytes)

    def scattered(self, output: Tensor, input: Tensor) -> None:
        """Each rank gets its part of the result. `input` must be small enough for one call."""
        result = self._result(output)
        vector = self._apart(self._operand(input), result)
        request = self.comm.Ireduce_scatter_block(vector, result, self._operator)
        self.transfer.add_collective(request, vector.nbytes)

    def _operand(self, tensor: Tensor) -> Array:
        return self.transfer.outgoing(tensor, self.dtype).view(self._type)

    def _apart(self, operand: Array, result: Array) -> Array:
        """MPI forbids the two to overlap."""
        overlaps = np.may_share_memory(operand, result)
        return self.transfer.hold(operand.copy()) if overlaps else operand

    def _result(self, tensor: Tensor, filled: bool = False) -> Array:
        vector = self.transfer.incoming(tensor, self.dtype, filled).view(self._type)
        if self.op is ReduceOp.AVG:
            reals, count = vector.view(self.dtype.to_real()._numpy), self.transfer.channel.size
            self.transfer.afterwards.insert(0, lambda: np.divide(reals, count, out=reals))
        return vector


@functools.cache
def _extreme(name: str, dtype: np.dtype[Any]) -> Any:
    choose = np.minimum if name == "MIN" else np.maximum

    def combine(theirs: Any, ours: Any, _datatype: Any) -> None:
        result = np.frombuffer(ours, dtype)
        choose(np.frombuffer(theirs, dtype), result, out=result)

    return mpi().Op.Create(combine, commute=True)
