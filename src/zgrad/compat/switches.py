"""PyTorch's settings for how it computes, which zgrad has no need of."""

from zgrad.core.tensor import check_device, device


def use_deterministic_algorithms(mode: bool, *, warn_only: bool = False) -> None:
    """Has no effect, since every op of zgrad is deterministic."""


def set_float32_matmul_precision(precision: str) -> None:
    """Has no effect: it permits a lower precision, and zgrad keeps float32's."""
    if precision not in ("highest", "high", "medium"):
        raise ValueError(
            f"set_float32_matmul_precision: expected highest, high or medium, got {precision!r}"
        )


def set_num_interop_threads(count: int, /) -> None:
    """Has no effect, since zgrad runs one op at a time."""
    int(count)


def set_default_device(device: str | device | None) -> None:
    """Only the CPU is accepted, which is the default already."""
    check_device(device)


def get_default_device() -> device:
    """Always the CPU."""
    return device()
