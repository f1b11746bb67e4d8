"""Whole modules, and files that would run code."""

import io
import os
import pickle
import zipfile
from pathlib import Path

import numpy as np
import pytest

import zgrad
from zgrad import nn
from zgrad.serialization import get_safe_globals, safe_globals


class Tied(nn.Module):
    def __init__(self):
        super().__init__()
        self.embed, self.head = nn.Embedding(5, 4), nn.Linear(4, 5)
        self.block = nn.TransformerEncoderLayer(4, 2, 8, dropout=0)
        self.head.weight, self.dtype = self.embed.weight, zgrad.float32
        self.head.bias.requires_grad_(False).note = "frozen"

    def forward(self, ids):
        return self.head(self.block(self.embed(ids)))


def saved(value):
    zgrad.save(value, file := io.BytesIO())
    return file.getvalue()


def archive(pickled, byteorder="little", values=b""):
    with zipfile.ZipFile(file := io.BytesIO(), "w") as members:
        for name, data in {"data.pkl": pickled, "byteorder": byteorder, "data/0": values}.items():
            members.writestr(f"archive/{name}", data)
    return io.BytesIO(file.getvalue())


def vector(length, stride=1):
    """A pickled view of two float32 values."""
    return (
        b"ctorch._utils\n_rebuild_tensor_v2\n((Vstorage\nctorch\nFloatStorage\nV0\nVcpu\nI2\ntQ"
        b"I0\n(I%d\nt(I%d\nttR." % (length, stride)
    )


def test_a_whole_module_loads_only_when_it_is_trusted():
    model, ids = Tied().eval(), zgrad.tensor([[1, 2]])
    content = saved(model)
    assert b"zgrad.nn.layers" not in content
    with pytest.raises(pickle.UnpicklingError, match=r"needs .*Tied.*weights_only=False"):
        zgrad.load(io.BytesIO(content))
    with safe_globals([*map(type, model.modules()), nn.functional.relu]):
        allowed = zgrad.load(io.BytesIO(content))
    assert not get_safe_globals()
    for copy in (allowed, zgrad.load(io.BytesIO(content), weights_only=False)):
        assert copy(ids).equal(model(ids))
        assert copy.head.weight is copy.embed.weight
        assert (type(copy.head.weight), copy.head.weight.requires_grad) == (nn.Parameter, True)
        assert (copy.head.bias.requires_grad, copy.head.bias.note) == (False, "frozen")
        assert (copy.training, copy.dtype) == (False, zgrad.float32)


def test_a_module_that_an_earlier_version_stored_still_runs():
    path = Path(__file__).parents[1] / "stored/version-3/module.safetensors"
    stored = zgrad.load(path, weights_only=False)
    assert stored["model"](stored["input"]).allclose(stored["output"], atol=1e-5)


def test_plain_containers_need_no_trust():
    assert zgrad.load(io.BytesIO(saved({"seen": {1, 2}, "key": b"ab"}))) == {
        "seen": {1, 2},
        "key": b"ab",
    }


@pytest.mark.parametrize(
    "write", [lambda x: io.BytesIO(saved(x)), lambda x: archive(pickle.dumps(x))]
)
def test_no_code_runs_by_default(write, tmp_path):
    class Maker:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "made"),)

    with pytest.raises(ValueError, match="mkdir, which is neither a tensor"):
        zgrad.load(write([Maker()]))
    assert not list(tmp_path.iterdir())


def test_a_file_cannot_change_a_dtype():
    with pytest.raises(ValueError, match="changes a DType"):
        zgrad.load(archive(b"ctorch\nfloat32\n(N(V_name\nVother\ndtb."))
    assert repr(zgrad.float32) == "zgrad.float32"


@pytest.mark.always
@pytest.mark.parametrize(("byteorder", "code"), [("little", "<f4"), ("big", ">f4")])
def test_pytorch_files_of_either_byte_order(byteorder, code):
    values = np.array([1.5, -2], code).tobytes()
    assert zgrad.load(archive(vector(2), byteorder, values)).tolist() == [1.5, -2]


@pytest.mark.parametrize(
    ("pickled", "size", "message"),
    [
        (vector(3), 8, "past the end"),
        (vector(2, -1), 8, "impossible shape"),
        (vector(2), 4, "4 bytes for values that take 8"),
        (vector(2)[:-3], 8, "damaged or truncated"),
    ],
    ids=range(4),
)
def test_a_view_must_lie_in_its_values(pickled, size, message):
    with pytest.raises(ValueError, match=message):
        zgrad.load(archive(pickled, values=bytes(size)))
