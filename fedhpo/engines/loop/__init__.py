"""The engine that trains one client at a time."""
