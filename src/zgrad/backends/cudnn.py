"""Switches for PyTorch's GPU library. Scripts may set them, and nothing reads them."""

__all__ = ["allow_tf32", "benchmark", "deterministic", "enabled", "is_available"]

allow_tf32 = enabled = True
benchmark = deterministic = False


def is_available() -> bool:
    """Always false."""
    return False
