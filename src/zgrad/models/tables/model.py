"""An ensemble of MLPs that share their weights, after TabM (Gorishniy et al., arXiv 2410.24210)."""

import math
from collections.abc import Sequence

from zgrad import nn
from zgrad.backends.nnpa import offload
from zgrad.core.tensor import Tensor
from zgrad.models.tables.config import TableConfig
from zgrad.models.tables.embedding import ColumnEmbeddings, uniform
from zgrad.nn import functional as F
from zgrad.ops.tensor.creation import tensor
from zgrad.ops.tensor.random import randn

_GAIN, _USUAL_INPUTS = 2.0, 128


class Ensemble(nn.Module):
    """Members differ in how they scale the embeddings, and in their output layers.

    So each hidden layer is one product, of a row for each member and record.
    """

    def __init__(self, config: TableConfig) -> None:
        super().__init__()
        members, width, columns = config.members, config.width, len(config.owners)
        inputs, self._dropout = columns * config.embedding, config.dropout
        # An optimizer's step moves a wide layer's outputs further, unless its inputs are smaller.
        self._gain = _GAIN * math.sqrt(min(1, _USUAL_INPUTS / inputs))
        self.scales = nn.Parameter(randn(members, 1, columns, 1).repeat(1, 1, 1, config.embedding))
        self.layers = nn.ModuleList(
            nn.Linear(width if number else inputs, width) for number in range(config.layers)
        )
        # It starts from the labels' shares, so that a rare one's probability is right at once.
        start = tensor(config.priors).log() if config.labels else tensor([0.0])
        self.output_weight = uniform(members, width, len(start), inputs=width)
        self.output_bias = nn.Parameter(start.repeat(members))

    def forward(self, embeddings: Tensor) -> Tensor:
        """From (batch, embeddings, width) to each member's logits, (members, batch, outputs)."""
        hidden = embeddings.flatten(1) * (self._gain * self.scales.flatten(2))
        for layer in self.layers:
            hidden = F.dropout(F.relu(layer(hidden)), self._dropout, self.training)
        outputs = hidden @ self.output_weight
        return outputs.float() + self.output_bias.view(len(outputs), 1, -1)


class TableModel(nn.Module):
    def __init__(self, config: TableConfig) -> None:
        super().__init__()
        self.config = config
        self.embeddings, self.members = ColumnEmbeddings(config), Ensemble(config)

    def forward(self, numbers: Tensor | None = None, categories: Tensor | None = None) -> Tensor:
        """The probabilities (batch, labels), or else the scores (batch).

        An argument that has no columns may be left out.

        Args:
            numbers: Float32 of (batch, `config.numbers`), with NaN for a missing one. A date is
                its days since 1970.
            categories: Int64 of (batch, `config.categories`). Each is a place in its column's list
                of values, or -1 if it is missing. Any other code stands for an unknown value.
        """
        outputs: Tensor = self.members(self.embeddings(numbers, categories))
        if self.config.labels:
            return outputs.softmax(2).mean(0)
        with offload("off"):
            return outputs.mean(0)[:, 0] * self.config.spread + self.config.mean

    def _blocks(self) -> Sequence[nn.Module]:
        return list(self.members.layers)
