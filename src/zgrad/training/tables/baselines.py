"""Two simple models, whose scores show what the network adds."""

import numpy as np

from zgrad import optim
from zgrad.backends.storage import Array
from zgrad.core.grad_mode import enable_grad, no_grad
from zgrad.core.interop import from_numpy
from zgrad.core.tensor import Tensor
from zgrad.models.tables.config import TableConfig
from zgrad.nn import functional as F
from zgrad.ops.tensor.creation import tensor, zeros
from zgrad.training.tables.outputs import as_predictions, summed_loss, targets_of
from zgrad.training.tables.rows import Rows, ShuffledRows

_MOST_ROWS, _MOST_INDICATORS = 20_000, 500
_STEPS, _BATCH, _RATE = 300, 512, 0.1


def constant(config: TableConfig, rows: Rows) -> Array:
    """The training rows' mean, or the labels' shares in them."""
    return np.tile(config.priors or [config.mean], (len(rows), 1))


def linear(config: TableConfig, training: Rows, rows: Rows) -> Array:
    """Ridge or logistic regression, on standardised numbers and the commonest categories."""
    sample = training.sample(_MOST_ROWS)
    numbers = np.ma.masked_invalid(sample.inputs()[0].numpy().astype(np.float64))
    means, spreads = numbers.mean(0).filled(0), numbers.std(0).filled(0)
    counted = [(-n, x.source, code) for x in config.lookups for code, n in enumerate(x.counts, -2)]
    _, sources, codes = np.array(sorted(counted)[:_MOST_INDICATORS], np.int64).reshape(-1, 3).T

    def features(some: Rows) -> Tensor:
        raw, categories = (x.numpy() for x in some.inputs())
        scaled = np.nan_to_num((raw - means) / np.where(spreads > 0, spreads, np.inf))
        return from_numpy(np.hstack([scaled, categories[:, sources] == codes], dtype=np.float32))

    inputs, answers = features(sample), targets_of(config, sample)
    bias = (tensor(config.priors).log() if config.labels else zeros(1)).requires_grad_()
    weight = zeros(len(bias), inputs.shape[1], requires_grad=True)
    optimizer = optim.Adam([weight], weight_decay=1 / len(sample))
    optimizer.add_param_group({"params": [bias], "weight_decay": 0.0})
    order = ShuffledRows(len(sample), _BATCH, 0)
    batches = (batch for epoch in range(_STEPS) for batch in order.epoch(epoch, 0))
    for step, batch in zip(range(_STEPS), batches, strict=False):
        picks = from_numpy(np.array([example.row for example in batch]))
        optimizer.zero_grad()
        with enable_grad():
            outputs = F.linear(inputs[picks], weight, bias)
            (summed_loss(outputs[None], answers[picks]) / len(batch)).backward()
        for group in optimizer.param_groups:
            group["lr"] = _RATE * (1 - step / _STEPS) ** 2
        optimizer.step()
    with no_grad():
        pieces = [F.linear(features(x), weight, bias).numpy() for x in rows.pieces(_MOST_ROWS)]
    return as_predictions(config, np.concatenate(pieces)[None])
