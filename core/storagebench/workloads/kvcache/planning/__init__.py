"""What a KV run will do, worked out before any I/O."""
