"""One micro-batch's backward pass on the cores, beside the next one's forward pass on the NNPA."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager

from zgrad.autograd.engine import backward
from zgrad.backends import _native
from zgrad.backends.context import context
from zgrad.core.tensor import Tensor


@contextmanager
def overlap_backward() -> Iterator[Callable[[Tensor], None]]:
    """Let each backward pass in a `with` block run while the next forward pass does.

    That keeps the NNPA and the cores busy at once. The passes still run one after another, so the
    gradients have the same bits as without it. Two micro-batches' activations are alive at a time.
    Without offload, and inside `zgrad.compile`, each pass simply runs at once.

    Until the block ends, do not read a `.grad`, or write to a tensor that a pass needs.

    Returns:
        A context manager, which gives a function to call in place of `loss.backward()`. An error in
        one pass is raised by the next call, or at the end of the block.

    Example:
        >>> weight = zgrad.ones(2, 2, requires_grad=True)
        >>> with zgrad.backends.nnpa.offload("sim-z16"), zgrad.autograd.overlap_backward() as back:
        ...     for batch in zgrad.ones(8, 1, 2):
        ...         back((batch @ weight).sum())
        >>> weight.grad
        tensor([[8., 8.],
                [8., 8.]])
    """
    if context.accelerator is None or context.recorder is not None:
        yield backward
        return
    from concurrent.futures import Future, ThreadPoolExecutor  # slow to import

    running: list[Future[None]] = []

    def finish() -> None:
        with _counted_as(-1):
            while running:
                running.pop().result()

    def start(loss: Tensor) -> None:
        finish()
        accelerator, observers = context.accelerator, context.observers

        def run() -> None:
            context.accelerator, context.observers = accelerator, observers
            with _counted_as(1):
                backward(loss)

        running.append(helper.submit(run))

    with ThreadPoolExecutor(1, "zgrad-backward") as helper:
        yield start
        finish()


@contextmanager
def _counted_as(workers: int) -> Iterator[None]:
    """For the profile, in which the cores wait only if every worker does."""
    _native.add_workers(workers)
    try:
        yield
    finally:
        _native.add_workers(-workers)
