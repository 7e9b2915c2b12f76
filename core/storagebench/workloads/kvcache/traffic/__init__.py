"""Recorded traffic: Mooncake, Qwen Bailian, Azure, BurstGPT and ShareGPT files as requests."""
