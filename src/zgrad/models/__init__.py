"""Pretrained models from Hugging Face folders, with their tokenizers and LoRA adapters."""

from zgrad.models.adapters.lora import add_lora
from zgrad.models.adapters.peft import save_adapter
from zgrad.models.adapters.stored_adapter import load_adapter
from zgrad.models.auto_tokenizer import Tokenizer, load_tokenizer
from zgrad.models.export.saving import save
from zgrad.models.runs import load

__all__ = [
    "Tokenizer",
    "add_lora",
    "load",
    "load_adapter",
    "load_tokenizer",
    "save",
    "save_adapter",
]
