"""Synthetic traffic: MLPerf's users, their documents, and scaling their number."""
