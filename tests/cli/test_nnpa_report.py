import json
from pathlib import Path

import pytest

from tiny_models import write_model
from zgrad.backends.nnpa import cost, modes
from zgrad.backends.nnpa.library import Library, simulator_path
from zgrad.cli import nnpa_report
from zgrad.testing.checks import backends

pytest.importorskip("tokenizers")
pytestmark = pytest.mark.heavy

LINE = "nnpa-report --model private-folder --steps 2 --samples 2"


@pytest.fixture(autouse=True)
def _model(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    write_model(tmp_path / "private-folder", "llama")


def test_hardware_is_checked_calibrated_and_timed(command, monkeypatch, tmp_path):
    monkeypatch.setattr(modes, "_library_path", simulator_path("z17"))
    monkeypatch.setattr(Library, "is_simulator", False)
    monkeypatch.setattr("zgrad.cli.ops._CALIBRATION_SIZES", (8, 32))
    monkeypatch.setattr("zgrad.backends.nnpa.calibration.best_seconds.__defaults__", (0,))
    out, _ = command(LINE)
    report = Path("nnpa-report.md").read_text()
    assert out.startswith("Every check passed.")
    assert out.partition("\n\nReport:")[0] in report
    assert "| fp32 | forward and backward |" in out
    assert "| matmul | " in report
    assert json.dumps(json.loads(cost.calibration_path("z17").read_text())) in report
    for private in ("private-folder", str(tmp_path), simulator_path("z17"), "simulated,"):
        assert private not in report


def test_a_wrong_kernel_or_loss_fails_it_and_a_simulator_is_labelled(command, monkeypatch):
    monkeypatch.setattr(backends, "DLFLOAT16_MATMUL_TOLERANCE", 1e-9)
    monkeypatch.setitem(nnpa_report._LOSS_TOLERANCE, "fp32", 0)
    out, _ = command(f"{LINE} --nnpa sim-z16 --to found.md", status=1)
    for text in (out, Path("found.md").read_text()):
        assert "The kernel linear is wrong" in text
        assert "In fp32, offloading forward changed the validation loss." in text
        assert "say nothing of the hardware" in text
    assert not cost.calibration_path("z16").exists()


@pytest.mark.parametrize(
    ("flags", "cause"),
    [("", "libzdnn"), ("--nnpa sim-z16 --to absent/report.md", "absent")],
)
def test_a_mistake_is_found_before_any_work(command, monkeypatch, flags, cause):
    monkeypatch.setattr(modes, "_library_path", "absent.so")
    _, err = command(f"{LINE} {flags}", status=2)
    assert cause in err
    assert err.count("\n") == 1
    assert not Path("nnpa-report.md").exists()
