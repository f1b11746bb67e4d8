"""Large, dense arguments on which to time each kernel."""

from typing import Any

import numpy as np

from zgrad.backends import kernels
from zgrad.backends.dispatch import AnyKernel
from zgrad.backends.storage import Array, adopt
from zgrad.backends.windows import Axis, sliding_taps
from zgrad.testing.kernels.compressed import compressed


def workload(kernel: AnyKernel, size: int) -> tuple[Any, ...]:
    """Matrices are (size, size); attention has 8 heads of 64 over `size` positions.

    Images have 32 channels of 32 x 32, in a batch of `size` / 32.
    """
    random, batch = np.random.default_rng(0), max(size // 32, 1)

    def x(*shape: int) -> Array:
        # Near 1, so that a kernel that writes to its operand can be repeated.
        return adopt(random.uniform(0.999, 1.001, shape or (size, size)).astype(np.float32))

    def heads() -> Array:
        return x(1, 8, size, 64)

    def attention_backward() -> tuple[Any, ...]:
        operands = heads(), heads(), heads(), None
        return heads(), *operands, *kernels.attention(*operands, *causal), *causal

    def int8() -> tuple[Array, Array | None]:
        matrix = compressed(x(), "int8")
        return matrix.codes, matrix.scales

    def norm_backward(*stats: int) -> tuple[Array, ...]:
        return images(), images(), x(32), x(*stats, 2)

    def scanned() -> tuple[Array | None, ...]:
        return x(1, 8, 64, 64), *(x(1, size, 8, 64) for _ in range(4)), None, None

    def lengths(length: int) -> Array:
        return adopt(np.full(batch, length, np.int64))

    def gates(*inputs: int) -> tuple[Array, Array]:
        return x(4 * size, *inputs), x(4 * size, *inputs)

    def images(side: int = 32) -> Array:
        return x(batch, 32, side, side)

    window = (Axis(32, 32, 3, 1, 1, 1),) * 2
    halving = (sliding_taps(Axis(32, 16, 2, 2, 1, 0), 2),) * 2
    settings = adopt(np.array([1e-3, 0.9, 0.99, 1e-8, 0.1, 0, 0]))
    all_wanted = True, True, True
    last = adopt(np.array([size - 1], np.int64))
    ids, causal = adopt(random.integers(size, size=size)), (True, 0.125, 0.0, 0)
    special = {
        ("sum", "amax", "amin"): lambda: (x(), (1,)),
        ("leaky_relu",): lambda: (x(), 0.01),
        ("leaky_relu_backward",): lambda: (x(), x(), 0.01),
        ("grad_matmul",): lambda: (x(), x(), x().T, True, True),
        ("linear",): lambda: (x(), x(), x(size)),
        ("linear_activation",): lambda: (x(), x(), x(size), "relu"),
        ("compressed_matmul",): lambda: (x(), *int8(), x(size), size, True),
        ("int8_linear",): lambda: (x(), *kernels.round_rows(x()), x(size), None),
        ("add_int8_linear_",): lambda: (x(), x(), *kernels.round_rows(x())),
        ("expand_rows",): lambda: (*int8(), ids, size),
        ("rms_norm",): lambda: (x(), x(size), 1e-5),
        ("rms_norm_backward",): lambda: (x(), x(), x(size), x(size, 2), True, True),
        ("rms_norm_mul_add",): lambda: (x(), x(size), x(), 1e-5),
        ("layer_norm",): lambda: (x(), x(size), x(size), 1e-5),
        ("layer_norm_backward",): lambda: (x(), x(), x(size), x(size, 2), True, True, True),
        ("embedding",): lambda: (x(), ids),
        ("embedding_backward",): lambda: (x(), ids, size, -1),
        ("dropout",): lambda: (x(), 0.1, 0),
        ("rope", "rope_backward"): lambda: (heads(), x(size, 32), x(size, 32)),
        ("attention",): lambda: (heads(), heads(), heads(), None, *causal),
        ("attention_layer_norm",): lambda: (
            (heads(), heads(), heads(), None, x(64), x(64), 1e-5, *causal)
        ),
        ("attention_backward",): attention_backward,
        ("cached_attention_",): lambda: (
            (heads(), heads(), *(x(1, 8, 1, 64) for _ in "qkv"), last, 0.125, size)
        ),
        ("cross_entropy",): lambda: (x(), ids, None, -100),
        ("cross_entropy_backward",): lambda: (x(size), x(), ids, None, x(size, 2), -100),
        ("convolution",): lambda: (images(), x(32, 32, 3, 3), x(32), window, 1, False),
        ("convolution_transposed",): lambda: (images(), x(32, 32, 3, 3), x(32), window, 1),
        ("convolution_backward",): lambda: (images(), images(), x(32, 32, 3, 3), window, 1),
        ("max_pool", "max_pool_indices", "avg_pool", "interpolate"): lambda: (images(), halving),
        ("max_pool_backward",): lambda: (images(16), images(), halving),
        ("avg_pool_backward", "interpolate_backward"): lambda: (images(16), halving),
        ("batch_norm",): lambda: (images(), x(32), x(32), None, 1e-5, False),
        ("batch_norm_backward",): lambda: (*norm_backward(32), None, 1e-5, True, *all_wanted),
        ("group_norm",): lambda: (images(), x(32), x(32), 8, 1e-5),
        ("group_norm_backward",): lambda: (*norm_backward(batch, 8), 1e-5, *all_wanted),
        ("l2_norm",): lambda: (x(), 1e-12),
        ("l2_norm_backward",): lambda: (x(), x(), 1e-12),
        ("recurrent_layer",): lambda: (
            (x(8, batch, size), *(x(batch, size) for _ in "hc"), *gates(size), *gates(), False)
        ),
        ("ctc",): lambda: (x(size, batch, 65), x(batch, 65), lengths(size), lengths(32), True),
        ("linear_scan",): scanned,
        ("linear_scan_backward",): lambda: (x(1, size, 8, 64), x(1, 8, 64, 64), *scanned()),
        ("lstm_step",): lambda: (x(size, 4 * size), x(size, 4 * size), x()),
        ("lstm_step_backward",): lambda: (x(), x(), x(size, 5 * size), x()),
        ("gru_step",): lambda: (x(size, 3 * size), x(size, 3 * size), x()),
        ("gru_step_backward",): lambda: (x(), x(size, 4 * size), x()),
        ("cross_entropy_gradient_",): lambda: (x(), ids, 1.0, -100),
        ("adamw_step",): lambda: (x(), x(), x(), x(1), x(), settings),
    }
    for names, make in special.items():
        if kernel.name in names:
            return make()  # type: ignore[no-untyped-call]
    return tuple(x() for _ in range(kernel.arity))
