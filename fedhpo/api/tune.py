"""`tune`: a config in, an experiment folder out."""

import os
from collections.abc import Mapping
from typing import Any

from fedhpo.analysis.analysis import ExperimentAnalysis
from fedhpo.api.runners import make_runner
from fedhpo.api.search import Search, is_built_in
from fedhpo.config import CN, load_config, searched_space
from fedhpo.errors import ConfigError
from fedhpo.methods.fedex.checks import arranged_for_fedex
from fedhpo.search.space import Space
from fedhpo.study.searchers import make_searcher

Config = CN | Mapping[str, Any] | str | os.PathLike[str]


def tune(cfg: Config, data: Any = None, model: Any = None) -> ExperimentAnalysis:
    """Run the search that `cfg` describes, or resume it, in `hpo.working_folder`.

    Args:
        cfg: A config, or the path or mapping to load one from.
        data: `{client: {"train" / "val" / "test": part}}`, in place of `data.type`.
        model: `fn(model_cfg, input_shape) -> torch.nn.Module`, in place of `model.type`.
    """
    return ExperimentAnalysis._of(prepare(load_config(cfg), data, model).run())


def prepare(cfg: CN, data: Any = None, model: Any = None) -> Search:
    """Load and check all that the search needs."""
    cfg = cfg.clone()
    cfg.freeze()
    space = Space(searched_space(cfg))
    cfg = arranged_for_fedex(cfg, space)
    if not len(space) and is_built_in(cfg.hpo.scheduler) and cfg.hpo.scheduler != "fedex":
        raise ConfigError(
            "hpo.ss is empty, so there is nothing to search. Give a search space there, such "
            "as {train.optimizer.lr: {type: float, lower: 0.01, upper: 1.0, log: true}}, or "
            "run one course with `fedhpo train`."
        )
    runner = make_runner(cfg, data, model)
    return Search(cfg, space, runner, make_searcher(cfg, space), runner.header())
