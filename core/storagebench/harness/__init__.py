"""The Workload seam: what a workload declares, what it is given, and what it yields."""
