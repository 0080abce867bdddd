"""Serves a trial's algorithms: their chain, what they remember, and a round under their hooks."""
