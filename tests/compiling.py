"""Counting how often a compiled function's Python runs, without that making it run."""

import zgrad
from zgrad.backends.recording import only_once


def unrecorded_counter():
    """A function that lists its calls in `runs`."""

    def count(*_):
        with only_once():  # which the recorder does not look into
            count.runs.append(None)

    count.runs = []
    return count


def counted(function, **options):
    """The function compiled, with `runs` listing each time that its Python ran."""
    count = unrecorded_counter()

    def logged(*args, **kwargs):
        count()
        return function(*args, **kwargs)

    compiled = zgrad.compile(logged, **options)
    compiled.runs = count.runs
    return compiled
