"""Dates and times in their usual spellings, as days since 1970."""

import functools
import re

import numpy as np

from zgrad.backends.storage import Array
from zgrad.data.batches import whole_numbers
from zgrad.data.columns.shapes import UNREADABLE, Signs, by_shape

ORDERS = ("dmy", "mdy", "ymd")
_DAY = 86_400
# In English, German, French, Spanish, Italian, Portuguese and Dutch. Their beginnings count too.
_MONTHS = (
    "january januar jänner janvier enero gennaio janeiro januari",
    "february februar février febrero febbraio fevereiro februari",
    "march märz mrz mars marzo março maart mrt",
    "april avril abril aprile",
    "may mai mayo maggio maio mei",
    "june juni juin junio giugno junho",
    "july juli juillet julio luglio julho",
    "august août agosto augustus",
    "september septembre septiembre settembre setembro",
    "october oktober octobre octubre ottobre outubro",
    "november novembre noviembre novembro",
    "december dezember décembre diciembre dicembre dezembro",
)
_WEEKDAY = r"(?:(?:mon|tue|wed|thu|fri|sat|sun)[a-z]*\.?,? )?"
_NAME, _ORDINAL = r"(?P<name>[^\W\d]{3,10})\.?", r"(?P<d>99?)(?:st|nd|rd|th|er|\.)?"
_TIME = (
    r"(?:(?:[t_:-]|,? (?:at )?)(?P<H>99?)[:.]?(?P<M>99)(?:[:.]?(?P<S>99)(?:[.,](?P<f>9{1,12}))?)?"
    r" ?(?P<half>[ap]\.?m\.?)? ?(?:z|utc|gmt)?(?:(?P<sign>[-+])(?P<zH>99)(?::?(?P<zM>99))?)?)?"
)
_DATES = (
    r"(?P<y>9999)(?P<mark>[-/.])(?P<m>99?)(?P=mark)(?P<d>99?)",
    r"(?P<y>9999)[年년] ?(?P<m>99?)[月월] ?(?P<d>99?)[日일]",
    r"(?P<compact>(?P<y>9999)(?P<m>99)(?P<d>99))",
    r"(?P<form>(?P<a>99?)(?P<mark>[-/])(?P<b>99?)(?P=mark)(?P<c>9999|99))",
    r"(?P<form>(?P<a>99?)\. ?(?P<b>99?)\. ?(?P<c>9999))",
    r"(?P<form>(?P<a>99)\.(?P<b>99)\.(?P<c>99))",
    rf"{_WEEKDAY}{_ORDINAL}(?:[-/ ]| de )?{_NAME}(?:[-/]|,? | de )?(?P<y>9999|99)",
    rf"{_WEEKDAY}{_NAME}[-/ ]{_ORDINAL}(?:[-/,]|,? )(?P<y>9999|99)",
    rf"(?P<y>9999)[-/ ]{_NAME}[-/ ](?P<d>99?)",
    rf"{_NAME}[-/ ](?P<y>9999)",
    r"(?P<y>9999)-(?P<m>99)$",
)


def read_dates(cells: Array, order: str, signs: Signs) -> Array:
    """Float64, with NaN where there is no value, and UNREADABLE where there is no date."""
    if cells.dtype.kind == "M":
        days = cells.astype("M8[D]")
        whole = (days - np.datetime64(0, "D")) / np.timedelta64(1, "D")
        return np.asarray(whole + (cells - days) / np.timedelta64(1, "s") / _DAY)
    if cells.dtype.kind == "f":
        return _compact(cells.astype(float))
    values = np.full(len(cells), np.nan)
    for shape, rows, digits in by_shape(cells):
        if shape in ("9", "9.9", "99999999.9"):  # a number that stands for a date, or 0 for none
            values[rows] = _compact(whole_numbers(digits) / (10 if "." in shape else 1))
        else:
            match = _match(shape)
            values[rows] = _read(match, digits, order, signs) if match else UNREADABLE
    return values


@functools.lru_cache(4096)
def _match(shape: str) -> re.Match[str] | None:
    return next(filter(None, (re.fullmatch(date + _TIME, shape) for date in _DATES)), None)


def _read(match: re.Match[str], digits: Array, order: str, signs: Signs) -> Array:
    found = {name: text for name, text in match.groupdict().items() if text}
    group = {}
    if "form" in found:
        signs.forms.add(found["form"])
        group = dict(zip(order, "abc", strict=True))

    def part(name: str, default: int = 0) -> Array:
        if (name := group.get(name, name)) not in found:
            return np.full(digits.shape[1], float(default))
        first = match.string.count("9", 0, match.start(name))
        return whole_numbers(digits[first : first + len(found[name])])

    if "compact" in found:
        days = _compact(part("compact"))
    else:
        year, month = part("y"), part("m", _month(found.get("name", "")))
        is_none = (year == 0) & (month == 0)  # as in 0000-00-00
        if len(found[group.get("y", "y")]) <= 2:
            year += np.where(year < 69, 2000, 1900)
        days = np.where(is_none, np.nan, _days(year, month, part("d", 1)))
    if "H" not in found:
        return days
    hour, minute, second = part("H"), part("M"), part("S")
    is_time = (hour <= (12 if "half" in found else 24)) & (minute < 60) & (second <= 60)
    if "half" in found:
        hour = hour % 12 + 12 * found["half"].startswith("p")
    offset = (part("zH") * 60 + part("zM")) * (-1 if found.get("sign") == "-" else 1)
    carried, minutes = np.divmod(hour * 60 + minute - offset, 24 * 60)
    scale = 10.0 ** len(found.get("f", ""))
    seconds = ((minutes * 60 + second) * scale + part("f")) / scale
    return np.where(is_time, days + carried + seconds / _DAY, UNREADABLE)


def _month(name: str) -> int:
    """0 if there is none by that name."""
    fitting = [n for n, names in enumerate(_MONTHS, 1) if f" {name}" in f" {names}"]
    return fitting[0] if len(fitting) == 1 else 0


def _compact(numbers: Array) -> Array:
    """From 20240131. Records fill such a field with zeros or nines where there is no date."""
    is_none = np.isnan(numbers) | (numbers == 0) | (numbers == 99_999_999)
    is_likely = ((numbers > 1850_00_00) & (numbers < 2200_00_00)) | (numbers == 9999_12_31)
    likely = np.where(is_likely & (numbers == np.floor(numbers)), numbers, 0).astype(int)
    return np.where(is_none, np.nan, _days(likely // 10_000, likely // 100 % 100, likely % 100))


def _days(year: Array, month: Array, day: Array) -> Array:
    months = ((year - 1970) * 12 + month - 1).astype(np.int64).view("M8[M]")
    first, following = (x.astype("M8[D]").view(np.int64) for x in (months, months + 1))
    is_date = (month >= 1) & (month <= 12) & (day >= 1) & (day <= following - first)
    return np.where(is_date, first + day - 1, UNREADABLE)
