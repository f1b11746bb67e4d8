"""Pretrained models from Hugging Face folders, and LoRA adapters for them."""

from zgrad.models.loading import load
from zgrad.models.lora import add_lora
from zgrad.models.peft import save_adapter
from zgrad.models.saving import save
from zgrad.models.stored_adapter import load_adapter

__all__ = ["add_lora", "load", "load_adapter", "save", "save_adapter"]
