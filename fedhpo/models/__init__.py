"""The built-in networks and criteria."""
