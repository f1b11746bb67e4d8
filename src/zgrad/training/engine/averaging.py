"""A moving average of the weights, which scores better than the noisy weights that it follows."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from zgrad.core.tensor import Tensor


class Average:
    """It is what a run validates and stores as its model. With a `decay` of 0 there is none."""

    def __init__(self, parameters: Sequence[Tensor], decay: float) -> None:
        self._decay, self._weights = decay, [p.detach() for p in parameters if decay]
        self._others = [weight.clone() for weight in self._weights]

    def update(self, step: int) -> None:
        """At first it looks back over only the last sixth of the steps, to forget the start."""
        share = max(1 - self._decay, 6 / (step + 5))
        for weight, average in zip(self._weights, self._others, strict=True):
            average.add_((weight - average) * share)

    @contextmanager
    def in_place(self) -> Iterator[None]:
        """In the block, the model has the average."""
        self._swap()
        try:
            yield
        finally:
            self._swap()

    def adopt(self) -> None:
        """The model gets the average for good."""
        self._swap()
        self._weights, self._others = [], []

    def state(self) -> dict[str, Any]:
        """While it is `in_place`: what a checkpoint needs beside the model."""
        return {"unaveraged": self._others} if self._others else {}

    def restore(self, checkpoint: dict[str, Any]) -> None:
        """The model must have the checkpoint's weights, which are the average."""
        for number, other in enumerate(self._others):
            other.copy_(checkpoint["unaveraged"][number])
        self._swap()

    def _swap(self) -> None:
        for weight, other in zip(self._weights, self._others, strict=True):
            kept = weight.clone()
            weight.copy_(other)
            other.copy_(kept)
