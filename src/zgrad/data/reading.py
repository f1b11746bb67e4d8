"""What a user may say about how files are written."""

from typing import Literal

from zgrad.formats.settings import Settings

Cobol = Literal["ibm", "gnucobol", "gnucobol-ibm", "gnucobol-s390x", "gnucobol-ibm-s390x"]


class Reading(Settings):
    """Each is a flag of the same name."""

    encoding: str | None = None
    copybook: str | None = None
    cobol: Cobol | None = None
    sheet: str | None = None
    decimal: Literal[".", ","] | None = None
    date_order: Literal["dmy", "mdy", "ymd"] | None = None
    missing: list[str] | None = None
