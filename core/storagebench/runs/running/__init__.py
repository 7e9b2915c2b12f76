"""Carrying a plan out: the ranks, their supervisor, and the clean-up."""
