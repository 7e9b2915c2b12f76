"""Feeding training: generating a dataset, and reading it as emulated accelerators do."""
