"""Optuna's tree-structured Parzen estimator (Bergstra et al. 2011)."""

import logging
import math
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np

from fedhpo.errors import logging_only
from fedhpo.search.model_based import Evidence, ModelSearcher
from fedhpo.trials.work import Params

_ASKS = 4  # of the model, before a random candidate takes the place of one that is not new


class TpeSearcher(ModelSearcher):
    """Proposes where good results are dense and the others are not. Pending ones count as bad."""

    def _proposals(self, evidence: Evidence, rng: np.random.Generator) -> Iterator[Params]:
        from optuna.distributions import CategoricalDistribution, FloatDistribution

        sizes = {key: len(d.choices or ()) for key, d in self.space.dimensions.items()}
        # Ranges are searched on the unit interval, and choices by their index.
        distributions = {
            key: CategoricalDistribution(range(size)) if size else FloatDistribution(0.0, 1.0)
            for key, size in sizes.items()
        }
        with _quiet():
            study = _study(evidence, sizes, distributions, int(rng.integers(2**32)))
        for _ in range(_ASKS):
            with _quiet():
                asked = study.ask(distributions).params
            yield self.space.from_unit(
                [(asked[key] + 0.5) / size if size else asked[key] for key, size in sizes.items()]
            )


def _study(
    evidence: Evidence, sizes: dict[str, int], distributions: dict[str, Any], seed: int
) -> Any:
    """A new Optuna study for each suggestion, since a sampler that is kept has a state."""
    import optuna
    from optuna.trial import TrialState

    sampler = optuna.samplers.TPESampler(
        n_startup_trials=0, seed=seed, multivariate=True, group=True, constant_liar=True
    )
    study = optuna.create_study(sampler=sampler, study_name="fedhpo")
    losses = [*evidence.losses.tolist(), *[None] * len(evidence.pending)]
    for point, loss in zip([*evidence.points, *evidence.pending], losses, strict=True):
        params = {
            key: int(unit * size) if size else unit
            for (key, size), unit in zip(sizes.items(), point.tolist(), strict=True)
            if not math.isnan(unit)
        }
        trial = optuna.trial.create_trial(
            state=TrialState.RUNNING if loss is None else TrialState.COMPLETE,
            value=loss,
            params=params,
            distributions={key: distributions[key] for key in params},
        )
        study.add_trial(trial)
    return study


@contextmanager
def _quiet() -> Iterator[None]:
    """Hold back Optuna's notes on our own studies, and leave the user's verbosity as it is."""
    from optuna.exceptions import ExperimentalWarning

    storage_logger = logging.getLogger("optuna.storages._in_memory")
    with (
        logging_only(lambda record: record.levelno > logging.INFO, storage_logger),
        warnings.catch_warnings(action="ignore", category=ExperimentalWarning),
    ):
        yield
