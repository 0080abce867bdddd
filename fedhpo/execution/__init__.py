"""Where cohorts are trained: in this process, on worker processes or on Ray."""
