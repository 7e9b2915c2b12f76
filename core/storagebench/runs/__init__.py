"""From a preset and flags to a run folder and its result."""
