"""Writing LoRA adapters as the PEFT library stores them. See docs/reference/stored-formats.md."""

import json
import os
import re
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from zgrad import nn
from zgrad.backends.dtypes import float32
from zgrad.core.compressed_tensor import dense
from zgrad.core.tensor import Tensor
from zgrad.formats import safetensors
from zgrad.formats.files import new_folder
from zgrad.formats.json_files import JsonObject, write_object
from zgrad.formats.mapped import fingerprint
from zgrad.models import hub
from zgrad.models.adapters import lora
from zgrad.models.pretrained import Pretrained
from zgrad.models.text.tokenizer_files import copy_tokenizer_files
from zgrad.models.token_rows import token_layers

FORMAT_VERSION = 2
PREFIX = "base_model.model."
VERSION_KEY, BASE_KEY = "zgrad.adapter_version", "zgrad.base"
LABELS_KEY, PROBLEM_KEY = "zgrad.labels", "zgrad.problem_type"
TOKEN_ROWS = "token_adapter.trainable_tokens_delta"  # despite the name, PEFT stores whole rows


def save_adapter(model: nn.Module, folder: str | os.PathLike[str]) -> None:
    """Write the model's adapters, and its head if it is a classifier, to a new folder.

    Frozen weights that are no longer the base's, as those that were compressed, go with them.

    Args:
        model: A module that `add_lora` or `load_adapter` has adapted.
        folder: Where to write it, in PEFT's format. It must be new or empty.

    Example:
        >>> model = zgrad.models.add_lora(zgrad.models.load("bert-base-uncased", num_labels=3))
        >>> zgrad.models.save_adapter(model, "adapter")
        >>> zgrad.models.load("adapter").classifier.out_features
        3
    """
    adapters, tokens = lora.adapters(model), token_layers(model)
    if not adapters:
        raise ValueError("save_adapter: the model has no adapters; `save` writes a whole model")
    parameters = dict(model.named_parameters(remove_duplicate=False))
    learning = [name for name, p in parameters.items() if p.requires_grad]
    trained = {name.rpartition(".")[0] for name in learning if not name.endswith(lora.ADDED)}
    whole = sorted(trained.union(lora.head_modules(model)))
    for path in (path for path in whole if path in adapters or path in tokens):
        raise ValueError(f"save_adapter: {path} is trained beside its adapter; use `save`")

    apart = model._stored_apart if isinstance(model, Pretrained) else ()
    saved = [path for path in whole if not path.startswith(apart)]
    tensors: dict[str, Tensor] = {
        name: parameter
        for name, parameter in parameters.items()
        if ".lora_" in name or name.rpartition(".")[0] in saved
    }
    owners = {id(layer.token_delta): path for path, layer in reversed(tokens.items())}
    tensors |= {f"{path}.{TOKEN_ROWS}": tokens[path].rows() for path in owners.values()}
    metadata = {"format": "pt", VERSION_KEY: str(FORMAT_VERSION)}
    if isinstance(model, Pretrained):
        tensors |= _altered_base(model, whole)
        metadata[BASE_KEY] = model._origin.identity()
        if model._has_labels:
            metadata[LABELS_KEY] = json.dumps(model._head.labels)
            metadata[PROBLEM_KEY] = model._head.problem_type or ""
    with new_folder(Path(folder)) as draft:
        write_object(draft / hub.ADAPTER_CONFIG, _config(model, saved))
        with (draft / hub.ADAPTER_WEIGHTS).open("wb") as file:
            safetensors.write(file, {PREFIX + k: x for k, x in tensors.items()}, metadata)
        if isinstance(model, Pretrained):
            copy_tokenizer_files(model._origin.tokenizer_sources, draft)
            model._write_apart(draft, float32)


def _altered_base(model: Pretrained, whole: Sequence[str]) -> dict[str, Tensor]:
    """The frozen weights that differ from the base's, by names under which PEFT replaces those."""
    origin, parameters = model._origin, dict(model.named_parameters(remove_duplicate=False))
    altered = {
        name: stored_name
        for name, (stored_name, version) in origin.tensors.items()
        if (parameters[name].is_compressed or parameters[name]._version > version)
        and name.rpartition(".")[0] not in whole
    }
    with suppress(OSError, ValueError):  # without the base's files, any of them may differ
        stored = origin.source.weights() if altered else {}
        if altered and fingerprint(stored.values()) == origin.fingerprint:
            altered = {
                name: stored_name
                for name, stored_name in altered.items()
                if not stored[stored_name].read().equal(dense(parameters[name]).float())
            }
    wrapping = dict.fromkeys(lora.adapters(model), "base_layer.")
    wrapping |= dict.fromkeys(token_layers(model), "token_adapter.base_layer.")
    places = {name: name.rpartition(".") for name in altered}
    return {
        f"{path}.{wrapping.get(path, '')}{kind}": parameters[name]
        for name, (path, _, kind) in places.items()
    }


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
    # PEFT wraps a classifier's `classifier` whole, so it must not be given that module's parts.
    saved = {"classifier" if path.startswith("classifier.") else path for path in whole}
    tokens = {path: layer.ids.tolist() for path, layer in token_layers(model).items()}
    return {
        "peft_type": "LORA",
        "task_type": model._peft_task if isinstance(model, Pretrained) else None,
        "base_model_name_or_path": source and source.name,
        "revision": source and source.revision,
        "r": first.rank,
        "lora_alpha": first.alpha,
        "lora_dropout": first.dropout,
        "target_modules": sorted(set(targets)),
        "fan_in_fan_out": first.transposed,
        "modules_to_save": sorted(saved) or None,
        **({"trainable_token_indices": tokens} if tokens else {}),
        **_class_of(model),
        "bias": "none",
        "inference_mode": True,
    }


def _class_of(model: nn.Module) -> JsonObject:
    """What PEFT notes of a model for which it has no task_type."""
    if not isinstance(model, Pretrained) or model._peft_task:
        return {}
    name = model._origin.family.name + model._architecture
    return {"auto_mapping": {"base_model_class": name, "parent_library": "transformers"}}
