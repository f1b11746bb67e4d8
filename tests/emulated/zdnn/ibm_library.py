"""A pytest plugin that puts IBM's libzdnn in the place of one generation's simulator.

It keeps the tests that take that simulator as their `mode`, and adds those of `on_ibm_library.py`.
"""

import os
import zlib
from pathlib import Path

import pytest

from zgrad.backends.nnpa import modes

GENERATION = os.environ["NNPA_GENERATION"]
MODE = f"sim-{GENERATION}"
OWN_TESTS = Path(__file__).with_name("on_ibm_library.py")


def pytest_addoption(parser):
    parser.addoption("--ops-every", type=int, metavar="N", help="of all the ops, test one in N")


def pytest_configure(config):
    config.args.append(str(OWN_TESTS))


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(config, items):
    def wanted(item):
        given = item.callspec.params if hasattr(item, "callspec") else {}
        if "op" in given and zlib.crc32(item.nodeid.encode()) % config.getoption("ops_every"):
            return False
        is_plain = given.get("mode") == MODE and "install" not in item.fixturenames
        return is_plain or item.path == OWN_TESTS

    items[:] = filter(wanted, items)


@pytest.fixture(autouse=True)
def _replaced(request, monkeypatch):
    if request.path != OWN_TESTS:
        device_for = modes.device_for
        monkeypatch.setattr(
            modes, "device_for", lambda x: device_for("require" if x == MODE else x)
        )
