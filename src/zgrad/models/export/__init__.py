"""Writing a model for other tools: a Hugging Face folder, or a GGUF file."""
