"""Estimating a run's memory before it starts, and naming the flags that would make it fit.

The estimate counts what must be alive at one time, and not the allocator's cache. So it errs low:
it is there to stop runs that cannot fit, never one that can.
"""

import itertools
import os
import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, NamedTuple

from zgrad import nn
from zgrad.backends.cgroups import cgroup_folders, limit_in, text_of
from zgrad.backends.int8_matrix import is_large
from zgrad.models.adapters import lora
from zgrad.models.families.layers import find
from zgrad.models.pretrained import Pretrained
from zgrad.ops.nn.losses.linear_cross_entropy import CHUNK_LOGITS

_FLOAT, _CODES = 4, 2  # bytes; a weight's codes are one for forward and one for backward
_BYTES = {"fp32": 4, "bf16": 2, "int8": 1.125, "int4": 0.625}  # for a number, with its scales
# Advice leaves room for the allocator's cache, and for each rank's libraries and scratch memory.
_WITH_CACHE, _SLACK = 1.25, 100 * 10**6
_SUGGESTED_RANK = 8
_OVERLAPPED = 1.5  # backward has freed some of one micro-batch by the time that the next is whole
# These leave the results alone, so they are tried first.
_SWITCHES = ("checkpoint_activations", "shard_optimizer", "offload_activations")
# Projections whose input another has already saved.
_SHARING_INPUT = ("k_proj", "v_proj", "up_proj", "key", "value", "k_lin", "v_lin")
_GATED = ("gate_proj", "up_proj", "input_linear")

Changes = dict[str, Any]  # to a plan's fields


class WouldNotFit(MemoryError):
    """A run needs more memory than there is."""


@dataclass(frozen=True)
class MemoryPlan:
    """What decides a run's memory, besides the model."""

    rows: int  # in one rank's largest batch
    length: int  # of the longest row
    lora_rank: int | None = None
    lora_targets: Sequence[str] | None = None
    base_dtype: str = "fp32"
    precision: str = "fp32"
    optimizer: str = "adamw"
    checkpoint_activations: bool = False
    offload_activations: bool = False
    shard_optimizer: bool = False
    ranks: int = 1
    ranks_on_host: int = 1
    pretrained: bool = True
    fill: float = 1.0  # the share of those rows and that length which packing leaves to compute
    needs_base: bool = False  # beside the model, which is the same weights only with adapters
    device_copies: int = 0  # that the NNPA keeps of each projection's weight
    overlaps: bool = False  # whether a step's micro-batches can run two at a time


class Estimate(NamedTuple):
    """One rank's bytes."""

    weights: int
    optimizer: int
    gradients: int
    activations: int  # with the loss's logits

    @property
    def peak(self) -> int:
        """Backward frees the activations as it makes the gradients."""
        return self.weights + self.optimizer + max(self.gradients, self.activations)


class Limit(NamedTuple):
    bytes: int
    setter: str


def gigabytes(count: float) -> str:
    return f"{count / 1e9:,.2f} GB"


def memory_limit(root: Path = Path("/")) -> Limit:
    """The machine's memory, or the tightest cgroup's if that is less. Swap does not count."""
    machine = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
    limits = [Limit(machine, "this machine")]
    for folder in cgroup_folders("memory", root):
        # Past memory.high a run is not killed, but is slowed until it all but stops.
        files = "memory.max", "memory.high", "memory.limit_in_bytes"
        sizes = [size for file in files for size in limit_in(folder / file)]
        # Version 1 also tells of the groups above those that a container can see.
        above = re.findall(r"hierarchical_memory_limit (\d+)", text_of(folder / "memory.stat"))
        limits += [Limit(size, "its cgroup") for size in (*sizes, *map(int, above))]
    return min(limits)


def _resident_now() -> int:
    """The interpreter, its libraries and the data, less the pages that files can give again."""
    _, resident, of_files, *_ = map(int, text_of(Path("/proc/self/statm")).split() or "000")
    return (resident - of_files) * os.sysconf("SC_PAGE_SIZE")


def estimate(model: Pretrained, plan: MemoryPlan) -> Estimate:
    """The model has no adapters yet, and its weights may be unset."""
    everything = list(model.parameters())
    projections = list(_projections(model).values())
    if plan.lora_rank is None:
        learning = projections
        trained = sum(p.numel() for p in everything)
        weights = _FLOAT * trained * (1 + plan.needs_base)
    else:
        learning = list(lora.targeted(model, plan.lora_targets).values())
        heads = [
            p for head in lora.head_modules(model) for p in model.get_submodule(head).parameters()
        ]
        trained = sum(p.numel() for p in heads)
        trained += plan.lora_rank * sum(m.in_features + m.out_features for m in learning)
        matrix = 0 if _has_codes(plan) else _BYTES[plan.base_dtype]  # or it stays in its file
        frozen = sum(
            p.numel() * (matrix if p.ndim > 1 else _FLOAT) for p in set(everything) - {*heads}
        )
        weights = int(frozen) + _FLOAT * trained
    if _has_codes(plan):
        weights += _CODES * sum(m.weight.numel() for m in projections if is_large(*m.weight.shape))
    weights += int(_BYTES["bf16"]) * plan.device_copies * sum(m.weight.numel() for m in projections)
    averages = 2 if plan.optimizer == "adamw" else 1  # that it keeps for each number, at least
    optimizer = averages * _FLOAT * trained // (plan.ranks if plan.shard_optimizer else 1)
    each = _BYTES["bf16"] if plan.precision == "bf16" else _FLOAT
    activations = each * _activation_count(model, plan, set(learning))
    if plan.overlaps and not (plan.checkpoint_activations or plan.offload_activations):
        activations = int(_OVERLAPPED * activations)
    return Estimate(weights, optimizer, _FLOAT * trained, int(activations))


def _has_codes(plan: MemoryPlan) -> bool:
    return plan.precision == "int8" and plan.base_dtype == "fp32"


def _projections(block: nn.Module) -> dict[str, nn.Linear]:
    return {path: m for path, m in block.named_modules() if isinstance(m, nn.Linear)}


def _activation_count(model: Pretrained, plan: MemoryPlan, learning: set[nn.Linear]) -> int:
    """A block saves about what its projections give, and what those that learn are given."""
    blocks, tokens = model._blocks(), round(plan.rows * plan.length * plan.fill)
    projections = _projections(blocks[0])
    width = next(iter(projections.values())).in_features
    in_a_block = tokens * sum(
        layer.out_features
        + (layer.in_features if layer in learning and not path.endswith(_SHARING_INPUT) else 0)
        for path, layer in projections.items()
    )
    gates = sum(layer.out_features for path, layer in projections.items() if path.endswith(_GATED))
    if gates and plan.lora_rank and plan.precision == "int8" and not plan.checkpoint_activations:
        # Inputs are made again, and the gates are saved in half precision.
        in_a_block = tokens * (sum(x.out_features for x in projections.values()) - gates // 2)
    count = len(blocks) if model._reads_every_token else len(blocks) - 1
    if plan.offload_activations:
        kept = 0
    else:
        kept = count * (tokens * width if plan.checkpoint_activations else in_a_block)

    # On top of that comes the loss or, in backward, the block whose turn it is.
    widest = tokens * max(layer.out_features for layer in projections.values())
    working = widest + (in_a_block if plan.checkpoint_activations else 0) if count else 0
    for path in model._token_paths()[1:]:  # an output layer with a score for each token
        head = find(model, path)
        chunks = -(-tokens * head.out_features // CHUNK_LOGITS)
        head_gradient = head.weight.numel() if head in learning else 0
        working = max(working, tokens * head.out_features // chunks + head_gradient)
    return kept + working


def _on_host(model: Pretrained, plan: MemoryPlan) -> int:
    """To write a checkpoint, one rank gathers the others' shards of the optimizer's state."""
    parts = estimate(model, plan)
    gathered = parts.optimizer * (plan.ranks - 1) if plan.shard_optimizer else 0
    between_steps = parts._replace(activations=0).peak
    return max(plan.ranks_on_host * parts.peak, plan.ranks_on_host * between_steps + gathered)


def check_memory(model: Pretrained, plan: MemoryPlan, limit: Limit | None = None) -> int:
    """One rank's estimated peak in bytes. Raises WouldNotFit if the host's ranks exceed `limit`."""
    limit, resident = limit or memory_limit(), _resident_now()

    def needed(changes: Changes) -> int:
        return plan.ranks_on_host * resident + _on_host(model, replace(plan, **changes))

    parts = estimate(model, plan)
    if needed({}) <= limit.bytes:
        return resident + parts.peak
    shares = ", ".join(f"{name} {gigabytes(count)}" for name, count in parts._asdict().items())
    each = f"each of {plan.ranks_on_host} ranks here: " if plan.ranks_on_host > 1 else ""
    ample = (limit.bytes - plan.ranks_on_host * _SLACK) / _WITH_CACHE
    if remedy := _remedy(plan, lambda changes: needed(changes) <= ample):
        advice = f"It would fit with {_flags(plan, remedy)}"
    elif remedy := _remedy(plan, lambda changes: needed(changes) <= limit.bytes):
        advice = f"It might just fit with {_flags(plan, remedy)}"
    else:
        fewer = " or fewer ranks on this host" if plan.ranks_on_host > 1 else ""
        advice = f"No flags would make it fit; choose a smaller model{fewer}"
    raise WouldNotFit(
        f"this run needs at least {gigabytes(needed({}))} of memory ({each}{shares}), but"
        f" {limit.setter} has {gigabytes(limit.bytes)}. {advice}"
    )


def _savings(plan: MemoryPlan) -> Iterator[tuple[str, Any]]:
    """Ways to need less that change the run, mildest first."""
    yield from (("rows", plan.rows >> halvings) for halvings in range(1, plan.rows.bit_length()))
    if plan.pretrained:
        yield "lora_rank", min(plan.lora_rank or _SUGGESTED_RANK, _SUGGESTED_RANK)
        now = _CODES if _has_codes(plan) else _BYTES[plan.base_dtype]
        yield from (("base_dtype", name) for name, size in _BYTES.items() if size < now)
    halved = (plan.length >> halvings for halvings in range(1, plan.length.bit_length()))
    yield from (("length", length) for length in halved if length >= 16)


def _remedy(plan: MemoryPlan, fits: Callable[[Changes], bool]) -> Changes | None:
    """Makes savings until the run fits, and then takes back those that it can do without."""
    savings = list(_savings(plan))
    attempts = (
        [*((name, True) for name in switches), *savings[:count]]
        for count in range(len(savings) + 1)
        for size in range(len(_SWITCHES) + 1)
        for switches in itertools.combinations(_SWITCHES, size)
    )
    if not (made := next((attempt for attempt in attempts if fits(dict(attempt))), None)):
        return None
    while True:
        latest = reversed(dict(made).items())  # taking one back leaves the milder one before it
        fewer = ([other for other in made if other != saving] for saving in latest)
        if not (enough := next((rest for rest in fewer if fits(dict(rest))), None)):
            return dict(made)
        made = enough


def _flags(plan: MemoryPlan, changes: Changes) -> str:
    def flag(name: str, value: Any) -> str:
        if name == "rows":
            batches = -(-plan.rows // value)
            return f"--batch-size {value * plan.ranks} (and {batches} times the --accumulate)"
        if name == "lora_rank" and plan.lora_rank is None:
            return f"--lora-rank {value} (in place of --full)"
        spelled = "--max-length" if name == "length" else f"--{name.replace('_', '-')}"
        return spelled if value is True else f"{spelled} {value}"

    return " ".join(flag(name, value) for name, value in changes.items())
