"""The experiment folder: journal, checkpoints, lock and format version."""
