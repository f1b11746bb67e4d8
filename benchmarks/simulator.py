"""What the NNPA simulator costs beside the plain CPU path. It says nothing of IBM Z's speed."""

import statistics
from functools import partial

from harness.timing import describe_host, median_seconds

import zgrad
from zgrad.backends import nnpa
from zgrad.models.families.decoder_config import DecoderConfig
from zgrad.models.heads.causal_lm import CausalLm
from zgrad.models.loading import random_decoder

# Each has a config and a batch of (rows, length).
MODELS = {
    "`zgrad train`": (DecoderConfig(256, 128, 352, 4, 4, 4, 128), (16, 128)),
    "SmolLM2-135M's shapes, 4 layers": (DecoderConfig(49152, 576, 1536, 4, 9, 3, 256), (2, 256)),
}
OFFLOADS = [("sim-z16", False), ("sim-z17", False), ("sim-z16", True), ("sim-z17", True)]


def step(
    model: CausalLm, optimizer: zgrad.optim.Optimizer, ids: zgrad.Tensor, mode: str, backward: bool
) -> None:
    with nnpa.offload(mode, backward=backward):
        optimizer.zero_grad()
        zgrad.nn.functional.cross_entropy(model(ids).logits.flatten(0, 1), ids.flatten()).backward()
        optimizer.step()


def main() -> None:
    print(f"{describe_host()}\n")
    names = [mode + " with backward" * backward for mode, backward in OFFLOADS]
    print(f"| Model | {' | '.join(names)} |\n{'|---' * (1 + len(names))}|")
    for name, (config, batch) in MODELS.items():
        model = random_decoder(config)
        run = partial(
            step, model, zgrad.optim.AdamW(model.parameters(), 1e-5), zgrad.randint(256, batch)
        )
        rounds = [
            [median_seconds(partial(run, *offload), 0.3) for offload in [("off", False), *OFFLOADS]]
            for _ in range(3)
        ]
        ratios = zip(*([seconds / cpu for seconds in rest] for cpu, *rest in rounds), strict=True)
        print(
            f"| {name} | {' | '.join(f'{statistics.median(r):.2f}x' for r in ratios)} |", flush=True
        )


if __name__ == "__main__":
    main()
