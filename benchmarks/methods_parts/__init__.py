"""The measurements of `methods.py`."""
