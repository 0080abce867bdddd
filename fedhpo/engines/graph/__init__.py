"""The fused engine of `gcn` on one graph."""
