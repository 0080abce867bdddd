"""The report: one HTML file that needs no network."""

from fedhpo.analysis.report.page import render

__all__ = ["render"]
