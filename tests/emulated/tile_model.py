"""Checks the GEMM's and the NNPA conversions' inner loops for IBM Z against llvm-mca's model.

This is not a timing.
"""

import json
import re
import shlex
import subprocess
import sys
from collections import Counter
from pathlib import Path

REQUIRED_SHARE = 0.9
STICK, REQUIRED_ELEMENTS = 64, 0.8  # a cycle
ITERATIONS = 1000


def assembly_of(commands, target):
    entry = next(entry for entry in commands if f"/{target}.dir" in entry["command"])
    words = shlex.split(entry["command"])
    built = Path(entry["directory"], words[words.index("-o") + 1])
    objdump = words[0].replace("g++", "objdump")
    return subprocess.check_output([objdump, "-dC", "--no-show-raw-insn", built], text=True)


def inner_loops(assembly, function_name):
    """Those with no branch inside, each as (mnemonic, operands) pairs."""
    loops = []
    for function in re.findall(function_name + r"[^\n]*>:\n(.*?)\n\n", assembly, re.DOTALL):
        rows = re.findall(r"^ *([0-9a-f]+):\t(\S+)\s*(\S*)", function, re.MULTILINE)
        addresses = [address for address, _, _ in rows]
        branches = [i for i, (_, name, _) in enumerate(rows) if re.match(r"j|brct|c\w*j|br$", name)]
        for end in branches:
            target = rows[end][2].rpartition(",")[2]
            if target in addresses[:end]:
                start = addresses.index(target)
                if not any(start <= other < end for other in branches):
                    branch = rows[end][1], rows[end][2].replace(target, "0")
                    loops.append([*(row[1:] for row in rows[start:end]), branch])
    return loops


def fma_count(loop):
    return sum(name == "vfmasb" for name, _ in loop)


def cycles(loop, cpu):
    command = [
        "llvm-mca-19",
        "-mtriple=s390x-linux-gnu",
        f"-mcpu={cpu}",
        f"-iterations={ITERATIONS}",
    ]
    source = "".join(f"{name} {operands}\n" for name, operands in loop)
    report = subprocess.check_output(command, input=source, text=True)
    return int(re.search(r"Total Cycles: +(\d+)", report)[1]) / ITERATIONS


def fmas_per_cycle(loop, cpu):
    return fma_count(loop) / cycles(loop, cpu)


def conversions_keep_up(commands):
    """Plain float32 has the shortest of the loops that take a whole stick."""
    assembly, passed = assembly_of(commands, "vxe2_sticks"), True
    for name, floats, stores in [("stick", "vl", 8), ("unstick", "vst", 16)]:
        loops = inner_loops(assembly, rf"(?<=[\d:]){name}_band")
        counts = [Counter(mnemonic for mnemonic, _ in loop) for loop in loops]
        whole = (
            x for x, n in zip(loops, counts, strict=True) if n[floats] >= 16 and n["vst"] == stores
        )
        loop = min(whole, key=len)
        rate = STICK / cycles(loop, "z16")
        print(f"{name}, modelled for z16: {rate:.2f} elements a cycle; {len(loop)} instructions")
        passed &= rate >= REQUIRED_ELEMENTS
    return passed


def main():
    commands = json.loads(Path(sys.argv[1]).read_text())
    independent = [("vfmasb", f"%v{i},%v30,%v31,%v{i}") for i in range(24)]
    passed = conversions_keep_up(commands)
    for isa, cpu in [("vxe2", "z15"), ("vxe2", "z16"), ("vxe", "z14")]:
        loop = max(
            inner_loops(assembly_of(commands, f"{isa}_kernels"), "multiply_tile_of<"), key=fma_count
        )
        rate, peak = fmas_per_cycle(loop, cpu), fmas_per_cycle(independent, cpu)
        # The loop has no business storing anything, or touching the stack (r15).
        spills = sum(
            name.startswith(("vst", "st")) or "%r15" in operands for name, operands in loop
        )
        print(
            f"{isa} tile, modelled for {cpu}: {rate:.2f} of {peak:.2f} FMAs a cycle"
            f" ({rate / peak:.1%}); {fma_count(loop)} FMAs in {len(loop)} instructions,"
            f" {spills} spills"
        )
        passed &= rate >= REQUIRED_SHARE * peak and not spills
    sys.exit(not passed)


if __name__ == "__main__":
    main()
