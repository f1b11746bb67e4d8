"""PyTorch's settings for how it computes, which zgrad has no need of."""


def use_deterministic_algorithms(mode: bool, *, warn_only: bool = False) -> None:
    """Has no effect, since every op of zgrad is deterministic."""


def set_float32_matmul_precision(precision: str) -> None:
    """Has no effect: it permits a lower precision, and zgrad keeps float32's."""
    if precision not in ("highest", "high", "medium"):
        raise ValueError(
            f"set_float32_matmul_precision: expected highest, high or medium, got {precision!r}"
        )
