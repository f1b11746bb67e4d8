"""IBM's libzdnn beside zgrad's simulator of it. These run last, and only under `make test-zdnn`."""

import ctypes
import re

import cffi
import numpy as np
import pytest
from ibm_library import GENERATION, MODE

from zgrad.backends import dispatch, nnpa
from zgrad.backends.nnpa import abi, modes
from zgrad.backends.nnpa.problems import Declined
from zgrad.testing.checks import backends
from zgrad.testing.checks.conformance import check_kernel, difference, listed
from zgrad.testing.checks.reference import drawn_samples

(SIMULATED,) = backends.targets_named(MODE)
SAMPLES = 3  # that the device takes, of each kernel


def test_the_library_is_ibms_and_has_what_the_simulator_has():
    found, simulated = nnpa.describe("require"), nnpa.describe(MODE)
    assert (found["generation"], found["simulated"]) == (GENERATION, False)
    assert (found["functions"], found["limits"]) == (simulated["functions"], simulated["limits"])


def test_the_one_limit_of_early_libraries_is_the_least_of_them():
    library = modes.device_for("require").library
    assert library.c.zdnn_get_nnpa_max_dim_idx_size() == min(library.limits[:3])


def test_a_refusal_comes_with_the_librarys_words():
    library = modes.device_for("require").library
    pair = library.ffi.new("zdnn_tensor_desc[2]", [(99, 0, 255, 1, 1, 1, 1)])
    status = library.c.zdnn_generate_transformed_desc(pair, pair + 1)
    assert "ZDNN_INVALID_LAYOUT" in library.describe_failure("a call", status)


@pytest.mark.skipif(GENERATION == "z16", reason="z16 has no 8-bit matmul")
def test_the_emulated_device_reads_integers_as_the_library_lays_them_out():
    """zgrad lays out its own codes, so only this ties that layout to IBM's."""
    ffi = cffi.FFI()
    ffi.cdef(
        abi.DECLARATIONS
        + """
        status zdnn_generate_quantized_transformed_desc(
            zdnn_tensor_desc *, int, zdnn_tensor_desc *);
        status zdnn_init_quantized_ztensor_with_malloc(
            zdnn_tensor_desc *, zdnn_tensor_desc *, float scale, float offset, Z);
        status zdnn_transform_quantized_ztensor(Z, bool, int8_t, int8_t, const void *);
        """
    )
    c, random = ffi.dlopen(abi.SONAME), np.random.default_rng(0)
    a, b = (random.integers(-2, 3, shape, np.int8) for shape in [(33, 131), (131, 65)])
    out = np.zeros((33, 65), np.float32)
    descriptors, z = ffi.new("zdnn_tensor_desc[8]"), ffi.new("zdnn_ztensor[4]")
    int8, float32, floats, features, weights = 251, 255, 0, 1, 2
    kinds = [
        (a, int8, features),
        (b, int8, weights),
        (out[:1], float32, floats),
        (out, float32, floats),
    ]
    for i, (values, host_type, kind) in enumerate(kinds):
        before, after = descriptors + 2 * i, descriptors + 2 * i + 1
        before[0] = (abi.Layout.MATRIX, 0, host_type, 1, 1, *values.shape)
        assert not c.zdnn_generate_quantized_transformed_desc(before, kind, after)
        assert not c.zdnn_init_quantized_ztensor_with_malloc(before, after, 1, 0, z + i)
        assert not c.zdnn_transform_quantized_ztensor(z + i, 0, -127, 127, ffi.from_buffer(values))
    assert not c.zdnn_quantized_matmul_op(z, z + 1, z + 2, 0, -127, 127, 1, 0, 1, ffi.NULL, z + 3)
    assert not c.zdnn_transform_origtensor(z + 3, ffi.from_buffer(out))
    assert out.tolist() == (a.astype(int) @ b).tolist()


def outcome(target, kernel, args):
    """The kernel's results, which must be the reference's; or None if it declines."""
    results = []
    with target.runner(kernel) as run:

        def noted(*args):
            made = run(*args)
            results.extend([*listed(made), *args[: kernel.writes]])
            return made

        try:
            check_kernel(kernel, noted, args, target.tolerance(kernel))
        except Declined:
            return None
    return results


@pytest.mark.parametrize("name", [kernel.name for kernel in SIMULATED.kernels()])
def test_a_kernel_gives_the_simulators_results(name):
    (real,), kernel, taken = backends.targets_named("nnpa"), dispatch.registry[name], 0
    # Each side gets its own copy of the samples, since a kernel may write to them.
    for ours, theirs in zip(drawn_samples(kernel, 20), drawn_samples(kernel, 20), strict=True):
        expected, actual = outcome(SIMULATED, kernel, ours), outcome(real, kernel, theirs)
        assert (actual is None) == (expected is None)
        for pair in zip(actual or [], expected or [], strict=True):
            assert difference(*pair, 2.0**-7) is None
        if (taken := taken + (actual is not None)) == SAMPLES:
            break


def test_every_function_that_zgrad_declares_was_called():
    library, calls_of = ctypes.CDLL(abi.SONAME), ctypes.CDLL(None).calls_of
    installed = nnpa.describe("require")["functions"]
    usable = {abi.FUNCTIONS[name].symbol for name in installed}
    unusable = {function.symbol for function in abi.FUNCTIONS.values()} - usable
    declared = set(re.findall(r"(zdnn_\w+)\(", abi.DECLARATIONS)) - unusable
    present = [name for name in sorted(declared) if hasattr(library, name)]
    assert len(present) > len(usable)
    assert [name for name in present if not calls_of(getattr(library, name))] == []
