"""Successive halving and Hyperband."""
