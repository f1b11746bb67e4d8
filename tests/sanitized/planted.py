"""Makes a kernel touch memory that is not its own, which a sanitized build must report."""

import ctypes
import sys

import numpy as np

from zgrad.backends import _native

SIZE = 1000  # which the allocator would round up

block = _native.empty((SIZE,), np.dtype(np.float32))
count = SIZE + (sys.argv[1] == "overrun")
stray = np.ctypeslib.as_array((ctypes.c_float * count).from_address(block.ctypes.data))
if sys.argv[1] == "late-use":
    del block
_native.maps["exp"](np.zeros(count, np.float32), stray)
