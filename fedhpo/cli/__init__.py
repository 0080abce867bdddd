"""The command line: parse arguments, show progress, print results and errors."""
