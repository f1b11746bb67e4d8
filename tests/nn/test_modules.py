"""Modules, containers and initialisation. parity/ compares the layers with PyTorch's."""

import copy
import math
from collections import OrderedDict

import pytest

import zgrad
from helpers import assert_close, leaf
from zgrad import nn


class Tied(nn.Module):
    def __init__(self):
        super().__init__()
        self.first, self.second = nn.Linear(2, 2), nn.Linear(2, 2, bias=False)
        self.second.weight = self.first.weight
        self.drop = nn.Dropout()
        self.register_buffer("count", zgrad.zeros((), dtype=zgrad.int64))
        self.register_buffer("scratch", zgrad.ones(2), persistent=False)

    def forward(self, x):
        return self.second(self.first(x))


def names(pairs):
    return [name for name, _ in pairs]


def test_members_are_registered_by_assignment():
    model = Tied()
    assert names(model.named_parameters()) == ["first.weight", "first.bias"]
    assert names(model.named_buffers()) == ["count", "scratch"]
    assert list(model.state_dict()) == ["count", "first.weight", "first.bias", "second.weight"]
    assert model.get_parameter("second.weight") is model.get_submodule("first").weight
    model.count = model.count + 1
    model.first.bias = None
    del model.second
    assert {key: x.numel() for key, x in model.state_dict().items()} == {
        "count": 1,
        "first.weight": 4,
    }
    with pytest.raises(TypeError, match="'weight' must be a Parameter"):
        model.first.weight = zgrad.ones(2, 2)
    with pytest.raises(KeyError, match="already exists"):
        model.register_buffer("training", zgrad.ones(1))


def test_forgetting_init_or_forward_is_explained():
    class Hasty(nn.Module):
        def __init__(self):
            self.layer = nn.ReLU()

    with pytest.raises(AttributeError, match=r"super\(\).__init__\(\)"):
        Hasty()
    with pytest.raises(NotImplementedError, match="ModuleList does not define forward"):
        nn.ModuleList()(1)


def test_loading_copies_or_assigns():
    source, target = Tied(), Tied()
    target.load_state_dict(source.state_dict())
    assert_close(target.first.weight, source.first.weight, 0)
    assert target.second.weight is target.first.weight
    assert target.first.weight.data_ptr() != source.first.weight.data_ptr()
    target.load_state_dict(source.state_dict(), assign=True)
    assert target.first.weight.data_ptr() == source.first.weight.data_ptr()
    assert target.load_state_dict({"other": 1}, strict=False).unexpected_keys == ["other"]


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda state: state.pop("second.weight"), r"missing keys \['second.weight'\]"),
        (lambda state: state.update(extra=1), r"unexpected keys \['extra'\]"),
        (
            lambda state: state.update({"first.bias": zgrad.ones(1)}),
            r"first.bias: expected \[2\], got \[1\]",
        ),
    ],
)
def test_a_bad_state_dict_changes_nothing(change, message):
    model, state = Tied(), Tied().state_dict()
    before = model.first.weight.tolist()
    change(state)
    with pytest.raises(RuntimeError, match=message):
        model.load_state_dict(state)
    assert model.first.weight.tolist() == before


def test_modes_casts_and_copies_reach_every_member():
    model = Tied().eval()
    assert not model.drop.training
    model(zgrad.ones(2)).sum().backward()
    model.to("cpu", zgrad.float64)
    assert {model.first.weight.grad.dtype, model.scratch.dtype} == {zgrad.float64}
    assert model.count.dtype is zgrad.int64

    twin = copy.deepcopy(model)
    twin.zero_grad(set_to_none=False)
    assert twin.second.weight is twin.first.weight
    assert not twin.first.bias.grad.any()
    twin(zgrad.ones(2).double()).sum().backward()
    assert_close(twin.first.weight.grad, model.first.weight.grad)
    assert not twin.requires_grad_(False)(zgrad.ones(2).double()).requires_grad


def test_forward_hooks_run_in_order_and_can_be_removed():
    layer = nn.Identity()
    layer.register_forward_pre_hook(lambda module, args: args[0] + 1)
    layer.register_forward_hook(lambda module, args, out: out + 100)
    with layer.register_forward_hook(
        lambda m, a, kwargs, out: out * 2, prepend=True, with_kwargs=True
    ):
        assert layer(1) == 104
    assert layer(1) == 102


@pytest.mark.parametrize("input_needs_grad", [True, False])
def test_backward_hooks_see_and_replace_gradients(input_needs_grad):
    layer, seen = nn.Linear(1, 1), []
    nn.init.constant_(layer.weight, 3)
    layer.register_full_backward_pre_hook(lambda module, grad_output: (grad_output[0] * 2,))
    layer.register_full_backward_hook(
        lambda module, grad_in, grad_out: seen.append((*grad_in, *grad_out))
    )
    x = zgrad.ones(1, requires_grad=input_needs_grad)
    layer(x).sum().backward()
    assert [[g if g is None else g.item() for g in call] for call in seen] == [
        [6 if input_needs_grad else None, 2]
    ]
    assert layer.bias.grad.item() == 2


def test_lists():
    a, b, c = nn.ReLU(), nn.Tanh(), nn.Sigmoid()
    layers = nn.ModuleList([a])
    layers += [b]
    layers.insert(0, c)
    assert (list(layers), list(layers[1:]), layers.pop(1)) == ([c, a, b], [a, b], a)
    assert names(layers.named_children()) == ["0", "1"]
    with pytest.raises(IndexError, match="index 2"):
        layers[2]
    with pytest.raises(TypeError, match="must be a Module"):
        layers.insert(0, "relu")
    assert list(layers) == [c, b]

    chain = nn.Sequential(OrderedDict(clip=a, squash=b))
    assert (chain.squash, chain[-1], chain(zgrad.tensor(-1.0)).item()) == (b, b, 0)
    assert list(nn.Sequential(a, b, b)[1:].append(c)) == [b, b, c]
    assert names(nn.ParameterList([zgrad.ones(1)]).named_parameters()) == ["0"]


def test_dicts():
    layers = nn.ModuleDict({"b": nn.Linear(1, 1, bias=False)})
    layers["a"] = nn.ReLU()
    assert (list(layers), "a" in layers, "training" in layers) == (["b", "a"], True, False)
    del layers["a"]
    assert list(layers.state_dict()) == ["b.weight"]
    with pytest.raises(KeyError, match="already exists"):
        layers["keys"] = nn.ReLU()
    assert nn.ParameterDict({"w": zgrad.ones(1)})["w"].requires_grad


def test_repr():
    assert repr(nn.Sequential(nn.Linear(1, 2), nn.Sequential(nn.GELU()))) == (
        "Sequential(\n  (0): Linear(in_features=1, out_features=2, bias=True)\n"
        "  (1): Sequential(\n    (0): GELU(approximate='none')\n  )\n)"
    )


@pytest.mark.parametrize(
    ("fill", "deviation", "bound"),
    [
        (nn.init.xavier_normal_, math.sqrt(2 / 500), math.inf),
        (lambda w: nn.init.xavier_uniform_(w, 2), 2 * math.sqrt(2 / 500), 2 * math.sqrt(6 / 500)),
        (lambda w: nn.init.kaiming_normal_(w, mode="fan_out"), math.sqrt(2 / 100), math.inf),
        (lambda w: nn.init.kaiming_uniform_(w, math.sqrt(5)), 1 / math.sqrt(1200), 1 / 20),
        (lambda w: nn.init.trunc_normal_(w, a=-1, b=1), 0.53956, 1),
        (lambda w: nn.Linear(400, 100).weight, 1 / math.sqrt(1200), 1 / 20),
    ],
)
def test_initialisers(fill, deviation, bound):
    weight = fill(nn.Parameter(zgrad.empty(100, 400)))
    assert weight.is_leaf
    assert weight.std().item() == pytest.approx(deviation, rel=0.02)
    assert weight.abs().max() <= bound


def test_the_padding_row_starts_at_zero_and_is_not_trained():
    layer = nn.Embedding(3, 2, padding_idx=-1).double()
    rows = layer(zgrad.tensor([2, 0, 2]))
    (grad,) = zgrad.autograd.grad(((rows + 1) ** 2).sum(), layer.weight, create_graph=True)
    (second,) = zgrad.autograd.grad(grad.sum(), layer.weight)
    assert (rows[0].tolist(), grad[2].tolist()) == ([0, 0], [0, 0])
    assert second.tolist() == [[2, 2], [0, 0], [0, 0]]
    assert not nn.Embedding.from_pretrained(zgrad.eye(3))(zgrad.tensor([1])).requires_grad


def test_rotary_embedding_turns_by_position():
    turned = nn.RotaryEmbedding(4, base=100)(zgrad.tensor([[1.0, 1, 0, 0]] * 2), offset=3)
    assert_close(
        turned, [[math.cos(p), math.cos(p / 10), math.sin(p), math.sin(p / 10)] for p in (3, 4)]
    )


def test_in_place_layers_return_their_input():
    for layer in (nn.ReLU(inplace=True), nn.SiLU(inplace=True), nn.Dropout(1.0, inplace=True)):
        x = leaf([-1]) * 1
        assert layer(x) is x
        assert x.item() > -0.3


def test_clipping():
    a, b = leaf([0]), leaf([0, 0])
    a.grad, b.grad = zgrad.tensor([3.0]), zgrad.tensor([0.0, -4.0])
    assert nn.utils.clip_grad_norm_([a, b, leaf(0.0)], 100, math.inf).item() == 4
    assert nn.utils.clip_grad_norm_([a, b], 2.5).item() == 5
    nn.utils.clip_grad_value_([a, b], 1.75)
    assert_close(zgrad.cat([a.grad, b.grad]), [1.5, 0, -1.75])
    a.grad.fill_(math.nan)
    with pytest.raises(RuntimeError, match="norm is nan"):
        nn.utils.clip_grad_norm_(a, 1, error_if_nonfinite=True)
