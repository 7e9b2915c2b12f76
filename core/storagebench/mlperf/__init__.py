"""MLPerf Storage facts as data, shared by the workloads and the submission checker."""
