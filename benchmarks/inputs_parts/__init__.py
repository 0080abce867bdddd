"""The measurements of `inputs.py`, and the baselines that it compares with."""
