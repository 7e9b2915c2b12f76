"""The files of MLPerf's kv-cache.py: its config and its I/O trace."""
