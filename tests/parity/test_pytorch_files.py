"""Files that PyTorch wrote."""

import argparse
import contextlib
import io
import json
import zipfile

import pytest
import torch
from safetensors.torch import load_file

import zgrad
from tiny_models import write_model
from zgrad.backends import dtypes

FORMATS = pytest.mark.parametrize("zipped", [True, False], ids=["zip", "legacy"])


def saved(value, zipped=True):
    torch.save(value, file := io.BytesIO(), _use_new_zipfile_serialization=zipped)
    return file.getvalue()


def loaded(content, **options):
    return zgrad.load(io.BytesIO(content), **options)


def big_endian(content):
    """Of float32 tensors, as PyTorch writes them on IBM Z."""
    source = zipfile.ZipFile(io.BytesIO(content))
    with zipfile.ZipFile(file := io.BytesIO(), "w") as target:
        for name in source.namelist():
            data = b"big" if name.endswith("/byteorder") else source.read(name)
            if "/data/" in name:
                data = b"".join(data[i : i + 4][::-1] for i in range(0, len(data), 4))
            target.writestr(name, data)
    return file.getvalue()


@FORMATS
def test_every_dtype_and_view(zipped):
    base = torch.arange(24.0).view(2, 3, 4)
    state = {x._name: base.to(getattr(torch, x._name))[1:, :, 1::2].mT for x in dtypes.ALL}
    state |= {"base": base, "row": base[1], "scalar": base[1, 1, 1], "none": torch.ones(0, 3)}
    state |= {"repeated": base[0, 0].expand(3, 4), "weight": torch.nn.Parameter(base + 1)}
    rest = [1, 2.5, None, "é", (b"\xff", {3}), 1j, torch.Size([2]), torch.__version__]
    ours, others, dtype = loaded(saved((state, rest, torch.int8), zipped), map_location="cpu")
    assert (others, dtype) == (rest, zgrad.int8)
    for name, theirs in state.items():
        assert ours[name].tolist() == theirs.tolist()
        assert (ours[name].shape, f"torch.{ours[name].dtype._name}") == (
            theirs.shape,
            str(theirs.dtype),
        )
    assert (type(ours["weight"]), ours["weight"].requires_grad) == (zgrad.nn.Parameter, True)
    ours["base"].zero_()
    assert not ours["row"].any()


def test_sparse_and_lazily_conjugated_tensors():
    sparse, conjugate = loaded(saved([torch.eye(2).to_sparse(), torch.tensor([1 + 2j]).conj()]))
    assert (sparse.to_dense().tolist(), conjugate.tolist()) == ([[1, 0], [0, 1]], [1 - 2j])


def test_a_checkpoint_resumes():
    def step(library, model, optimizer):
        optimizer.zero_grad()
        model(library.ones(2, 3)).square().sum().backward()
        optimizer.step()

    models = torch.nn.Linear(3, 2), zgrad.nn.Linear(3, 2)
    theirs, ours = (
        torch.optim.Adam(models[0].parameters()),
        zgrad.optim.Adam(models[1].parameters()),
    )
    step(torch, models[0], theirs)
    weights, state = loaded(saved([models[0].state_dict(), theirs.state_dict()]))
    models[1].load_state_dict(weights)
    ours.load_state_dict(state)
    step(torch, models[0], theirs)
    step(zgrad, models[1], ours)
    assert models[1].bias.tolist() == pytest.approx(models[0].bias.tolist(), abs=1e-6)


@FORMATS
def test_objects_need_trust_and_modules_are_refused(zipped):
    content = saved(argparse.Namespace(rate=torch.ones(1)), zipped)
    with pytest.raises(ValueError, match=r"needs argparse\.Namespace"):
        loaded(content)
    assert loaded(content, weights_only=False).rate.tolist() == [1]
    with zgrad.serialization.safe_globals([argparse.Namespace]):
        assert loaded(content).rate.tolist() == [1]
    with pytest.raises(ValueError, match=r"state_dict\(\)"):
        loaded(saved(torch.nn.Linear(1, 1), zipped), weights_only=False)


@FORMATS
def test_damage_is_refused_plainly(zipped):
    content = saved({"w": torch.arange(4.0)}, zipped)
    for position in range(len(content)):
        with pytest.raises(ValueError, match="cannot load"):
            loaded(content[:position])
        changed = content[:position] + bytes([content[position] ^ 0x7F]) + content[position + 1 :]
        with contextlib.suppress(ValueError):
            result = loaded(changed)
            assert not zipped or result["w"].tolist() == [0, 1, 2, 3]  # only a zip has checksums


@pytest.mark.parametrize("form", ["zip", "legacy", "big-endian", "sharded"])
def test_a_model_loads_from_pytorch_model_bin(tmp_path, form):
    path = write_model(tmp_path, "llama") / "model.safetensors"
    expected = {k: x.tolist() for k, x in zgrad.models.load(tmp_path).state_dict().items()}
    state = {k: x.float().clone() for k, x in load_file(path).items()}
    state = {k: x.T.contiguous().T if "q_proj.weight" in k else x for k, x in state.items()}
    path.unlink()
    if form == "sharded":
        places = {name: f"pytorch_model-{i % 2}.bin" for i, name in enumerate(state)}
        (tmp_path / "pytorch_model.bin.index.json").write_text(json.dumps({"weight_map": places}))
        for shard in set(places.values()):
            torch.save({k: x for k, x in state.items() if places[k] == shard}, tmp_path / shard)
    else:
        content = saved(state, form != "legacy")
        content = big_endian(content) if form == "big-endian" else content
        (tmp_path / "pytorch_model.bin").write_bytes(content)
    assert {k: x.tolist() for k, x in zgrad.models.load(tmp_path).state_dict().items()} == expected
