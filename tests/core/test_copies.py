"""Copies of tensors, modules and optimizers, and freeing long chains of objects."""

import copy
import io
import pickle

import numpy as np
import pytest

import zgrad
from helpers import leaf, run_python
from zgrad import nn
from zgrad.backends.compressed import FORMATS, CompressedMatrix
from zgrad.models.adapters.compression import CompressedParameter
from zgrad.models.families.decoder_config import DecoderConfig
from zgrad.models.loading import build_decoder


def pickled(value):
    return pickle.loads(pickle.dumps(value))


APART = pytest.mark.parametrize("duplicate", [copy.deepcopy, pickled])
VIEWS = {
    "slice": lambda x: x[1:, ::2],
    "transpose": lambda x: x.t(),
    "element": lambda x: x[2, 1],
    "expanded": lambda x: x[1].expand(5, 4),
    "empty": lambda x: x[3:],
    "detached": lambda x: x.detach(),
    "parameter": lambda x: nn.Parameter(x[1], requires_grad=False),
    "imaginary": lambda x: x.imag if x.is_complex() else x,
}


@pytest.mark.parametrize("view", VIEWS.values(), ids=VIEWS)
@pytest.mark.parametrize("dtype", [zgrad.bfloat16, zgrad.int64, zgrad.complex128])
def test_a_deep_copy_shares_memory_as_the_original_does(view, dtype):
    original = zgrad.arange(12).view(3, 4).to(dtype)
    assert copy.deepcopy(view(original)).tolist() == view(original).tolist()
    part, whole = copy.deepcopy([view(original), original])
    whole.add_(1j if dtype.is_complex else 1)
    assert part.tolist() == view(whole).tolist()
    assert original.flatten().tolist() == list(range(12))


def test_a_write_to_one_copy_is_seen_by_the_others_gradient():
    original = zgrad.ones(3)
    whole, part = copy.deepcopy((original, original[:1]))
    loss = (leaf([1, 2, 3]) * whole).sum()
    part.zero_()
    with pytest.raises(RuntimeError, match="inplace"):
        loss.backward()


def compressed(format):
    matrix = CompressedMatrix.blank(format, 2, 32)
    matrix.store(0, zgrad.randn(2, 32)._array)
    return CompressedParameter(matrix)


@pytest.mark.parametrize("duplicate", [copy.copy, copy.deepcopy, pickled])
@pytest.mark.parametrize("kind", ["dense", "sparse", *FORMATS])
def test_any_tensor_is_copied_with_its_attributes(duplicate, kind):
    tensor = compressed(kind) if kind in FORMATS else zgrad.randn(2, 32)
    tensor = tensor.to_sparse() if kind == "sparse" else tensor
    tensor.note = ["kept"]
    twin = duplicate(tensor)
    assert (type(twin), twin.note) == (type(tensor), ["kept"])
    values = [x.expanded() if x.is_compressed else x.to_dense() for x in (tensor, twin)]
    assert zgrad.equal(*values)


def decoder():
    config = DecoderConfig(
        vocab_size=9,
        hidden_size=8,
        intermediate_size=8,
        num_hidden_layers=1,
        num_attention_heads=2,
        num_key_value_heads=2,
        max_position_embeddings=8,
    )
    model = zgrad.models.add_lora(build_decoder(config))
    model.gradient_checkpointing_enable()
    for parameter in model.parameters():
        nn.init.normal_(parameter)
    return model


def tied():
    model = nn.Sequential(nn.Linear(3, 3), nn.BatchNorm1d(3), nn.Linear(3, 3))
    model[2].weight = model[0].weight
    return model


MODELS = {
    "weight_norm": lambda: nn.utils.weight_norm(nn.Linear(3, 2)),
    "spectral_norm": lambda: nn.utils.spectral_norm(nn.Linear(3, 2)),
    "recurrent": lambda: nn.utils.weight_norm(nn.LSTM(3, 2), "weight_hh_l0"),
    "tied": tied,
    "compiled": lambda: zgrad.compile(tied()),
    "adapted": decoder,
}


@APART
@pytest.mark.parametrize("kind", MODELS)
def test_a_copy_of_a_training_run_goes_on_as_the_original(duplicate, kind):
    def steps(model, optimizer, schedule):
        for _ in range(3):
            optimizer.zero_grad()
            loss = model(ids, labels=ids).loss if kind == "adapted" else model(x)[0].square().sum()
            loss.backward()
            optimizer.step()
            schedule.step()
            yield loss.item()

    model, x, ids = MODELS[kind](), zgrad.randn(4, 3), zgrad.tensor([[1, 5, 2]])
    optimizer = zgrad.optim.AdamW(model.parameters(), 0.1)
    run = model, optimizer, zgrad.optim.lr_scheduler.ExponentialLR(optimizer, 0.5)
    list(steps(*run))
    twin = duplicate(run)
    assert list(steps(*twin)) == list(steps(*run))


def test_a_shallow_copy_of_a_module_has_members_of_its_own():
    layer = nn.Linear(1, 1)
    twin = copy.copy(layer)
    twin.extra = nn.Parameter(zgrad.ones(1))
    del twin.bias
    assert twin.weight is layer.weight
    assert list(layer.state_dict()) == ["weight", "bias"]


@pytest.mark.parametrize("duplicate", [copy.copy, copy.deepcopy, pickled])
def test_a_copied_generator_repeats_the_stream(duplicate):
    generator = zgrad.manual_seed(5)
    zgrad.rand(1)
    twin = duplicate(generator)
    assert zgrad.equal(zgrad.rand(3, generator=twin), zgrad.rand(3))


def test_a_pickled_tensor_names_no_private_module():
    class Public(pickle.Unpickler):
        def find_class(self, module, name):
            assert module in ("zgrad", "zgrad.nn") or not module.startswith("zgrad")
            return super().find_class(module, name)

    given = [zgrad.ones(2).bfloat16(), nn.Parameter(zgrad.ones(1)), zgrad.bool, zgrad.uint16]
    assert repr(Public(io.BytesIO(pickle.dumps(given))).load()) == repr(given)


def test_a_pickled_view_holds_none_of_the_other_values():
    assert np.float32(1234.5).tobytes() not in pickle.dumps(zgrad.tensor([1.0, 1234.5])[:1])


CHAINS = """
import pickle, threading
import numpy as np
import zgrad
from zgrad.utils.checkpoint import checkpoint

class Keep(zgrad.autograd.Function):
    @staticmethod
    def forward(ctx, x):
        ctx.x = x
        return x

def hooked(y):
    z = y.detach().requires_grad_()
    z.register_hook(lambda grad: y)
    return z

def holding(y):
    z = zgrad.ones(2)
    z.grad = y
    return z

def packed(y):
    with zgrad.autograd.graph.saved_tensors_hooks(lambda x: x, lambda x: x):
        return y * y

def out_of_band(y):
    buffers = []
    return pickle.loads(pickle.dumps(y, 5, buffer_callback=buffers.append), buffers=buffers)

def free_each():
    for link in [
        lambda y: zgrad.from_numpy(y.detach().numpy()),
        lambda y: zgrad.as_tensor(np.asarray(y.detach())[:]),
        lambda y: zgrad.from_dlpack(y.detach().bfloat16()),
        lambda y: zgrad.from_dlpack(np.from_dlpack(y.detach())),
        lambda y: y[:],
        lambda y: y.split(2)[0],
        lambda y: checkpoint(zgrad.sin, y),
        Keep.apply, hooked, holding, packed, out_of_band,
    ]:
        y = zgrad.ones(2, requires_grad=True)
        for _ in range(3000):
            y = link(y)
        del y
    print("freed")

threading.stack_size(256 << 10)  # which a short chain would overflow
threading.Thread(target=free_each).start()
"""


def test_long_chains_are_freed_without_recursion():
    done = run_python("-c", CHAINS)
    assert (done.returncode, done.stdout) == (0, "freed\n"), done.stderr


def test_assigning_a_state_dict_keeps_weights_tied():
    model = tied()
    model.load_state_dict(copy.deepcopy(model.state_dict()), assign=True)
    assert model[0].weight is model[2].weight
