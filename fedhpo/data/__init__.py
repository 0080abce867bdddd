"""Data sets: reading them, dealing their rows to clients and splits, and encoding them."""

from fedhpo.data.load import load_data

__all__ = ["load_data"]
