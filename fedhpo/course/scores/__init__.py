"""Evaluating a course, and stopping it early."""
