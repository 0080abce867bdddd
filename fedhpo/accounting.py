"""Privacy accounting, by the library dp-accounting."""
