"""The measurements of `speed.py`, and the baselines that it compares with."""
