"""Reads a Hugging Face model config: its layers, its parameters and the size of its weights."""
