"""Graphs: their files, their division among clients, and their inputs."""
