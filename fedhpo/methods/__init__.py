"""The search methods, one a file. Each is a function over a `Study`."""
