"""Standard data sets, and the formats of arrays."""
