"""The small examples. test_spatial_examples.py runs the others."""

import re
from pathlib import Path

from helpers import run_python

ROOT = Path(__file__).parents[2]


def test_the_classifier_learns():
    output = run_python(ROOT / "examples/classifier.py").stdout
    assert float(re.findall(r"accuracy (.*)%", output)[-1]) > 97


def test_the_custom_op_passes_and_its_broken_twin_fails():
    first, second, mistake = run_python(ROOT / "examples/custom_op.py").stdout.splitlines()
    assert (first, second) == ("first order: True", "second order: True")
    assert "with respect to input 0, element [0, 0]" in mistake


def test_no_example_goes_untested():
    """One that the others import runs with them."""
    examples = sorted(ROOT.glob("examples/*.py"))
    tests = "".join(path.read_text() for path in ROOT.glob("tests/docs/test_*examples.py"))
    imports = re.findall(r"^from (\w+) import", "".join(map(Path.read_text, examples)), re.M)
    assert [x.name for x in examples if f'{x.name}"' not in tests and x.stem not in imports] == []
