"""Metrics: their names and directions, their values for each client, and summaries of those."""
