"""Why an op may not run on the NNPA."""


class Unavailable(RuntimeError):
    """There is no usable library or accelerator."""


class Declined(Exception):
    """The op stays on the CPU, for the reason given."""


class OutOfRange(Exception):
    """A call met or made infinity, NaN or a value too large for DLFLOAT16."""


class BadStatus(Exception):
    """The library refused a call that should have been valid."""


class RangeWarning(RuntimeWarning):
    """An op met infinity, NaN or overflow on the NNPA, and ran again on the CPU."""


class LibraryWarning(RuntimeWarning):
    """libzdnn refused a call, and the CPU took over. Results are right, but zgrad has a bug."""
