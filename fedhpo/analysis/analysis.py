"""`ExperimentAnalysis`: questions about a search, answered from its folder."""

import os
from typing import Any

from fedhpo.analysis.experiment import Experiment


class ExperimentAnalysis:
    """A finished, running or moved experiment."""

    def __init__(self, path: str | os.PathLike[str]) -> None:
        self._experiment = Experiment.open(path)

    @property
    def best_config(self) -> dict[str, Any] | None:
        """The winner's params."""
        winner = self._experiment.ledger.winner()
        return dict(winner.params) if winner else None
