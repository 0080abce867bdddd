"""Learned schedules by the cross-entropy method."""
