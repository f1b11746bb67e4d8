"""Writing a text model as an ONNX file, with its tokenizer in a folder beside it."""

import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from zgrad import nn, onnx
from zgrad.backends.dtypes import int64
from zgrad.core.grad_mode import no_grad
from zgrad.core.tensor import Tensor
from zgrad.formats.files import new_folder
from zgrad.formats.json_files import write_object
from zgrad.models import hub
from zgrad.models.families.causal import ExportedPass
from zgrad.models.pretrained import Pretrained
from zgrad.models.text.tokenizer_files import copy_tokenizer_files
from zgrad.ops.tensor.creation import ones

_ROWS = {0: "batch", 1: "length"}
_ROLES = "key", "value"


class _Scores(nn.Module):
    def __init__(self, model: Pretrained) -> None:
        super().__init__()
        self.model = model

    def forward(self, input_ids: Tensor, attention_mask: Tensor, **further: Tensor) -> Any:
        output = self.model(input_ids, attention_mask, **further)
        return getattr(output, self.model._output_name)


class _ScoresAndCache(_Scores):
    def forward(self, input_ids: Tensor, attention_mask: Tensor, **past: Tensor) -> Any:
        model: Any = self.model
        places = (attention_mask.cumsum(1) - 1).clamp(min=0)  # rows may be padded on the left
        padding = (attention_mask != 0)[:, None, None]
        positions = ExportedPass(input_ids.size(1), padding, list(past.values()), places)
        return model.lm_head(model._backbone._states(input_ids, positions)), positions.present


def write_graph(model: Pretrained, path: Path, cache: bool, metadata: Mapping[str, str]) -> None:
    """With `cache`, a decoder also takes each layer's keys and values so far, and returns them."""
    ids = ones(1, 1, dtype=int64)
    inputs = {"input_ids": ids, "attention_mask": ids, **model._further_inputs(ids)}
    axes, outputs = {name: _ROWS for name, x in inputs.items() if x.ndim}, [model._output_name]
    scores = _ScoresAndCache(model) if cache else _Scores(model)
    if cache:
        with no_grad():
            _, present = scores(ids, ids)
        axes["attention_mask"] = {0: "batch", 1: "total_length"}
        for number, x in enumerate(present):
            name = f"{number // 2}.{_ROLES[number % 2]}"
            inputs[f"past_key_values.{name}"] = x[:, :, :0]
            axes[f"past_key_values.{name}"] = {0: "batch", 2: "past_length"}
            outputs.append(f"present.{name}")
            axes[f"present.{name}"] = {2: "total_length"}
    names: Any = {"input_names": list(inputs), "output_names": outputs, "dynamic_axes": axes}
    path.parent.mkdir(parents=True, exist_ok=True)
    onnx.export(scores, (), path, inputs, **names, metadata=metadata)


def tokenizer_folder(path: Path) -> Path:
    return path.with_name(f"{path.stem}-tokenizer")


def export_onnx(model: Pretrained, path: Path, cache: bool) -> None:
    labels = {"labels": json.dumps(model._head.labels)} if model._head.labels else {}
    with new_folder(tokenizer_folder(path)) as draft:
        copy_tokenizer_files(model._origin.tokenizer_sources, draft)
        write_object(draft / hub.CONFIG, model._current_config())
        write_graph(model, path, cache, labels)
