"""Text files in every encoding, and with every kind of line end."""

import gzip
import shutil
import subprocess

import pytest

import helpers
from zgrad.data.spool import Spool
from zgrad.data.text import read_text

JOB = "//PAYROLL JOB (12),'Night batch'\nif a[0] ^ b\n"


@pytest.fixture(params=[None, 4], ids=["whole", "in pieces"])
def piece_size(request, monkeypatch):
    if request.param:
        monkeypatch.setattr("zgrad.data.text.PIECE_BYTES", request.param)


@pytest.fixture
def text_of(tmp_path):
    def read(content, encoding=None):
        (tmp_path / "a.txt").write_bytes(content)
        return "".join(read_text(tmp_path / "a.txt", encoding, Spool()).pieces())

    return read


@pytest.mark.always
@pytest.mark.parametrize(
    ("content", "encoding"),
    [
        ("café\nb\n".encode(), None),
        ("café\r\nb\r\n".encode("utf-8-sig"), None),
        ("café\rb\r".encode("utf-8-sig"), "utf-8"),
        ("café\nb\n".encode("utf-8-sig"), "cp1252"),
        ("\ufeffcafé\r\nb\r\n".encode("utf-16-le"), None),
        ("\ufeffcafé\r\nb\r\n".encode("utf-16-be"), None),
        ("café\nb\n".encode("utf-16-le"), "utf-16"),
        ("café\nb\n".encode("utf-16-be"), "UTF16"),
        ("café\nb\n".encode("utf-32"), None),
        ("café\nb\n".encode("utf-32-be"), "utf-32"),
        ("café\nb\n".encode("cp1252"), "Windows-1252"),
        ("café\x85b\x85".encode("cp037"), "cp037"),
        ("café\r\nb\n".encode("cp037"), "IBM-1047"),
    ],
)
def test_text_reads_the_same_however_it_was_saved(text_of, piece_size, content, encoding):
    assert text_of(content, encoding) == "café\nb\n"


@pytest.mark.parametrize(
    ("names", "code"),
    [
        ("cp037 IBM-037 ibm037 IBM-37 037 37 CCSID37", "ba81bbb09f15"),
        ("cp500 IBM-500 ebcdic-cp-ch", "4a815a5f9f15"),
        ("cp1047 IBM-1047 ibm1047 1047 IBM_1047", "ad81bd5f9f15"),
        ("cp1140 IBM-1140 IBM01140", "ba81bbb09f15"),
        ("IBM-1141", "6381fc5f9f15"),
        ("IBM-1148", "4a815a5f9f15"),
    ],
)
def test_ebcdic_code_pages_by_all_their_names(text_of, names, code):
    currency = "€" if "114" in names else "¤"
    for name in names.split():
        assert text_of(bytes.fromhex(code), name) == f"[a]^{currency}\n"


@pytest.mark.parametrize("name", ["IBM1047", "IBM1141", "IBM1148"])
def test_the_derived_code_pages_agree_with_iconv(text_of, name):
    if helpers.emulated or not shutil.which("iconv"):
        pytest.skip("needs iconv")
    printing = bytes(range(0x40, 0x100))
    done = subprocess.run(["iconv", "-f", name, "-t", "utf-8"], input=printing, capture_output=True)
    if done.returncode:
        pytest.skip(f"this iconv lacks {name}")
    assert text_of(printing, name) == done.stdout.decode()


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"a\r\nb\rcaf\xe9\n", "line 3: this is not utf-8 text .byte 0xe9"),
        ("a\nb\né".encode()[:-1], "line 3: .*byte 0xc3"),
        ("\ufeffa\nb".encode("utf-16-le")[:-1], "line .: this is not utf-16 text .truncated"),
        ("ab".encode("utf-16-le"), "line 1: .*byte 0x00.*utf-16-le"),
        (b"first\nsecond\0\n", "line 2: .*byte 0x00"),
    ],
)
def test_undecodable_text_is_located(text_of, piece_size, content, message):
    with pytest.raises(ValueError, match=f"a.txt, {message}"):
        text_of(content)


@pytest.mark.parametrize(
    ("content", "encoding", "hint"),
    [
        (JOB.replace("\n", "\x85").encode("cp037"), None, "not utf-8 text.*IBM-1047 .EBCDIC"),
        (JOB.encode("cp500"), "latin-1", "not iso8859-1 text.*EBCDIC"),
        (JOB.encode(), "IBM-1047", "not cp1047 text"),
        ("Привет, мир\n".encode("cp1251"), None, "byte 0xcf"),
        ("東京都の天気".encode("shift_jis"), None, "byte 0x93"),
        (b"PK\x03\x04\x14\0", None, "save a workbook as CSV"),
        (gzip.compress(JOB.encode())[:-5], None, "damaged gzip"),
        (b"a", "IBM-9999", "no text encoding called 'IBM-9999'"),
        (b"a", "rot13", "no text encoding"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_wrong_encoding_gets_the_right_hint(text_of, content, encoding, hint):
    with pytest.raises(ValueError, match=hint):
        text_of(content, encoding)
