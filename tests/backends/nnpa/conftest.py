import ctypes
import shutil

import pytest

import helpers
from zgrad.backends.nnpa import modes
from zgrad.backends.nnpa.library import simulator_path


@pytest.fixture(params=modes.SIMULATORS)
def mode(request):
    return request.param


@pytest.fixture(autouse=True)
def _no_calibration(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))


@pytest.fixture
def install(tmp_path, monkeypatch):
    """Installs a private copy of a simulator as this machine's libzdnn, and returns its controls.

    `library` is "1.0" or "1.1". Any fatal call fails the test, unless `expects_fatal`.
    """

    def install(library, generation, *, limits=None, expects_fatal=False):
        path = tmp_path / f"libzdnn-{library}-{generation}.so"
        shutil.copy(simulator_path({"1.0": "z16", "1.1": "z17"}[library]), path)
        controls = ctypes.CDLL(str(path))
        controls.path = str(path)
        controls.zdnn_sim_fail_after.argtypes = ctypes.c_int64, ctypes.c_uint32
        controls.zdnn_sim_set_limits.argtypes = ctypes.c_uint32, ctypes.c_uint64
        controls.zdnn_sim_set_generation(generation)
        if limits:
            controls.zdnn_sim_set_limits(*limits)
        if not expects_fatal:
            helpers.simulators.append(controls)
        monkeypatch.setattr(modes, "_library_path", str(path))
        return controls

    return install
