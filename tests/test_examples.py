"""The examples, and the Python in the README."""

import re
from pathlib import Path

from helpers import run_python

ROOT = Path(__file__).parent.parent


def test_the_classifier_learns():
    output = run_python(ROOT / "examples/classifier.py").stdout
    assert float(re.findall(r"accuracy (.*)%", output)[-1]) > 97


def test_the_custom_op_passes_and_its_broken_twin_fails():
    first, second, mistake = run_python(ROOT / "examples/custom_op.py").stdout.splitlines()
    assert (first, second) == ("first order: True", "second order: True")
    assert "with respect to input 0, element [0, 0]" in mistake


def test_the_readme_snippet_runs(tmp_path):
    (snippet,) = re.findall(r"```python\n(.*?)```", (ROOT / "README.md").read_text(), re.DOTALL)
    done = run_python("-c", snippet, cwd=tmp_path)
    assert (done.returncode, done.stderr) == (0, "")
    assert "grad_matmul" in done.stdout
