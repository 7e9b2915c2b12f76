"""KV-cache tiering: traffic, cache policies, and the real and virtual tiers under them."""
