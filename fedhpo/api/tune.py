"""`tune`: a config in, an experiment folder out."""

import logging
import os
from collections.abc import Mapping
from typing import Any, cast

import numpy as np

from fedhpo.analysis.analysis import ExperimentAnalysis
from fedhpo.api.runners import make_runner
from fedhpo.api.search import Search
from fedhpo.config import CN, load_config
from fedhpo.config.loading import searched_space
from fedhpo.config.roles import switched_on
from fedhpo.config.sections.objectives import named_metrics, named_scores
from fedhpo.data.lazy import with_collate
from fedhpo.data.row_source import Collate
from fedhpo.errors import ConfigError, logger
from fedhpo.metrics.costs import EPSILON, SECONDS
from fedhpo.metrics.names import GLOBAL, UNSEEN, WEIGHTED_AVG, parse_metric
from fedhpo.register import get_scheduler
from fedhpo.search.space import Space
from fedhpo.store.folder import Start
from fedhpo.study.first import noted_first
from fedhpo.study.searchers import make_searcher

Config = CN | Mapping[str, Any] | str | os.PathLike[str]


def tune(
    cfg: Config,
    data: Any = None,
    model: Any = None,
    *,
    retry_failed: bool = False,
    extend: bool = False,
    collate: Collate | None = None,
) -> ExperimentAnalysis:
    """Run the search that `cfg` describes, or resume it, in `hpo.working_folder`.

    Args:
        cfg: A config, or the path or mapping to load one from.
        data: In place of `data.type`: a DataFrame or `{client: DataFrame}`, which is read as the
            same table in a file is, or `{client: {"train" / "val" / "test": part}}`.
        model: In place of `model.type`: `fn(model_cfg, input_shape) -> torch.nn.Module`, such a
            function without arguments, or a module to copy.
        retry_failed: Train the folder's failed trials again, and decide anew with their results.
        extend: If `hpo` or `federate.total_round_num` has changed, start a new run in the folder,
            which reuses what the earlier ones trained.
        collate: Joins a list of the parts' rows to a batch `(x, y)`, as a DataLoader's
            `collate_fn` does. `x` may be a mapping, which the model gets as keywords.

    Returns:
        The results, as `ExperimentAnalysis` also reads them from the folder.

    Examples:
        >>> hpo = {"scheduler": "grid", "ss": {"train.optimizer.lr": [0.0001, 0.1]}}
        >>> analysis = fedhpo.tune({"data.type": "wine", "federate.total_round_num": 5, "hpo": hpo})
        >>> analysis.best_config
        {'train.optimizer.lr': 0.1}
    """
    start = start_of(retry=retry_failed, extend=extend)
    search = prepare(load_config(cfg), with_collate(data, collate), model)
    return ExperimentAnalysis(search.run(start))


def start_of(overwrite: bool = False, retry: bool = False, extend: bool = False) -> Start:
    """What the flags ask of a folder."""
    if overwrite and (retry or extend):
        other = "--retry-failed" if retry else "--extend"
        raise ConfigError(f"--overwrite deletes the trials that {other} needs. Give one.")
    if retry and extend:
        raise ConfigError("--extend trains failed trials again anyway. Leave out --retry-failed.")
    return "overwrite" if overwrite else "retry" if retry else "extend" if extend else "resume"


def prepare(cfg: CN, data: Any = None, model: Any = None) -> Search:
    """Load and check all that the search needs."""
    cfg = cfg.clone()
    cfg.freeze()
    space = Space(searched_space(cfg))
    if not len(space) and get_scheduler(cfg.hpo.scheduler).needs_space:
        # A method that tunes inside a course can be the whole search.
        alone = [name for name in switched_on(cfg) if not get_scheduler(name).needs_space]
        if alone and not get_scheduler(cfg.hpo.scheduler).overrides:
            return prepare(cfg.with_params({"hpo.scheduler": alone[0]}), data, model)
        raise ConfigError(
            "hpo.ss is empty, so there is nothing to search. Give a search space there, such "
            "as {train.optimizer.lr: {type: float, lower: 0.01, upper: 1.0, log: true}}, or "
            "run one course with `fedhpo train`."
        )
    first = noted_first(cfg, space)
    runner = make_runner(cfg, data, model)
    described = runner.header() | first
    if not cfg.hpo.trainable:
        _require_evaluated(cfg, runner)
        _warn_of_free_work(cfg, space)
        _warn_of_squared_weights(cfg, runner)
        _warn_of_f1(cfg, runner)
        described |= {"engine": cast(Any, runner).engine}
    return Search(cfg, space, runner, make_searcher(cfg, space), described)


def _require_evaluated(cfg: CN, runner: Any) -> None:
    """Refuse an objective or a constraint that no course would have a value for."""

    def refusal(name: str, cause: str) -> ConfigError:
        key = "hpo.constraints" if name in cfg.hpo.constraints else "hpo.objectives"
        return ConfigError(f"{key}: {name} cannot be computed, since {cause}")

    if EPSILON in named_metrics(cfg.hpo) and not cfg.privacy.use:
        raise refusal(EPSILON, "training is not private. Set privacy.use.")
    has_unseen = cfg.federate.unseen_clients or cfg.federate.unseen_clients_rate > 0
    for name in map(parse_metric, named_scores(cfg.hpo)):
        if not len(runner.data.splits[name.split].y):
            raise refusal(name.full, f"the data has no '{name.split}' rows. See data.splits.")
        if name.summary == UNSEEN and not has_unseen:
            raise refusal(name.full, "no client is unseen. Set federate.unseen_clients_rate.")


def _warn_of_free_work(cfg: CN, space: Space) -> None:
    of_work = ("train.local_update_steps", "train.batch_or_epoch", "dataloader.batch_size")
    searched = [key for key in of_work if key in space.keys]
    if searched and SECONDS in named_metrics(cfg.hpo) and not cfg.cost.rows_per_c:
        logger.warning(
            "%s is searched, but on the clock of cost.seconds any local work takes cost.c seconds. "
            "Set cost.rows_per_c to the rows that a client processes in that time.",
            searched[0],
        )


def _warn_of_f1(cfg: CN, runner: Any) -> None:
    name = parse_metric(cfg.hpo.metric)
    is_tuned = name.metric == "f1" and name.summary != GLOBAL
    is_shown = (
        "f1" in cfg.eval.metrics and name.summary != GLOBAL and not cfg.federate.make_global_eval
    )
    if (is_tuned or is_shown) and runner.data.classes and not runner.data.targets.positions:
        split = runner.data.splits[name.split]
        owners = np.repeat(np.arange(len(runner.clients)), np.diff(split.offsets))
        pairs = len(np.unique(owners * len(runner.data.classes) + split.y))
        if pairs < len(np.unique(owners)) * len(np.unique(split.y)):
            logger.log(
                logging.WARNING if is_tuned else logging.INFO,
                "f1 averages over each client's own classes, and some clients lack a class: there "
                "a model that never predicts it loses nothing. %s.%s_f1 pools the clients' rows.",
                *(GLOBAL, name.split),
            )


def _warn_of_squared_weights(cfg: CN, runner: Any) -> None:
    name = parse_metric(cfg.hpo.metric)
    if name.summary == WEIGHTED_AVG and name.metric == "loss":
        rows = np.diff(runner.data.splits[name.split].offsets)
        if len(rows := rows[rows > 0]) and rows.max() > rows.min() + 1:
            logger.warning(
                "hpo.metric: %s_loss is a sum over a client's rows, so clients count by their rows "
                "squared, and these have %d to %d. To count each row once, set hpo.metric to "
                "%s_avg_loss.",
                *(name.split, rows.min(), rows.max(), name.split),
            )
