"""Runs that were made before: listing, comparing, exporting and cleaning up after them."""
