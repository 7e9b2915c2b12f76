"""The files of MLPerf's kv-cache.py: its config, I/O trace, JSON summary and workbook."""
