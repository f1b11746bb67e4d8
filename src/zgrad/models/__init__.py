"""The models that the command line trains."""

__all__: list[str] = []
