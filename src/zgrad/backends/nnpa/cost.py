"""Estimates of time, by which an op is placed.

Each is a + b * work. The starting coefficients are those that onnx-mlir publishes for z16 and z17
(its PerfModelArch14.inc and PerfModelArch15.inc); a calibration replaces them with measured ones.
"""

import json
import math
import os
import warnings
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from zgrad.backends.nnpa import abi
from zgrad.backends.nnpa.tiling import round_up
from zgrad.backends.storage import Shape

FORMAT_VERSION = 1
REQUIRED_GAIN = 1.1  # a narrower win is within the model's error


class Line(NamedTuple):
    microseconds: float
    picoseconds_each: float

    def seconds(self, work: float) -> float:
        return max(0.0, self.microseconds * 1e-6 + self.picoseconds_each * 1e-12 * work)


# For each device function: z16's CPU, z16's NNPA, z17's CPU and z17's NNPA.
_PUBLISHED = {
    "matmul": ((1.23, 82.78), (3.24, 1.248), (1.86, 50.51), (1.83, 0.8906)),
    "add": ((0.397, 117.9), (2.13, 38.84), (1.04, 94.36), (1.86, 19.09)),
    "mul": ((0.351, 117.6), (2.06, 39.00), (0.858, 95.73), (2.12, 17.13)),
    "div": ((0.602, 1444), (4.27, 39.58), (0.579, 1365), (1.98, 29.43)),
    "relu": ((0.402, 117.8), (1.22, 28.34), (0.867, 94.27), (1.99, 23.13)),
    "tanh": ((4.59, 1524), (3.17, 27.52), (0.324, 1408), (1.97, 17.90)),
    "sigmoid": ((0.247, 5382), (4.55, 42.68), (-311, 10199), (2.26, 37.64)),
    "exp": ((-5.11, 4192), (2.94, 30.31), (-51.8, 6218), (2.09, 26.18)),
    "log": ((-11.7, 5569), (1.93, 35.20), (-45.3, 6783), (2.05, 31.12)),
    "softmax": ((3.85, 6477), (38.2, 731.7), (4.92, 7895), (-1.66, 954.7)),
    "gelu_tanh": (None, None, (5.08, 11031), (1.76, 35.75)),
}
# Of onnx-mlir's vector code on one thread. z17's fits count each element once, and so are halved.
_PUBLISHED_CONVERSIONS = {
    "z16": {"stick": (-0.118, 97.39), "unstick": (-0.399, 104.8)},
    "z17": {"stick": (0.722, 85.02 / 2), "unstick": (0.765, 138.9 / 2)},
}
# Functions with no published fit, and the one that each most resembles.
STAND_INS = {
    "sub": "add", "minimum": "add", "maximum": "add", "affine": "mul", "leaky_relu": "relu",
    "sqrt": "div", "rsqrt": "div", "distance": "mul",
    "matmul_int8": "matmul",  # IBM bills it as faster, but no fit is published
    "convolution": "matmul", "max_pool": "add", "avg_pool": "add",  # once for each tap
}  # fmt: skip
# The published fits time bare library calls. This allows for what surrounds each: an assumption.
_CALL_MICROSECONDS = 3


def cpu_work(shape: Shape, depth: int = 0) -> int:
    return math.prod(shape) * (depth or 1)


def device_work(shape: Shape, depth: int = 0) -> int:
    """Padded elements as the published fits count them, which is about twice each."""
    *stack, rows, columns = shape
    padded_rows = round_up(rows, 2) + round_up(rows, abi.PAGE_STICKS)
    cells = math.prod(stack) * padded_rows * round_up(columns, abi.STICK_CELLS)
    return cells * (round_up(depth, abi.STICK_CELLS) or 1)


class Costs(NamedTuple):
    generation: str
    cpu: dict[str, Line]  # on one thread
    device: dict[str, Line]  # with "stick" and "unstick", each on one thread
    source: str

    def on_cpu(self, steps: Sequence[str], shape: Shape, depth: int, threads: int) -> float:
        """A fused CPU kernel takes about as long as the dearest of the device's steps would."""
        work = cpu_work(shape, depth) / threads
        return max(self.cpu[STAND_INS.get(step, step)].seconds(work) for step in steps)

    def on_device(self, steps: Sequence[str], shape: Shape, depth: int = 0) -> float:
        work = device_work(shape, depth)
        return sum(self.device[STAND_INS.get(step, step)].seconds(work) for step in steps)

    def to_convert(self, direction: str, shape: Shape, threads: int) -> float:
        return self.device[direction].seconds(device_work(shape) / threads)

    def to_json(self) -> str:
        fields = {"generation": self.generation, "cpu": self.cpu, "device": self.device}
        return json.dumps({"format_version": FORMAT_VERSION, **fields})


def published_costs(generation: str) -> Costs:
    column = 0 if generation == "z16" else 2
    cpu = {name: fit for name, fits in _PUBLISHED.items() if (fit := fits[column])}
    device = {name: fit for name, fits in _PUBLISHED.items() if (fit := fits[column + 1])}
    device |= _PUBLISHED_CONVERSIONS[generation]
    return Costs(
        generation,
        {name: Line(*fit) for name, fit in cpu.items()},
        {name: Line(a + _CALL_MICROSECONDS, b) for name, (a, b) in device.items()},
        "published coefficients",
    )


def calibration_path(generation: str) -> Path:
    return Path(os.path.expanduser("~/.cache/zgrad"), f"nnpa-costs-{generation}.json")


def costs_for(generation: str) -> Costs:
    """The calibration for this generation, if there is one; else the published coefficients."""
    published, path = published_costs(generation), calibration_path(generation)
    try:
        stored = json.loads(path.read_bytes())
        if stored["format_version"] != FORMAT_VERSION:
            raise ValueError(f"it has format version {stored['format_version']}")
        cpu, device = (
            {name: Line(*map(float, fit)) for name, fit in stored[side].items()}
            for side in ("cpu", "device")
        )
    except (FileNotFoundError, NotADirectoryError):
        return published
    except (OSError, ValueError, KeyError, TypeError, AttributeError, RecursionError) as error:
        warnings.warn(f"ignoring the calibration in {path}: {error!r}", stacklevel=2)
        return published
    source = f"calibration in {path}"
    return Costs(generation, published.cpu | cpu, published.device | device, source)
