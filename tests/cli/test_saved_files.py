"""Files as people save them, through every command that reads data."""

import csv
import io
import itertools
import json
import shutil
from pathlib import Path
from xml.etree import ElementTree

import pytest

from helpers import TINY
from tiny_models import write_model

STORED = Path(__file__).parent.parent / "stored" / "version-1"
ROWS = [['Größe, "groß" [1]', "Spam"], ["two\nlines; here", "not spam"]] * 3
TEXT = "Größe [1] fits\nthe quick brown fox\n"


def mainframe(text):
    """As IBM-1047, whose brackets are cp037's Ý and ¨."""
    return text.translate(str.maketrans("\n[]", "\x85Ý¨")).encode("cp037")


SAVINGS = {
    "BOM": lambda text: text.encode("utf-8-sig"),
    "UTF-16": lambda text: text.replace("\n", "\r\n").encode("utf-16"),
    "CRLF": lambda text: text.replace("\n", "\r\n").encode(),
    "EBCDIC": mainframe,
}


def table(suffix, header=("text", "label"), rows=ROWS, delimiter=None, gap=""):
    """`gap` follows each row."""
    if "json" in suffix:
        objects = [json.dumps(dict(zip(header, x, strict=True)), ensure_ascii=False) for x in rows]
        between = f"{',' * (suffix == 'json')}\n{gap}"
        return ("[{}]\n" if suffix == "json" else "{}\n").format(between.join(objects))
    file, delimiter = io.StringIO(), delimiter or {"csv": ",", "tsv": "\t"}[suffix]
    csv.writer(file, delimiter=delimiter, lineterminator=f"\n{gap}").writerows([header, *rows])
    return file.getvalue()


def table_variants(suffix):
    texts = {
        "blank rows": table(suffix, gap="\n  \n"),
        "header": table(suffix, header=(" Text", "LABEL ")),
        "labels": table(suffix, rows=[*ROWS[:4], [ROWS[0][0], " SPAM"], [ROWS[1][0], "Not  spam"]]),
    }
    if "json" not in suffix:
        texts["title"] = f"Tickets, March\n\n{table(suffix)}"
        texts["semicolons"] = table(suffix, delimiter=";")
    saved = {name: save(table(suffix)) for name, save in SAVINGS.items()}
    return saved | {name: text.encode() for name, text in texts.items()}


@pytest.fixture
def results(command, monkeypatch):
    """What each command makes of a file: what it prints, or the fingerprint of a run's data."""
    monkeypatch.setattr("zgrad.training.from_scratch.SAMPLE_TOKENS", 0)
    shutil.copytree(STORED, ".", dirs_exist_ok=True)
    write_model("bert", "bert", num_hidden_layers=1)
    numbers = itertools.count()

    def result(line, data):
        if line.split()[0] in ("eval", "predict"):
            return command(f"{line} {data}").out
        command(f"{line} {data} --steps 1 --out {(run := Path(f'run{next(numbers)}'))}")
        stored = json.loads((run / "run.json").read_text())
        return stored.get("sha256") or stored["data"]["sha256"]

    def of(lines, name, content, variant=None):
        Path(name).write_bytes(content)
        data = f"--data {name}" + " --encoding IBM-1047" * (variant == "EBCDIC")
        return [result(line, data) for line in lines]

    return of


@pytest.mark.heavy
@pytest.mark.parametrize("suffix", ["csv", "tsv", "jsonl", "json"])
def test_every_variant_of_a_table_gives_the_clean_files_results(results, suffix):
    lines = ["finetune --model bert", "eval run0", "predict run0"]
    expected = results(lines, "clean.jsonl", table("jsonl").encode())
    for variant, content in table_variants(suffix).items():
        assert results(lines, f"a.{suffix}", content, variant) == expected, variant


@pytest.mark.heavy
def test_every_variant_of_a_text_gives_the_clean_files_results(results, command):
    lines = [f"train {TINY}", "finetune --model decoder", "eval bytes", "eval lora"]
    lines.append("predict classifier")
    expected = results(lines, "clean.txt", TEXT.encode())
    for variant, save in SAVINGS.items():
        assert results(lines, "a.txt", save(TEXT), variant) == expected, variant
    for line in lines:
        assert "IBM-1047 (EBCDIC)" in command(f"{line} --data a.txt", status=2).err


@pytest.mark.heavy
def test_users_text_stays_text_in_the_plot_and_in_predictions(command):
    write_model("bert", "bert", num_hidden_layers=1)
    markup, data = "<script>alert(1)</script>&", "<b>&.csv"
    texts = ["=1+1", " @SUM(A1)", "\t+A1", "-2+3", "\uff1d1", "-1.5", "a\x1b[2J", ""]
    rows = list(zip(texts, itertools.cycle([markup, "=HYPERLINK(1)"])))
    Path(data).write_text(table("csv", rows=rows), "utf-8")
    command(f"finetune --model bert --data {data} --steps 2 --out <b>")
    tags = {element.tag.rpartition("}")[2] for element in ElementTree.parse("<b>/loss.svg").iter()}
    assert "text" in tags
    assert "b" not in tags
    assert "<script>alert" not in Path("<b>/loss.svg").read_text("utf-8")

    out, err = command(f"predict <b> --data {data}")
    header, *printed = csv.reader(io.StringIO(out))
    assert header[2:4] == [f"p({markup})", "p(=HYPERLINK(1))"]
    assert {row[1] for row in printed} <= {markup, "'=HYPERLINK(1)"}
    quoted = ["'=1+1", "' @SUM(A1)", "\t'+A1", "'-2+3", "'\uff1d1"]
    assert [row[-1] for row in printed] == [*quoted, "-1.5", "a\ufffd[2J", ""]
    assert f"1 row with no text, for which a label means nothing (first: {data}, line 9)" in err
