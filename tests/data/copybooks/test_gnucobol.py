"""Records that a GnuCOBOL program writes decode to the values that it was given."""

import shutil
import subprocess
from decimal import Decimal

import pytest

from table_files import contents, lines, saved
from zgrad.data.columns import read_table
from zgrad.data.reading import Reading

pytestmark = [
    pytest.mark.heavy,
    pytest.mark.skipif(not shutil.which("cobc"), reason="needs GnuCOBOL"),
]

SIGNED, UNSIGNED = ["-123.45", "0", "999.99", "-0.01"], ["123.45", "0", "999.99", "0.01"]
LONG = ["-999999999999999999", "0", "123456789012345678", "-1"]
FLOATS = ["-1.5", "0", "1048576.25", "0.15625"]
SIGNS = ["", "SIGN LEADING", "SIGN IS LEADING SEPARATE", "SIGN TRAILING SEPARATE CHARACTER"]
USAGES = ["COMP", "BINARY", "COMPUTATIONAL-4", "COMP-5", "COMP-3", "USAGE IS PACKED-DECIMAL"]
EDITED = ["-ZZ9.99", "+++9.99", "ZZZ.ZZ-", "$$$9.99CR", "***9.99DB", "$Z,ZZ9.99+", "-999V99"]
FIELDS = {
    "PIC X(12)": ["plain", "", "  O'Neil [1]", "twelve chars"],
    "PIC A(4) JUSTIFIED RIGHT": ["ab", "", "abcd", "z"],
    "PIC 9999/99/99": [20240131, 20231201, 19990228, 20240229],
    **{f"PIC S9(3)V99 {clause}": SIGNED for clause in SIGNS + USAGES},
    **{f"PIC 9(3)V9(2) {usage}": UNSIGNED for usage in ["", *USAGES, "COMP-6", "COMP-X"]},
    **{f"PIC S9(18) {usage}": LONG for usage in ["DISPLAY", *USAGES]},
    **{
        f"PIC S9({n}) {x}": [1 - 10**n, 0, 10**n - 1, 7]
        for n in (1, 2, 4, 9, 10)
        for x in USAGES[::2]
    },
    **{f"PIC 9({n}) {x}": [10**n - 1, 0, 1, 7] for n in (2, 3, 7) for x in ("COMP-5", "COMP-X")},
    # GnuCOBOL 3.1 cannot move a value to a packed or a binary field that has a P.
    "PIC S99PP": [-1200, 0, 9900, 100],
    "PIC VPP99": ["0.0012", "0", "0.0099", "0.0001"],
    **{f"PIC {picture}": SIGNED for picture in EDITED},
    "PIC 9(3) BLANK WHEN ZERO": [12, 0, 999, 1],
    "PIC S9(29)V99 COMP-3": ["-12345678901234567890123456789.01", "0", "0.5", "-1"],
    "PIC 9(4) COMP-6": [1234, 0, 2020, 9999],
    "PIC XXX COMP-X": [16777215, 0, 65536, 1],
    **dict.fromkeys(["COMP-1", "COMP-2", "FLOAT-SHORT", "FLOAT-LONG"], FLOATS[:2] + FLOATS[3:] * 2),
    **dict.fromkeys(["FLOAT-DECIMAL-16", "FLOAT-DECIMAL-34"], FLOATS),
    "BINARY-CHAR": [-128, 0, 127, 32],
    "BINARY-CHAR UNSIGNED": [255, 0, 128, 32],
    "BINARY-SHORT SIGNED": [-32768, 0, 32767, 8224],
    "BINARY-LONG": [-(2**31), 0, 2**31 - 1, -1],
    "BINARY-DOUBLE UNSIGNED": [2**64 - 1, 0, 2**63, 1],
    "PIC S9(4) COMP SYNC": [-9999, 0, 1, 2],
    "PIC S9(12) COMP SYNC": [-999999999999, 0, 1, 2],
    "PIC S9(8) COMP SYNCHRONIZED": [-99999999, 0, 1, 2],
}


def written(folder, entries, statements, *flags, organization="SEQUENTIAL"):
    """The file that a program writes, and its copybook. The record is called R."""
    copybook = saved(folder, lines("01 R.", *(f"  {x}." for x in entries)), "r.cpy")
    program = lines(
        "IDENTIFICATION DIVISION. PROGRAM-ID. writer.",
        "ENVIRONMENT DIVISION. INPUT-OUTPUT SECTION. FILE-CONTROL.",
        f"SELECT F ASSIGN TO 'r.dat' ORGANIZATION {organization}.",
        "DATA DIVISION. FILE SECTION. FD F.",
        "COPY 'r.cpy'.",
        "PROCEDURE DIVISION. OPEN OUTPUT F",
        *statements,
        "CLOSE F. STOP RUN.",
    )
    saved(folder, program, "writer.cob")
    subprocess.run(["cobc", "-x", "-free", "-O0", *flags, "writer.cob"], cwd=folder, check=True)
    subprocess.run([folder / "writer"], cwd=folder, check=True, timeout=60)
    return folder / "r.dat", str(copybook)


@pytest.mark.parametrize(
    ("cobol", "flags"),
    [("gnucobol", []), ("gnucobol-ibm", ["-fbinary-size=2-4-8", "-fsign=EBCDIC"])],
)
def test_every_kind_of_field(tmp_path, cobol, flags):
    statements = []
    for row in range(4):
        for n, (clauses, values) in enumerate(FIELDS.items()):
            is_text = clauses.startswith(("PIC X(", "PIC A"))
            statements.append(f'MOVE "{values[row] or " "}"' if is_text else f"MOVE {values[row]}")
            statements.append(f"TO F{n}")
        statements.append("WRITE R")
    entries = [f"05 F{n} {clauses}" for n, clauses in enumerate(FIELDS)]
    path, copybook = written(tmp_path, entries, statements, *flags)
    table = read_table(path, Reading(copybook=copybook, encoding="latin-1", cobol=cobol))
    for n, (clauses, values) in enumerate(FIELDS.items()):
        cells = list(table.cells(f"F{n}"))
        if n < 2:
            assert cells == values
        else:
            assert [Decimal(x.replace("/", "")) for x in cells] == list(map(Decimal, values)), (
                clauses
            )


def test_tables_of_varying_length(tmp_path):
    entries = ["05 N PIC 9", "05 PAID OCCURS 0 TO 3 DEPENDING ON N"]
    entries += ["10 CENTS PIC S99 COMP-3 OCCURS 2", "05 LAST-ONE PIC X(3)"]
    statements = [f"MOVE 2 TO N MOVE {a}{b} TO CENTS({a}, {b})" for a in (1, 2) for b in (1, 2)]
    statements += ["MOVE 'abc' TO LAST-ONE WRITE R MOVE 0 TO N MOVE 'xyz' TO LAST-ONE WRITE R"]
    path, copybook = written(tmp_path, entries, statements, "-fcomplex-odo", "-fodoslide")
    assert contents(read_table(path, Reading(copybook=copybook, encoding="ascii"))) == {
        **{f"CENTS({a},{b})": [10 * a + b, None] for a in (1, 2) for b in (1, 2)},
        "LAST-ONE": ["abc", "xyz"],
        "N": [2, 0],
    }


def test_views_conditions_and_blanks(tmp_path):
    entries = ["05 KIND PIC X", "88 IS-CAR VALUE 'C' 'T' THRU 'V'", "05 FILLER PIC XX"]
    entries += ["05 CAR PIC S9(5) COMP-3", "05 HOME REDEFINES CAR PIC 999"]
    statements = ["SET IS-CAR TO TRUE MOVE -7 TO CAR WRITE R"]
    statements += ["MOVE 'H' TO KIND MOVE 42 TO HOME WRITE R"]
    statements += [f"MOVE {x} TO R WRITE R" for x in ("SPACES", "LOW-VALUES", "HIGH-VALUES")]
    path, copybook = written(tmp_path, entries, statements)
    assert contents(read_table(path, Reading(copybook=copybook, encoding="ascii"))) == {
        "CAR": [-7, None, None, None, None],
        "HOME": [None, 42, None, None, None],
        "KIND": ["C", "H", None, None, None],
    }


def test_lines(tmp_path):
    statements = ["MOVE -1.5 TO X MOVE 'a' TO Y WRITE R", "MOVE 2 TO X MOVE 'bcd' TO Y WRITE R"]
    entries = ["05 X PIC S9V9", "05 Y PIC X(5)"]
    path, copybook = written(tmp_path, entries, statements, organization="LINE SEQUENTIAL")
    table = read_table(path, Reading(copybook=copybook, encoding="utf-8"))
    assert contents(table) == {"X": [-1.5, 2], "Y": ["a", "bcd"]}
