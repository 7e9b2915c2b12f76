"""The command line and terminal app around the storagebench engine."""
