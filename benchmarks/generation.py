"""Tokens a second in generation, beside llama.cpp with the same weight type and thread count.

llama.cpp must be on the PATH, and built for this CPU. Its `llama-bench` times the model alone, on
random tokens. zgrad's time is that of `Run.generate`, and so also has its short prompt, its
recording of a step, the choice of each token and the text.
"""

import argparse
import json
import re
import shutil
import statistics
import subprocess
import tempfile
import time
from pathlib import Path

from harness.timing import describe_host, markdown

import zgrad
from zgrad.training import Run, load_run

MODEL = "HuggingFaceTB/SmolLM2-135M"
TYPES = {"fp32": "f32", "int8": "q8_0"}  # each with llama.cpp's name for it
BATCH = 16


def our_rate(run: Run, base_dtype: str, prompts: int, tokens: int) -> float:
    start = time.perf_counter()
    run.generate(["Once"] * prompts, base_dtype=base_dtype, max_tokens=tokens, temperature=0)
    return prompts * tokens / (time.perf_counter() - start)


def their_rate(file: Path, tokens: int) -> float:
    flags = f"-p 0 -n {tokens} -r 1 -t {zgrad.get_num_threads()} -o json".split()
    printed = subprocess.check_output(
        ["llama-bench", "-m", file, *flags], stderr=subprocess.DEVNULL
    )
    return float(json.loads(printed)[0]["avg_ts"])


def their_instructions(file: Path) -> str:
    """Those that this build of llama.cpp uses, which decide its speed."""
    command = ["llama-completion", "-m", str(file), "-p", "a", "-n", "1", "-no-cnv"]
    printed = subprocess.run(command, capture_output=True, text=True, check=True).stderr
    return ", ".join(re.findall(r"(\w+) = 1 \|", printed.partition("CPU : ")[2])) or "none"


def compare(folder: Path, base_dtype: str, tokens: int, rounds: int) -> list[str]:
    file = load_run(folder).export("gguf", folder.with_name(base_dtype), dtype=TYPES[base_dtype])
    run = load_run(folder)
    our_rate(run, base_dtype, 1, 4)  # which loads the model
    rates = [
        (our_rate(run, base_dtype, 1, tokens), their_rate(file, tokens)) for _ in range(rounds)
    ]
    ours, theirs = map(statistics.median, zip(*rates, strict=True))
    batched = our_rate(run, base_dtype, BATCH, tokens)
    weights = f"{base_dtype} ({TYPES[base_dtype].upper()})"
    return [weights, f"{theirs:.0f}", f"{ours:.0f}", f"{ours / theirs:.2f}x", f"{batched:.0f}"]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--types", nargs="+", choices=TYPES, default=list(TYPES))
    parser.add_argument("--tokens", type=int, default=256)
    parser.add_argument("--rounds", type=int, default=3)
    args = parser.parse_args()
    if not shutil.which("llama-bench"):
        raise SystemExit("this benchmark needs llama.cpp's llama-bench on the PATH")
    with tempfile.TemporaryDirectory() as scratch:
        folder = load_run(MODEL).export("hf", Path(scratch, "model"))
        # So that every reply has the whole length.
        (folder / "generation_config.json").write_text(json.dumps({"min_new_tokens": args.tokens}))
        rows = [compare(folder, name, args.tokens, args.rounds) for name in args.types]
        build = f"llama.cpp was built with {their_instructions(folder.with_name(args.types[0]))}."
    header = ["Weights", "llama.cpp", "zgrad", "Speed", f"zgrad, {BATCH} prompts at once"]
    print(describe_host(), markdown(header, rows), build, sep="\n\n")


if __name__ == "__main__":
    main()
