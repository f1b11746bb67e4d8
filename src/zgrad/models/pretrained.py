"""A model is a backbone with a head. This is what every head's class has in common."""

import hashlib
import json
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any, ClassVar, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from zgrad import nn
from zgrad.backends.dtypes import DType
from zgrad.core.tensor import Tensor
from zgrad.formats.json_files import JsonObject
from zgrad.formats.mapped import StoredTensor
from zgrad.models.config_fields import MOST_WIDTH, Fields
from zgrad.models.families import FAMILIES, Family
from zgrad.models.families.backbone import Backbone, Checkpointable
from zgrad.models.families.layers import find
from zgrad.models.families.packing import Packing
from zgrad.models.hub import Source

RECIPE = "_zgrad_embedding"  # the field of config.json that marks a model as one that embeds


class Origin(NamedTuple):
    source: Source
    config: JsonObject  # config.json
    tokenizer_sources: tuple[Source, ...]  # a base, and then its adapter
    fingerprint: str | None  # of the weights, if they came from `source` too
    tensors: dict[str, tuple[str, int]]  # each parameter's stored name, and its version as read

    @property
    def family(self) -> Family:
        return FAMILIES[self.config["model_type"]]

    def identity(self) -> str:
        """Of the weights and of the config, less the notes on what wrote it."""
        notes = "_", "transformers_version"
        config = {name: x for name, x in self.config.items() if not name.startswith(notes)}
        text = json.dumps([self.fingerprint, config], sort_keys=True)
        return hashlib.sha256(text.encode()).hexdigest()

    def note_replaced(self, names: Iterable[str]) -> None:
        for name in self.tensors.keys() & names:
            self.tensors[name] = self.tensors[name][0], -1


class HeadConfig(NamedTuple):
    name: str
    labels: tuple[str, ...] = ()
    problem_type: str | None = None
    # While a run trains it, a factor and each label's offset, which fit its output to the data.
    scale: tuple[float, ...] = ()


class Output(NamedTuple):
    loss: Tensor | None
    logits: Tensor


class Pretrained(nn.Module):
    """A subclass is a head: it adds its modules, with their checkpoint names, and a `forward`."""

    _name: ClassVar[str]
    _architecture: ClassVar[str]  # how its classes' names end in transformers
    _peft_task: ClassVar[str | None]
    # By the backbones' names, its layers that start afresh if a checkpoint has none.
    _paths: ClassVar[Mapping[str, tuple[str, ...]]] = {}
    _has_labels: ClassVar[bool] = False  # then the last of those has a row for each
    _reads_every_token: ClassVar[bool] = True  # or else the last block computes only one
    _stored_apart: ClassVar[tuple[str, ...]] = ()  # prefixes of weights with files of their own

    _output_name: ClassVar[str] = "logits"  # of what `forward` returns, the part to deploy
    _origin: Origin
    _dropped_head: str | None = None  # a trained one of the checkpoint's, which this model lacks

    def __init__(self, backbone: Backbone, head: HeadConfig) -> None:
        super().__init__()
        self.add_module(backbone._name, backbone)
        self._backbone_name, self._head = backbone._name, head
        self._vocabulary, self._context_length = backbone._vocabulary, backbone._context_length
        self._token_types = backbone._token_types
        self._head_paths = self._paths.get(backbone._name, ())
        self._new_modules: list[str] = []  # those of them that the checkpoint did not have

    @classmethod
    def _fits(cls, backbone: Backbone) -> bool:
        return backbone._name in cls._paths

    @classmethod
    def _read_head(cls, fields: Fields) -> HeadConfig:
        """What config.json says of a head of this kind."""
        return HeadConfig(cls._name, read_labels(fields) if cls._has_labels else ())

    @property
    def _backbone(self) -> Backbone:
        backbone: Backbone = getattr(self, self._backbone_name)
        return backbone

    @property
    def _has_new_head(self) -> bool:
        """Until the weights are read, a config that names no architecture is taken to have none."""
        if self._head_paths and self._origin.fingerprint is None:
            return bool(self._new_modules) or "architectures" not in self._origin.config
        return bool(self._new_modules)

    def _complete(self, adapter: Source | None) -> None:
        """Adds any layers that other files than config.json describe, in its folder or that one."""

    def _read_apart(self) -> dict[str, StoredTensor]:
        return {}

    def _write_apart(self, folder: Path, dtype: DType) -> None:
        """Adds its own files to an export, which has all the others."""

    def _start(self, path: str, spread: float) -> None:
        """Gives one of the `_new_modules` its first weights."""
        layer = find(self, path)
        nn.init.normal_(layer.weight, std=spread)
        if layer.bias is not None:
            nn.init.zeros_(layer.bias)

    def _finish(self) -> None:
        """Turns the model that a run trains into its result, which gives the same outputs."""

    def _states(self, ids: Tensor, mask: Tensor | Packing | None, types: Tensor | None) -> Tensor:
        """The backbone's, (batch, length, width), for a head that predicts no next token."""
        if isinstance(mask, Packing):
            mask = mask._replace(ahead=0)
        hidden: Tensor = self._backbone(
            ids, mask, **{} if types is None else {"token_type_ids": types}
        )
        return hidden

    def _trained_beside_adapters(self) -> list[str]:
        """A layer within the backbone, as BERT's pooler is, counts as pretrained unless new."""
        inside = f"{self._backbone_name}."
        return [x for x in self._head_paths if x in self._new_modules or not x.startswith(inside)]

    def _further_inputs(self, ids: Tensor) -> dict[str, Tensor]:
        """Examples of what else a deployed model takes, beside the ids and their mask."""
        return {"token_type_ids": ids * 0} if self._token_types > 1 else {}

    def _token_paths(self) -> tuple[str, ...]:
        """Of the embedding and the output layer, if the head has a row for each token."""
        return ()

    def _is_tied(self) -> bool:
        return len({self.get_parameter(f"{path}.weight") for path in self._token_paths()}) == 1

    def _current_config(self) -> JsonObject:
        """config.json, with the head that the model has now."""
        config, (_, labels, problem_type, *_) = dict(self._origin.config), self._head
        config.pop(RECIPE, None)
        if self._head_paths:
            config["architectures"] = [self._origin.family.name + self._architecture]
        if self._has_labels:
            for stale in ("num_labels", "_num_labels"):
                config.pop(stale, None)
            config["id2label"] = {str(number): label for number, label in enumerate(labels)}
            config["label2id"] = {label: number for number, label in enumerate(labels)}
            config["problem_type"] = problem_type
        return config

    def gradient_checkpointing_enable(
        self, gradient_checkpointing_kwargs: Mapping[str, Any] | None = None
    ) -> None:
        """Keep only each block's input for backward. The options are those of `checkpoint`.

        Example:
            >>> model = zgrad.models.load("HuggingFaceTB/SmolLM2-135M-Instruct")
            >>> model.gradient_checkpointing_enable()
            >>> model.is_gradient_checkpointing
            True
        """
        for block in self._blocks():
            block._checkpoint_options = dict(gradient_checkpointing_kwargs or {})

    def gradient_checkpointing_disable(self) -> None:
        """Keep every activation again."""
        for block in self._blocks():
            block._checkpoint_options = None

    @property
    def is_gradient_checkpointing(self) -> bool:
        """Whether backward computes the blocks again."""
        return any(block._checkpoint_options is not None for block in self._blocks())

    def _blocks(self) -> list[Checkpointable]:
        return [module for module in self.modules() if isinstance(module, Checkpointable)]


def check_finite(output: ArrayLike) -> None:
    if not np.isfinite(output).all():
        raise ValueError("the model's output is not finite, so its training must have diverged")


def numbered_labels(count: int) -> tuple[str, ...]:
    return tuple(f"LABEL_{number}" for number in range(count))


def read_labels(fields: Fields) -> tuple[str, ...]:
    names = fields.get("id2label")
    if names is None:
        return numbered_labels(fields.count("num_labels", 2))
    numbers = [str(number) for number in range(len(names))] if isinstance(names, dict) else []
    if not 0 < len(numbers) <= MOST_WIDTH or set(names) != set(numbers):
        raise fields.refusal("id2label", "but must name the labels from 0 up")
    return tuple(str(names[number]) for number in numbers)
