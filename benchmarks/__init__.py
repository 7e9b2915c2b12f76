"""Speed targets, measured as ratios from one run. `make bench` runs every `bench_*` module."""
