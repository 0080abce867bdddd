"""What a search has cost in privacy."""

from typing import Any

from fedhpo.analysis.experiment import Experiment
from fedhpo.analysis.report.blocks import Section


def privacy_of(experiment: Experiment) -> dict[str, Any]:
    """Its field of `show --json`."""
    return {}


def privacy_lines(experiment: Experiment, summary: dict[str, Any]) -> list[tuple[str, str]]:
    """Its (label, text) lines in the terminal."""
    return []


def privacy_section(experiment: Experiment, summary: dict[str, Any]) -> Section:
    """Its part of the report."""
    return Section("privacy", "Privacy")
