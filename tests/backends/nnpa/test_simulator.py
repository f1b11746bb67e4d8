"""The simulator against the documented facts, through libzdnn's C interface."""

import cffi
import numpy as np
import pytest

from zgrad.backends.nnpa import abi
from zgrad.backends.nnpa.library import foreign_interface

pytestmark = pytest.mark.always

ffi = cffi.FFI()
ffi.cdef(
    abi.DECLARATIONS
    + """
    void zdnn_init_pre_transformed_desc(uint32_t layout, uint32_t type, zdnn_tensor_desc *, ...);
    status zdnn_init_ztensor_with_malloc(zdnn_tensor_desc *, zdnn_tensor_desc *, Z);
    status zdnn_free_ztensor_buffer(Z);
    void zdnn_reset_ztensor(Z);
    void zdnn_init_ztensor(zdnn_tensor_desc *, zdnn_tensor_desc *, Z);
    uint32_t zdnn_get_max_runnable_version(void);
    bool zdnn_is_version_runnable(uint32_t);
    """
)
OK, RANGE_VIOLATION, CONVERT_FAILURE, INVALID_STATE = 0, 0x20001, 0x100003, 0x100004
INVALID_SHAPE, INVALID_BUFFER, UNAVAILABLE_FUNCTION, FATAL = 0x40001, 0x100002, 0xC0002, 0xFF0001
LAYOUTS = {"1D": 0, "2D": 1, "2DS": 2, "3D": 3, "3DS": 4, "4D": 8, "HWCK": 11}


class Raw:
    """A ztensor, made the way that IBM's samples make one."""

    def __init__(self, c, shape, layout=None, host_type=255):
        self.c, self.shape, self.descriptors = c, shape, ffi.new("zdnn_tensor_desc[2]")
        before, after = self.descriptors, self.descriptors + 1
        sizes = (ffi.cast("uint32_t", size) for size in shape)
        c.zdnn_init_pre_transformed_desc(
            LAYOUTS[layout or f"{len(shape)}D"], host_type, before, *sizes
        )
        assert c.zdnn_generate_transformed_desc(before, after) == OK
        self.z = ffi.new("zdnn_ztensor *")
        self.allocation = c.zdnn_init_ztensor_with_malloc(before, after, self.z)

    def stick(self, values, function="zdnn_transform_ztensor"):
        dense = np.ascontiguousarray(np.broadcast_to(values, self.shape), np.float32)
        return getattr(self.c, function)(self.z, ffi.from_buffer(dense))

    def filled(self, values=1.0):
        assert self.stick(values) == OK
        return self

    def unstick(self):
        out = np.zeros(self.shape, np.float32)
        return self.c.zdnn_transform_origtensor(self.z, ffi.from_buffer(out)), out

    def cells(self):
        return np.frombuffer(ffi.buffer(self.z.buffer, self.z.buffer_size), ">u2")


@pytest.fixture
def library(install):
    return lambda *args, **options: ffi.dlopen(install(*args, **options).path)


def test_struct_sizes_and_offsets():
    binding = foreign_interface()
    layouts = {
        "zdnn_tensor_desc": (
            28,
            {"layout": 0, "format": 4, "type": 8, "dim4": 12, "dim3": 16, "dim2": 20, "dim1": 24},
        ),
        "zdnn_ztensor": (
            64,
            {
                "pre_transformed_desc": 0,
                "transformed_desc": 8,
                "buffer_size": 16,
                "buffer": 24,
                "is_transformed": 32,
                "reserved": 33,
                "rec_scale": 36,
                "offset": 40,
                "reserved2": 44,
            },
        ),
    }
    for name, (size, offsets) in layouts.items():
        assert binding.sizeof(name) == size
        assert {field: info.offset for field, info in binding.typeof(name).fields} == offsets


def test_conversion_vectors(library):
    vectors = {
        1: 0x3E00,
        -2: 0xC000,
        0.1: 0x3733,
        np.pi: 0x4124,
        1 + 2**-10: 0x3E01,
        65504: 0x5E00,
        1e-5: 0x1C9F,
        1e-8: 0x08AF,
        2**-31: 0x0000,
        -1e-20: 0x8000,
        2**-31 * 513 / 512: 0x0001,
        8573157376: 0x7FFE,
        8577351168: 0x7FFE,
        8577351680: 0x7FFF,
        -np.inf: 0xFFFF,
    }
    tensor = Raw(library("1.0", 16), (len(vectors),))
    assert tensor.stick(list(vectors)) == CONVERT_FAILURE
    assert tensor.cells()[: len(vectors)].tolist() == list(vectors.values())


def test_every_code_decodes_to_its_value_and_back(library):
    c, codes = library("1.0", 16), np.arange(1, 0x7FFF)
    exact = 2.0 ** ((codes >> 9) - 31) * (1 + (codes & 511) / 512)
    tensor = Raw(c, codes.shape).filled(-exact)
    np.testing.assert_array_equal(tensor.unstick()[1], -exact)
    np.testing.assert_array_equal(
        tensor.cells().reshape(-1, 32, 64)[:, 0].ravel()[: len(codes)], codes | 0x8000
    )


def test_layout_check_value_and_poisoned_padding(library):
    c, values = library("1.0", 16), np.zeros((100, 70))
    values[33, 65] = 1
    tensor = Raw(c, values.shape)
    tensor.cells()[:] = 0
    cells = tensor.filled(values).cells()
    assert tensor.z.buffer_size == 32768
    assert (2 * np.flatnonzero(cells == 0x3E00)).tolist() == [20610]
    assert np.count_nonzero(cells & 0x7FFF == 0x7FFF) == len(cells) - values.size
    assert [Raw(c, (1000, 10), layout).z.buffer_size >> 10 for layout in ("2D", "2DS")] == [
        128,
        4000,
    ]


@pytest.mark.parametrize(("layout", "page"), [("3D", 4), ("3DS", 3)])
def test_a_stack_lies_in_dim3_or_dim4(library, layout, page):
    values = np.zeros((3, 1, 65))
    values[1, 0, 64] = 1
    cells = Raw(library("1.0", 16), values.shape, layout).filled(values).cells()
    assert np.flatnonzero(cells == 0x3E00).tolist() == [page * 2048]


def test_state_and_buffer_rules(library):
    c = library("1.1", 17)
    tensor = Raw(c, (4,))
    assert tensor.unstick()[0] == INVALID_STATE
    assert [tensor.stick(1), tensor.stick(2)] == [OK, INVALID_STATE]
    c.zdnn_reset_ztensor(tensor.z)
    tensor.z.buffer_size -= 1
    assert tensor.stick(2) == INVALID_BUFFER
    assert c.zdnn_free_ztensor_buffer(tensor.z) == OK
    assert Raw(c, (0, 4)).allocation == INVALID_SHAPE


@pytest.mark.parametrize(
    ("version", "generation", "columns", "status"),
    [
        ("1.1", 17, 70, RANGE_VIOLATION),
        ("1.1", 17, 8, CONVERT_FAILURE),
        ("1.1", 16, 70, CONVERT_FAILURE),
        ("1.0", 17, 70, CONVERT_FAILURE),
    ],
)
def test_the_two_conversion_paths_report_differently(library, version, generation, columns, status):
    tensor = Raw(library(version, generation), (40, columns))
    assert tensor.stick(np.nan) == status
    assert tensor.z.is_transformed == (status == RANGE_VIOLATION)


def test_saturation_and_half_precision_hosts(library):
    c = library("1.1", 16)
    clamped, infinite = Raw(c, (1,)), Raw(c, (1,))
    assert clamped.stick(1e20, "zdnn_transform_ztensor_with_saturation") == OK
    assert infinite.stick(np.inf, "zdnn_transform_ztensor_with_saturation") == RANGE_VIOLATION
    assert (clamped.unstick()[1][0], infinite.unstick()[0]) == (8573157376, CONVERT_FAILURE)
    for host_type, bits in [(254, 0xC100), (253, 0xC020)]:  # -2.5
        tensor, back = Raw(c, (1,), host_type=host_type), ffi.new("uint16_t *")
        assert c.zdnn_transform_ztensor(tensor.z, ffi.new("uint16_t *", bits)) == OK
        assert c.zdnn_transform_origtensor(tensor.z, back) == OK
        assert (tensor.cells()[0], back[0]) == (0xC080, bits)


def test_an_overflow_is_a_warning_and_an_output_needs_no_reset(library):
    c = library("1.0", 16)
    x, large, out = Raw(c, (2,)).filled(0), Raw(c, (2,)).filled(30), Raw(c, (2,))
    assert (c.zdnn_exp(large.z, out.z), out.z.is_transformed) == (RANGE_VIOLATION, True)
    assert np.isnan(out.unstick()[1]).all()
    assert c.zdnn_exp(x.z, out.z) == OK
    assert out.unstick()[1].tolist() == [1, 1]


def test_each_generation_has_its_own_functions_and_limits(library):
    old, z16, z17 = library("1.0", 16), library("1.1", 16), library("1.1", 17)
    assert not any(
        hasattr(old, f"zdnn_{name}") for name in ("gelu", "matmul_transpose_op", "get_max_for_dim")
    )
    assert [c.zdnn_get_max_runnable_version() for c in (old, z16, z17)] == [
        0x100FF,
        0x100FF,
        0x101FF,
    ]
    assert not z17.zdnn_is_version_runnable(0x10200)
    assert z17.zdnn_get_nnpa_max_dim_idx_size() == 32768
    assert [z17.zdnn_get_max_for_dim(d) for d in (4, 3, 2, 1)] == [32768, 32768, 1048576, 2097152]
    for c, status, allocation in [(z16, UNAVAILABLE_FUNCTION, INVALID_SHAPE), (z17, OK, OK)]:
        x, bias, out = Raw(c, (2, 2)).filled(), Raw(c, (2,)).filled(), Raw(c, (2, 2))
        assert c.zdnn_gelu(x.z, out.z) == status
        assert c.zdnn_leaky_relu(x.z, ffi.NULL, 0.5, out.z) == status
        assert c.zdnn_matmul_transpose_op(x.z, x.z, bias.z, False, False, 0, out.z) == status
        assert Raw(c, (32769,)).allocation == allocation


def test_options_of_the_ops(library):
    c = library("1.1", 17)
    x, bias, out = Raw(c, (1, 2)).filled([-1, 9]), Raw(c, (2,)).filled(5), Raw(c, (1, 2))
    eye, cube = Raw(c, (2, 2)).filled(np.eye(2)), Raw(c, (2, 1, 2), "3D").filled()
    assert c.zdnn_relu(x.z, ffi.new("float *", 6), out.z) == OK
    assert out.unstick()[1].tolist() == [[0, 6]]
    assert c.zdnn_matmul_op(x.z, eye.z, bias.z, 1, out.z) == OK  # greater
    assert out.unstick()[1].tolist() == [[0, 1]]
    assert c.zdnn_matmul_op(x.z, eye.z, bias.z, 7, out.z) == 0xCF000
    assert c.zdnn_softmax(cube.z, ffi.NULL, 0, cube.z) == 0xCF000
    assert c.zdnn_softmax(x.z, ffi.NULL, 2, out.z) == 0xCF001
    assert c.zdnn_relu(x.z, ffi.new("float *", -1), out.z) == 0x4000A


@pytest.mark.parametrize(
    "misuse",
    [
        lambda c, x, row, blank: c.zdnn_add(x.z, row.z, blank.z),
        lambda c, x, row, blank: c.zdnn_exp(row.z, blank.z),
        lambda c, x, row, blank: c.zdnn_exp(blank.z, x.z),
        lambda c, x, row, blank: c.zdnn_exp(x.z, x.z),
        lambda c, x, row, blank: c.zdnn_matmul_op(x.z, x.z, x.z, 0, blank.z),
        lambda c, x, row, blank: c.zdnn_matmul_op(x.z, x.z, ffi.NULL, 0, blank.z),
        lambda c, x, row, blank: c.zdnn_matmul_op(x.z, row.z, row.z, 0, blank.z),
        lambda c, x, row, blank: c.zdnn_batchnorm(x.z, x.z, row.z, blank.z),
        lambda c, x, row, blank: c.zdnn_free_ztensor_buffer(x.z) or c.zdnn_free_ztensor_buffer(x.z),
        lambda c, x, row, blank: setattr(blank.z, "buffer_size", 8) or c.zdnn_exp(x.z, blank.z),
    ],
)
def test_what_is_fatal_on_the_device_is_counted(install, misuse):
    controls = install("1.0", 16, expects_fatal=True)
    c = ffi.dlopen(controls.path)
    assert misuse(c, Raw(c, (2, 2)).filled(), Raw(c, (2,)).filled(), Raw(c, (2, 2))) == FATAL
    assert controls.zdnn_sim_fatal_calls() == 1


def test_filters_have_their_own_layout_and_cannot_be_read_back(library):
    values = np.zeros((2, 3, 40, 70))
    values[1, 2, 33, 65] = 1
    filters = Raw(library("1.0", 16), values.shape, "HWCK").filled(values)
    page = ((1 * 2 + 1) * 3 + 2) * 2 + 1
    assert (2 * np.flatnonzero(filters.cells() == 0x3E00)).tolist() == [4096 * page + 128 + 2]
    assert (filters.descriptors[1].format, filters.unstick()[0]) == (1, 0x40002)


def test_same_padding_and_the_options_of_windows(library):
    c = library("1.0", 16)
    x, out = Raw(c, (1, 1, 3, 1)).filled([[-4], [-2], [9]]), Raw(c, (1, 1, 3, 1))
    filters, bias = Raw(c, (1, 2, 1, 1), "HWCK").filled(), Raw(c, (1,)).filled()
    for call, expected in [
        (lambda: c.zdnn_maxpool2d(x.z, 1, 1, 2, 1, 1, out.z), [-2, 9, 9]),
        (lambda: c.zdnn_avgpool2d(x.z, 1, 1, 2, 1, 1, out.z), [-3, 3.5, 9]),
        (lambda: c.zdnn_conv2d(x.z, filters.z, bias.z, 1, 1, 1, 0, ffi.NULL, out.z), [-5, 8, 10]),
        (
            lambda: c.zdnn_conv2d(x.z, filters.z, bias.z, 1, 1, 1, 1, ffi.new("float *", 9), out.z),
            [0, 8, 9],
        ),
    ]:
        assert (call(), out.unstick()[1].ravel().tolist()) == (OK, expected)

    for options, status in [
        ((2, 1, 1, 1, 1), 0xCF000),
        ((0, 1, 1025, 0, 0), 0xCF001),
        ((1, 1, 65, 1, 1), 0xCF002),
        ((1, 1, 1, 1, 31), 0xCF003),
        ((0, 1, 1, 0, 1), 0x40008),
        ((1, 1, 3, 0, 0), 0x40007),
    ]:
        assert c.zdnn_maxpool2d(x.z, *options, out.z) == status
    for options, status in [
        ((2, 1, 1, 0), 0xCF000),
        ((1, 1, 1, 2), 0xCF001),
        ((1, 1, 14, 0), 0xCF004),
    ]:
        assert c.zdnn_conv2d(x.z, filters.z, bias.z, *options, ffi.NULL, out.z) == status


@pytest.mark.parametrize(
    ("filters", "layout", "outputs", "result"),
    [
        ((2, 2, 2, 4), "HWCK", 4, (1, 3, 3, 4)),
        ((2, 2, 1, 4), "HWCK", 4, (1, 2, 2, 4)),
        ((2, 2, 2, 4), "HWCK", 3, (1, 2, 2, 4)),
        ((2, 2, 2, 4), "4D", 4, (1, 2, 2, 4)),
        ((4, 2, 2, 4), "HWCK", 4, (1, 1, 2, 4)),
    ],
)
def test_a_convolution_that_does_not_fit_is_fatal(install, filters, layout, outputs, result):
    c = ffi.dlopen(install("1.0", 16, expects_fatal=True).path)
    x, out = Raw(c, (1, 3, 3, 2)).filled(), Raw(c, result)
    weight, bias = Raw(c, filters, layout).filled(), Raw(c, (outputs,)).filled()
    assert c.zdnn_conv2d(x.z, weight.z, bias.z, 0, 1, 1, 0, ffi.NULL, out.z) == FATAL
    assert c.zdnn_maxpool2d(x.z, 0, 3, 3, 1, 1, out.z) == FATAL
