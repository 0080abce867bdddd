"""The pictures that only some search methods have."""

from collections.abc import Callable

from fedhpo.analysis.experiment import Experiment
from fedhpo.analysis.report import lineage, per_client, proposals, untuned
from fedhpo.analysis.report.drawing import Picture
from fedhpo.methods.cem import pictures as cem
from fedhpo.methods.fedex import pictures as fedex
from fedhpo.methods.fts import pictures as fts
from fedhpo.methods.halving import pictures as brackets
from fedhpo.methods.pfedhpo import pictures as pfedhpo

# Each looks for its own records in the experiment, and gives nothing where it finds none.
PAINTERS: tuple[Callable[[Experiment], list[Picture]], ...] = (
    fedex.pictures,
    cem.pictures,
    lineage.pictures,
    brackets.pictures,
    proposals.pictures,
    pfedhpo.pictures,
    per_client.pictures,
    fts.pictures,
    untuned.pictures,
)


def pictures(experiment: Experiment) -> list[Picture]:
    """All that the experiment's method has to show."""
    return [picture for paint in PAINTERS for picture in paint(experiment)]
