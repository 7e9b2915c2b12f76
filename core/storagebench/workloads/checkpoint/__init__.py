"""Saving and restoring model checkpoints."""
