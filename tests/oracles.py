"""What the parity tests need from outside: published models, and llama.cpp."""

import shutil
import subprocess

import numpy as np
import pytest

from zgrad.models import hub

EXACT = ["--cache-type-k", "f32", "--cache-type-v", "f32", "--flash-attn", "off"]


def hub_folder(name):
    try:
        source = hub.locate(name)
        source.fetch(hub.WEIGHTS)
    except ValueError as error:
        pytest.skip(str(error))
    return source.folder


def llama_cpp(program, model, *args):
    if not shutil.which(program):
        pytest.skip(f"llama.cpp's {program} is not on the PATH")
    done = subprocess.run(
        [program, "--model", model, *map(str, args)],
        stdin=subprocess.DEVNULL,
        capture_output=True,
        timeout=300,
        check=False,
    )
    assert done.returncode == 0, done.stderr.decode(errors="replace")[-2000:]
    return done.stdout.decode(errors="replace")


def llama_cpp_logits(path, prompt):
    """Of the token after the prompt."""
    folder = path.parent / "logits"
    llama_cpp(
        "llama-debug", path, "-p", prompt, "--save-logits", "--logits-output-dir", folder, *EXACT
    )
    return np.fromfile(folder / f"llamacpp-{path.stem}.bin", np.float32)
