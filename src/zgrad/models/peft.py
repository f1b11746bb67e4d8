"""LoRA adapters as the PEFT library stores them. See docs/formats.md."""

import json
import math
import os
import re
from collections.abc import Sequence
from pathlib import Path
from typing import TypeVar

from zgrad import nn
from zgrad.backends.storage import Shape
from zgrad.formats import safetensors
from zgrad.formats.files import new_folder
from zgrad.formats.json_files import JsonObject, parse_json, read_object, write_object
from zgrad.formats.mapped import map_file
from zgrad.models import hub, lora
from zgrad.models.config_fields import Fields
from zgrad.models.encoder import Classifier
from zgrad.models.language_model import LanguageModel
from zgrad.models.pretrained import Pretrained
from zgrad.models.saving import copy_companions

M = TypeVar("M", bound=nn.Module)

FORMAT_VERSION = 1
_PREFIX = "base_model.model."
_VERSION_KEY, _LABELS_KEY = "zgrad.adapter_version", "zgrad.labels"
# The tensors say which layers are adapted and how they lie. Any other field must be switched off.
_HARMLESS = """
    auto_mapping inference_mode peft_version task_type fan_in_fan_out modules_to_save layers_pattern
    layers_to_transform exclude_modules megatron_core qalora_group_size runtime_config revision
    base_model_name_or_path target_modules
"""


def save_adapter(model: nn.Module, folder: str | os.PathLike[str]) -> None:
    """Write the model's adapters, and its head if it is a classifier, to a new folder."""
    adapters = lora.adapters(model)
    if not adapters:
        raise ValueError("save_adapter: the model has no adapters; `save` writes a whole model")
    modules = [f"{path}.{part}" for path in adapters for part in ("lora_A", "lora_B")]
    trained = {name.rpartition(".")[0] for name, p in model.named_parameters() if p.requires_grad}
    whole = sorted(trained.union(lora.heads(model)) - set(modules))
    for path in (path for path in whole if path in adapters):
        raise ValueError(f"save_adapter: {path} is trained beside its adapter; use `save`")
    tensors = {
        f"{_PREFIX}{path}.{name}": parameter
        for path in (*modules, *whole)
        for name, parameter in model.get_submodule(path).named_parameters(recurse=False)
    }
    metadata = {"format": "pt", _VERSION_KEY: str(FORMAT_VERSION)}
    if isinstance(model, Classifier):
        metadata[_LABELS_KEY] = json.dumps(model._config.labels)
    with new_folder(Path(folder)) as draft:
        write_object(draft / hub.ADAPTER_CONFIG, _config(model, whole))
        with (draft / hub.ADAPTER_WEIGHTS).open("wb") as file:
            safetensors.write(file, tensors, metadata)
        if isinstance(model, Pretrained):
            copy_companions(model._origin.companions, draft)


def _config(model: nn.Module, whole: Sequence[str]) -> JsonObject:
    adapters = lora.adapters(model)
    first, paths = next(iter(adapters.values())), [path for path, _ in model.named_modules()]
    shortenings = (
        [path.rpartition(".")[2] for path in adapters],
        [re.sub(r"^.*?\.\d+\.", "", path) for path in adapters],
        list(adapters),
    )
    targets = next((x for x in shortenings if lora.matching(paths, x) == list(adapters)), adapters)
    source = model._origin.source if isinstance(model, Pretrained) else None
    tasks = {Classifier: "SEQ_CLS", LanguageModel: "CAUSAL_LM"}
    # PEFT wraps a classifier's `classifier` whole, so it must not be given that module's parts.
    saved = {"classifier" if path.startswith("classifier.") else path for path in whole}
    return {
        "peft_type": "LORA",
        "task_type": next((task for kind, task in tasks.items() if isinstance(model, kind)), None),
        "base_model_name_or_path": source and source.name,
        "revision": source and source.revision,
        "r": first.rank,
        "lora_alpha": first.alpha,
        "lora_dropout": first.dropout,
        "target_modules": sorted(set(targets)),
        "fan_in_fan_out": first.transposed,
        "modules_to_save": sorted(saved) or None,
        "bias": "none",
        "inference_mode": True,
    }


def load_adapter(model: M, name_or_dir: str | os.PathLike[str]) -> M:
    """Add a stored LoRA adapter to its base model, ready to train on, and return the model."""
    StoredAdapter(hub.locate(name_or_dir)).apply(model)
    return model


class StoredAdapter:
    def __init__(self, source: hub.Source) -> None:
        self._name = source.name
        self._fields = fields = Fields(read_object(source.folder / hub.ADAPTER_CONFIG))
        try:
            fields.choice("peft_type", ("LORA",))
            self._rank, self._alpha = fields.count("r", 8), fields.number("lora_alpha", 8)
            if fields.flag("use_rslora", False):
                self._alpha *= math.sqrt(self._rank)
            self._dropout = fields.probability("lora_dropout", 0)
            fields.absent_or("bias", "none")
            # The other ways of starting an adapter change the base's weights.
            fields.absent_or("init_lora_weights", True, False, "gaussian", "eva", "orthogonal")
            fields.skip(_HARMLESS)
            for name in fields.unread():
                fields.absent_or(name, False, {}, [])
        except ValueError as error:
            raise ValueError(f"{source.name}: in {hub.ADAPTER_CONFIG}, {error}") from None

        source.fetch(hub.ADAPTER_WEIGHTS)
        if not (source.folder / hub.ADAPTER_WEIGHTS).exists():
            raise source.no_weights(hub.ADAPTER_WEIGHTS)
        stored, self._metadata = map_file(source.folder / hub.ADAPTER_WEIGHTS)
        self._tensors = {name.removeprefix(_PREFIX): tensor for name, tensor in stored.items()}
        if (version := self._metadata.get(_VERSION_KEY, "1")) != str(FORMAT_VERSION):
            raise ValueError(f"{source.name} has format version {version}; upgrade zgrad")

    def locate_base(self, replacement: str | None) -> hub.Source:
        if replacement is not None:
            return hub.locate(replacement)
        name, revision = map(self._fields.get, ("base_model_name_or_path", "revision"))
        if not name or not isinstance(name, str) or not isinstance(revision, str | None):
            raise ValueError(f"{self._name}: {hub.ADAPTER_CONFIG} does not name its base model")
        try:
            return hub.locate(name, revision)
        except ValueError as error:
            raise ValueError(
                f"{self._name} is an adapter, and its base is missing: {error}"
            ) from None

    def labels(self) -> int | list[str] | None:
        """A classifier's labels or, in another tool's adapter, their number."""
        if _LABELS_KEY in self._metadata:
            try:
                return [str(label) for label in parse_json(self._metadata[_LABELS_KEY])]
            except (ValueError, TypeError):
                raise ValueError(f"{self._name}: its list of labels is damaged") from None
        scorers = map(self._tensors.get, ("classifier.weight", "classifier.out_proj.weight"))
        return next((scorer.shape[0] for scorer in scorers if scorer and scorer.shape), None)

    def apply(self, model: nn.Module) -> None:
        """Everything is checked before the model is changed."""
        layers, parameters = lora.adaptable(model), dict(model.named_parameters())
        targets, narrowed = (
            self._fields.get("target_modules"),
            ("layers_to_transform", "exclude_modules"),
        )
        named = {name.partition(".lora_")[0] for name in self._tensors}
        if isinstance(targets, list) and all(self._fields.get(name) is None for name in narrowed):
            named.update(lora.matching(layers, map(str, targets)))
        paths = [path for path in layers if path in named]
        shapes: dict[str, Shape] = {
            f"{p}.lora_A.weight": (self._rank, layers[p].in_features) for p in paths
        }
        shapes |= {f"{p}.lora_B.weight": (layers[p].out_features, self._rank) for p in paths}
        for name in (name for name in shapes if name not in self._tensors):
            raise ValueError(f"{self._name} lacks the tensor {_PREFIX}{name}")
        every_name = [id(p) for _, p in model.named_parameters(remove_duplicate=False)]
        shapes |= {n: p.shape for n, p in parameters.items() if every_name.count(id(p)) == 1}
        for name, tensor in self._tensors.items():
            if tensor.shape != shapes.get(name):
                fault = f"needs shape {list(shapes[name])}" if name in shapes else "has no place"
                raise ValueError(
                    f"{self._name}: tensor {tensor.entry.name} of shape {list(tensor.shape)}"
                    f" {fault} in this model"
                )
        values = {name: tensor.read() for name, tensor in self._tensors.items()}

        lora.add_lora(model, self._rank, self._alpha, paths, self._dropout)
        model.load_state_dict(values, strict=False)
        for name in values.keys() & parameters.keys():
            parameters[name].requires_grad_()
        if isinstance(model, Classifier):
            model._untrained = [p for p in model._untrained if f"{p}.weight" not in values]
