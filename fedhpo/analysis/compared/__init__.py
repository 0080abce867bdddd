"""A comparison of methods, as its folder tells it."""
