"""Lets a script that looks for a GPU fall back to the CPU."""

__all__ = ["is_available"]


def is_available() -> bool:
    """Always false."""
    return False
