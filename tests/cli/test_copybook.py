"""--copybook, with the tasks that read text."""

import json
from pathlib import Path

from tiny_models import write_model
from zgrad.training import load_run

ROWS = [(f"Schäden b{'a' * n}", n % 2) for n in range(12)]
TEXTS = "--text-column note --label-column paid --steps 2"
RECORDS = "--data r.dat --copybook r.cpy --encoding IBM-273"


def write_records():
    Path("r.cpy").write_text("01 R. 05 NOTE PIC X(30). 05 PAID PIC 9 COMP-3.")
    records = (text.ljust(30).encode("cp273") + bytes([16 * n + 15]) for text, n in ROWS)
    Path("r.dat").write_bytes(b"".join(records))


def test_records_train_and_predict_as_the_same_rows_in_csv(command):
    write_model("bert", "bert")
    write_records()
    Path("r.csv").write_text("note,paid\n" + "".join(f"{x},{n}\n" for x, n in ROWS), "utf-8")
    command(f"finetune --model bert {RECORDS} {TEXTS} --out records")
    command(f"finetune --model bert --data r.csv {TEXTS} --out rows")
    losses = [[step["loss"] for step in load_run(x).metrics] for x in ("records", "rows")]
    assert losses[0] == losses[1]
    for verb in ("predict {} --keep paid", "eval {} --json"):
        from_rows = command(verb.format("rows --data r.csv")).out
        assert command(verb.format(f"records {RECORDS}")).out == from_rows
    assert "--copybook" in command("predict records --data r.dat", status=2).err
    Path("r.cpy").unlink()
    command("finetune --resume --out records")


def test_records_as_prompts(command):
    write_model("llama", "llama")
    write_records()
    lines = command(f"generate llama {RECORDS} --prompt-column note --max-tokens 1").out
    assert [json.loads(line)["row"] for line in lines.splitlines()] == list(range(1, 13))
    assert (
        "only with --copybook" in command("generate llama --data fox.txt --cobol ibm", status=2).err
    )
