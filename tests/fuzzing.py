"""Damaged files for hypothesis to draw."""

import dis
import json
from contextlib import contextmanager

from hypothesis import strategies as st

_ODD_NUMBERS = [0, 1, -1, 3, 2**31, 2**63, 10**400, 0.5, 1e308, float("inf"), float("nan")]
_ODD_BYTES = [
    *(bytes([byte]) for byte in b'\0\t\n\r ",;|:[]{}\\-09\x15\x85\xc3\xff'),
    *(b"", b"\xef\xbb\xbf", b"\xff\xfe", b"\\ud800", b"null", b"[" * 2000, b"9" * 5000),
]

json_values = st.recursive(
    st.sampled_from([None, True, False, "", "x", "\ud800", "\0", "../x", *_ODD_NUMBERS]),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.sampled_from("0ab"), inner),
    max_leaves=4,
)


@st.composite
def damaged_bytes(draw, content):
    """With a few stretches replaced, and perhaps cut short."""
    for _ in range(draw(st.integers(1, 3))):
        start, length = draw(st.integers(0, len(content))), draw(st.sampled_from([0, 1, 4, 10**9]))
        content = content[:start] + draw(st.sampled_from(_ODD_BYTES)) + content[start + length :]
    return content


@st.composite
def damaged_json(draw, value):
    """With one value, at any depth, replaced or removed."""
    value = json.loads(json.dumps(value))
    container, key = draw(st.sampled_from(list(_places(value))))
    if draw(st.integers(0, 7)):
        container[key] = draw(json_values)
    else:
        del container[key]
    return value


def _places(value):
    if isinstance(value, dict | list):
        for key in value if isinstance(value, dict) else range(len(value)):
            yield value, key
            yield from _places(value[key])


def _is_own(error):
    """Whether zgrad raised it on purpose, and Python or a library did not by accident."""
    last = error.__traceback__
    while last.tb_next:
        last = last.tb_next
    frame = last.tb_frame
    is_ours = frame.f_globals["__name__"].startswith("zgrad.")
    return is_ours and dis.opname[frame.f_code.co_code[last.tb_lasti]] == "RAISE_VARARGS"


@contextmanager
def only_own_refusals():
    """The block may succeed, or raise a ValueError that zgrad raises on purpose."""
    try:
        yield
    except ValueError as error:
        if not _is_own(error):
            raise
