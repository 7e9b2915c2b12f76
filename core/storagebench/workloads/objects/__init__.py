"""Putting and getting many objects."""
