"""Pretrained models from Hugging Face folders, and LoRA adapters for them."""

from zgrad.models.loading import load
from zgrad.models.lora import add_lora
from zgrad.models.peft import load_adapter, save_adapter
from zgrad.models.saving import save

__all__ = ["add_lora", "load", "load_adapter", "save", "save_adapter"]
