"""`tune`: a config in, an experiment folder out."""

import logging
import os
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from fedhpo.analysis.analysis import ExperimentAnalysis
from fedhpo.analysis.experiment import Experiment
from fedhpo.api.outputs import write_outputs
from fedhpo.config import CN, load_config, searched_space
from fedhpo.errors import ConfigError
from fedhpo.register import SCHEDULERS
from fedhpo.search.ledger import Spent
from fedhpo.search.searcher import Searcher
from fedhpo.search.space import Space
from fedhpo.search.work import Runner
from fedhpo.store.folder import Start, open_folder
from fedhpo.study.executor import InlineExecutor
from fedhpo.study.pricing import price
from fedhpo.study.progress import Progress
from fedhpo.study.search import search
from fedhpo.study.searchers import make_searcher

logger = logging.getLogger("fedhpo")
Config = CN | Mapping[str, Any] | str | os.PathLike[str]
_PENDING = {"num_workers": 0, "executor": "auto", "time_budget": 0, "trial_timeout": 0}


def tune(cfg: Config, data: Any = None, model: Any = None) -> ExperimentAnalysis:
    """Run the search that `cfg` describes, or resume it, in `hpo.working_folder`.

    Args:
        cfg: A config, or the path or mapping to load one from.
        data: `{client: {"train" / "val" / "test": part}}`, in place of `data.type`.
        model: `fn(model_cfg, input_shape) -> torch.nn.Module`, in place of `model.type`.
    """
    return ExperimentAnalysis(Search.prepare(load_config(cfg), data, model).run().path)


@dataclass(frozen=True)
class Search:
    """A search whose config, space and data have passed their checks."""

    cfg: CN
    space: Space
    runner: Runner
    searcher: Searcher
    fingerprints: dict[str, str]
    samples: int  # rows of data, in all splits
    understood: list[str]  # lines about the data, the model and the engine

    @classmethod
    def prepare(cls, cfg: CN, data: Any = None, model: Any = None) -> "Search":
        """Load and check all that the search needs. Nothing is trained or written."""
        from fedhpo.federated.runner import FederatedRunner

        cfg = cfg.clone()
        cfg.freeze()
        space = Space(searched_space(cfg))
        if not len(space) and _is_built_in(cfg.hpo.scheduler):
            raise ConfigError(
                "hpo.ss is empty, so there is nothing to search. Give a search space there, such "
                "as {train.optimizer.lr: {type: float, lower: 0.01, upper: 1.0, log: true}}, or "
                "run one course with `fedhpo train`."
            )
        for key, default in _PENDING.items():
            if cfg.hpo[key] != default:
                logger.warning("hpo.%s has no effect: searches run in this process.", key)
        runner = FederatedRunner(cfg, data, model)
        searcher = make_searcher(cfg, space)
        samples = sum(len(split.y) for split in runner.data.splits.values())
        return cls(cfg, space, runner, searcher, runner.fingerprints(), samples, runner.describe())

    def price(self) -> Spent:
        """What the search will spend, at most."""
        return price(self.cfg, self.space, self.runner)

    def run(self, start: Start = "resume", progress: Progress | None = None) -> Experiment:
        """Carry the search out, and write its results."""
        # A plugin's scheduler is not run an extra time just to size a progress bar.
        if progress and _is_built_in(self.cfg.hpo.scheduler):
            progress.planned(self.price().rounds)
        path = Path(self.cfg.hpo.working_folder).expanduser().absolute()
        described = {"kind": "federated", "config": self.cfg.to_dict(), **self.fingerprints}
        with open_folder(path, described, start) as folder:
            executor = InlineExecutor(self.runner)
            ledger = search(
                self.cfg,
                self.space,
                self.searcher,
                self.runner,
                executor,
                folder,
                progress or Progress(),
            )
            experiment = Experiment(path, folder.header, ledger, "finished")
            write_outputs(experiment, self.cfg, self.runner)
        return experiment


def _is_built_in(scheduler: str) -> bool:
    return getattr(SCHEDULERS[scheduler], "__module__", "").startswith("fedhpo.")
