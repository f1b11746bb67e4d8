"""The examples, and the Python in the manual."""

import re
from pathlib import Path

import pytest

from helpers import run_python

ROOT = Path(__file__).parent.parent


def test_the_classifier_learns():
    output = run_python(ROOT / "examples/classifier.py").stdout
    assert float(re.findall(r"accuracy (.*)%", output)[-1]) > 97


def test_the_custom_op_passes_and_its_broken_twin_fails():
    first, second, mistake = run_python(ROOT / "examples/custom_op.py").stdout.splitlines()
    assert (first, second) == ("first order: True", "second order: True")
    assert "with respect to input 0, element [0, 0]" in mistake


@pytest.mark.parametrize(
    ("page", "printed"), [("README.md", "grad_matmul"), ("docs/ibm-z.md", "ops=2")]
)
def test_snippets_run(tmp_path, page, printed):
    (snippet,) = re.findall(r"```python\n(.*?)```", (ROOT / page).read_text(), re.DOTALL)
    done = run_python("-c", snippet, cwd=tmp_path)
    assert (done.returncode, done.stderr) == (0, "")
    assert printed in done.stdout
