"""Tables as people save them, and the limits on those."""

import json

import pytest

from data_files import read
from zgrad.data.chat_layouts import CHAT, TEXT
from zgrad.data.folders import split_files
from zgrad.data.records import by_line
from zgrad.data.text import MOST_ROW_CHARACTERS
from zgrad.formats.json_files import MOST_NESTING
from zgrad.training.tasks.classify import LABELLED, Classify

ROWS = [('Größe, "groß"', "Spam"), ("two\nlines; a\x85NEL", "not spam"), ("7", "Spam")]
CSV = 'text,label\n"Größe, ""groß""",Spam\n"two\nlines; a\x85NEL",not spam\n7,Spam\n'
OBJECTS = [{"text": text, "label": label} for text, label in ROWS]
JSONL = "".join(f"{json.dumps(row, ensure_ascii=False)}\n" for row in OBJECTS)


@pytest.fixture(params=[None, 3], ids=["whole", "in pieces"])
def piece_size(request, monkeypatch):
    if request.param:
        monkeypatch.setattr("zgrad.data.spool.PIECE_BYTES", request.param)


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("a.csv", CSV),
        ("A.CSV", CSV.replace("\n", "\r\n").encode("utf-8-sig")),
        ("a.csv", CSV.encode("utf-16")),
        ("a.csv", f"Tickets, March\n\n{CSV},\n\n"),
        (
            "a.csv",
            "sep=;\n" + CSV.replace('",', '";').replace("text,", "text;").replace("7,", "7;"),
        ),
        ("a.csv", CSV.replace("text,label", " Text , LABEL ").replace(",not spam", ", not  spam ")),
        ("a.csv", CSV.replace("7,Spam", "text,label\n7,Spam,,")),
        ("a.csv", CSV.replace("7,Spam", '\ufeff"Text",label\n7,Spam')),
        ("a.tsv", CSV.replace('",', '"\t').replace("text,", "text\t").replace("7,", "7\t")),
        ("a.csv", f"{CSV}\x1a"),
        ("a.jsonl", JSONL),
        ("a.jsonl", f"{JSONL}\x1a"),
        ("a.jsonl", "\n" + JSONL.replace("}\n", "}\r\n\r\n").replace('"7"', "7")),
        ("a.json", JSONL.replace('"text"', '"Text"')),
        ("a.json", json.dumps(OBJECTS, indent=2)),
        ("a.json", json.dumps({"version": 1, "data": OBJECTS})),
        ("a.json", json.dumps({"tags": ["x"], "data": OBJECTS, "sizes": [[3]]}, indent=1)),
    ],
)
def test_files_as_people_save_them(tmp_path, piece_size, name, content):
    assert [(r.values["text"], r.values["label"]) for r in read(tmp_path, name, content)] == ROWS


@pytest.mark.parametrize("delimiter", ",;\t")
@pytest.mark.parametrize(
    "table",
    [
        'id,"Amount\n(EUR)",text,label,note\n1,9,hello,spam,\n',
        '"A title\nof two lines"\ntext,"Amount\n(EUR)",label\nhello,9,spam\n',
        '"An open quote\ntext,label\nhello,spam\n',
    ],
)
def test_a_header_may_have_line_breaks(tmp_path, table, delimiter):
    (record,) = read(tmp_path, "a.csv", table.replace(",", delimiter))
    assert (record.values["text"], record.values["label"]) == ("hello", "spam")
    assert record.place.endswith(f"line {len(table.splitlines())}")


def test_ebcdic_unquoted_tabs_and_other_columns(tmp_path):
    content = 'id\tBody\tlabel\x851\t"Hi," he said\t1.0\x85'.encode("cp037")
    (record,) = read(tmp_path, "a.tsv", content, encoding="cp037", text="body")
    assert record.place == f"{tmp_path}/a.tsv, line 2"
    assert (record.values["text"], record.values["label"]) == ('"Hi," he said', "1")


@pytest.mark.parametrize(
    ("name", "content", "cause"),
    [
        ("a.csv", "", "is empty"),
        ("a.csv", "text,label\n", "has no rows"),
        (
            "a.csv",
            "body;class\nx;y\n",
            "expected the columns 'label' and 'text', .*found 'body', 'class'",
        ),
        ("a.csv", "text,label,Text\nx,y,z\n", "two columns are called 'text'"),
        ("a.csv", "text,label\nx,y\n\nwell, no,y\n", "line 4: 3 cells under a header of 2"),
        ("a.csv", "title\ntext,label\nx,y\nx\n", "line 4: the row has no 'label'"),
        ("a.csv", 'text,label\nx,y\n"open,y\nx,y\n', "line 3: its quotes do not pair up"),
        ("a.jsonl", JSONL + '{"text": "cut\n' + JSONL, "line 4: not valid JSON"),
        ("a.jsonl", JSONL + '{"text": "x"\n' + JSONL, "line 4: not valid JSON"),
        ("a.jsonl", JSONL + '{"text": "x"}', "line 4: the row has no 'label'"),
        ("a.jsonl", JSONL + '"x"', "line 4: a row must be a JSON object"),
        ("a.jsonl", '{"text": ["x"], "label": 1}', "line 1: 'text' must be text"),
        ("a.jsonl", r'{"text": "\ud83d", "label": 1}', "half of a character"),
        ("a.json", '{"data": [{"text": "x", "label": 1},\n{"text"', "line 2: not valid JSON"),
        ("a.json", '[{"text": "x", "label": 1}\n', "line 2: not valid JSON"),
        ("a.jsonl", '{"text": "x"\n' + JSONL, "line 1: not valid JSON"),
        pytest.param("a.json", '[{"a":' * 100_000, "nested too deep", id="nested"),
        ("a.json", '{"train": [{"text": "x", "label": 1}], "test": [{}]}', "'train' and 'test'"),
        ("a.csv", 'text,label\nx,a\n"y,a\n6 ft 2",b\n', "line 3: a quote opens a cell"),
        ("a.csv", 'text,label\n"x,a\ny,b\n6 ft 2",c\n', "line 2: a quote opens a cell"),
        ("a.tsv", 'text\tlabel\n"x\ty"\ta\n"y\ta\n2"\tc\n', "line 3: a quote opens a cell"),
        ("a.json", '[{"text": "x", "label": 1},\n{}]', "line 2, row 2: the row has no"),
        ("a.json", '{"text": {"0": "x"}, "label": {"0": 1}}', 'must be text.*orient="records"'),
        ("a.jsonl", '{"text": "x", "label": 1, "label": 2}', "line 1: .*'label' twice"),
        ("a.txt", "words", "has no columns"),
        ("a.jsonl", '{"messages": [], "tools": "[oops"}', "'tools' must be a list"),
        ("a.jsonl", '{"messages": "hello"}', "must be a list, in JSON"),
        ("a.jsonl", '{"messages": [{"from": "human"}]}', "no role or no content in message 1"),
        ("a.jsonl", '{"messages": [{"role": "bot", "content": ""}]}', "the role 'bot'"),
    ],
)
def test_a_malformed_file_is_refused_with_its_line(tmp_path, piece_size, name, content, cause):
    with pytest.raises(ValueError, match=f"{name}.*{cause}"):
        read(tmp_path, name, content, (LABELLED, CHAT))


def test_a_value_is_not_taken_for_a_header_nor_a_stray_quote_for_quoting(tmp_path):
    with pytest.raises(ValueError, match=r"found 'id', 'type', 'body'.* if line 3 is the header"):
        read(tmp_path, "a.csv", "id,type,body\n1,image,cat\n2,text,hi\n3,text,ho\n", [TEXT])
    for above in ("Tickets, March\nid,text", "Month,March\nlabel,text"):
        assert [
            row.values["text"]
            for row in read(tmp_path, "a.csv", f"{above}\n1,hi", [Classify.input_layout])
        ] == ["hi"]
    tabbed = 'text\tlabel\n"Unclosed\ta\nfine\tb\n6 ft 2"\tc\n'
    assert [record.values["label"] for record in read(tmp_path, "a.tsv", tabbed)] == ["a", "b", "c"]
    rows = read(tmp_path, "a.csv", 'Title\ntext\nfirst\n""\n\ntext\n', [TEXT])
    assert [(row.number, row.values["text"]) for row in rows] == [
        (1, "first"),
        (2, ""),
        (4, "text"),
    ]


def test_stray_quotes_swallow_no_rows_and_real_ones_keep_their_lines(tmp_path):
    ragged = 'n\ttext\tnote\n1\t"Tall\t-\n2\tshort\n3\t6 ft 2"\t-\n'
    assert [x.values["text"] for x in read(tmp_path, "a.tsv", ragged, [TEXT])] == [
        '"Tall',
        "short",
        '6 ft 2"',
    ]
    with pytest.raises(ValueError, match="line 2: a quote opens a cell"):
        read(tmp_path, "a.tsv", 'text\n"Tall\nshort\n6 ft 2"\n', [TEXT])
    with pytest.warns(UserWarning, match="line 2: a quote .* read as one row"):
        assert len(read(tmp_path, "a.csv", 'text\n"Tall\nshort"\n', [TEXT])) == 1
    letters = 'text,label\n"Dear Sir,\nI write, again\nJo",a\n"Yes, no",b\n"Hi, you\nthere",a\n'
    assert [row.values["label"] for row in read(tmp_path, "a.csv", letters)] == ["a", "b", "a"]


@pytest.mark.parametrize(
    "content", [JSONL, json.dumps({"data": OBJECTS}, indent=1), CSV.encode("utf-16")]
)
def test_a_table_is_read_as_one_under_any_name(tmp_path, content):
    assert [
        (row.values["text"], row.values["label"]) for row in read(tmp_path, "a.txt", content)
    ] == ROWS


@pytest.mark.parametrize("prose", ["Text, images and sound\nare all media", '{"a": 1} is JSON'])
def test_prose_is_not_taken_for_a_table(tmp_path, prose):
    assert "".join(read(tmp_path, "a.txt", prose, [TEXT])[0].document.pieces()) == prose


def test_each_file_of_a_folder_is_used_or_named(tmp_path):
    def touched(*names):
        for name in names:
            (tmp_path / name).touch()
        return [tmp_path / name for name in names]

    with pytest.raises(ValueError, match="no file called train"):
        split_files([tmp_path])
    shards = touched("Train-00000-of-00002.csv", "Train-00001-of-00002.csv")
    validation, test = touched("eval.jsonl", "test.csv", "README.md")[:2]
    assert split_files([tmp_path]) == split_files([*shards, validation]) == (shards, [validation])
    assert split_files([validation]) == ([validation], [])
    with pytest.raises(ValueError, match=r"test\.csv would be trained on"):
        split_files([*shards, test])
    touched("extra.csv", "dev.parquet")
    with pytest.warns(UserWarning, match=r"not read: extra\.csv, dev\.parquet"):
        split_files([tmp_path])
    touched("more_train.csv")
    with pytest.raises(ValueError, match=r"would not be read .*more_train\.csv"):
        split_files([tmp_path])


@pytest.mark.heavy
@pytest.mark.parametrize(
    ("name", "before", "row", "after"),
    [
        ("a.txt", "a\nb\n", "{}", "\n"),
        ("a.csv", "text\nb\n", "{}", "\n"),
        ("a.csv", 'text\n"b,"\n', '"a\n{}"', "\n"),
        ("a.jsonl", '{"text": "a"}\n\n', '{{"text": "{}"}}', "\n"),
        ("a.json", '{"rows": [\n{"text": "a"},\n', '{{"text": "{}"}}', "]}"),
    ],
)
def test_a_row_may_be_as_long_as_the_limit_and_no_longer(tmp_path, name, before, row, after):
    def rows(length):
        filled = row.format("x" * (length - len(row.format(""))))
        return by_line(read(tmp_path, name, before + filled + after, [TEXT]))

    assert len(rows(MOST_ROW_CHARACTERS)[-1].values["text"]) > MOST_ROW_CHARACTERS - 20
    with pytest.raises(ValueError, match=f"{name}, line 3: the row is longer than .* 16,777,216"):
        rows(MOST_ROW_CHARACTERS + 1)


def test_json_may_nest_as_deep_as_the_limit_and_no_deeper(tmp_path):
    def row(depth):
        return f'\n{{"text": "{"[" * 999}", "other": {"[" * (depth - 1)}{"]" * (depth - 1)}}}'

    assert len(read(tmp_path, "a.jsonl", row(MOST_NESTING), [TEXT])) == 1
    with pytest.raises(ValueError, match=r"line 2: .*past the limit of 320 levels"):
        read(tmp_path, "a.jsonl", row(MOST_NESTING + 1), [TEXT])
    with pytest.raises(ValueError, match=r"line 2: 'messages' .*past the limit of 320 levels"):
        read(tmp_path, "a.csv", f"messages\n{'[' * 999}{']' * 999}", [CHAT])
    with pytest.raises(ValueError, match=r"line 1: .*thousands of digits"):
        read(tmp_path, "a.jsonl", f'{{"text": {"1" * 9999}}}', [TEXT])
