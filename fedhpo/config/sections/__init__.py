"""The built-in sections: each key with its default, its line of help and its range."""
