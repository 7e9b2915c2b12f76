"""Resharded restore: save on one parallel layout, restore on another."""
