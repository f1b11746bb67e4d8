"""Checks the GEMM tile's inner loop for IBM Z against llvm-mca's model. This is not a timing."""

import json
import re
import shlex
import subprocess
import sys
from pathlib import Path

REQUIRED_SHARE = 0.9
ITERATIONS = 1000


def assembly_of(commands, isa):
    entry = next(entry for entry in commands if f"/{isa}_kernels.dir" in entry["command"])
    words = shlex.split(entry["command"])
    built = Path(entry["directory"], words[words.index("-o") + 1])
    objdump = words[0].replace("g++", "objdump")
    return subprocess.check_output([objdump, "-dC", "--no-show-raw-insn", built], text=True)


def inner_loop(assembly):
    """The loop with the most FMAs, in the largest tile, as (mnemonic, operands) pairs."""
    loops = []
    for function in re.findall(r"multiply_tile_of<[^\n]*>:\n(.*?)\n\n", assembly, re.DOTALL):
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
    return max(loops, key=fma_count)


def fma_count(loop):
    return sum(name == "vfmasb" for name, _ in loop)


def fmas_per_cycle(loop, cpu):
    command = [
        "llvm-mca-19",
        "-mtriple=s390x-linux-gnu",
        f"-mcpu={cpu}",
        f"-iterations={ITERATIONS}",
    ]
    source = "".join(f"{name} {operands}\n" for name, operands in loop)
    report = subprocess.check_output(command, input=source, text=True)
    return fma_count(loop) * ITERATIONS / int(re.search(r"Total Cycles: +(\d+)", report)[1])


def main():
    commands = json.loads(Path(sys.argv[1]).read_text())
    independent = [("vfmasb", f"%v{i},%v30,%v31,%v{i}") for i in range(24)]
    passed = True
    for isa, cpu in [("vxe2", "z15"), ("vxe2", "z16"), ("vxe", "z14")]:
        loop = inner_loop(assembly_of(commands, isa))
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
