"""Writing a Hugging Face folder."""

import os
from pathlib import Path

from zgrad.backends import dtypes
from zgrad.backends.dtypes import DType
from zgrad.formats import safetensors
from zgrad.formats.files import new_folder
from zgrad.formats.json_files import JsonObject, write_object
from zgrad.models import encoder_config, hub
from zgrad.models.companions import copy_companions
from zgrad.models.encoder import Classifier
from zgrad.models.language_model import LanguageModel
from zgrad.models.lora import MergedWeights
from zgrad.models.pretrained import Pretrained
from zgrad.ops.checks import check_choice


def save(model: Pretrained, folder: str | os.PathLike[str], dtype: DType = dtypes.float32) -> None:
    """Write a model from `load` to a new folder, with its tokenizer and any adapters merged in."""
    if not isinstance(model, Pretrained):
        raise TypeError(f"save: expected a model from load, got {type(model).__name__}")
    check_choice("save", "dtype", dtype, (dtypes.float32, *dtypes.HALVES))
    weights = {name: weight.to(dtype) for name, weight in MergedWeights(model).items()}
    for name in (name for name, weight in weights.items() if not weight.isfinite().all()):
        raise ValueError(f"tensor {name} has values that are not finite in {dtype._name}")
    config = current_config(model)
    config |= {key: dtype._name for key in ("dtype", "torch_dtype") if key in config}
    if isinstance(model, LanguageModel):  # an adapter may have parted them
        config["tie_word_embeddings"] = model._is_tied()
    with new_folder(Path(folder)) as draft:
        write_object(draft / hub.CONFIG, {"dtype": dtype._name} | config)
        with (draft / hub.WEIGHTS).open("wb") as file:
            safetensors.write(file, weights, {"format": "pt"})
        copy_companions(model._origin.companions, draft)


def current_config(model: Pretrained) -> JsonObject:
    """config.json, with the head that the model has now."""
    config = dict(model._origin.config)
    if isinstance(model, Classifier):
        labels = model._config.labels
        for stale in ("num_labels", "_num_labels"):
            config.pop(stale, None)
        config["architectures"] = [encoder_config.FAMILIES[config["model_type"]][1]]
        config["id2label"] = {str(number): label for number, label in enumerate(labels)}
        config["label2id"] = {label: number for number, label in enumerate(labels)}
        config["problem_type"] = model._config.problem_type
    return config
