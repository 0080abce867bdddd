"""Metrics: their names and directions, their values for each client, and summaries of those."""

from fedhpo.metrics.clients import client_metrics
from fedhpo.metrics.names import MetricName, parse_metric
from fedhpo.metrics.registry import (
    SUPPORT_METRICS,
    check_metrics,
    lookup_metric,
    needs_classes,
    register_metric,
)
from fedhpo.metrics.summaries import summarize

__all__ = [
    "SUPPORT_METRICS",
    "MetricName",
    "check_metrics",
    "client_metrics",
    "lookup_metric",
    "needs_classes",
    "parse_metric",
    "register_metric",
    "summarize",
]
