"""Python's `multiprocessing`, with PyTorch's `spawn`.

A tensor that is passed on is copied, unless `share_memory_` was called on it.
"""

import multiprocessing
import multiprocessing.connection
from collections.abc import Callable
from multiprocessing import (  # noqa: F401
    Array,
    Barrier,
    Event,
    JoinableQueue,
    Lock,
    Manager,
    Pipe,
    Pool,
    Process,
    Queue,
    SimpleQueue,
    Value,
    cpu_count,
    current_process,
    freeze_support,
    get_context,
    get_start_method,
    set_start_method,
)  # fmt: skip
from typing import Any

__all__ = ["spawn"]


def spawn(
    fn: Callable[..., object], args: tuple[Any, ...] = (), nprocs: int = 1, join: bool = True
) -> None:
    """Call `fn(i, *args)` in each of `nprocs` new processes. If one fails, the others are ended."""
    if not join:
        raise NotImplementedError("spawn: zgrad lacks join=False; use Process")
    context = multiprocessing.get_context("spawn")
    workers = [context.Process(target=fn, args=(i, *args)) for i in range(nprocs)]
    running = {}
    try:
        for worker in workers:
            worker.start()
            running[worker.sentinel] = worker
        while running:
            ended: Any = multiprocessing.connection.wait(running)[0]
            worker = running.pop(ended)
            worker.join()
            if worker.exitcode:
                raise RuntimeError(
                    f"spawn: process {workers.index(worker)} ended with status {worker.exitcode}"
                )
    finally:
        for worker in running.values():
            worker.terminate()
            worker.join()
