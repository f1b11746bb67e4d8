"""Building a model from its config, and filling it from its checkpoint."""

import dataclasses
import os
import re
import warnings
from collections.abc import Mapping, Sequence

from zgrad.backends import compressed
from zgrad.formats.json_files import JsonObject, read_object
from zgrad.formats.mapped import StoredTensor, fingerprint
from zgrad.models import decoder_config, encoder_config, hub
from zgrad.models.compression import read_compressed, replace_parameter, vacate_base
from zgrad.models.config_fields import MOST_WIDTH, Fields, model_fields
from zgrad.models.decoder import Decoder
from zgrad.models.encoder import Classifier
from zgrad.models.gpt2 import Gpt2, read_gpt2_config
from zgrad.models.hub import Source
from zgrad.models.pretrained import Origin, Pretrained
from zgrad.models.stored_adapter import StoredAdapter
from zgrad.nn import init
from zgrad.ops.checks import check_choice
from zgrad.ops.shapes import whole_number

MODEL_TYPES = (*decoder_config.FAMILIES, "gpt2", *encoder_config.FAMILIES)
BASE_DTYPES = ("fp32", *compressed.FORMATS)
# Unlike those of pretraining, these are never left out unsaid.
_TASK_HEADS = "classifier.", "pre_classifier.", "qa_outputs."
Labels = int | Sequence[str] | None  # how many, or their names


def load(
    name_or_dir: str | os.PathLike[str], num_labels: int | None = None, *, base_dtype: str = "fp32"
) -> Pretrained:
    """A Hugging Face model, or a PEFT adapter on its base, in float32 and in eval mode.

    `model(input_ids, attention_mask=None, labels=None)` returns `.loss` and `.logits`, as in
    transformers. An encoder gets a new, random head unless it has one for `num_labels` classes.
    A trained head of another kind or size gives way only to `num_labels`, and with a warning.

    With a `base_dtype` of "bf16", "int8" or "int4", all but a classifier's head is frozen, and its
    matrices stay compressed in memory. `add_lora` then gives it something to train.
    """
    if (
        num_labels is not None
        and not 0 < whole_number("load", "num_labels", num_labels) < MOST_WIDTH
    ):
        raise ValueError(f"load: num_labels must be from 1 to {MOST_WIDTH - 1}, got {num_labels}")
    check_choice("load", "base_dtype", base_dtype, BASE_DTYPES)
    labels = None if num_labels is None else int(num_labels)
    model = load_from(hub.locate(name_or_dir), labels, base_dtype=base_dtype)
    if model._dropped_head:
        warnings.warn(f"{name_or_dir}: a new head replaces {model._dropped_head}", stacklevel=2)
    return model


def load_from(
    source: Source, labels: Labels = None, base: str | None = None, base_dtype: str = "fp32"
) -> Pretrained:
    """`base` replaces the model that an adapter names as its own."""
    if source.has_adapter():
        adapter = StoredAdapter(source)
        model = _load_whole(adapter.locate_base(base), labels or adapter.labels(), base_dtype)
        adapter.apply(model)
        return model
    if base is not None:
        raise ValueError(f"{source.name} is a whole model, and needs no other as its base")
    return _load_whole(source, labels, base_dtype)


def _load_whole(source: Source, labels: Labels, base_dtype: str) -> Pretrained:
    model = build(source, labels)
    stored = source.weights()
    found = _matched(model, stored)
    model._dropped_head = source.separate_head()
    if isinstance(model, Classifier):
        _start_new_head(model, found)
        used = {name for name in found if name.rpartition(".")[0] not in model._untrained}
        if any(name.startswith(_TASK_HEADS) for name in stored.keys() - used):
            model._dropped_head = _head_of(model._origin.config)
    if model._dropped_head and labels is None:
        raise ValueError(f"{source.name} has {model._dropped_head}, which zgrad cannot run")
    _fill(model, found, base_dtype)
    model._origin = model._origin._replace(fingerprint=fingerprint(stored.values()))
    return model


def read_config(source: Source) -> JsonObject:
    if not (source.folder / hub.CONFIG).exists():
        is_run = (source.folder / "run.json").exists()
        hint = "; it is a run, which `zgrad export` turns into one" if is_run else ""
        raise ValueError(f"{source.name} is not a model's folder: it has no {hub.CONFIG}{hint}")
    return read_object(source.folder / hub.CONFIG)


def build(source: Source, labels: Labels = None) -> Pretrained:
    """The model that config.json describes, with its weights unset."""
    config = read_config(source)
    try:
        family = Fields(config).choice("model_type", MODEL_TYPES)
        fields = model_fields(config)
        model: Pretrained
        if family in encoder_config.FAMILIES:
            model = _classifier(family, fields, labels)
        elif labels is not None:
            raise ValueError(f"a {family} model generates text, and has no labels")
        elif family == "gpt2":
            model = Gpt2(read_gpt2_config(fields))
        else:
            model = Decoder(decoder_config.read_decoder_config(family, fields))
    except ValueError as error:
        raise ValueError(f"{source.name}: in {hub.CONFIG}, {error}") from None
    if unknown := fields.unread():
        warnings.warn(
            f"{source.name}: a {family} model has no use for these fields of {hub.CONFIG}:"
            f" {', '.join(unknown)}",
            stacklevel=5,
        )
    model._origin = Origin(source, config, (source,), None, {})
    return model.eval()


def _classifier(family: str, fields: Fields, labels: Labels) -> Classifier:
    config = encoder_config.read_encoder_config(family, fields)
    names = config.labels if labels in (None, len(config.labels)) else labels
    names = encoder_config.numbered_labels(names) if isinstance(names, int) else tuple(names or ())
    architectures = str(fields.get("architectures", "ForSequenceClassification"))
    keeps_head = names == config.labels and "ForSequenceClassification" in architectures
    problem = config.problem_type if keeps_head else None
    model = Classifier(dataclasses.replace(config, labels=names, problem_type=problem))
    if not keeps_head:
        model._untrained.append(model._paths["scorer"])
    return model


def _matched(model: Pretrained, stored: Mapping[str, StoredTensor]) -> dict[str, StoredTensor]:
    """The tensors by the model's own names."""
    parameters = dict(model.named_parameters(remove_duplicate=False))
    found: dict[str, StoredTensor] = {}
    for name, tensor in stored.items():
        modern = re.sub(r"(?<=LayerNorm\.)gamma$", "weight", name)
        modern = re.sub(r"(?<=LayerNorm\.)beta$", "bias", modern)
        own = modern if modern in parameters else f"{model._base_name}.{modern}"
        if own in parameters:
            found[own] = tensor
        elif not re.fullmatch(model._spare_tensors, name):
            raise ValueError(
                f"{model._origin.source.name}: tensor {name} has no place in the model that its"
                " config describes"
            )
    return found


def _head_of(config: JsonObject) -> str:
    kinds = config.get("architectures") or ["an unnamed task, such as labelling tokens"]
    if "ForSequenceClassification" not in str(kinds):
        return f"the trained head of {kinds[0] if isinstance(kinds, list) else kinds}"
    labels = list(map(repr, encoder_config.read_labels(Fields(config))))
    return f"the trained head for {', '.join(labels[:12])}" + ", ..." * (len(labels) > 12)


def _fill(model: Pretrained, found: Mapping[str, StoredTensor], base_dtype: str) -> None:
    """Everything is checked before anything is read."""
    source = model._origin.source.name
    parameters = dict(model.named_parameters(remove_duplicate=False))
    new = tuple(f"{path}." for path in getattr(model, "_untrained", ()))

    copies: dict[int, list[StoredTensor]] = {id(p): [] for p in parameters.values()}
    for name in (name for name in found if not name.startswith(new)):
        if found[name].shape != parameters[name].shape:
            raise ValueError(
                f"{source}: tensor {found[name].entry.name} has shape {list(found[name].shape)},"
                f" but its config calls for {list(parameters[name].shape)}"
            )
        copies[id(parameters[name])].append(found[name])
    wanted = {name: p for name, p in model.named_parameters() if not name.startswith(new)}
    if missing := [name for name, p in wanted.items() if not copies[id(p)]]:
        others = f", and {len(missing) - 1} more" if len(missing) > 1 else ""
        raise ValueError(f"{source} lacks the tensor {missing[0]}{others}")

    matrices = set() if base_dtype == "fp32" else vacate_base(model)
    for parameter in wanted.values():
        first, *twins = copies[id(parameter)]
        if id(parameter) in matrices:
            replace_parameter(model, parameter, read_compressed(first, base_dtype))
        else:
            first.read_into(parameter)
        for twin in twins:
            pairs = zip(first.slices(), twin.slices(), strict=True)
            if not all(rows.equal(again) for (_, rows), (_, again) in pairs):
                raise ValueError(
                    f"{source}: tie_word_embeddings is true, but {twin.entry.name} differs from"
                    f" {first.entry.name}"
                )
    for name, parameter in model.named_parameters(remove_duplicate=False):
        for first in copies[id(parameters[name])][:1]:
            model._origin.tensors[name] = first.entry.name, parameter._version


def _start_new_head(model: Classifier, found: Mapping[str, StoredTensor]) -> None:
    pooler, scorer = model._paths["pooler"], model._paths["scorer"]
    claims_head = "architectures" in model._origin.config and not model._untrained
    for path in (pooler, scorer):
        absent = pooler in model._untrained or not any(x.startswith(f"{path}.") for x in found)
        if absent and not claims_head and path not in model._untrained:
            model._untrained.append(path)
    for path in model._untrained:
        init.normal_(model.get_parameter(f"{path}.weight"), std=model._config.initializer_range)
        init.zeros_(model.get_parameter(f"{path}.bias"))
