"""Samplers for the convolution, pooling, normalisation and recurrent kernels."""

from collections.abc import Callable
from typing import Any

from zgrad.testing.draws import Draws

SAMPLERS: dict[str, Callable[[Draws], tuple[Any, ...]]] = {}
