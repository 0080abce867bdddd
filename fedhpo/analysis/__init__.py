"""Reading an experiment folder, without torch, the data or the user's code."""
