"""Data sets: reading them, dealing their rows to clients and splits, and encoding them."""

from fedhpo.data.dataset import SPLITS, FederatedData, Split
from fedhpo.data.load import load_data

__all__ = ["SPLITS", "FederatedData", "Split", "load_data"]
