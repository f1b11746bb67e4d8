"""zgrad's own conversion, against the library's."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import zgrad
from zgrad import nn
from zgrad.backends import nnpa
from zgrad.backends.compressed import FORMATS, CompressedMatrix
from zgrad.backends.nnpa import conversion, modes
from zgrad.backends.nnpa.tiling import Role
from zgrad.backends.storage import settle
from zgrad.nn import functional as F

pytestmark = pytest.mark.always


def cells(library, tensor, shape, role=Role.FEATURES):
    """Without the padding."""
    handle = library.ffi.cast("Z", tensor.address())
    memory = np.frombuffer(library.ffi.buffer(handle.buffer, handle.buffer_size), ">u2")
    stack, height, rows, columns = shape if len(shape) == 4 else (shape[0], 1, *shape[1:])
    padded = -(-rows // 32) * 32
    if role is Role.FILTERS:
        sticks = np.moveaxis(memory.reshape(-1, stack, height, padded, 64), 0, -2)
    else:
        sticks = np.moveaxis(memory.reshape(stack, -1, height, padded, 64), 1, -2)
    return sticks.reshape(stack, height, padded, -1)[..., :rows, :columns].copy()


def by_the_library(library, values, role=Role.FEATURES, function="zdnn_transform_ztensor"):
    ffi, tensor = library.ffi, conversion.blank(values.shape, role)
    dense = np.ascontiguousarray(values, np.float32)
    transform = getattr(library.c, function)
    transform(ffi.cast("Z", tensor.address()), ffi.cast("void *", ffi.from_buffer(dense)))
    return cells(library, tensor, values.shape, role)


def test_ibms_own_vectors(isa):
    known = {1: 0x3E00, -2: 0xC000, 0.1: 0x3733, np.pi: 0x4124, 1 + 2**-10: 0x3E01, 65504: 0x5E00}
    known |= {1e-5: 0x1C9F, 1e-8: 0x08AF, 2**-31: 0, -np.inf: 0xFFFF, np.nan: 0x7FFF}
    known |= {8573157376: 0x7FFE, 8577351680: 0x7FFF, -1e-30: 0x8000}
    values, library = np.array([[list(known)]], np.float32), modes.device_for("sim-z16").library
    found = cells(library, conversion.stick(values), values.shape)
    assert found.ravel().tolist() == list(known.values())


def test_every_code_and_both_sides_of_every_tie(isa, mode):
    library = modes.device_for(mode).library
    codes = np.arange(0xC001, 0x13FFF, dtype=np.uint32)[:, None] << 14
    exact = np.stack([codes, codes | 1 << 31]).astype(np.uint32).view(np.float32).reshape(1, 2, -1)
    assert conversion.unstick(conversion.stick(exact), exact.shape).tobytes() == exact.tobytes()
    for low_bits in (0x1FFF, 0x2000):
        values = (exact.view(np.uint32) - np.uint32(low_bits)).view(np.float32)
        ours = cells(library, conversion.stick(values), values.shape)
        np.testing.assert_array_equal(ours, by_the_library(library, values))


def test_saturation_spares_infinity_and_nan(isa):
    library = modes.device_for("sim-z17").library
    edges = [np.inf, np.nan, 3e38, 8577351680, 8577351168, 1, 1e-42, 0]
    values = np.array([[edges, np.negative(edges)]], np.float32)
    tensor = conversion.stick(values, saturates=True)
    expected = by_the_library(library, values, function="zdnn_transform_ztensor_with_saturation")
    np.testing.assert_array_equal(cells(library, tensor, values.shape), expected)
    assert np.isnan(conversion.unstick(tensor, values.shape)[..., :2]).all()


@given(data=st.data())
def test_any_strides_and_dtype(data):
    library, sizes = modes.device_for("sim-z16").library, st.sampled_from([1, 3, 17, 33, 64, 70])
    role = data.draw(st.sampled_from([Role.FEATURES, Role.FILTERS]))
    rank = 4 if role is Role.FILTERS else data.draw(st.integers(3, 4))
    shape = [data.draw(st.integers(1, 3) if dim < rank - 2 else sizes) for dim in range(rank)]
    order, step = data.draw(st.permutations(range(rank))), data.draw(st.integers(1, 2))
    dtype = data.draw(st.sampled_from([zgrad.float32, zgrad.bfloat16, zgrad.float16]))
    stored = zgrad.randn([shape[dim] for dim in order] + [step]).to(dtype)[..., 0]
    x = stored.permute(*np.argsort(order).tolist())
    expected, before = (
        by_the_library(library, x.float().numpy(), role),
        zgrad.backends.simd.get_isa(),
    )
    try:
        for isa in zgrad.backends.simd.available_isas():
            zgrad.backends.simd.set_isa(isa)
            found = cells(library, conversion.stick(x._array, role), shape, role)
            np.testing.assert_array_equal(found, expected)
    finally:
        zgrad.backends.simd.set_isa(before)


@pytest.mark.parametrize("format", FORMATS)
@pytest.mark.parametrize("shape", [(70, 100), (1, 40), (40, 1)])
def test_codes_are_expanded_on_their_way_and_only_once(isa, mode, format, shape):
    stored = CompressedMatrix.blank(format, *shape)
    stored.store(0, zgrad.randn(shape)._array)
    for matrix in (stored, stored.T):
        x, weight = zgrad.randn(3, len(matrix)), zgrad.tensor(matrix.expanded())
        with nnpa.offload(mode):
            expected = x @ weight
        with nnpa.offload(mode) as counts:
            for _ in range(2):
                np.testing.assert_array_equal(
                    settle(matrix.multiplying(x._array)), expected.numpy()
                )
        assert (counts.ops, counts.uploads) == (2, 0 if matrix.transposed else 1)


def test_a_library_that_converts_otherwise_does_the_converting(install):
    def results():
        with nnpa.offload("require", "all", backward=True) as counts:
            y = F.silu(layer(images)).flatten(1)
            found = y, *zgrad.autograd.grad(y @ weight, weight, seed)
            assert counts.ops == 4
            return [result.tolist() for result in found]

    layer, images = nn.Conv2d(2, 3, 2, padding=1), zgrad.randn(2, 2, 4, 4)
    weight, seed = zgrad.randn(75, 5, requires_grad=True), zgrad.randn(2, 5) * 1e-20
    install("1.0", 16)
    assert nnpa.describe("require")["conversion"] == "zgrad's"
    expected = results()

    controls = install("1.1", 16)
    controls.zdnn_sim_fail_after(0, 0x00100003)
    assert nnpa.describe("require")["conversion"].startswith("libzdnn's")
    assert results() == expected
    controls.zdnn_sim_fail_after(0, 0x000C0012)
    with pytest.warns(nnpa.LibraryWarning, match="transform"), nnpa.offload("require", "all"):
        zgrad.ones(2).relu()
