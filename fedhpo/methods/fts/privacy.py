"""What a private search needs beside its mechanism: no client's rows may reach another's omega."""

import math

from fedhpo.config import CN
from fedhpo.config.takeover import built_in_params
from fedhpo.errors import ConfigError, logger
from fedhpo.methods.fts.server import Mechanism
from fedhpo.study.study import Study
from fedhpo.trials.work import Params

LEAST_OBS_NOISE = 1e-3  # with less, omegas are many times longer than their signal


def mechanism_of(cfg: CN) -> Mechanism:
    """The server that `hpo.fts.dp` describes."""
    dp = cfg.hpo.fts.dp
    return Mechanism(dp.sample_rate, dp.clip, dp.noise_multiplier, dp.regions)


def check(cfg: CN) -> None:
    """Refuse what would void epsilon."""
    if cfg.hpo.fts.dp.use and cfg.criterion.class_weight == "balanced":
        raise ConfigError(
            "criterion.class_weight: balanced counts the rows of all clients, so with "
            "hpo.fts.dp.use one client could move every other's message. Give a weight for each "
            "class, such as [1, 10]."
        )


def course_overrides(study: Study) -> Params:
    """For every course, so that no row that chose params is a test row in the closing ones."""
    is_private = study.cfg.hpo.fts.dp.use
    return built_in_params(study.cfg, {"data.independent_splits": True}) if is_private else {}


def probe_overrides(study: Study) -> Params:
    """For a client's evaluations."""
    if not study.cfg.hpo.fts.dp.use:
        return {}
    encoded = "all" if study.federation.model_takes_any_width else "values"
    return course_overrides(study) | built_in_params(study.cfg, {"data.local_encoding": encoded})


def warn_of_weak_signal(study: Study) -> None:
    """Name the keys under which a broadcast is mostly noise. This reads no client's rows."""
    keys, mechanism = study.cfg.hpo.fts, mechanism_of(study.cfg)
    if keys.obs_noise < LEAST_OBS_NOISE:
        logger.warning(
            "With hpo.fts.obs_noise %g, omegas are so long that clipping leaves little of their "
            "signal. Try 0.01, with hpo.fts.ls 0.2.",
            keys.obs_noise,
        )
    # Scores have the deviation 1, and an omega has about the norm sqrt(M) before it is clipped.
    signal = min(mechanism.clip / math.sqrt(mechanism.regions * keys.M), 1)
    noise = mechanism.deviations(len(study.clients), 1).max() * math.sqrt(keys.v_kernel)
    if noise > signal:
        logger.warning(
            "With %d clients, a broadcast has about %.1f times as much noise as signal. Under "
            "hpo.fts.dp, try regions 1, sample_rate 1, clip 3 or a lower noise_multiplier.",
            *(len(study.clients), noise / signal),
        )
