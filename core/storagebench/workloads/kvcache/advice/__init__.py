"""`kvcache advise`: what to buy for KV-cache offload."""
