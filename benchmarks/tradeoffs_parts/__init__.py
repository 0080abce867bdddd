"""The measurements of `tradeoffs.py`."""
