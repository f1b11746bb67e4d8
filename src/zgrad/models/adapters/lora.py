"""Low-rank adapters: a frozen weight W acts as W + scale * B @ A, of which only A and B learn."""

import copy
import math
from collections.abc import Iterable, Iterator, Mapping
from typing import Any, TypeVar

from zgrad import nn
from zgrad.backends.context import in_phase
from zgrad.core.compressed_tensor import dense
from zgrad.core.grad_mode import no_grad
from zgrad.core.tensor import Tensor
from zgrad.models.families.layers import Embedding, Linear, TransposedLinear, place
from zgrad.models.pretrained import Pretrained
from zgrad.models.token_rows import TokenEmbedding, token_layers
from zgrad.ops.checks import check_probability
from zgrad.ops.nn.low_rank import low_rank_linear
from zgrad.ops.shapes import whole_number

M = TypeVar("M", bound=nn.Module)

ADDED = ".lora_A.weight", ".lora_B.weight", ".token_delta"  # the parameters that a base lacks


class LoraLinear(nn.Module):
    """A projection with an adapter. B starts at zero, so at first the adapter changes nothing."""

    bias: nn.Parameter | None

    def __init__(self, base: nn.Linear, rank: int, alpha: float, dropout: float) -> None:
        super().__init__()
        self.rank, self.alpha, self.dropout = rank, alpha, dropout
        self.transposed = isinstance(base, TransposedLinear)
        self.weight = base.weight
        self.register_parameter("bias", base.bias)
        self.lora_A = nn.Linear(base.in_features, rank, bias=False, dtype=base.weight.dtype)
        self.lora_B = nn.Linear(rank, base.out_features, bias=False, dtype=base.weight.dtype)
        nn.init.zeros_(self.lora_B.weight)
        self.train(base.training)

    def forward(self, input: Tensor) -> Tensor:
        weight, scale = self.weight.t() if self.transposed else self.weight, self.alpha / self.rank
        down, up = self.lora_A.weight, self.lora_B.weight
        dropout = self.dropout if self.training else 0.0
        return low_rank_linear(input, weight, self.bias, down, up, scale, dropout)

    @no_grad()
    def merged_weight(self) -> Tensor:
        with in_phase("step"):  # weights are never rounded by an accelerator
            update = (self.lora_B.weight * (self.alpha / self.rank)) @ self.lora_A.weight
            return dense(self.weight) + (update.t() if self.transposed else update)

    def extra_repr(self) -> str:
        return self._settings("rank", "alpha", "dropout")


def add_lora(
    model: M,
    rank: int = 8,
    alpha: float = 16,
    targets: Iterable[str] | None = None,
    dropout: float = 0.0,
) -> M:
    """Freeze `model`, give some of its linear layers an adapter each, and return it.

    A layer's weight W then acts as `W + alpha / rank * B @ A`, where only A (rank, in_features) and
    B (out_features, rank) learn. B starts at zero. A classifier's head stays trainable.

    Args:
        model: A model from `load`, or any module.
        rank: The width between A and B.
        alpha: Scales the adapters' effect.
        targets: Endings of the layers' dotted paths, such as "q_proj". By default, every projection
            in the model's numbered blocks is adapted.
        dropout: The chance that an adapter loses each element of its input, in training.

    Example:
        >>> model = zgrad.models.load("HuggingFaceTB/SmolLM2-135M-Instruct")
        >>> model = zgrad.models.add_lora(model, rank=4, targets=["q_proj"])
        >>> [name for name, p in model.named_parameters() if p.requires_grad][0]
        'model.layers.0.self_attn.q_proj.lora_A.weight'
    """
    if whole_number("add_lora", "rank", rank) < 1 or not 0 < alpha < math.inf:
        raise ValueError(f"add_lora: rank and alpha must be above 0, got {rank} and {alpha}")
    check_probability("add_lora", dropout)
    if adapters(model):
        raise ValueError("add_lora: the model already has adapters")
    layers = targeted(model, targets)
    freeze_base(model)
    for path, layer in layers.items():
        place(model, path, LoraLinear(layer, rank, alpha, dropout))
    return model


def targeted(model: nn.Module, targets: Iterable[str] | None) -> dict[str, nn.Linear]:
    """The layers that `add_lora` adapts, by their paths."""
    layers = adaptable(model)
    if targets is None:
        paths = [path for path in layers if any(map(str.isdigit, path.split(".")))]
    else:
        names = [targets] if isinstance(targets, str) else list(targets)
        for name in (name for name in names if not matching(layers, [name])):
            known = ", ".join(dict.fromkeys(path.rpartition(".")[2] for path in layers))
            raise ValueError(f"add_lora: there is no layer {name!r} to adapt; there are {known}")
        paths = matching(layers, names)
    if not paths:
        raise ValueError("add_lora: no layer would be adapted; name some in `targets`")
    return {path: layers[path] for path in paths}


def freeze_base(model: nn.Module) -> None:
    """Leave only a classifier's head to learn."""
    model.requires_grad_(False)
    for head in head_modules(model):
        model.get_submodule(head).requires_grad_(True)


def head_modules(model: nn.Module) -> list[str]:
    return model._trained_beside_adapters() if isinstance(model, Pretrained) else []


def adaptable(model: nn.Module) -> dict[str, nn.Linear]:
    """The fused loss reads the output layer's weight itself, so that layer takes no adapter."""
    token_paths = model._token_paths() if isinstance(model, Pretrained) else ()
    excluded = {"", *head_modules(model), *token_paths}
    modules = model.named_modules()
    return {path: m for path, m in modules if isinstance(m, nn.Linear) and path not in excluded}


def matching(paths: Iterable[str], endings: Iterable[str]) -> list[str]:
    """As PEFT matches: by whole components of the path."""
    dotted = tuple(f".{ending}" for ending in endings)
    return [path for path in paths if f".{path}".endswith(dotted)]


def adapters(model: nn.Module) -> dict[str, LoraLinear]:
    return {path: m for path, m in model.named_modules() if isinstance(m, LoraLinear)}


def without_adapters(model: M) -> M:
    """The base as a model of its own, in eval mode. It shares the frozen weights."""
    copies: dict[int, Any] = {id(parameter): parameter for parameter in model.parameters()}
    for layer in (adapters(model) | token_layers(model)).values():
        kind = TransposedLinear if getattr(layer, "transposed", False) else Linear
        plain = copies[id(layer)] = (Embedding if isinstance(layer, TokenEmbedding) else kind)(1, 1)
        plain.weight = layer.weight
        plain.register_parameter("bias", getattr(layer, "bias", None))
    return copy.deepcopy(model, copies).eval()


class MergedWeights(Mapping[str, Tensor]):
    """A model's parameters as its base names them, each merged with its adapter when it is read."""

    def __init__(self, model: nn.Module) -> None:
        layers = adapters(model) | token_layers(model)
        self._adapted = {f"{path}.weight": layer for path, layer in layers.items()}
        self.unmerged = {
            name: parameter.detach()
            for name, parameter in model.named_parameters()
            if not name.endswith(ADDED)
        }

    def __getitem__(self, name: str) -> Tensor:
        if name in self._adapted:
            return self._adapted[name].merged_weight()
        return dense(self.unmerged[name])

    def __iter__(self) -> Iterator[str]:
        return iter(self.unmerged)

    def __len__(self) -> int:
        return len(self.unmerged)
