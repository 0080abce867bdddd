"""Population-based training, and FedPop."""
