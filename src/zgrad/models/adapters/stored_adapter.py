"""Reading a LoRA adapter of PEFT's, and putting it on its base as PEFT would."""

import math
import os
import re
from collections.abc import Mapping
from typing import TypeVar

from zgrad import nn
from zgrad.backends.storage import Shape
from zgrad.core.compressed_tensor import CompressedTensor
from zgrad.core.grad_mode import no_grad
from zgrad.formats.json_files import parse_json, read_object, read_object_if_any
from zgrad.formats.mapped import StoredTensor, map_file
from zgrad.models import hub, sentence_folder
from zgrad.models.adapters import lora, peft
from zgrad.models.adapters.compression import read_compressed, replace_parameters
from zgrad.models.config_fields import Fields, naming_faults
from zgrad.models.heads import EMBEDDING, HEADS
from zgrad.models.pretrained import HeadConfig, Pretrained, read_labels
from zgrad.models.token_rows import token_layers, train_tokens

M = TypeVar("M", bound=nn.Module)

# PEFT itself corrects fan_in_fan_out. Any field that is in neither list must be switched off.
_HARMLESS = "inference_mode peft_version fan_in_fan_out megatron_core qalora_group_size runtime_*"
_READ_LATER = """
    base_model_name_or_path revision target_modules exclude_modules layers_to_transform
    layers_pattern trainable_token_indices
"""


def load_adapter(model: M, name_or_dir: str | os.PathLike[str]) -> M:
    """Add a stored LoRA adapter to its base model, ready to train on, and return the model.

    Args:
        model: The base, with no adapters yet. If the adapter does not fit it, it is left unchanged.
        name_or_dir: The adapter's folder, in PEFT's format, or its name on the Hugging Face hub.

    Example:
        >>> from zgrad.models import add_lora, load, load_adapter, save_adapter
        >>> name = "HuggingFaceTB/SmolLM2-135M-Instruct"
        >>> save_adapter(add_lora(load(name), rank=4), "stored")
        >>> load_adapter(load(name), "stored").model.layers[0].mlp.up_proj.rank
        4
    """
    StoredAdapter(hub.locate(name_or_dir)).apply(model)
    return model


class StoredAdapter:
    def __init__(self, source: hub.Source) -> None:
        self._source, self._name = source, source.name
        self._fields = fields = Fields(read_object(source.folder / hub.ADAPTER_CONFIG))
        with naming_faults(source.name, hub.ADAPTER_CONFIG):
            fields.choice("peft_type", ("LORA",))
            self.kind = _read_kind(fields)
            self._rank, self._alpha = fields.count("r", 8), fields.number("lora_alpha", 8)
            if fields.flag("use_rslora", False):
                self._alpha *= math.sqrt(self._rank)
            self._dropout = fields.probability("lora_dropout", 0)
            self._whole = tuple(map(str, fields.listed("modules_to_save")))
            fields.absent_or("bias", "none")
            # The other ways of starting an adapter change the base's weights.
            fields.absent_or("init_lora_weights", True, False, "gaussian", "eva", "orthogonal")
            fields.skip(f"{_HARMLESS} {_READ_LATER}")
            for name in fields.unread():
                fields.absent_or(name, False, {}, [])
        if self.kind in (None, EMBEDDING) and sentence_folder.is_embedder(source):
            self.kind = EMBEDDING
        elif head := source.separate_head():
            raise ValueError(f"{source.name} has {head}, which zgrad cannot run")

        stored, self._metadata = map_file(source.weights_file(hub.ADAPTER_WEIGHTS))
        self._tensors = {
            re.sub(r"\.(token_adapter\.)?base_layer\.", ".", name.removeprefix(peft.PREFIX)): tensor
            for name, tensor in stored.items()
        }
        version = self._metadata.get(peft.VERSION_KEY, "1")
        if version not in map(str, range(1, peft.FORMAT_VERSION + 1)):
            raise ValueError(f"{source.name} has format version {version}; upgrade zgrad")

    def locate_base(self, replacement: str | None) -> hub.Source:
        """As in transformers, a folder's own model comes before the one that its adapter names."""
        own = self._source
        if replacement is not None:
            base = hub.locate(replacement)
        elif own.revision is None and own.has_model():
            base = own
        else:
            name, revision = map(self._fields.get, ("base_model_name_or_path", "revision"))
            if not name or not isinstance(name, str) or not isinstance(revision, str | None):
                raise ValueError(f"{self._name}: {hub.ADAPTER_CONFIG} does not name its base model")
            try:
                base = hub.locate(name, revision)
            except ValueError as error:
                raise ValueError(
                    f"{self._name} is an adapter, and its base is missing: {error}"
                ) from None
        if base.folder != own.folder:
            base.check_no_adapter()
        return base

    def labels(self) -> int | list[str] | None:
        """Those of its head: their names if it has them, or else their number."""
        if peft.LABELS_KEY in self._metadata:
            try:
                return [str(label) for label in parse_json(self._metadata[peft.LABELS_KEY])]
            except (ValueError, TypeError):
                raise ValueError(f"{self._name}: its list of labels is damaged") from None
        paths = (paths[-1] for kind in HEADS if kind._has_labels for paths in kind._paths.values())
        scorers = (self._tensors.get(f"{path}.weight") for path in paths)
        count = next((scorer.shape[0] for scorer in scorers if scorer and scorer.shape), None)
        config = self._config_beside()
        names = read_labels(config) if count and config.get("id2label") else ()
        return list(names) if len(names) == count else count

    def _config_beside(self) -> Fields:
        """PEFT keeps no labels, so people save the model's config with the adapter."""
        return Fields(read_object_if_any(self._source.folder / hub.CONFIG))

    def apply(self, model: nn.Module) -> None:
        """Everything is checked before the model is changed."""
        self._check_base(model)
        parameters = dict(model.named_parameters(remove_duplicate=False))
        paths, tokens = self._adapted(model), self._trained_tokens(model)
        layers = lora.adaptable(model)
        shapes: dict[str, Shape] = {
            f"{p}.lora_A.weight": (self._rank, layers[p].in_features) for p in paths
        }
        shapes |= {f"{p}.lora_B.weight": (layers[p].out_features, self._rank) for p in paths}
        owners = {id(parameters[f"{path}.weight"]): path for path in reversed(tokens)}.values()
        for path in owners:
            width = parameters[f"{path}.weight"].size(1)
            shapes[f"{path}.{peft.TOKEN_ROWS}"] = len(tokens[path]), width
        whole = [name for name in parameters if self._is_whole(name)]
        self._check_tensors(shapes | {name: parameters[name].shape for name in whole}, parameters)
        head = self._own_head(model) if isinstance(model, Pretrained) else None
        added = {name: self._tensors[name].read() for name in shapes}
        replaced = {
            name: _like(parameters[name], stored, name in whole)
            for name, stored in self._tensors.items()
            if name in parameters
        }

        lora.add_lora(model, self._rank, self._alpha, paths, self._dropout)
        _replace(model, replaced, whole)
        model.load_state_dict(added, strict=False)
        train_tokens(model, tokens)
        with no_grad():
            for path in owners:
                layer = token_layers(model)[path]
                layer.token_delta.copy_(added[f"{path}.{peft.TOKEN_ROWS}"] - layer.rows())
        if isinstance(model, Pretrained):
            if head:  # trained in place of any that the base has
                model._head, model._new_modules, model._dropped_head = head, [], None
            elif any(f"{path}.weight" in replaced for path in model._new_modules):
                model._new_modules, model._dropped_head = [], None
            sources = *model._origin.tokenizer_sources, self._source
            model._origin = model._origin._replace(tokenizer_sources=tuple(dict.fromkeys(sources)))

    def _check_base(self, model: nn.Module) -> None:
        if not isinstance(model, Pretrained):
            return
        base = model._origin.source.name
        if self.kind not in (None, model._name):
            stated = self._fields.get("task_type") or f"of a {self.kind} head"
            own = model._peft_task or model._name
            raise ValueError(
                f"{self._name} has the task_type {stated}, but zgrad runs {base} as {own}"
            )
        if self._metadata.get(peft.BASE_KEY) not in (None, model._origin.identity()):
            raise ValueError(
                f"{base} is not the model that the adapter in {self._name} was trained on: its"
                f" weights or its {hub.CONFIG} differ"
            )

    def _is_whole(self, parameter: str) -> bool:
        """Whether it lies in one of `modules_to_save`. Older PEFT matched parts of a name too."""
        dot = "" if parameter in self._tensors else "."
        return any(f"{dot}{ending}." in f".{parameter}" for ending in self._whole)

    def _adapted(self, model: nn.Module) -> list[str]:
        """The layers that the config targets. PEFT would pass over any other's tensors."""
        layers, get, listed = lora.adaptable(model), self._fields.get, self._fields.listed
        stored = [path for path in layers if f"{path}.lora_A.weight" in self._tensors]

        def matching(field: str) -> list[str]:
            if not isinstance(patterns := get(field), str):
                return lora.matching(layers, map(str, listed(field)))
            try:
                return [path for path in layers if re.fullmatch(patterns, path)]
            except re.error as error:
                raise ValueError(f"{self._name}: {patterns!r} is no pattern: {error}") from None

        targets = listed("target_modules")
        paths = (
            stored if get("target_modules") in (None, "all-linear") else matching("target_modules")
        )
        if numbers := listed("layers_to_transform"):
            blocks = [f"{name}.{n}." for name in listed("layers_pattern") or [""] for n in numbers]
            paths = [p for p in paths if any(x in p for x in blocks) or p in targets]
        excluded = matching("exclude_modules")
        return [path for path in paths if path not in excluded and not self._is_whole(f"{path}.")]

    def _trained_tokens(self, model: nn.Module) -> dict[str, list[int]]:
        """The ids of the rows that it replaces, by their layers' paths."""
        if not (given := self._fields.get("trainable_token_indices")):
            return {}
        fault = ValueError(f"{self._name}: its trainable_token_indices do not fit this model")
        if not isinstance(model, Pretrained) or not model._token_paths():
            raise fault
        embedding, output = paths = model._token_paths()
        named = given if isinstance(given, dict) else {embedding: given}
        tokens = {path: ids for path in paths for end, ids in named.items() if path.endswith(end)}
        if len(tokens) != len(named):
            raise fault
        if model._is_tied():
            tokens = dict.fromkeys(paths, tokens.get(embedding)) | tokens
        for ids in tokens.values():
            if not isinstance(ids, list) or (model._is_tied() and ids != tokens[output]):
                raise fault
            rows = {id for id in ids if type(id) is int and 0 <= id < model._vocabulary}
            if not len(rows) == len(ids) > 0:
                raise fault
        return tokens

    def _check_tensors(self, needed: Mapping[str, Shape], base: Mapping[str, nn.Parameter]) -> None:
        for name in (name for name in needed if name not in self._tensors):
            raise ValueError(f"{self._name} lacks the tensor {peft.PREFIX}{name}")
        shapes = {name: parameter.shape for name, parameter in base.items()} | dict(needed)
        for name, tensor in self._tensors.items():
            if tensor.shape != shapes.get(name):
                fault = (
                    f"needs shape {list(shapes[name])} in this model"
                    if name in shapes
                    else "has no place in this model, or among the target_modules"
                )
                raise ValueError(
                    f"{self._name}: tensor {tensor.entry.name} of shape {list(tensor.shape)}"
                    f" {fault}"
                )

    def _own_head(self, model: Pretrained) -> HeadConfig | None:
        if not model._has_labels or (labels := self.labels()) is None:
            return None
        for path in (path for path in model._new_modules if f"{path}.weight" not in self._tensors):
            raise ValueError(f"{self._name}: its head was trained on a {path} that nothing stores")
        name, own_labels, own_problem, *_ = model._head
        stated = model._read_head(self._config_beside()).problem_type or own_problem
        names = own_labels if isinstance(labels, int) else tuple(labels)
        return HeadConfig(name, names, self._metadata.get(peft.PROBLEM_KEY, stated) or None)


def _read_kind(fields: Fields) -> str | None:
    """The name of its head. Without a task_type, PEFT notes the class of the model instead."""
    by_task = {kind._peft_task: kind._name for kind in HEADS}
    by_ending = {kind._architecture: kind._name for kind in HEADS}
    task = fields.choice("task_type", {None: None} | by_task)
    mapping = fields.nested("auto_mapping")
    ending = "".join(str(mapping.get("base_model_class", "")).partition("For")[1:])
    if task is None and ending not in ("", *by_ending):
        raise mapping.refusal("base_model_class", "a task_type that zgrad does not support")
    return by_task[task] if task else by_ending.get(ending) if ending else None


def _like(old: nn.Parameter, stored: StoredTensor, learns: bool) -> nn.Parameter:
    if isinstance(old, CompressedTensor) and not learns:
        return read_compressed(stored, old._matrix.format)
    return nn.Parameter(stored.read().to(old.dtype), learns)


def _replace(model: nn.Module, replaced: Mapping[str, nn.Parameter], whole: list[str]) -> None:
    """PEFT trains a copy of each of `modules_to_save`, so tied ones part unless they are equal."""
    before = dict(model.named_parameters(remove_duplicate=False))
    for name, new in replaced.items():
        old = before[name]
        twins = [other for other in before if before[other] is old and other != name]
        if name not in whole or all(x in whole and replaced[x].equal(new) for x in twins):
            replace_parameters(model, {id(old): new})
        else:
            path, _, kind = name.rpartition(".")
            setattr(model.get_submodule(path), kind, new)
        if isinstance(model, Pretrained):
            model._origin.note_replaced([name, *twins])
    for head in lora.head_modules(model):
        model.get_submodule(head).requires_grad_()
