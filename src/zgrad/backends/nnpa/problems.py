"""Why an op may not run on the NNPA."""


class Unavailable(RuntimeError):
    """There is no usable library or accelerator."""


class Declined(Exception):
    """The op stays on the CPU, for the reason given."""


class BadStatus(Exception):
    """A plan has a call that the library would refuse, or that would kill the process."""


class RangeWarning(RuntimeWarning):
    """Warns that an op met infinity, NaN or overflow on the NNPA, and ran again on the CPU.

    The result is right, but the op took longer.

    Example:
        >>> import warnings
        >>> from zgrad.backends import nnpa
        >>> x = zgrad.full((2, 2), 2.0**20)
        >>> with warnings.catch_warnings(record=True) as caught, nnpa.offload("sim-z16"):
        ...     warnings.simplefilter("always")
        ...     y = x @ x
        >>> y[0, 0].item() == 2.0**41, caught[0].category.__name__
        (True, 'RangeWarning')
    """


class LibraryWarning(RuntimeWarning):
    """Warns that libzdnn refused a call, and that the CPU took over.

    Results are right, but the refusal shows a bug in zgrad. The example makes it an error, as you
    might in a test.

    Example:
        >>> import warnings
        >>> from zgrad.backends import nnpa
        >>> with warnings.catch_warnings(), nnpa.offload("sim-z16") as counts:
        ...     warnings.simplefilter("error", nnpa.LibraryWarning)
        ...     y = zgrad.ones(2, 2) @ zgrad.ones(2, 2)
        >>> counts.failures
        0
    """
