"""gzip and Parquet."""

import gzip

import pytest

from zgrad.data.chat_layouts import CHAT, TEXT
from zgrad.data.folders import split_files
from zgrad.data.layouts import RowReader
from zgrad.data.records import given_records, read_records
from zgrad.training.tasks.classify import LABELLED

ROWS = [{"text": "é, then\nmore", "label": 1}, {"text": "b", "label": 2}]
CSV = 'text;label\r\n"é, then\nmore";1\r\nb;2\r\n'


def read(path, layout=LABELLED, encoding=None):
    return [x.values for x in read_records([path], encoding, RowReader([layout], {}))]


def given(rows, layout=LABELLED):
    return [x.values for x in given_records(rows, RowReader([layout], {}))]


@pytest.mark.parametrize(
    ("name", "content", "encoding"),
    [
        ("a.csv.gz", gzip.compress(CSV.encode()), None),
        ("A.CSV.GZ", gzip.compress(CSV.encode("utf-16")), None),
        ("a.gz", gzip.compress(CSV.encode("cp500")), "IBM-500"),
        ("joined.csv.gz", b"".join(gzip.compress(x.encode()) for x in (CSV[:9], CSV[9:])), None),
        ("unpacked.csv.gz", CSV.encode(), None),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_gzip_file_gives_the_rows_of_the_plain_one(tmp_path, name, content, encoding):
    (tmp_path / name).write_bytes(content)
    assert read(tmp_path / name, encoding=encoding) == given(ROWS)


def test_a_gzip_file_that_is_cut_or_changed_is_refused(tmp_path):
    whole, path = gzip.compress(CSV.encode()), tmp_path / "a.csv.gz"
    cut = [whole[:length] for length in range(2, len(whole))]
    for content in [*cut, whole[:-8] + bytes(8), whole[:10] + bytes(20)]:
        path.write_bytes(content)
        with pytest.raises(ValueError, match="damaged gzip"):
            read(path)


def test_parquet_gives_the_rows_that_python_would(tmp_path):
    arrow, parquet = pytest.importorskip("pyarrow"), pytest.importorskip("pyarrow.parquet")
    path, table = tmp_path / "a.parquet", arrow.Table.from_pylist(ROWS)
    table = table.append_column("at", arrow.array([1, None], arrow.timestamp("ns")))
    parquet.write_table(table.append_column("scan", [[b"\xff", b""]]), path, row_group_size=1)
    assert read(path) == given(ROWS)
    chats = [{"messages": [{"role": x, "content": x} for x in ("user", "assistant")]}]
    parquet.write_table(arrow.Table.from_pylist(chats), path)
    assert read(path, CHAT) == given(chats, CHAT)
    with pytest.raises(ValueError, match=r"a\.parquet, row 1: expected the columns 'text'"):
        read(path, TEXT)
    path.write_bytes(path.read_bytes()[:-9])
    with pytest.raises(ValueError, match="cannot be read as Parquet"):
        read(path)


def test_a_folder_may_hold_packed_files(tmp_path):
    names = "train-00000-of-00002.parquet", "train-00001-of-00002.parquet", "valid.jsonl.gz"
    *shards, validation = paths = [tmp_path / name for name in names]
    for path in paths:
        path.touch()
    assert split_files([tmp_path]) == split_files(paths) == (shards, [validation])
    (plain := tmp_path / "train.csv").touch()
    with pytest.warns(UserWarning, match="not read: train-00000"):
        assert split_files([tmp_path]) == ([plain], [validation])
    with pytest.warns(UserWarning, match=r"valid\.jsonl\.gz"):  # as when a released run resumes
        assert split_files([tmp_path], strict=False) == ([plain], [])
