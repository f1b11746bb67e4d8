"""Exporting the ops' samples, for the support table and for the comparison with ONNX Runtime."""

import csv
import dataclasses
import warnings
from pathlib import Path

import zgrad
from zgrad.onnx.exporting import replaced, tensors_in
from zgrad.testing.ops import OPS
from zgrad.testing.ops.records import Call, Values, substitute

STORED = Path(__file__).parents[1] / "docs/reference/onnx-ops.csv"
FUNCTIONS = sorted({op.path for op in OPS if not op.name[0].isupper()})  # not the modules


class Sample:
    """A call of an op, as a function of its tensors."""

    def __init__(self, op, call, seed=0):
        variables, arguments = call.bind(zgrad, "float32", seed=seed)
        self.op, self.call, self._arguments = op, call, arguments(*(x.detach() for x in variables))
        self.tensors = tuple(tensors_in(self._arguments))

    def __call__(self, *tensors):
        args, kwargs = replaced(self._arguments, iter(tensors))
        if self.op.prepare:
            args = self.op.prepare(zgrad, args[0]), *args[1:]
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            result = self.op.function(zgrad)(*args, **kwargs)
        return args[0] if result is None else result

    def rows(self):
        """The first tensor's first size, which is dynamic wherever a tensor starts with it."""
        return (*self.tensors[0].shape, 0)[0]

    def grown(self):
        def grow(values):
            has_rows = values.shape[:1] == (self.rows(),)
            shape = (self.rows() + 3, *values.shape[1:]) if has_rows else values.shape
            return dataclasses.replace(values, shape=shape)

        args, values = substitute([self.call.args, [*self.call.kwargs.values()]], Values, grow)
        return Sample(self.op, Call(*args, **dict(zip(self.call.kwargs, values, strict=True))), 2)

    def exports(self, path, is_dynamic):
        having = (n for n, x in enumerate(self.tensors) if x.shape[:1] == (self.rows(),))
        axes = {f"input_{n}": {0: "rows"} for n in having if is_dynamic}
        try:
            zgrad.onnx.export(self, self.tensors, path, dynamic_axes=axes)
        except NotImplementedError:
            return False
        return True


def samples(name, is_dynamic):
    """Those that have real tensors for arguments and for results."""
    for sample in (Sample(op, call) for op in OPS if op.path == name for call in op.samples):
        if not sample.tensors or any(x.is_complex() for x in sample.tensors):
            continue
        if (
            tensors_in(sample(*(x.clone() for x in sample.tensors)))
            and sample.rows() >= 2 * is_dynamic
        ):
            yield sample


def level(outcomes):
    return (
        "" if not outcomes else "full" if all(outcomes) else "partial" if any(outcomes) else "none"
    )


def levels(name, path):
    return [level([x.exports(path, dynamic) for x in samples(name, dynamic)]) for dynamic in (0, 1)]


def stored():
    """For each op that takes tensors, its levels with fixed sizes and with a dynamic one."""
    _, *rows = csv.reader(STORED.read_text().splitlines())
    return {name: found for name, *found in rows}


def refresh(scratch):
    rows = [[name, *levels(name, scratch)] for name in FUNCTIONS]
    lines = [["op", "fixed", "dynamic"], *(row for row in rows if row[1])]
    STORED.write_text("".join(f"{','.join(line)}\n" for line in lines))
