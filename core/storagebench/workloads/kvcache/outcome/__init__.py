"""From what the ranks counted to a KV run's figures and findings."""
