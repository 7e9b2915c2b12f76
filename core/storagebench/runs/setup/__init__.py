"""From a preset and flags to a checked plan."""
