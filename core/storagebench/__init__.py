"""The engine behind storagebench-tui."""
