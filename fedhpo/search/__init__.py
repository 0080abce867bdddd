"""Search spaces, searchers, trial groups and the work that a study hands out."""
