"""How `tag` and `mask` turn texts of any length into examples, and tags back into spans."""

import json
from pathlib import Path

import numpy as np
import pytest
from task_data import SAMPLES

from tiny_models import ROLE, edit_json, write_model
from zgrad.data.layouts import RowReader
from zgrad.data.records import Record, read_records
from zgrad.models.text import words
from zgrad.training import finetune
from zgrad.training.options import PredictOptions
from zgrad.training.tasks.per_token import learned
from zgrad.training.tasks.tag import Tag

SENTENCES = [
    (["Ann", "Lee", "#", "."], ["B-PER", "I-PER", "O", "O"]),
    (['"', "Oslo"], ["O", "B-LOC"]),
]


@pytest.mark.parametrize(
    ("name", "above", "line"),
    [
        ("a.conll", "", "{word} {tag}"),
        ("train.txt", "-DOCSTART- -X- -X- O\n\n", "{word} NN I-NP {tag}"),
        ("a.tsv", "Word\tTag\n", "{word}\t{tag}\t"),
        ("a.iob2", "# sent_id = 1\n", "{number}\t{word}\t{tag}\t-\t-"),
    ],
)
def test_conll_files(tmp_path, name, above, line):
    sentences = (
        "\r\n".join(
            line.format(number=number, word=word, tag=tag)
            for number, (word, tag) in enumerate(zip(*sentence, strict=True), 1)
        )
        for sentence in SENTENCES
    )
    (path := tmp_path / name).write_text(above + "\n \n\n".join(sentences))
    records = read_records([path], None, RowReader(Tag.layouts, {}))
    assert [(x.values["tokens"], x.values["tags"]) for x in records] == SENTENCES
    path.write_text(f"{path.read_text()}\nlost")
    with pytest.raises(ValueError, match=r"line \d+: expected \d columns"):
        read_records([path], None, RowReader(Tag.layouts, {}))


def test_words_are_found_as_the_training_data_has_them():
    text = "Ann's  (AC-12), +47 o'Neil-x 東京"
    joints = words.joints(["INV-7", "+1", "O'Hara", "'s", "."])
    found = [text[start:end] for start, end in words.word_spans(text, joints)]
    assert " ".join(found) == "Ann ' s ( AC-12 ) , +47 o'Neil - x 東 京"


@pytest.fixture(scope="module")
def tagger(tmp_path_factory):
    folder = tmp_path_factory.mktemp("tagger")
    base = write_model(folder / "bert", "bert", num_hidden_layers=1)
    return finetune(base, SAMPLES["tag"].rows, folder / "run", steps=1, max_length=24)


def test_a_long_row_keeps_every_word_and_every_entity(tagger):
    rows = SAMPLES["tag"].rows
    joined = {name: [item for row in rows for item in row[name]] for name in rows[0]}
    scores = tagger.evaluate([joined])
    assert scores["words"] == len(joined["tokens"])
    assert [kind["rows"] for kind in scores["classes"].values()] == [len(rows)] * 3


def test_spans_are_right_in_a_text_of_many_windows(tagger, monkeypatch):
    """A stand-in for the model reads each asked token's next one, which is the word's letter."""

    def by_initial(self, model, batch):
        assert max(len(example.tokens) for example in batch) <= 24
        tags = {"A": "B-ACCOUNT", "N": "B-LOC", "Y": "I-LOC"}
        starts = (
            self.text.decoded(x.tokens[place : place + 2]).strip()[:1]
            for x in batch
            for place in np.flatnonzero(x.targets == 0)
        )
        numbers = [self.head.labels.index(tags.get(start, "O")) for start in starts]
        return 0.75 * np.eye(len(self.head.labels))[numbers]

    monkeypatch.setattr(Tag, "_chances", by_initial)
    text = " é😀 paid\tAC-99, in New\nYork. " * 700
    blank, row = tagger.predict(["", text])
    assert blank["entities"] == []
    found = [(text[x["start"] : x["end"]], x["label"], x["score"]) for x in row["entities"]]
    assert found == [("AC-99", "ACCOUNT", 0.75), ("New\nYork", "LOC", 0.75)] * 700
    (row,) = tagger.predict([text[:30]], threshold="loc=0.8")
    assert [entity["label"] for entity in row["entities"]] == ["ACCOUNT"]


def test_a_span_takes_in_nothing_that_the_tokenizer_drops_before_it(tmp_path, monkeypatch):
    base = write_model(tmp_path / "bert", "bert", num_hidden_layers=1)
    dropping = {"type": "Replace", "pattern": {"Regex": "[\ufeff\ufffd\u0301]"}, "content": ""}
    edit_json(Path(base, "tokenizer.json"), normalizer=dropping)
    run = finetune(base, SAMPLES["tag"].rows, tmp_path / "run", steps=1)

    def all_names(self, model, batch):
        count = sum(len(learned(example)) for example in batch)
        return np.eye(len(self.head.labels))[[self.head.labels.index("B-PER")] * count]

    monkeypatch.setattr(Tag, "_chances", all_names)
    text = "\ufeffAnn \ufffd \ufffdJose\u0301 \ufffd"
    (row,) = run.predict([text])
    assert [text[x["start"] : x["end"]] for x in row["entities"]] == ["Ann", "Jose\u0301"]


def test_predict_prints_json_lines(tagger, command):
    Path("notes.txt").write_text("Bob paid\n\nin Rome\n")
    lines = command(f"predict {tagger.path} --data notes.txt").out.splitlines()
    assert [list(json.loads(line)) for line in lines] == [["row", "entities", "text"]] * 3


@pytest.mark.parametrize(
    ("tags", "cause"),
    [
        (["O"], "2 tokens, but 1 tags"),
        ([0, 1], "must be a name .*; replace each number with its name, or give the Parquet file"),
        (["O", ""], "must be a name such as O, B-PER or I-PER$"),
        (["O", "B-X"], "'B-X' is not"),
    ],
)
def test_bad_tags_are_refused(tagger, tags, cause):
    with pytest.raises(ValueError, match=f"row 1: .*{cause}"):
        tagger.evaluate([{"tokens": ["a", "b"], "tags": tags}])


def test_masks_follow_berts_recipe_and_change_with_the_epoch(tmp_path):
    base = write_model(tmp_path / "bert", "bert", num_hidden_layers=1)
    run = finetune(base, SAMPLES["mask"].rows, tmp_path / "run", steps=1, max_length=102)
    task, text = run._task(PredictOptions()), "abcdefgjkl" * 500
    examples = list(task.examples(Record("here", {"text": text})))
    varied = [task.varied(example, (0, 1, n)) for n, example in enumerate(examples)]
    tokens, targets = (np.array([example[n] for example in varied]) for n in range(2))
    restored = np.where(targets == -100, tokens, targets)[:, 1:-1]
    assert task.text.decoded(restored.ravel().tolist()) == text
    assert {len(learned(example)) for example in varied} == {15}
    shares = [np.mean(tokens[targets != -100] == x) for x in (ROLE, targets[targets != -100])]
    assert shares == pytest.approx([0.8, 0.1], abs=0.04)
    assert (targets[:, [0, -1]] == -100).all()
    assert (task.varied(examples[0], (0, 2, 0)).targets != varied[0].targets).any()
