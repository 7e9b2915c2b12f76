"""Checkpoints through the real torch.distributed.checkpoint. Only ranks import torch."""
