"""Users' own training code, as functions or classes, run as trials."""
