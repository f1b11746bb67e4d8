"""Following one of the guides that change the source, in a copy of the repository."""

import os
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

from manual.inputs import write_inputs
from manual.pages import PAGES, ROOT, blocks, changes_the_source, check_shown, commands
from zgrad.backends import _native

GUIDES = list(filter(changes_the_source, PAGES))


def copy_repository(folder):
    write_inputs(folder)
    for name in ("src", "csrc", "tests", "docs"):
        shutil.copytree(ROOT / name, folder / name, ignore=shutil.ignore_patterns("*.so", "stored"))
    shutil.copy(ROOT / "pyproject.toml", folder)
    for library in Path(_native.__file__).parent.glob("*.so"):
        (folder / "src/zgrad/backends" / library.name).symlink_to(library)


def edit(path, block):
    if block.language == "cpp":
        check_shown(block.text, path.read_text())
    elif block.language == "diff":
        lines, source = block.text.splitlines(), path.read_text()
        old, new = ("".join(f"\n{x[1:]}" for x in lines if x[:1] != sign) + "\n" for sign in "+-")
        assert source.count(old) == 1, f"{block.file} must have these lines once:{old}"
        path.write_text(source.replace(old, new))
    else:
        path.write_text((path.read_text() + "\n\n" if path.exists() else "") + block.text)


def run(folder, *command):
    paths = os.pathsep.join([str(folder / "src"), *sys.path])
    environment = os.environ | {"PYTHONPATH": paths, "HF_HUB_OFFLINE": "1"}
    done = subprocess.run(command, cwd=folder, env=environment, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def python(folder, words):
    """Without `site`, through which an editable install would lead back to the real source."""
    arguments = words[1:] if words[0] == "python" else ["-m", *words]
    return run(folder, sys.executable, "-S", *arguments)


def follow(page, folder, parity):
    """Runs either the commands that compare with PyTorch, or the others.

    A rebuild would take minutes. So the C++ is only compiled as far as its types, and the commands
    that need the new build are left out.
    """
    copy_repository(folder)
    printed, needs_build = "", False
    for block in blocks(page):
        if block.file:
            edit(folder / block.file, block)
        elif block.language != "sh":
            assert block.language == "text"
            if not parity:
                check_shown(block.text, printed)
        for words in commands(block):
            if ("tests/parity" in shlex.join(words)) != parity:
                continue
            if words == ["make", "build"]:
                flags = (
                    "-fsyntax-only",
                    "-std=c++17",
                    "-Icsrc",
                    '-DZGRAD_ISA_HEADER="simd/scalar.h"',
                )
                run(folder, "c++", *flags, "-xc++", "csrc/kernels/elementwise/maps.h")
                needs_build = True
            elif words[0] not in ("make", "source") and not needs_build:
                printed += python(folder, words)
