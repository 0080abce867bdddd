"""The engine that trains many trials' clients as batched tensor operations."""
