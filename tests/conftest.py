import signal
import zlib

import hypothesis
import pytest

import helpers
import zgrad
from zgrad import cli
from zgrad.backends import simd


def pytest_addoption(parser):
    parser.addoption("--emulated", metavar="ISA", help="under qemu, where this ISA must be chosen")
    parser.addoption("--every", type=int, default=1, metavar="N", help="run about one test in N")
    parser.addoption("--isas", metavar="A;B", help="test only these (default: all that can run)")
    parser.addoption("--kills", type=int, default=3, metavar="N", help="runs to kill and resume")


def pytest_configure(config):
    # A background job inherits these as ignored, and zgrad would then leave them so.
    signal.signal(signal.SIGINT, signal.default_int_handler)
    for number in (signal.SIGHUP, signal.SIGQUIT):
        signal.signal(number, signal.SIG_DFL)
    config.addinivalue_line("markers", "heavy: too slow for an emulator")
    config.addinivalue_line("markers", "always: never left out by --every")
    emulated = helpers.emulated = config.getoption("emulated")
    if emulated not in (None, simd.get_isa()):
        raise pytest.UsageError(f"zgrad chose {simd.get_isa()} on a CPU made for {emulated}")
    hypothesis.settings.register_profile(
        "seeded",
        derandomize=True,
        database=None,
        deadline=None,
        max_examples=4 if emulated else 60,
        suppress_health_check=[
            hypothesis.HealthCheck.too_slow,
            hypothesis.HealthCheck.function_scoped_fixture,
        ],
    )
    hypothesis.settings.load_profile("seeded")


def pytest_generate_tests(metafunc):
    if "isa" in metafunc.fixturenames:
        isas = [helpers.emulated] if helpers.emulated else simd.available_isas()
        if chosen := metafunc.config.getoption("isas"):
            isas = chosen.split(";")
        metafunc.parametrize("isa", isas, indirect=True)


def pytest_collection_modifyitems(config, items):
    def wanted(item):
        if helpers.emulated and item.get_closest_marker("heavy"):
            return False
        # Each ISA gets a different sample.
        number = zlib.crc32(f"{simd.get_isa()} {item.nodeid}".encode())
        return item.get_closest_marker("always") or number % config.getoption("every") == 0

    config.hook.pytest_deselected(items=[item for item in items if not wanted(item)])
    items[:] = filter(wanted, items)


@pytest.fixture(autouse=True)
def _seeded_and_restored():
    zgrad.manual_seed(0)
    isa, threads = simd.get_isa(), zgrad.get_num_threads()
    yield
    simd.set_isa(isa)
    zgrad.set_num_threads(threads)


@pytest.fixture(autouse=True)
def _nothing_fatal_on_the_simulators():
    before = helpers.fatal_calls()
    yield
    assert helpers.fatal_calls() == before, "a call would have killed the process on a real NNPA"


@pytest.fixture
def isa(request):
    simd.set_isa(request.param)
    return request.param


@pytest.fixture
def command(tmp_path, monkeypatch, capsys):
    """Runs a `zgrad` command line in an empty folder, and returns what it printed."""
    if helpers.emulated:
        monkeypatch.setattr("zgrad.training.from_scratch.SAMPLE_TOKENS", 2)
    monkeypatch.chdir(tmp_path)
    (tmp_path / "fox.txt").write_text(helpers.FOX * 20)

    def run(line, *more, status=0):
        assert cli.main([*line.split(), *more]) == status
        return capsys.readouterr()

    return run
