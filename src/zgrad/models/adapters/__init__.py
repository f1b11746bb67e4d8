"""LoRA adapters: adding them to a model, and storing them as the PEFT library does."""
