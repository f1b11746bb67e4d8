"""The tasks, on files as people and their tools write them."""

import json
from collections import Counter
from pathlib import Path

import pytest
from task_data import SAMPLES

from data_files import read
from tiny_models import write_model, write_rows
from zgrad.data.amounts import as_amount, decimal_mark
from zgrad.data.layouts import RowReader
from zgrad.data.records import read_records
from zgrad.training import finetune
from zgrad.training.config import configured
from zgrad.training.options import FinetuneOptions
from zgrad.training.tasks import TASKS
from zgrad.training.tasks.tag import _completed


def values(folder, task, text):
    return [x.values for x in read(folder, "a.csv", text, TASKS[task].layouts)]


@pytest.mark.parametrize(
    "cell", ["[law, a b]", "{law,a b}", "{'law', 'a b'}", "('law', 'a b')", '{law,""a b""}']
)
def test_a_list_of_labels_loses_its_brackets(tmp_path, cell):
    rows = values(tmp_path, "multilabel", f'text,labels\nx,"{cell}"\ny,set()\nz,(none)\n')
    assert [row["labels"] for row in rows] == [["law", "a b"], [], "(none)"]


@pytest.mark.parametrize("cell", ["0;1;0", "0,1,1", "[0. 1. 0.]", "[True, False, True]", "1 0 0"])
def test_flags_are_not_taken_for_labels(tmp_path, cell):
    with pytest.raises(ValueError, match="a flag for each label"):
        values(tmp_path, "multilabel", f'text,labels\nx,"{cell}"\n')


def test_negatives_as_pandas_saves_them(tmp_path):
    text = "anchor,positive,negative,Negative.1\na,b,\"['c', 'd']\",[1] e\n"
    (row,) = values(tmp_path, "embed", text)
    assert (row["negative"], row["more"]) == (["c", "d"], ["[1] e"])


@pytest.mark.parametrize(
    ("task", "header"),
    [
        ("classify", "Text,Label,Text Pair"),
        ("regress", "text,score,Sample-Weight"),
        ("embed", "anchor,positive,HardNegative"),
        ("dpo", "chosen,rejected,System Prompt"),
    ],
)
def test_a_column_with_meaning_is_not_dropped_for_its_spelling(tmp_path, task, header):
    with pytest.raises(ValueError, match=f"'{header.split(',')[2].lower()}' may change"):
        values(tmp_path, task, f"{header}\na,2,3\n")


@pytest.mark.parametrize("cells", [["900", "2.5k"], ["5 kg", "7 g"], ["$5", "€5"], ["5%", "7"]])
def test_amounts_in_two_units_are_refused(cells):
    with pytest.raises(ValueError, match="another unit"):
        decimal_mark(enumerate(map(as_amount, cells)))


def test_a_zero_or_a_bare_price_needs_no_unit():
    for cells in (["5 kg", "0"], ["$5", "7", "2 USD"]):
        assert decimal_mark(enumerate(map(as_amount, cells))) == 0


@pytest.mark.parametrize(
    "text",
    ["Send an e-mail to Bob", "Crash on I-95\nJam on I-80", "Ann has type O\nBob has type O"],
)
def test_prose_is_not_taken_for_conll(tmp_path, text):
    (record,) = read(tmp_path, "a.txt", text, [TASKS["tag"].input_layout])
    assert list(record.document.lines()) == text.splitlines()


def test_tags_that_parquet_stores_by_number(tmp_path):
    arrow, parquet = map(pytest.importorskip, ("pyarrow", "pyarrow.parquet"))
    tags = {"feature": {"names": ["O", "B-PER"], "_type": "ClassLabel"}, "_type": "List"}
    about = {"info": {"features": {"tokens": [{"dtype": "string"}], "ner_tags": tags}}}
    columns = {"tokens": [["Ann", "paid"]], "ner_tags": [[1, 0]]}
    table = arrow.table(columns, metadata={"huggingface": json.dumps(about)})
    parquet.write_table(table, path := tmp_path / "a.parquet")
    (record,) = read_records([path], None, RowReader(TASKS["tag"].layouts, {}))
    assert record.values["tags"] == ["B-PER", "O"]


@pytest.mark.parametrize(
    ("tags", "labels"),
    [
        ("I-PER O", "O B-PER I-PER"),
        ("S-A b-B e-b", "O B-A E-A I-A S-A B-B E-B I-B S-B"),
        ("B O", "O B I"),
        ("PER LOC", "O LOC PER"),
    ],
)
def test_a_tagger_has_every_tag_of_its_scheme(tags, labels):
    assert _completed(Counter(tags.split())) == labels.split()


def test_missing_labels_are_not_learned_as_none_where_the_data_can_say_none(tmp_path):
    rows = SAMPLES["multilabel"].rows
    run = finetune(write_model(tmp_path / "bert", "bert"), rows, tmp_path / "run", steps=1)
    missing = {"text": "x", "labels": None}
    assert run.evaluate([missing, *rows])["rows"] == len(rows)
    for file in (files := [tmp_path / "a.jsonl", tmp_path / "b.jsonl"]):
        write_rows(file, [missing])
    assert "file" in run.predict([*files, files[0]])[0]


def test_a_row_for_each_word_is_refused(tmp_path):
    rows = [{"tokens": f"w{n}", "tags": ("B-PER", "I-PER", "O")[n % 3]} for n in range(9)]
    with pytest.raises(ValueError, match="each row has one word"):
        finetune(write_model(tmp_path / "bert", "bert"), rows, tmp_path / "run")


def test_tiny_scores_keep_their_digits_and_plain_text_needs_no_column(command):
    write_model("bert", "bert")
    write_rows("a.jsonl", [{"body": f"claim {n}", "score": n * 1e-9} for n in range(1, 20)])
    said = command("finetune --model bert --data a.jsonl --text-column body --steps 1 --out run")
    assert "e-09" in said.out
    assert "e-09" in command("eval run --data a.jsonl").out
    Path("a.txt").write_text("claim 1\n")
    _, (row, score, text) = (
        x.split(",") for x in command("predict run --data a.txt").out.splitlines()
    )
    assert (row, float(score), text) == ("1", pytest.approx(1e-8, rel=0.5), "claim 1")
    assert "no columns" in command("predict run --data a.txt --text-column body", status=2).err


def test_each_row_is_one_line_of_valid_json(command):
    finetune(write_model("bert", "bert"), SAMPLES["tag"].rows, "run", steps=1)
    text = "Ann\u2028paid\x85\x9b"
    write_rows("a.jsonl", [{"text": text, "id": [float("inf"), 1.5]}, {"words": ["a", "b"]}])
    lines = command("predict run --data a.jsonl --keep id").out.splitlines()[-2:]
    assert [(x["id"], x["text"]) for x in map(json.loads, lines)] == [
        ([None, 1.5], text),
        (None, "a b"),
    ]
    Path("a.jsonl").write_text('{"text": "a", "id": 1}\n{"text": "b", "id": "\\ud800"}\n')
    refused = command("predict run --data a.jsonl --keep id", status=2)
    assert (refused.out, "line 2: 'id' has half" in refused.err) == ("", True)


@pytest.mark.parametrize(("steps", "is_told"), [(2, True), (3, False)])
def test_a_patience_that_cannot_run_out_is_told_of(command, steps, is_told):
    write_model("bert", "bert")
    write_rows("a.jsonl", SAMPLES["classify"].rows)
    line = f"finetune --model bert --data a.jsonl --steps {steps} --eval-every 1 --patience 1"
    assert ("cannot shorten" in command(line).err) == is_told


@pytest.mark.parametrize("name", ["copybook", "track_to", "offload_activations"])
def test_a_configs_paths_are_paths(tmp_path, name):
    (path := tmp_path / "a.toml").write_text(f'{name} = "~/x"')
    assert configured(FinetuneOptions, {"config": path})[name] == str(Path.home() / "x")
    path.write_text(f"{name} = [1]")
    with pytest.raises(ValueError, match="must be a name in quotes"):
        configured(FinetuneOptions, {"config": path})


def test_a_column_to_ignore_must_be_in_some_row(command):
    write_model("bert", "bert")
    write_model("llama", "llama")
    write_rows("new.jsonl", rows := SAMPLES["classify"].rows)
    write_rows("old.jsonl", [*rows, rows[0] | {"Note": "late"}])
    start = "finetune --model bert --data old.jsonl --steps 1 --out run"
    refusal = "zgrad: --ignore: the data has no column 'nose'\n"
    for line in (start, "generate llama --data fox.txt"):
        assert command(f"{line} --ignore nose", status=2).err == refusal
    command(f"{start} --ignore note")
    for line in ("eval run --data new.jsonl", "predict run --data new.jsonl"):
        assert command(f"{line} --ignore nose", status=2).err == refusal
        command(line)  # what the run ignored need not be there

    description = json.loads(Path("run/run.json").read_text())
    description["data"]["ignored"].append("nose")
    Path("run/run.json").write_text(json.dumps(description))
    command("finetune --resume --out run")


def test_rows_in_memory_take_no_encoding(tmp_path):
    base, rows = write_model(tmp_path / "bert", "bert"), SAMPLES["classify"].rows
    with pytest.raises(ValueError, match="--encoding does not apply: the rows are not in a file"):
        finetune(base, rows, tmp_path / "run", steps=1, encoding="cp1252")
