"""A run folder: its events, and the result and audit that follow from them."""
