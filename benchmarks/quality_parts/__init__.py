"""The tasks, methods, scores and report of `quality.py`."""
