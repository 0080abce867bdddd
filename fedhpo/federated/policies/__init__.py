"""Policies: what picks each client's hyperparameters in each round of a course."""
