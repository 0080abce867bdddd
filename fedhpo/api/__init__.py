"""Wires the parts into `tune` and `train`."""
