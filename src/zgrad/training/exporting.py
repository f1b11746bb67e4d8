"""Writing a result for other tools, so that it is the same model there."""

from pathlib import Path

from zgrad.backends import dtypes
from zgrad.models.adapters import lora, peft
from zgrad.models.export import saving
from zgrad.models.export.gguf import export_gguf
from zgrad.models.heads.sequence_classification import SequenceClassifier
from zgrad.models.pretrained import Pretrained
from zgrad.models.text.tokenizer import Tokenizer
from zgrad.models.text.tokenizer_files import merged_tokenizer_folder
from zgrad.training.results import Result
from zgrad.training.usage import stops_of

FOLDER_DTYPES = {"f32": dtypes.float32, "f16": dtypes.float16, "bf16": dtypes.bfloat16}


def export(result: Result, format: str, to: Path, dtype: str, byte_order: str) -> list[str]:
    """Returns remarks on what the format cannot carry, and the other tool must be told."""
    model, origin, usage = result.model, result.model._origin, result.usage
    result.check_trained()
    if format == "peft" and not lora.adapters(model):
        raise ValueError(f"{origin.source.name} has no LoRA adapter; export it with --format hf")
    with merged_tokenizer_folder(origin.tokenizer_sources) as staged:
        if usage:
            usage.impose(staged.folder, isinstance(model, SequenceClassifier))
        model._origin = origin._replace(tokenizer_sources=(staged,))
        try:
            if format == "gguf":
                is_chat = bool(usage and usage.is_chat)
                return export_gguf(model, Tokenizer(staged.folder), to, dtype, byte_order, is_chat)
            if format == "hf":
                saving.save(model, to, FOLDER_DTYPES[dtype])
                return []
            peft.save_adapter(model, to)
            return _peft_remarks(model, staged.folder)
        finally:
            model._origin = origin


def _peft_remarks(model: Pretrained, companions: Path) -> list[str]:
    remarks = []
    if any(parameter.is_compressed for parameter in model.parameters()):
        remarks.append(
            "The adapter was trained on a compressed base, so it also holds each matrix that"
            " compression changed"
        )
    if isinstance(model, SequenceClassifier):
        labels = dict(enumerate(model._head.labels))
        resized = ", ignore_mismatched_sizes=True" * bool(model._dropped_head)
        remarks.append(f"PEFT keeps no labels: load the base with id2label={labels}{resized}")
    elif (stops := stops_of(companions)) != stops_of(model._origin.source.folder):
        remarks.append(f"PEFT stops only where the base does: generate with eos_token_id={stops}")
    return remarks
