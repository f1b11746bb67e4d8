"""Copybooks as people keep them, and files of records as they arrive."""

import gzip

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from table_files import contents, lines, saved
from zgrad.data.columns import read_table, read_table_like
from zgrad.data.copybooks import framing
from zgrad.data.copybooks.grammar import CopybookError
from zgrad.data.copybooks.layout import layout_of
from zgrad.data.reading import Reading

PLAIN = "01 R. 05 CITY PIC X(4). 05 PAID PIC S9(3)V99 COMP-3."
RECORDS = [bytes.fromhex(x) for x in ("D6A29396 01250C", "D9969440 00075D", "D6A29396 404040")]
EXPECTED = {"CITY": ["Oslo", "Rom", "Oslo"], "PAID": [12.5, -0.75, None]}


def table(folder, copybook, data, name="r.dat", **reading):
    copybook = str(saved(folder, copybook, "r.cpy"))
    return read_table(saved(folder, data, name), Reading(copybook=copybook, **reading))


def cells(table):
    return {column.name: list(table.cells(column.name)) for column in table.description.columns}


def described(*records, counted=4):
    return b"".join((len(x) + counted).to_bytes(2, "big") + bytes(2) + x for x in records)


def ebcdic(text):
    return text.encode("cp037")


@pytest.mark.parametrize(
    "copybook",
    [
        PLAIN.encode("utf-16"),
        "05 CITY picture is xxxx, value 'a. b'.\r\n05 PAID usage computational-3 pic s999v99",
        lines(
            "*> free format", "    05 CITY PIC X(4). *> a town", "    05 PAID COMP-3 PIC S999V99."
        ),
        lines(
            "000100* It's 01 comment.",
            "000200 01  R.".ljust(72) + "CLAIM001",
            "CHG042     05  CITY  PIC X(4) VALUE 'a literal that goes".ljust(72),
            "000400-        ' on'.",
            "000500         88  IS-NORTH  VALUES 'Oslo' 'A' THRU 'B'.",
            "000600     EJECT",
            "000700D    05  DEBUGGING  PIC X.",
            "000800     05  MONEY  COMP-3.",
            "\t\t10  PAID",
            "000900             PIC S9(03)V9(02).".ljust(72) + "00000900",
            "001000 66  TOWN RENAMES CITY.",
        ),
        lines(" " * 7 + "05 CITY PIC X(4).", " " * 7 + "05 PAID PIC S999V99".ljust(66) + "COMP-3."),
    ],
)
def test_source_formats(tmp_path, copybook):
    assert contents(table(tmp_path, copybook, b"".join(RECORDS))) == EXPECTED


@pytest.mark.parametrize(
    ("copybook", "message"),
    [
        ("01 R.\n05 A PIC X\n05 B PIC X.", "line 2: .*'05'; is a period missing"),
        ("01 R.\n05 A PIC X VALUE 'a'\n05 B PIC X.", "line 2: .* period"),
        ("05 A PIC X.\n88 YES VALUE 'Y'\n05 B PIC X.", "line 2: .* period"),
        ("05 A PIC X.\n88 YES VALUE 'Y'\n05 B COMP-1.", "line 2: .* period"),
        ("01 R.\n05 A.", "line 2: A has no PIC"),
        ("05 A PIC X.\n10 B PIC X.", "A has a PIC"),
        ("01 R.\nCOPY OTHER.", "line 2: COPY is not followed"),
        ("05 A PIC X COMP-3.", "not a number's"),
        ("05 A PIC 9(.", "not valid"),
        ("05 A PIC G(3).", "cannot read the picture"),
        ("05 A PIC X.\n05 B REDEFINES C PIC 9.", "C is not the item before it"),
        ("05 A PIC X OCCURS 3 DEPENDING ON N.", "N must be a whole number"),
        ("05 A PIC X(999999999).", "at most 1,048,576 bytes"),
        ("05 A OCCURS 999. 10 B PIC X OCCURS 999.", "50,000 fields"),
        ("05 FILLER PIC X.", "no field with a name"),
        ("05 A COMP-2.", "--cobol"),
        ("city,paid", "expected a level number"),
        ("", "no fields"),
    ],
)
def test_a_faulty_copybook(copybook, message):
    with pytest.raises(CopybookError, match=message):
        layout_of(copybook, None)


WORDS = ["01", "05", "10", "A", "B", ".", ".", "PIC 9.", "PIC X(2)", "PIC", "OCCURS 2", "TO", "\n"]
WORDS += ["DEPENDING ON A", "REDEFINES A", "COMP", "COMP-3", "SYNC", "'", "FILLER", "VALUE", "88"]


@settings(max_examples=150, deadline=None, derandomize=True, database=None)
@given(st.lists(st.sampled_from(WORDS), max_size=12), st.binary(max_size=20))
def test_any_input_is_read_or_refused(tmp_path_factory, words, data):
    try:
        found = table(tmp_path_factory.mktemp("any"), "05 A PIC 9. 05 " + " ".join(words), data)
    except ValueError as error:
        assert "r.cpy, line" in str(error) or "r.dat" in str(error)  # noqa: PT017
    else:
        assert 0 < len(found) <= len(data)


@pytest.mark.parametrize(
    "data",
    [
        b"".join(RECORDS * 20),
        described(*RECORDS * 20),
        described(*RECORDS * 20, counted=0),
        described(*[described(*RECORDS[:2]), described(RECORDS[2])] * 20),
        b"\x15".join(RECORDS * 20),
    ],
)
def test_record_formats(tmp_path, monkeypatch, data):
    monkeypatch.setattr(framing, "BLOCK_BYTES", 1)
    found = table(tmp_path, PLAIN, data)
    assert contents(found) == {name: values * 20 for name, values in EXPECTED.items()}
    assert (found.row_numbers[-1], found.place(59)) == (60, f"{tmp_path / 'r.dat'}, record 60")
    assert len(table(tmp_path, PLAIN, gzip.compress(data), "r.gz")) == 60


def test_a_copybook_may_describe_the_descriptor_word(tmp_path):
    copybook = PLAIN.replace("05 CITY", "05 FILLER PIC X(4). 05 CITY")
    assert contents(table(tmp_path, copybook, described(*RECORDS))) == EXPECTED


@pytest.mark.parametrize(
    ("data", "message"),
    [
        (b"", "is empty"),
        (b"".join(RECORDS)[:-1], "record 3: it has 6 bytes, which end before PAID does"),
        (b"\0".join(RECORDS), "record 2: PAID holds X'400007'.* not a multiple of .* 7"),
        (b"".join(RECORDS * 9) + RECORDS[0][:-1] + b"\xac", "record 28: PAID holds X'0125AC'"),
        (described(RECORDS[0], RECORDS[1][:3]), "record 2: it has 3 bytes, .* before CITY"),
        (
            described(*(x + b"\0" for x in RECORDS)),
            "record 1: it has 8 bytes, .* PAID, ends after 7",
        ),
        (described(*RECORDS)[:-2], "record 3: the file ends after 5 of its 7 bytes"),
        (described(*RECORDS) + b"\0\x0b\x01\0", "record 4: 000B0100 is not a record descriptor"),
        (b"Oslo\x01\x25\x0c", "seems to be ASCII, not IBM-037"),
    ],
)
def test_a_faulty_file(tmp_path, monkeypatch, data, message):
    monkeypatch.setattr(framing, "BLOCK_BYTES", 1)
    with pytest.raises(ValueError, match=message):
        table(tmp_path, PLAIN, data)


def test_names_and_alignment(tmp_path):
    copybook = """01 R. 05 HOME. 10 ZIP PIC X. 05 WORK. 10 ZIP PIC X.
        05 T OCCURS 2. 10 C PIC X. 10 N PIC S9(9) COMP SYNC. 10 D PIC X.
        05 NOTE. 49 NOTE-LEN PIC S9(4) COMP. 49 NOTE-TEXT PIC X(3)."""
    data = bytes.fromhex("81 82  83 00 00000001 84 00  85 00 00000002 86 00  0002 878889")
    found = {name: values[0] for name, values in cells(table(tmp_path, copybook, data)).items()}
    assert found == {
        "HOME.ZIP": "a",
        "WORK.ZIP": "b",
        "C(1)": "c",
        "N(1)": "1",
        "D(1)": "d",
        "C(2)": "e",
        "N(2)": "2",
        "D(2)": "f",
        "NOTE-LEN": "2",
        "NOTE-TEXT": "gh",
    }


NESTED = """05 N PIC 9. 05 G OCCURS 1 TO 2 DEPENDING ON N.
    10 M PIC 9. 10 V PIC X OCCURS 0 TO 2 DEPENDING M. 05 Z PIC X."""


@pytest.mark.parametrize("is_varying", [True, False])
def test_fields_follow_a_table_of_varying_length(tmp_path, is_varying):
    records = [ebcdic(text) for text in ("21a2bcy", "10z")]
    data = described(*records) if is_varying else b"".join(x.ljust(8, b"\x99") for x in records)
    assert cells(table(tmp_path, NESTED, data)) == {
        "N": ["2", "1"],
        "M(1)": ["1", "0"],
        "V(1,1)": ["a", ""],
        "V(1,2)": ["", ""],
        "M(2)": ["2", ""],
        "V(2,1)": ["b", ""],
        "V(2,2)": ["c", ""],
        "Z": ["y", "z"],
    }
    with pytest.raises(ValueError, match="record 2: N is 3, but G occurs 1 to 2 times"):
        table(tmp_path, NESTED, described(records[0], ebcdic("30z")))


def test_a_view_is_missing_where_it_is_not_valid(tmp_path):
    views = "05 A PIC 99. 05 B REDEFINES A PIC S999 COMP-3."
    data = bytes.fromhex("8182 F1F2 012C 8384")
    assert cells(table(tmp_path, f"{views} 05 C REDEFINES A PIC XX.", data)) == {
        "A": ["", "12", "", ""],
        "B": ["", "", "12", ""],
        "C": ["ab", "12", "", "cd"],
    }
    with pytest.raises(ValueError, match="record 1: A holds X'8182', which is not zoned"):
        table(tmp_path, f"{views} 05 FILLER REDEFINES A PIC XX.", data)
    kinds = described(ebcdic("7"), ebcdic("abc"))
    assert cells(table(tmp_path, "01 A PIC 9. 01 B PIC X(3).", kinds)) == {
        "A": ["7", ""],
        "B": ["", "abc"],
    }


def test_a_description_keeps_its_copybook(tmp_path):
    data = "Köln".encode("cp273") + RECORDS[0][4:] + RECORDS[1]
    description = table(tmp_path, PLAIN, data, encoding="IBM-273").description
    (tmp_path / "r.cpy").unlink()
    for later in (data[:7], "paid;city\n12,5;Köln\n"):
        found = read_table_like(saved(tmp_path, later, "later.dat"), description)
        assert contents(found) == {"CITY": ["Köln"], "PAID": [12.5]}
