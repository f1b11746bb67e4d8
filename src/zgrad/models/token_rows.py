"""Training a few tokens' rows of a frozen embedding and output layer.

A base model may never have seen its chat template's tokens. Their rows are then zeros, or all
alike, and no adapter in the blocks can make the model write one of them and not the others.
"""

from collections.abc import Collection, Mapping, Sequence

import numpy as np

from zgrad import nn
from zgrad.backends.context import in_phase
from zgrad.core.compressed_tensor import dense
from zgrad.core.grad_mode import no_grad
from zgrad.core.tensor import Tensor
from zgrad.models.families.layers import place
from zgrad.nn import functional as F
from zgrad.ops.tensor.creation import full, tensor, zeros
from zgrad.ops.tensor.sequences import arange

# A row is untrained if it is this near to another, or to zero, as a share of the rows' spread.
# SmolLM2-135M's end of turn is 0.02 from another row in the base, and 0.19 in the chat model.
_ALIKE, _SMALL = 0.125, 0.3
_SLICE_ROWS = 1024


class TokenRows(nn.Module):
    """A frozen (tokens, width) `weight`, to whose rows `ids` a trained `token_delta` is added."""

    def __init__(self, weight: nn.Parameter, ids: Sequence[int], delta: nn.Parameter) -> None:
        super().__init__()
        self.weight, self.token_delta, self.ids = weight, delta, tensor(ids)

    @no_grad()
    def rows(self) -> Tensor:
        return F.embedding(self.ids, self.weight) + self.token_delta

    @no_grad()
    def merged_weight(self) -> Tensor:
        return dense(self.weight).index_add(0, self.ids, self.token_delta)


class TokenEmbedding(TokenRows):
    def forward(self, input: Tensor) -> Tensor:
        chosen = (input.unsqueeze(-1) == self.ids).to(self.token_delta.dtype)
        return F.embedding(input, self.weight) + chosen @ self.token_delta


class TokenOutput(TokenRows):
    def forward(self, input: Tensor) -> Tensor:
        return F.linear(input, self.weight).index_add(
            -1, self.ids, F.linear(input, self.token_delta)
        )


def train_tokens(model: nn.Module, ids: Mapping[str, Sequence[int]]) -> None:
    """Let these rows learn, in the layers at these paths. Tied layers stay tied."""
    deltas: dict[int, nn.Parameter] = {}
    for path, chosen in ids.items():
        layer, weight = model.get_submodule(path), model.get_parameter(f"{path}.weight")
        new = nn.Parameter(zeros(len(chosen), weight.size(1), dtype=weight.dtype))
        kind = TokenEmbedding if isinstance(layer, nn.Embedding) else TokenOutput
        rows = kind(weight, chosen, deltas.setdefault(id(weight), new)).train(layer.training)
        place(model, path, rows)


def token_layers(model: nn.Module) -> dict[str, TokenRows]:
    return {path: m for path, m in model.named_modules() if isinstance(m, TokenRows)}


@no_grad()
def untrained_rows(weight: Tensor, candidates: Collection[int]) -> set[int]:
    """Those among `candidates` that can hardly be told from another row, or from zero."""
    ids = tensor(sorted(candidates))
    own = F.embedding(ids, weight)
    own_squares, nearest = own.square().sum(1), full((len(ids),), np.inf)
    total, squares = zeros(weight.size(1)), []
    for part in arange(len(weight)).split(_SLICE_ROWS):
        rows = F.embedding(part, weight)
        total += rows.sum(0)
        squares.append(rows.square().sum(1))
        with in_phase("step"):  # no accelerator rounds the product
            apart = own_squares[:, None] + squares[-1] - 2 * own @ rows.T
        nearest = nearest.minimum(apart.masked_fill(ids[:, None] == part, np.inf).amin(1))
    mean_square = sum(part.sum().item() for part in squares) / len(weight)
    variance = mean_square - (total / len(weight)).square().sum().item()
    untrained = (nearest <= _ALIKE**2 * variance) | (own_squares <= _SMALL**2 * variance)
    return set(ids[untrained].tolist())
