"""Placement, the profile, settings, threads and memory."""

import gc
from concurrent.futures import ThreadPoolExecutor

import pytest

import zgrad
from helpers import leaf, run_python
from zgrad.backends import dispatch, kernels, simd


def test_the_profile_gives_phase_backend_flops_and_reason():
    w = leaf([[1, 2, 3]])
    with zgrad.profile() as outer:
        with zgrad.profile() as inner:
            (zgrad.ones(4, 1) @ w).sin().sum().backward()
        zgrad.optim.AdamW([w]).step()
        w.double().exp()
    w.tanh()
    rows = {
        row.op: (row.phase, row.backend, row.calls, row.flops, row.reason) for row in outer.rows
    }
    assert rows["matmul"] == ("forward", "simd", 1, 24, "")
    assert rows["grad_matmul"] == ("backward", "simd", 1, 24, "")
    assert rows["adamw_step"][:2] == ("step", "simd")
    assert rows["sin"] == ("forward", "reference", 1, 12, "simd: no native kernel")
    assert rows["exp"][4] == "simd: no kernel for zgrad.float64"
    assert "tanh" not in rows
    assert "adamw_step" not in str(inner)
    assert str(outer).splitlines()[1].startswith(outer.rows[0].op)


def test_the_environment_chooses_isa_and_threads():
    code = "import zgrad; print(zgrad.backends.simd.get_isa(), zgrad.get_num_threads())"
    assert run_python("-c", code, ZGRAD_ISA="scalar", ZGRAD_NUM_THREADS="3").stdout == "scalar 3\n"
    assert "ValueError: ZGRAD_ISA: this CPU runs" in run_python("-c", code, ZGRAD_ISA="mmx").stderr


@pytest.mark.parametrize("count", [0, -1, 2.0, 10**9])
def test_a_bad_thread_count_is_refused(count):
    with pytest.raises(ValueError, match="from 1 to"):
        zgrad.set_num_threads(count)


@pytest.mark.heavy
def test_several_threads_can_use_the_pool_at_once():
    def work(value):
        x = zgrad.full((150, 150), float(value), requires_grad=True)
        for i in range(30):
            zgrad.set_num_threads(2 + i // 10)
            (x @ x).sum().backward()
        return set(x.grad.flatten().tolist())

    with ThreadPoolExecutor(4) as callers:
        assert list(callers.map(work, range(4))) == [{9000.0 * value} for value in range(4)]


def test_python_can_exit_while_a_daemon_thread_is_in_a_kernel():
    code = (
        "import threading, time, zgrad; x = zgrad.ones(100, 100)\n"
        "def work():\n  while True: x @ x\n"
        "threading.Thread(target=work, daemon=True).start(); time.sleep(0.1)"
    )
    done = run_python("-c", code)
    assert (done.returncode, done.stderr) == (0, "")


def test_freed_memory_is_reused_and_can_be_given_back():
    simd.empty_cache()
    address = zgrad.empty(1 << 20).data_ptr()
    assert simd.memory_use().cached >= 4 << 20
    assert zgrad.empty(1 << 20).data_ptr() == address
    simd.empty_cache()
    assert simd.memory_use().cached == 0


def test_batches_of_nearby_sizes_share_one_set_of_blocks():
    simd.empty_cache()
    for rows in (350, 380, 420, 340, 400):
        blocks = [zgrad.empty(rows, 1024) for _ in range(8)]
        assert len({block.data_ptr() for block in blocks}) == 8
        del blocks
    assert simd.memory_use().cached < 1.125 * 8 * 420 * 4096


@pytest.mark.parametrize("unit", [1 << 16, 1 << 20])  # on either side of a huge page
def test_a_larger_block_that_was_lent_is_freed_whole_or_cut_down(unit):
    gc.collect()
    simd.empty_cache()
    zgrad.empty(64 * unit, dtype=zgrad.uint8)  # a peak, which leaves room for loans
    address = zgrad.empty(8 * unit, dtype=zgrad.uint8).data_ptr()
    cached = simd.memory_use().cached
    assert zgrad.empty(5 * unit, dtype=zgrad.uint8).data_ptr() == address
    assert simd.memory_use().cached == cached

    kept = zgrad.empty(5 * unit, dtype=zgrad.uint8).fill_(7)
    simd.empty_cache()
    assert kept.data_ptr() == address
    assert (kept.numpy() == 7).all()
    del kept
    assert 5 * unit <= simd.memory_use().cached < 6 * unit


def test_changing_sizes_do_not_grow_the_cache_without_bound():
    simd.empty_cache()
    for megabytes in range(1, 64):
        zgrad.empty(megabytes << 18)
    use = simd.memory_use()
    assert use.live + use.cached <= use.peak * 1.25 + (32 << 20)


def test_each_kernel_has_its_name_in_the_package():
    """The families are joined by star imports, where a later name would hide an earlier one."""
    assert {name: getattr(kernels, name) for name in dispatch.registry} == dispatch.registry


def test_what_drives_a_device_is_not_imported_without_one():
    code = "import os, sys; os.environ['ZGRAD_NNPA'] = 'off'; import zgrad; print(*sys.modules)"
    loaded = run_python("-c", code).stdout.split()
    assert "zgrad.backends.nnpa.modes" in loaded
    assert "zgrad.backends.nnpa.library" not in loaded
