"""Writing a Hugging Face folder."""

import os
from pathlib import Path

from zgrad.backends import dtypes
from zgrad.backends.dtypes import DType
from zgrad.formats import safetensors
from zgrad.formats.files import new_folder
from zgrad.formats.json_files import write_object
from zgrad.models import hub
from zgrad.models.adapters.lora import MergedWeights
from zgrad.models.pretrained import Pretrained
from zgrad.models.text.tokenizer_files import copy_tokenizer_files
from zgrad.ops.checks import check_choice


def save(model: Pretrained, folder: str | os.PathLike[str], dtype: DType = dtypes.float32) -> None:
    """Write a model from `load` to a new folder, with its tokenizer and any adapters merged in.

    Args:
        model: The model. Compressed weights are written expanded.
        folder: Where to write it, as transformers does. It must be new or empty.
        dtype: Of the stored weights: `zgrad.float32`, `zgrad.float16` or `zgrad.bfloat16`.

    Example:
        >>> model = zgrad.models.load("bert-base-uncased", num_labels=3)
        >>> zgrad.models.save(model, "classifier", zgrad.bfloat16)
        >>> zgrad.load("classifier/model.safetensors")["classifier.weight"].dtype
        zgrad.bfloat16
    """
    if not isinstance(model, Pretrained):
        raise TypeError(f"save: expected a model from load, got {type(model).__name__}")
    check_choice("save", "dtype", dtype, (dtypes.float32, *dtypes.HALVES))
    weights = {name: weight.to(dtype) for name, weight in MergedWeights(model).items()}
    for name in (name for name, weight in weights.items() if not weight.isfinite().all()):
        raise ValueError(f"tensor {name} has values that are not finite in {dtype._name}")
    config = model._current_config()
    config |= {key: dtype._name for key in ("dtype", "torch_dtype") if key in config}
    if model._token_paths():  # an adapter may have parted them
        config["tie_word_embeddings"] = model._is_tied()
    with new_folder(Path(folder)) as draft:
        write_object(draft / hub.CONFIG, {"dtype": dtype._name} | config)
        together = {k: x for k, x in weights.items() if not k.startswith(model._stored_apart)}
        with (draft / hub.WEIGHTS).open("wb") as file:
            safetensors.write(file, together, {"format": "pt"})
        copy_tokenizer_files(model._origin.tokenizer_sources, draft)
        model._write_apart(draft, dtype)
