"""What several methods ask of a search."""

from functools import partial

from fedhpo.config import CN
from fedhpo.errors import ConfigError
from fedhpo.method import Method
from fedhpo.search.space import Space
from fedhpo.study.study import Study
from fedhpo.trials.work import ENDLESS

over_a_space = partial(Method, needs_space=True, priced=True)


def require_last_round(study: Study) -> None:
    """Refuse trials without an end, for a method that cuts their course into stages."""
    if study.cfg.federate.total_round_num == ENDLESS:
        name = study.cfg.hpo.scheduler
        raise ConfigError(f"The scheduler '{name}' needs stop={{'training_iteration': ...}}.")


def round_keys(cfg: CN, space: Space) -> list[str]:
    """The keys of the space that can change during a trial."""
    changing = (key for key in space.keys if cfg.role_of(key).varies in ("round", "client"))
    return list(space.keys if cfg.hpo.trainable else changing)


def require_round_keys(cfg: CN, space: Space, method: str) -> None:
    """Refuse keys that hold for a whole course."""
    if fixed := [key for key in space.keys if key not in round_keys(cfg, space)]:
        raise ConfigError(
            f"{method} changes params during a course, which {', '.join(fixed)} cannot do. "
            "Set that in the config."
        )
