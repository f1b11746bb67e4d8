"""Writing a model for other tools, so that they run it and show it text as its run did."""

import json
import re
import sys
from datetime import datetime
from pathlib import Path
from typing import Any

from zgrad.backends import dtypes
from zgrad.formats import gguf
from zgrad.formats.files import removed_on_signal
from zgrad.formats.json_files import JsonObject, read_object_if_any
from zgrad.models import hub
from zgrad.models.adapters import lora, peft
from zgrad.models.export import onnx, saving
from zgrad.models.export.gguf import export_gguf
from zgrad.models.pretrained import Pretrained
from zgrad.models.text.generation_config import read_generation_config
from zgrad.models.text.tokenizer import Tokenizer
from zgrad.models.text.tokenizer_files import merged_tokenizer_folder
from zgrad.training.options import ExportOptions
from zgrad.training.settings import Usage
from zgrad.training.tasks.task import Task

_FOLDER_DTYPES = {"f32": dtypes.float32, "f16": dtypes.float16, "bf16": dtypes.bfloat16}
# Each with its dtypes.
FORMATS = {"hf": tuple(_FOLDER_DTYPES), "peft": ("f32",), "gguf": gguf.DTYPES, "onnx": ("f32",)}
_DATE_CALL = re.compile(r"""\bstrftime_now\(\s*(["'])([^"'\\]*)\1\s*\)""")
# transformers takes these from config.json only where there is no generation_config.json.
_GENERATION_FIELDS = """
    bos_token_id eos_token_id pad_token_id do_sample temperature top_k top_p repetition_penalty
    max_length min_length num_beams length_penalty no_repeat_ngram_size typical_p bad_words_ids
    suppress_tokens begin_suppress_tokens forced_bos_token_id forced_eos_token_id
"""


def check_options(format: str, to: Path, given: ExportOptions) -> None:
    if format not in FORMATS:
        raise ValueError(f"--format must be one of {', '.join(FORMATS)}; got {format!r}")
    if given.dtype not in FORMATS[format]:
        allowed = ", ".join(FORMATS[format])
        raise ValueError(
            f"--dtype for --format {format} must be one of {allowed}; got {given.dtype}"
        )
    if format != "gguf":
        given.refuse(["byte_order"], f"--format {format} is little-endian on every host")
    if format != "onnx":
        given.refuse(["kv_cache"], "it is for --format onnx")
    if format in ("gguf", "onnx") and to.exists():
        raise ValueError(f"{to} already exists; choose another name")


def export(
    model: Pretrained,
    task: type[Task],
    usage: Usage | None,
    format: str,
    to: Path,
    given: ExportOptions,
) -> list[str]:
    """Returns remarks on what the format cannot carry, and the other tool must be told."""
    origin = model._origin
    if not task.generates:
        given.refuse(["kv_cache"], "the model does not generate text")
    if format == "peft" and not lora.adapters(model):
        raise ValueError(f"{origin.source.name} has no LoRA adapter; export it with --format hf")
    with (
        merged_tokenizer_folder(origin.tokenizer_sources) as staged,
        removed_on_signal(staged.folder),
    ):
        if usage:
            shared = usage if task.needs_base else usage.with_(base=None)
            _impose(shared, staged.folder, truncates=not task.generates)
        padding = _impose_padding(model, staged.folder) if usage and not task.generates else {}
        config = origin.config | padding if format == "hf" else origin.config
        model._origin = origin._replace(config=config, tokenizer_sources=(staged,))
        try:
            if format == "gguf":
                read = usage.data.tokenizer if usage else Tokenizer
                order, is_chat = given.byte_order or sys.byteorder, bool(usage and usage.is_chat)
                return export_gguf(model, read(staged.folder), to, given.dtype, order, is_chat)
            if format == "onnx":
                onnx.export_onnx(model, to, given.kv_cache)
                return [f"Its tokenizer is in {onnx.tokenizer_folder(to)}"]
            if format == "hf":
                saving.save(model, to, _FOLDER_DTYPES[given.dtype])
                return _class_remarks(model)
            peft.save_adapter(model, to)
            return _class_remarks(model) + _peft_remarks(model, staged.folder, padding)
        finally:
            model._origin = origin


def _class_remarks(model: Pretrained) -> list[str]:
    family = model._origin.family
    if family.has_classifiers or not model._has_labels:
        return []
    return [f"transformers has no {family.name}{model._architecture}, so only zgrad can run this"]


def _peft_remarks(model: Pretrained, tokenizer_folder: Path, padding: JsonObject) -> list[str]:
    remarks = []
    if any(parameter.is_compressed for parameter in model.parameters()):
        remarks.append(
            "The adapter was trained on a compressed base, so it also holds each matrix that"
            " compression changed"
        )
    if labels := dict(enumerate(model._head.labels)):
        resized = ", ignore_mismatched_sizes=True" * bool(model._dropped_head)
        problem = {"problem_type": model._head.problem_type} if model._head.problem_type else {}
        more = "".join(f", {name}={value!r}" for name, value in (problem | padding).items())
        remarks.append(f"PEFT keeps no labels: load the base with id2label={labels}{resized}{more}")
    elif (stops := _stops_of(tokenizer_folder)) != _stops_of(model._origin.source.folder):
        remarks.append(f"PEFT stops only where the base does: generate with eos_token_id={stops}")
    return remarks


def _impose(usage: Usage, folder: Path, truncates: bool) -> None:
    """Rewrites the tokenizer's files there, so that other tools read a text as the run did."""
    settings = read_object_if_any(folder / hub.TOKENIZER_CONFIG)
    _impose_templates(usage, folder, settings)
    _impose_length(usage, folder, settings, truncates)
    _write(folder / hub.TOKENIZER_CONFIG, settings)
    if not truncates:  # since it generates
        tokenizer = usage.data.tokenizer(folder)
        _add_stops(folder, tokenizer.reply_ending_ids if usage.is_chat else tokenizer.stop_ids)
    _write(folder / hub.USAGE, usage.with_data(files=[], class_weights=None).model_dump())


def _impose_templates(usage: Usage, folder: Path, settings: JsonObject) -> None:
    date = datetime.fromisoformat(usage.data.date)

    def dated(value: Any) -> Any:
        """A template, or any list or object of them, that writes the date that the run saw."""
        if isinstance(value, list):
            return list(map(dated, value))
        if isinstance(value, dict):
            return {key: dated(item) for key, item in value.items()}
        return value and _DATE_CALL.sub(lambda x: json.dumps(date.strftime(x[2])), str(value))

    for path in (path for pattern in hub.TEMPLATES for path in list(folder.glob(pattern))):
        if not usage.data.chat_template:
            path.unlink()
        elif usage.is_chat:
            source = path.read_bytes().decode(errors="surrogateescape")
            path.write_bytes(dated(source).encode(errors="surrogateescape"))
    if not usage.data.chat_template:
        settings.pop("chat_template", None)
    elif usage.is_chat and "chat_template" in settings:
        settings["chat_template"] = dated(settings["chat_template"])


def _impose_length(usage: Usage, folder: Path, settings: JsonObject, truncates: bool) -> None:
    """A classifier's texts are cut where the run cut them. A decoder's are left whole."""
    description = read_object_if_any(folder / hub.TOKENIZER)
    side = usage.data.tokenizer(folder).settings["truncation_side"].lower()
    for stale in ("max_length", "max_len", "stride", "truncation_strategy"):
        settings.pop(stale, None)
    description |= {"truncation": None, "padding": None}
    if truncates:
        settings |= {
            "model_max_length": usage.max_length,
            "truncation_side": side,
            "padding_side": "right",
            "split_special_tokens": True,  # a text that spells one stays text
        }
        description["truncation"] = {
            "direction": side.title(),
            "max_length": usage.max_length,
            "strategy": "LongestFirst",
            "stride": 0,
        }
    elif isinstance(stated := settings.get("model_max_length"), int):
        settings["model_max_length"] = max(stated, usage.max_length)
    if (folder / hub.TOKENIZER).exists():
        _write(folder / hub.TOKENIZER, description)


def _impose_padding(model: Pretrained, folder: Path) -> JsonObject:
    """In a batch, other tools find a decoder's last token by the padding after it.

    So the tokenizer gets the config's padding token. Returns what to add to a config that has none.
    """
    if not model._backbone._is_causal:
        return {}
    tokenizer, stated = Tokenizer(folder), model._origin.config.get("pad_token_id")
    ending = tokenizer.framed([[-1]])[0][-1]
    specials = sorted(tokenizer.special_ids.items(), key=lambda item: item[0] != "pad_token")
    ids = [stated] if stated in range(tokenizer.size) else [x for _, x in specials if x != ending]
    if not ids:
        return {}
    settings = read_object_if_any(folder / hub.TOKENIZER_CONFIG)
    settings["pad_token"] = tokenizer.backend.id_to_token(ids[0])
    _write(folder / hub.TOKENIZER_CONFIG, settings)
    return {} if ids[0] == stated else {"pad_token_id": ids[0]}


def _write(path: Path, value: JsonObject) -> None:
    """To a temporary copy, which need not survive a crash."""
    path.write_text(f"{json.dumps(value, indent=2)}\n")


def _stops_of(folder: Path) -> list[Any]:
    """The tokens at which transformers stops."""
    stops = read_generation_config(folder).get("eos_token_id")
    return stops if isinstance(stops, list) else [stops] * (stops is not None)


def _add_stops(folder: Path, ids: list[int]) -> None:
    if any(id not in _stops_of(folder) for id in ids):
        fields, path = read_generation_config(folder), folder / hub.GENERATION_CONFIG
        kept = {x: fields.get(x) for x in _GENERATION_FIELDS.split() if fields.get(x) is not None}
        _write(path, kept | read_object_if_any(path) | {"eos_token_id": ids})
