"""Resident memory: of LoRA on a compressed base, of attention, of a long run, and as estimated.

Each figure comes from a process of its own. The exit status says whether the promises hold.
"""

import argparse
import importlib
import json
import os
import re
import resource
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from pydoc_data.topics import topics

from harness.timing import describe_host

GRANITE = "ibm-granite/granite-4.0-350m"
DECODER, ENCODER = "HuggingFaceTB/SmolLM2-135M-Instruct", "sentence-transformers/all-MiniLM-L6-v2"
ZGRAD = [sys.executable, "-m", "zgrad"]
TINY = "--layers 1 --width 32 --heads 2 --max-length 16 --batch-size 4"


def peak_and_output(command: list[str]) -> tuple[int, str]:
    """The most bytes that the command had resident, and all that it printed."""
    with subprocess.Popen(
        command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True
    ) as process:
        output = process.stdout.read()
        _, status, usage = os.wait4(process.pid, 0)
    if status:
        raise SystemExit(f"{' '.join(command)} failed:\n{output}")
    return usage.ru_maxrss * 1024, output


def run_on_manual(scratch: Path, flags: str) -> tuple[int, str]:
    """Two steps on Python's manual, in rows that are longer than any --max-length here."""
    text, data = " ".join("\n".join(topics.values()).split()), scratch / "manual.jsonl"
    rows = [{"text": text[4000 * i : 4000 * (i + 1)]} for i in range(40)]
    if ENCODER in flags:
        rows = [row | {"label": "ab"[i % 2]} for i, row in enumerate(rows)]
    data.write_text("".join(f"{json.dumps(row)}\n" for row in rows))
    places = ["--data", str(data), "--out", tempfile.mkdtemp(dir=scratch)]
    return peak_and_output([*ZGRAD, *flags.split(), *places, "--steps", "2"])


def lora(scratch: Path) -> bool:
    print(f"`zgrad finetune` of {GRANITE} with LoRA, at 1 x 512 tokens\n")
    print("| Base | Flags | Peak GB | Starting loss | Against fp32 |\n|---|---|---|---|---|")
    checkpointed, results = "--checkpoint-activations", {}
    cases = [("fp32", ""), *((base, checkpointed) for base in ("int8", "int4", "bf16", "fp32"))]
    for base, flags in [*cases, ("int8", "--offload-activations")]:
        command = f"finetune --model {GRANITE} --batch-size 1 --max-length 512 --base-dtype {base}"
        peak, output = run_on_manual(scratch, f"{command} --validation-share 0.05 {flags}")
        loss = float(re.search(r"loss at the start: (\S+)", output)[1])
        results[base, flags] = peak, loss
        change = loss / results["fp32", ""][1] - 1
        print(f"| {base} | {flags} | {peak / 1e9:.2f} | {loss:.4f} | {change:+.2%} |", flush=True)
    peak, loss = results["int8", checkpointed]
    return peak < 1e9 and abs(loss / results["fp32", ""][1] - 1) < 0.02


def estimate(scratch: Path) -> bool:
    print("| Command | Estimated GB | Peak GB |\n|---|---|---|")
    train = "train --optimizer adamw --layers 8 --width 512 --heads 8 --batch-size 8"
    train += " --max-length 256"
    decoder = f"finetune --model {DECODER} --batch-size 2 --max-length 256"
    errs_low = True
    for command in (
        "train --optimizer adamw",
        train,
        f"{train} --checkpoint-activations",
        f"{train} --offload-activations",
        decoder,
        f"{decoder} --full",
        f"{decoder} --base-dtype int4 --checkpoint-activations",
        f"finetune --model {ENCODER} --batch-size 16 --max-length 256",
    ):
        peak, output = run_on_manual(scratch, command)
        estimated = float(re.search(r"([\d.]+) GB", output)[1])
        print(f"| `{command}` | {estimated:.2f} | {peak / 1e9:.2f} |", flush=True)
        errs_low &= estimated <= peak / 1e9
    return errs_low


def attention_bytes(framework: str, length: int) -> int:
    """What a causal forward and backward pass add to the peak, their operands included."""
    fw = importlib.import_module(framework)

    def run(length: int) -> int:
        q, k, v = (fw.full((1, 8, length, 64), 0.1, requires_grad=True) for _ in range(3))
        out = fw.nn.functional.scaled_dot_product_attention(q, k, v, is_causal=True)
        out.backward(fw.ones_like(out))
        return int(re.search(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())[1]) * 1024

    warmed_up = run(16)
    return run(length) - warmed_up


def attention(_: Path) -> bool:
    print("Causal attention with 8 heads of 64, forward and backward\n")
    print("| Tokens | zgrad MB | PyTorch MB | The scores alone would take |\n|---|---|---|---|")
    per_token = []
    for length in (1024, 2048, 4096, 8192):
        ours, theirs = (
            int(peak_and_output([sys.executable, __file__, "--measure", fw, str(length)])[1])
            for fw in ("zgrad", "torch")
        )
        scores = 8 * length**2 * 4
        print(
            f"| {length} | {ours / 1e6:.0f} | {theirs / 1e6:.0f} | {scores / 1e6:.0f} |", flush=True
        )
        per_token.append(ours / length)
    return per_token[-1] < 1.25 * per_token[0]


def flat(scratch: Path) -> bool:
    print(f"`zgrad train {TINY}`\n")
    print("| Flags | MB at step 1,000 | MB at step 10,000 |\n|---|---|---|")
    # Short, so that many epochs have ended by the first sample. The first to do so adds 1 MB, once.
    (data := scratch / "short.txt").write_text("\n".join(topics.values())[:20_000])
    growths = []
    for flags in (
        "",
        "--checkpoint-activations --offload-activations --batch-size 16",
        "--nnpa sim-z16 --nnpa-backward",
        "--nnpa sim-z17 --nnpa-backward",
    ):
        folder = Path(tempfile.mkdtemp(dir=scratch))
        options = f"{TINY} {flags} --steps 20000 --eval-every 20000".split()
        command = [*ZGRAD, "train", "--data", str(data), "--out", str(folder), *options]
        with subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL) as run:
            try:
                early, late = (resident_at(step, run, folder) for step in (1000, 10000))
            finally:
                run.kill()
        print(f"| {flags} | {early / 1e6:.1f} | {late / 1e6:.1f} |", flush=True)
        growths.append(late - early)
    return max(growths) < 1e6


def resident_at(step: int, run: subprocess.Popen[bytes], folder: Path) -> int:
    log = folder / "metrics.jsonl"
    while not log.exists() or log.read_bytes().count(b"\n") < step:
        if run.poll() is not None:
            raise SystemExit(f"{run.args} ended before step {step}")
        time.sleep(0.2)
    return int(Path(f"/proc/{run.pid}/statm").read_text().split()[1]) * resource.getpagesize()


PARTS: dict[str, Callable[[Path], bool]] = {
    part.__name__: part for part in (lora, attention, estimate, flat)
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", metavar="PART", help=f"of {', '.join(PARTS)}")
    parser.add_argument("--measure", nargs=2, help=argparse.SUPPRESS)
    args = parser.parse_args()
    if args.measure:
        print(attention_bytes(args.measure[0], int(args.measure[1])))
        return
    if unknown := set(args.parts) - set(PARTS):
        parser.error(f"there is no part {unknown.pop()!r}")

    print(describe_host())
    missed = []
    for name in args.parts or PARTS:
        print()
        with tempfile.TemporaryDirectory() as scratch:
            if not PARTS[name](Path(scratch)):
                missed.append(name)
    if missed:
        raise SystemExit(f"Missed: {', '.join(missed)}")


if __name__ == "__main__":
    main()
