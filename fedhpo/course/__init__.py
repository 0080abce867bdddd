"""A federated course: its settings, policies, server, evaluation and engines."""
