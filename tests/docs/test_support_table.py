"""docs/reference/kernels.md claims only what runs have shown."""

import numpy as np
import pytest
import support_table
from support_table import PAGE, by_kernel, level, page, recorded_runs

from zgrad.backends import dispatch
from zgrad.testing.checks.conformance import listed
from zgrad.testing.checks.reference import ReferenceChecks

HEADER = "backend,op,passed,declined,failed,note\n"


def test_the_page_follows_from_the_files():
    assert PAGE.read_text() == page(recorded_runs()), "run `make ops-table`"


def test_each_file_holds_a_clean_run_of_its_own_backend():
    for backend, run in recorded_runs().items():
        simulated = backend.startswith("sim-")
        for name, row in run.items():
            assert backend.removeprefix("sim-") in row["backend"].split(), (backend, name)
            assert ("(simulated)" in row["backend"]) == simulated, (backend, name)
            assert name in dispatch.registry, (backend, name)
            assert row["failed"] == "0", (backend, name)


@pytest.mark.heavy
@pytest.mark.parametrize("backend", support_table.host_backends())
def test_the_hosts_columns_match_a_fresh_run(backend):
    status, output = support_table.fresh_run(backend)
    fresh, recorded = by_kernel(output), recorded_runs()[backend]
    assert (status, [row["note"] for row in fresh.values() if int(row["failed"])]) == (0, [])
    if recorded:  # an ISA that nobody has recorded must pass, but has no claim to check
        now, then = ({name: level(row) for name, row in run.items()} for run in (fresh, recorded))
        assert now == then, "run `make ops`"


def test_entries_and_headings_come_from_the_files(tmp_path):
    rows = ["exp,9,0,0,", "log,8,1,0,too big", "abs,8,0,1,wrong", "neg,0,9,0,never"]
    (tmp_path / "vxe.csv").write_text(HEADER + "".join(f"vxe (emulated),{x}\n" for x in rows))
    (tmp_path / "z16.csv").write_text(HEADER + "nnpa z16,exp,0,0,9,wrong\n")
    lines = [line.strip("| ").split(" | ") for line in page(recorded_runs(tmp_path)).splitlines()]
    header = next(cells for cells in lines if cells[0] == "Kernel")
    table = {cells[0]: dict(zip(header, cells, strict=False)) for cells in lines}
    column = [table[f"`{name}`"]["vxe (emulated)"] for name in ("exp", "log", "abs", "neg", "sin")]
    assert column == ["full", "partial", "partial", "none", "not run"]
    assert (table["`exp`"]["avx512"], table["`exp`"]["nnpa z16"]) == ("not run", "none")
    assert ["vxe (emulated)", "`abs`", "FAILED: wrong"] in lines


def spoiled(kernel):
    """The kernel's reference, with each of its results a little wrong."""
    right = kernel.reference

    def wrong(*args):
        results = right(*args)
        outputs = [np.array(x) if x is not None else None for x in listed(results)]
        for array in (*outputs, *args[: kernel.writes]):
            if array is not None and array.dtype.kind in "fc":
                array[...] = array * 1.1 + 0.1
            elif array is not None and array.dtype.kind in "biu" and kernel.name != "copy":
                array[...] = array ^ array.dtype.type(1)
        return tuple(outputs) if isinstance(results, tuple) else next(iter(outputs), None)

    return wrong


@pytest.fixture(scope="module")
def reference_checks():
    return ReferenceChecks()


@pytest.mark.heavy
@pytest.mark.parametrize("name", dispatch.registry)
def test_a_wrong_reference_kernel_is_caught(name, reference_checks, monkeypatch):
    kernel = dispatch.registry[name]
    monkeypatch.setattr(kernel, "reference", spoiled(kernel))
    assert reference_checks.verdict(kernel, 5).failed, "add to testing/kernels/definitions.py"
