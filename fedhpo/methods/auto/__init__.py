"""The scheduler `auto`, and its searcher."""
