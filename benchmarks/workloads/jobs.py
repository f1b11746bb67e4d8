"""Seven training jobs, each written once for zgrad and for PyTorch."""

import functools
import itertools
import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

DECODER, ENCODER = "HuggingFaceTB/SmolLM2-135M-Instruct", "sentence-transformers/all-MiniLM-L6-v2"


class Job(NamedTuple):
    model: Any
    loss: Callable[[], Any]
    comparable_steps: int = 3  # before each side's own random numbers set the losses apart


def from_scratch(
    fw: Any, random: np.random.Generator, model: Any, inputs: np.ndarray, classes: np.ndarray
) -> Job:
    for parameter in model.parameters():
        values = random.standard_normal(parameter.shape) / math.sqrt(
            math.prod(parameter.shape[1:] or parameter.shape)
        )
        parameter.data.copy_(fw.from_numpy(values))
    x, y = fw.from_numpy(inputs), fw.from_numpy(classes)
    return Job(model, lambda: fw.nn.functional.cross_entropy(model(x), y))


def mlp(fw: Any, random: np.random.Generator) -> Job:
    """So small that the cost of each op decides."""
    nn = fw.nn
    layers = nn.Linear(64, 256), nn.GELU(), nn.Linear(256, 256), nn.GELU(), nn.Linear(256, 10)
    features = random.standard_normal((64, 64), np.float32)
    return from_scratch(fw, random, nn.Sequential(*layers), features, random.integers(10, size=64))


def lstm(fw: Any, random: np.random.Generator) -> Job:
    """Two layers of 200, on 128 sequences of seven steps."""

    class Scorer(fw.nn.Module):
        def __init__(self) -> None:
            super().__init__()
            self.rnn, self.head = fw.nn.LSTM(220, 200, 2), fw.nn.Linear(200, 2)

        def forward(self, x: Any) -> Any:
            return self.head(self.rnn(x)[0][-1])

    steps = random.standard_normal((7, 128, 220), np.float32)
    return from_scratch(fw, random, Scorer(), steps, random.integers(2, size=128))


def cnn(fw: Any, random: np.random.Generator) -> Job:
    """Four stages of convolution, batch norm, ReLU and pooling, on 64 images of 32 x 32."""
    nn, layers = fw.nn, []
    for inputs, outputs in itertools.pairwise((3, 32, 64, 128, 128)):
        layers += nn.Conv2d(inputs, outputs, 3, padding=1, bias=False), nn.BatchNorm2d(outputs)
        layers += [nn.ReLU()] if inputs == 3 else [nn.ReLU(), nn.MaxPool2d(2)]
    model = nn.Sequential(*layers, nn.Flatten(), nn.Linear(128 * 16, 10))
    images = random.standard_normal((64, 3, 32, 32), np.float32)
    return from_scratch(fw, random, model, images, random.integers(10, size=64))


def llama(fw: Any, random: np.random.Generator, rows: int = 8) -> Job:
    """Four Llama blocks of width 256, on 8 x 256 tokens, without zgrad's own fused layers."""
    nn, functional = fw.nn, fw.nn.functional
    vocabulary, width, hidden, head, length = 4096, 256, 704, 64, 256
    angles = fw.outer(fw.arange(length), 1e4 ** (-fw.arange(0, head, 2) / head))
    cos, sin = angles.cos(), angles.sin()

    def turn(x: Any) -> Any:
        first, second = x.chunk(2, -1)
        return fw.cat([first * cos - second * sin, second * cos + first * sin], -1)

    class Block(nn.Module):
        def __init__(self) -> None:
            super().__init__()
            self.norms = nn.ModuleList(nn.RMSNorm(width) for _ in range(2))
            self.qkv = nn.ModuleList(nn.Linear(width, width // n, False) for n in (1, 2, 2))
            self.out, self.down = nn.Linear(width, width, False), nn.Linear(hidden, width, False)
            self.gate, self.up = nn.Linear(width, hidden, False), nn.Linear(width, hidden, False)

        def forward(self, x: Any) -> Any:
            h = self.norms[0](x)
            q, k, v = (layer(h).unflatten(-1, (-1, head)).transpose(1, 2) for layer in self.qkv)
            h = functional.scaled_dot_product_attention(
                turn(q), turn(k), v, is_causal=True, enable_gqa=True
            )
            x = x + self.out(h.transpose(1, 2).flatten(2))
            h = self.norms[1](x)
            return x + self.down(functional.silu(self.gate(h)) * self.up(h))

    ends = nn.RMSNorm(width), nn.Linear(width, vocabulary, False), nn.Flatten(0, 1)
    model = nn.Sequential(nn.Embedding(vocabulary, width), *(Block() for _ in range(4)), *ends)
    tokens = random.integers(vocabulary, size=(rows, length + 1))
    return from_scratch(fw, random, model, tokens[:, :-1].copy(), tokens[:, 1:].ravel())


def encoder(fw: Any, random: np.random.Generator, rows: int = 16) -> Job:
    """MiniLM-L6 as a classifier, with dropout, on 16 x 128 tokens."""
    if fw.__name__ == "torch":
        from transformers import AutoModelForSequenceClassification

        model = AutoModelForSequenceClassification.from_pretrained(ENCODER, num_labels=2)
    else:
        model = fw.models.load(ENCODER, num_labels=2)
    ids = fw.from_numpy(random.integers(30522, size=(rows, 128)))
    classes = fw.from_numpy(random.integers(2, size=rows))
    return Job(model.train(), lambda: model(ids, labels=classes).loss, 0)


def language_model(
    fw: Any, random: np.random.Generator, rank: int | None, shape: tuple[int, int] = (4, 256)
) -> Job:
    """SmolLM2-135M on 4 x 256 tokens, whole or through adapters on every projection."""
    options = {}
    if fw.__name__ == "torch":
        import peft
        from transformers import AutoModelForCausalLM

        model = AutoModelForCausalLM.from_pretrained(DECODER, dtype=fw.float32)
        options["use_cache"] = False
        if rank:
            config = peft.LoraConfig(r=rank, lora_alpha=16, target_modules="all-linear")
            model = peft.get_peft_model(model, config)
    else:
        model = fw.models.load(DECODER)
        if rank:
            fw.models.add_lora(model, rank)
    ids = fw.from_numpy(random.integers(49152, size=shape))
    return Job(model.train(), lambda: model(ids, labels=ids, **options).loss, 1 if rank else 2)


JOBS: dict[str, Callable[[Any, np.random.Generator], Job]] = {
    "mlp": mlp,
    "lstm": lstm,
    "cnn": cnn,
    "llama": llama,
    "encoder": encoder,
    "lora": functools.partial(language_model, rank=8),
    "full": functools.partial(language_model, rank=None),
}
