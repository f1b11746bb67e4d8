"""How soon `zgrad train` reaches AdamW's final validation loss with Muon, its default."""

import argparse
import contextlib
import io
import tempfile

from harness.timing import describe_host

from zgrad.training import train

RUNS = (("adamw", 500), ("muon", 240))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--share", type=float, default=1, help="of the steps, for a quick check")
    share = parser.parse_args().share
    print(f"{describe_host()}\n")
    print(
        "| `--optimizer` | `--steps` | Validation loss | Seconds in the steps |\n|---|---|---|---|"
    )
    for optimizer, steps in RUNS:
        with tempfile.TemporaryDirectory() as out, contextlib.redirect_stdout(io.StringIO()):
            rows = train(out=out, optimizer=optimizer, steps=round(steps * share)).metrics
        seconds = sum(row["seconds"] for row in rows)
        print(f"| `{optimizer}` | {len(rows)} | {rows[-1]['val_loss']:.4f} | {seconds:.1f} |")


if __name__ == "__main__":
    main()
