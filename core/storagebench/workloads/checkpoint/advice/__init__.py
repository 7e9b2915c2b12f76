"""`checkpointing advise`: what checkpoints cost a training job."""
