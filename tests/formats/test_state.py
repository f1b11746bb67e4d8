"""zgrad.save and zgrad.load."""

import contextlib
import io
import json
import math
import os
import pickle

import pytest
from hypothesis import given
from hypothesis import strategies as st

import zgrad
from zgrad.backends import dtypes


def saved(state):
    file = io.BytesIO()
    zgrad.save(state, file)
    return file.getvalue()


def loaded(content):
    return zgrad.load(io.BytesIO(content))


def handmade(header, payload=b""):
    text = json.dumps(header).encode()
    return len(text).to_bytes(8, "little") + text + payload


def entry(dtype="F32", shape=(1,), offsets=(0, 4)):
    return {"dtype": dtype, "shape": shape, "data_offsets": offsets}


@pytest.mark.always
@pytest.mark.parametrize("dtype", dtypes.ALL, ids=str)
@pytest.mark.parametrize("shape", [(), (0, 2), (3, 2)])
def test_tensors_come_back_whole_and_writable(dtype, shape):
    tensor = (zgrad.rand(shape) * 100).to(dtype)
    result = loaded(saved(tensor))
    assert (result.dtype, result.shape, result.tolist()) == (dtype, shape, tensor.tolist())
    assert not result.zero_().any()


plain = st.none() | st.booleans() | st.integers() | st.floats(allow_nan=False) | st.text()


@given(
    st.recursive(
        plain,
        lambda inner: st.lists(inner) | st.tuples(inner, inner) | st.dictionaries(plain, inner),
        max_leaves=8,
    )
)
def test_plain_values_keep_their_types(state):
    assert repr(loaded(saved(state))) == repr(state)


def test_ties_clashing_names_and_flags_survive():
    tied = zgrad.ones(2, requires_grad=True)
    state = {
        "a.b": zgrad.zeros(1),
        "a": {"b": tied},
        "__metadata__": zgrad.eye(1),
        7: tied.detach(),
    }
    result = loaded(saved({**state, "more": (math.nan, zgrad.half)}))
    assert (result["a.b"].tolist(), result["__metadata__"].tolist()) == ([0], [[1]])
    assert (result["a"]["b"].requires_grad, result[7].requires_grad) == (True, False)
    assert result[7].data_ptr() == result["a"]["b"].data_ptr()
    assert repr(result["more"]) == "(nan, zgrad.float16)"


@pytest.mark.always
def test_files_are_little_endian_on_every_host():
    file = handmade(
        {"one": entry(), "halves": entry("BF16", [2], [4, 8])}, bytes.fromhex("0000803f 803f20c0")
    )
    state = loaded(file)
    assert (state["one"].tolist(), state["halves"].tolist()) == ([1.0], [1.0, -2.5])
    assert saved(state).endswith(file[-8:])


@pytest.mark.always
def test_bfloat16_is_a_floats_upper_half_on_every_host(isa):
    for dtype in (zgrad.float32, zgrad.float64):
        halves = zgrad.tensor([1.0, 1.00390625, 1.01171875], dtype=dtype).bfloat16()
        assert saved(halves).endswith(bytes.fromhex("803f 803f 823f"))


def test_format_version_1_stays_readable():
    tree = {
        "dict": [
            ["w", {"tensor": ["w", True]}],
            [3, {"tuple": [{"float": "inf"}, {"dtype": "int8"}, [None]]}],
        ]
    }
    metadata = {"zgrad.format_version": "1", "zgrad.tree": json.dumps(tree)}
    state = loaded(handmade({"__metadata__": metadata, "w": entry()}, bytes.fromhex("0000803f")))
    assert repr(state) == "{'w': tensor([1.], requires_grad=True), 3: (inf, zgrad.int8, [None])}"


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"", "truncated"),
        (pickle.dumps({"a": 1}), "pickle"),
        (handmade([]), "not a JSON object"),
        (handmade({"x": entry()}, b"123"), "truncated: expected"),
        (handmade({"x": entry()}, b"12345"), "stray bytes"),
        (handmade({"x": entry(), "y": entry()}, b"1234"), "overlaps another: .* byte 0, not 4"),
        (handmade({"x": entry(offsets=[4, 8])}, bytes(8)), "leaves a gap"),
        (handmade({"x": entry(offsets=[4, 0])}, b"1234"), "does not fill"),
        (handmade({"x": entry(shape=[2**50], offsets=[0, 2**52])}, b"1234"), "truncated: expected"),
        (handmade({"x": json.loads("[" * 320 + "]" * 320)}), "past the limit of 320 levels"),
        (b"version https://git-lfs.github.com/spec/v1", "Git LFS pointer"),
        (handmade({"x": entry(shape=[2])}, b"1234"), "does not fill"),
        (handmade({"x": entry(shape=[-1])}, b"1234"), "lacks a valid"),
        (handmade({"x": entry(shape=[0, 2**70], offsets=[0, 0])}), "impossible shape"),
        (handmade({"x": entry("F8_E4M3")}, b"1234"), "dtype F8_E4M3"),
        (handmade({"__metadata__": {"zgrad.format_version": "99"}}), "version 99.* upgrade"),
        (handmade({"__metadata__": {"zgrad.format_version": "1"}}), "damaged"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_bad_file_is_refused_with_its_name_and_cause(tmp_path, content, message):
    (tmp_path / "bad.bin").write_bytes(content)
    with pytest.raises(ValueError, match=f"bad.bin: .*{message}"):
        zgrad.load(tmp_path / "bad.bin")


def test_an_outsized_header_is_refused_unread(tmp_path):
    with (tmp_path / "bad.bin").open("wb") as file:
        file.write((100_000_001).to_bytes(8, "little"))
        file.truncate(100_000_009)
    with pytest.raises(ValueError, match="100,000,001 bytes, past the limit of 100,000,000"):
        zgrad.load(tmp_path / "bad.bin")


def test_the_deepest_state_that_is_saved_is_within_the_limit_on_json():
    state = 1j
    for _ in range(99):
        state = {"a": state}
    assert loaded(saved(state)) == state


@pytest.mark.heavy
def test_no_single_damaged_byte_crashes_the_reader():
    content = saved({"w": zgrad.ones(2), "n": (1, zgrad.int8)})
    refused = 0
    for position in range(len(content)):
        for byte in b'\x00\xff"9[{-':
            with contextlib.suppress(ValueError):
                refused += 1
                loaded(content[:position] + bytes([byte]) + content[position + 1 :])
                refused -= 1
    assert refused > len(content)


def test_a_failed_save_leaves_the_old_file(tmp_path, monkeypatch):
    def full_disk(_):
        raise OSError(28, "No space left on device")

    path = tmp_path / "state"
    zgrad.save("old", path)
    with pytest.raises(TypeError, match=r"cannot store this dict.*lambda"):
        zgrad.save({"schedule": lambda step: 1}, path)
    monkeypatch.setattr(os, "fsync", full_disk)
    with pytest.raises(OSError, match=r"No space.*state"):
        zgrad.save("new", path)
    assert (zgrad.load(path), list(tmp_path.iterdir())) == ("old", [path])
