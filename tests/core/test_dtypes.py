"""Unsigned and complex dtypes, and bit casts. Expected values hold on either byte order."""

import io
import itertools
import json
import struct
import sys

import numpy as np
import pytest

import zgrad
from helpers import assert_close, leaf
from zgrad.autograd import Function, GradcheckError, gradcheck
from zgrad.backends import dtypes, nnpa
from zgrad.ops.casts import little_endian_copy

pytestmark = pytest.mark.always

BIT_CASTS = [
    ([1.0, -2.5], zgrad.float32, zgrad.uint32, [0x3F800000, 0xC0200000]),
    ([1.0, -2.5], zgrad.bfloat16, zgrad.uint16, [0x3F80, 0xC020]),
    ([1.0], zgrad.float32, zgrad.uint8, [0, 0, 0x80, 0x3F]),
    ([1.0], zgrad.float32, zgrad.bfloat16, [0.0, 1.0]),
    ([[0x0102030405060708]], zgrad.int64, zgrad.uint16, [[0x0708, 0x0506, 0x0304, 0x0102]]),
    ([1 - 2.5j], zgrad.complex64, zgrad.float32, [1.0, -2.5]),
    ([1 - 2.5j], zgrad.complex64, zgrad.uint64, [0xC02000003F800000]),
    ([1 + 2j], zgrad.complex128, zgrad.uint32, [0, 0x3FF00000, 0, 0x40000000]),
]


@pytest.mark.parametrize(("values", "source", "target", "expected"), BIT_CASTS)
def test_a_bit_cast_puts_the_least_significant_part_first(values, source, target, expected):
    tensor = zgrad.tensor(values, dtype=source)
    assert tensor.view(target).tolist() == expected
    assert zgrad.tensor(expected, dtype=target).view(dtype=source).tolist() == values


def test_the_copy_that_big_endian_hosts_make_agrees():
    data = zgrad.arange(64, dtype=zgrad.uint8).view(2, 32)
    for a, b in itertools.product(dtypes.ALL[1:], repeat=2):
        source = data.view(a).clone()[:, : 16 // a.itemsize]
        copy = little_endian_copy(source._array, b)
        assert copy.tobytes() == source.view(b).contiguous()._array.tobytes(), (a, b)
        assert not copy.flags.writeable


def test_the_big_endian_path_keeps_shapes_and_refuses_writes(monkeypatch):
    monkeypatch.setattr(sys, "byteorder", "big")
    halves = zgrad.tensor([[0x01020304], [0x05060708]], dtype=zgrad.int32).view(zgrad.int16)
    assert halves.tolist() == [[0x0304, 0x0102], [0x0708, 0x0506]]
    assert zgrad.tensor(1 + 0j).view(zgrad.int64).tolist() == 0x3F800000
    with pytest.raises(RuntimeError, match="read-only"):
        halves.zero_()


def test_a_write_through_a_bit_cast_is_seen_by_the_tape():
    x = leaf([1.0, 2.0])
    loss = (x * x).sum()
    x.view(zgrad.int32)[0] = 0x40400000
    assert x.tolist() == [3, 2]
    with pytest.raises(RuntimeError, match="inplace"):
        loss.backward()


def test_a_write_through_narrower_items_is_never_lost():
    word = zgrad.zeros(1, dtype=zgrad.int16)
    if sys.byteorder == "little":
        word.view(zgrad.uint8)[1] = 1
        assert word.item() == 256
    else:
        with pytest.raises(RuntimeError, match="read-only"):
            word.view(zgrad.uint8)[1] = 1


def test_a_bit_cast_of_the_accelerators_operands_and_results():
    identity, x = zgrad.eye(2), zgrad.tensor([[1.0, 2.0], [4.0, -2.0]])
    with nnpa.offload("sim-z16"), zgrad.profile() as profile:
        assert (x @ identity).view(zgrad.uint16)[0].tolist() == [0, 0x3F80, 0, 0x4000]
        assert zgrad.view_as_complex(x @ identity).tolist() == [1 + 2j, 4 - 2j]
        narrow = x.bfloat16()
        for same_bits in (narrow, narrow.view(zgrad.float16)):
            assert_close(same_bits @ identity.to(same_bits), same_bits, 0)
    assert (
        sum(row.calls for row in profile.rows if (row.op, row.backend) == ("matmul", "nnpa")) == 4
    )


@pytest.mark.parametrize("dtype", [zgrad.uint8, *dtypes.WIDE_UNSIGNED], ids=str)
def test_unsigned_numbers_wrap_around(dtype):
    most = zgrad.iinfo(dtype).max
    x = zgrad.tensor([0, most], dtype=dtype)
    assert ((x - 1).tolist(), (x + 1).tolist()) == ([most, most - 1], [1, 0])
    assert ((x // 2).tolist(), (x == most).tolist()) == ([0, most // 2], [False, True])
    assert (x.max().item(), x.argmax().item()) == (most, 1)
    assert zgrad.tensor([-1.5, 2.5]).to(dtype).tolist() == [most, 2]
    assert zgrad.randint(most, most + 1, (1,), dtype=dtype).item() == most


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda z: z.real.to(zgrad.uint32) + zgrad.arange(2), "add: .* do not mix"),
        (lambda z: z > 0, "gt: not defined for zgrad.complex64"),
        (lambda z: z.clamp(0, 1), "clamp: not defined"),
        (lambda z: z.real.add_(1j), "add_: cannot store"),
        (lambda z: float(z[0]), "float: .* not a real number"),
        (lambda z: z.requires_grad_().sum().backward(), "backward: .* only for real scalar"),
        (lambda z: z.real.view(zgrad.int8), "view: .* dense last dimension"),
    ],
)
def test_errors_name_their_op(call, message):
    with pytest.raises(RuntimeError, match=f"^{message}"):
        call(zgrad.tensor([1j, 2]))


def test_a_cast_that_loses_the_imaginary_part_warns():
    with pytest.warns(UserWarning, match="discards the imaginary part"):
        assert zgrad.tensor([1 + 2j]).float().tolist() == [1]


def test_complex_tensors_share_numpys_memory():
    array = np.zeros((2, 3), np.complex128)
    tensor = zgrad.from_numpy(array.T)
    tensor.imag[2, 1] = 5
    assert array[1, 2] == tensor.clone().numpy()[2, 1] == 5j
    assert tensor.clone().stride() == tensor.stride()


def test_random_complex_numbers_have_unit_variance():
    zgrad.manual_seed(0)
    z = zgrad.randn(4000, dtype=zgrad.complex64)
    assert_close(zgrad.stack([z.var(), z.real.var(), (z * z).mean().abs()]), [1, 0.5, 0], 0.06)


def test_the_gradient_of_a_complex_number_points_uphill():
    z = leaf([3 + 4j], zgrad.complex128)
    z.abs().backward()
    assert_close(z.grad, [0.6 + 0.8j], 1e-12)


@pytest.mark.parametrize("fast_mode", [False, True])
def test_gradcheck_catches_a_missing_conjugate(fast_mode):
    class Turn(Function):
        forward = staticmethod(lambda ctx, z: z * 1j)
        backward = staticmethod(lambda ctx, grad: grad * 1j)

    with pytest.raises(GradcheckError, match=r"element \[0\].real, .*input 0, element \[0\].imag"):
        gradcheck(Turn.apply, leaf([1 + 1j], zgrad.complex128), fast_mode=fast_mode)


def saved(state):
    zgrad.save(state, file := io.BytesIO())
    data = file.getvalue()
    end = 8 + int.from_bytes(data[:8], "little")
    return json.loads(data[8:end]), data[end:], zgrad.load(io.BytesIO(data))


@pytest.mark.parametrize(
    ("dtype", "value", "code", "payload", "version"),
    [
        (zgrad.uint16, 258, "U16", b"\2\1", "1"),
        (zgrad.uint32, 258, "U32", b"\2\1\0\0", "1"),
        (zgrad.uint64, 2**63, "U64", b"\0" * 7 + b"\x80", "1"),
        (zgrad.complex64, 1 - 2j, "C64", struct.pack("<2f", 1, -2), "1"),
        (zgrad.complex128, 1 - 2j, "F64", struct.pack("<2d", 1, -2), "2"),
    ],
)
def test_files_are_little_endian_and_of_the_oldest_version(dtype, value, code, payload, version):
    header, data, loaded = saved({"x": zgrad.tensor([value], dtype=dtype)})
    assert (header["x"]["dtype"], data) == (code, payload)
    assert header["__metadata__"]["zgrad.format_version"] == version
    assert (loaded["x"].dtype, loaded["x"].tolist()) == (dtype, [value])


def test_saved_complex_state_keeps_its_ties_and_its_numbers():
    z = leaf([1j], zgrad.complex128)
    first, second, number = saved([z, z, complex(1, float("inf"))])[2]
    assert (first.data_ptr(), first.requires_grad) == (second.data_ptr(), True)
    assert number == complex(1, float("inf"))
