"""Names on their way into the package's own table."""

__all__: list[str] = []
