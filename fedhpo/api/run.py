"""`run`: a search over the user's own training code, with Ray Tune's names."""

import math
import os
import re
import sys
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from fedhpo.analysis.analysis import ExperimentAnalysis
from fedhpo.api.search import Search
from fedhpo.config import CN, load_config
from fedhpo.errors import ConfigError
from fedhpo.output import losable_output
from fedhpo.register import find_scheduler
from fedhpo.search.repeater import Repeater
from fedhpo.search.searcher import Searcher, batch_of
from fedhpo.store.files import digest
from fedhpo.store.folder import Start
from fedhpo.study.first import noted_first
from fedhpo.study.progress import Progress
from fedhpo.study.searchers import make_searcher, require_free_choice
from fedhpo.trainables.classes import Checkpointing
from fedhpo.trainables.runner import TrainableRunner, has_repeats
from fedhpo.trainables.session import DEFAULT_METRIC, checkpoint_to_restore
from fedhpo.trainables.variants import Variants, VariantSearcher
from fedhpo.trials.ledger import Ledger
from fedhpo.trials.work import ENDLESS


def run(
    trainable: Any,
    config: Mapping[str, Any] | None = None,
    num_samples: int = 1,
    metric: str | None = None,
    mode: str | None = None,
    name: str | None = None,
    local_dir: str | os.PathLike[str] | None = None,
    stop: Mapping[str, float] | None = None,
    checkpoint_freq: int = 0,
    checkpoint_at_end: bool = False,
    restore: str | os.PathLike[str] | None = None,
    search_alg: Searcher | str | None = None,
    scheduler: str | None = None,
    repeat: int = 1,
    num_workers: int = 0,
    seed: int = 0,
    resume: bool = False,
    *,
    hpo: Mapping[str, Any] | None = None,
    verbose: int = 0,
    extend: bool = False,
) -> ExperimentAnalysis:
    """Tune your own training code. An iteration takes the place of a round.

    Args:
        trainable: `fn(config)`, which calls `report` or returns its result; or a subclass of
            `Trainable`.
        config: Constants and markers such as `uniform` and `grid_search`, which may be nested.
        num_samples: How many candidates for each point of the grid.
        metric: The reported name that is optimised.
        mode: 'min' or 'max'.
        name: The experiment's folder within `local_dir`; by default the trainable's name.
        local_dir: Where that folder is made; by default `runs`.
        stop: Ends a trial once any of these results is at or above its value, as in
            `{"training_iteration": 9}`, which is also the length that schedulers plan for. A
            result with `done: True` ends it too.
        checkpoint_freq: Save a `Trainable` each time it has done this many iterations; 0 is only
            when it pauses.
        checkpoint_at_end: Whether a `Trainable` is saved when it ends. `run` never removes a
            checkpoint.
        restore: A checkpoint from which each trial starts, with its iteration count. A resume is
            refused if it has changed.
        search_alg: A `Searcher`, or the name of a registered one. A `Searcher` is asked for one
            candidate for each worker at a time, so a resume needs the same `num_workers`.
        scheduler: The name of a registered one that needs no clients; by default 'rs'.
        repeat: How many trials for each candidate. With several, or with `final_repeats`, each
            finds its index in `config[TRIAL_INDEX]`.
        num_workers: How many worker processes run trials; 0 runs them in this process.
        seed: Fixes the draws of the markers, of the scheduler, and of the trainable from the
            global generators.
        resume: Whether to go on with the run in the folder. Otherwise that moves to `previous/`.
        hpo: More keys of the section `hpo`, such as `{"sha.elim_rate": 2}`.
        verbose: If not 0, print a line to stderr as each trial pauses or ends.
        extend: Go on as with `resume`. If the ranges, counts, iterations, scheduler or metric have
            changed, start a new run that reuses what the earlier ones trained. Constants, and which
            keys are searched, must stay.

    Returns:
        The results. Its configs hold your own objects, where the folder has their names.

    Examples:
        >>> def objective(config):
        ...     fedhpo.report(loss=(config["x"] - 2) ** 2)
        >>> config = {"x": fedhpo.grid_search([1, 2, 3])}
        >>> fedhpo.run(objective, config, metric="loss", mode="min").best_config
        {'x': 2}
    """
    metric, mode = _objective(metric, mode, search_alg)
    limits = _limits(stop)
    last = max(math.ceil(min(limits.pop("training_iteration", ENDLESS), ENDLESS)), 1)
    indexed: bool | None = None  # a Repeater has the last word
    if isinstance(search_alg, Repeater):
        if repeat != 1:
            raise ConfigError("Give either `repeat` or a Repeater, not both.")
        repeat, indexed, search_alg = search_alg.repeat, search_alg.set_index, _Whole(search_alg)
    variants = Variants(config or {}, bool(indexed), all_grids=_is(scheduler, "grid"))
    called = getattr(getattr(trainable, "func", trainable), "__name__", type(trainable).__name__)
    called = re.sub(r"\W", "", called)
    settings = {
        "trainable": f"python:{called}",
        "working_folder": str(Path(local_dir or "runs", name or called)),
        "scheduler": scheduler or "rs",
        **({"searcher": search_alg} if isinstance(search_alg, str) else {}),
        "init_cand_num": _whole("num_samples", num_samples, 1) * variants.grid_size,
        "metric": (metric or "") if mode else "",
        "larger_better": mode == "max",
        "repeat": _whole("repeat", repeat, 1),
        "num_workers": _whole("num_workers", num_workers, 0),
        "keep_checkpoints": "all",
    }
    cfg = _config(settings, hpo or {}, seed, last, variants)
    if cfg.hpo.objectives:  # whose first is the metric, unless one was given
        metric, mode = cfg.hpo.metric, "max" if cfg.hpo.larger_better else "min"
    if indexed is None:
        variants.template.indexed = has_repeats(cfg)
    if search_alg is None or isinstance(search_alg, str):
        inner = make_searcher(cfg, variants.space)
        batch = batch_of(inner)
    else:
        require_free_choice(cfg, "the searcher given as search_alg")
        inner, batch = search_alg, max(num_workers, 1)  # it hears of each trial as soon as it can
    inner.metric, inner.mode = metric, mode
    runner = TrainableRunner(
        trainable,
        variants.template,
        Checkpointing(last, _whole("checkpoint_freq", checkpoint_freq, 0), checkpoint_at_end),
        cfg.hpo.metric,
        limits,
        checkpoint_to_restore(restore) if restore else None,
        seed=cfg.seed,
    )
    described = runner.header() | {"metric": metric} | noted_first(cfg, variants.space)
    if runner.restore:
        described["start_fingerprint"] = digest(runner.restore)
    searcher = VariantSearcher(variants, inner, seed, batch)
    search = Search(cfg, variants.space, runner, searcher, described)
    start: Start = "extend" if extend else "resume" if resume else "beside"
    experiment = search.run(start, _Lines() if verbose else Progress())
    # This analysis gives configs with the user's own objects, where the folder has their labels.
    vars(experiment)["template"] = variants.template
    return ExperimentAnalysis(experiment)


def _config(
    settings: dict[str, Any], more: Mapping[str, Any], seed: int, last: int, variants: Variants
) -> CN:
    if not isinstance(settings["scheduler"], str):
        raise ConfigError("scheduler: give the name of a registered one, such as 'sha'.")
    cfg = load_config(
        {"seed": seed, "federate.total_round_num": last, "hpo": settings}, {"hpo": dict(more)}
    )
    cfg.hpo["ss"] = variants.described() or ""
    if _is(cfg.hpo.scheduler, "grid"):
        if len(variants.space):
            raise ConfigError(f"A grid cannot hold the ranges {', '.join(variants.space.keys)}.")
        cfg.hpo["scheduler"] = "rs"  # which takes the grid's points in order
    if not _is(cfg.hpo.scheduler, "rs") and not cfg.hpo.metric:
        raise ConfigError(f"The scheduler '{cfg.hpo.scheduler}' needs `metric` and `mode`.")
    fixed = [key for key in variants.markers if key not in variants.space.keys]
    if fixed and (cfg.hpo.first_candidates or cfg.hpo.warm_start):
        raise ConfigError(
            "hpo.first_candidates and hpo.warm_start do not go with grid_search or sample_from, "
            f"which set {', '.join(fixed)}. Use choice there."
        )
    cfg.freeze()
    return cfg


def _is(scheduler: Any, built_in: str) -> bool:
    """Whether `scheduler` is that method, under any name."""
    name = str(scheduler).lower()
    return name == built_in or find_scheduler(name) is find_scheduler(built_in)


def _objective(
    metric: str | None, mode: str | None, searcher: Any
) -> tuple[str | None, str | None]:
    """The metric and the mode: those given, or else the searcher's."""
    if mode not in (None, "min", "max"):
        raise ConfigError(f"mode must be 'min' or 'max', not {mode!r}.")
    for what, given in (("metric", metric), ("mode", mode)):
        if given and (own := getattr(searcher, what, None)) and own != given:
            raise ConfigError(f"{what} is '{given}', but the searcher's is '{own}'.")
    metric, mode = (
        metric or getattr(searcher, "metric", None),
        mode or getattr(searcher, "mode", None),
    )
    return metric or (DEFAULT_METRIC if mode else None), mode


def _limits(stop: Any) -> dict[str, float]:
    try:
        return {str(name): float(value) for name, value in (stop or {}).items()}
    except (AttributeError, TypeError, ValueError):
        raise ConfigError(
            f"stop maps results to numbers, as {{'training_iteration': 3}} does, not {stop!r:.60}."
        ) from None


def _whole(name: str, value: Any, least: int) -> int:
    if isinstance(value, bool) or not hasattr(value, "__index__") or value < least:
        raise ConfigError(f"{name} must be a whole number from {least}, not {value!r}.")
    return int(value)


class _Lines(Progress):
    """Prints a line each time that a trial pauses or ends."""

    def journalled(self, ledger: Ledger) -> None:
        best = ledger.winner()
        line = f"{ledger.spent.trials} trials, {ledger.spent.rounds} iterations"
        with losable_output():
            print(f"{line}, best {best.score:.4g}" if best else line, file=sys.stderr)


class _Whole(Searcher):
    """A Repeater's inner searcher. The study makes the repeats, and tells it of whole groups."""

    def __init__(self, repeater: Repeater) -> None:
        self._repeater = repeater

    def suggest(self, trial_id: str) -> dict[str, Any] | None:
        self._repeater.metric, self._repeater.mode = self.metric, self.mode
        return self._repeater.searcher.suggest(trial_id)

    def on_trial_complete(
        self, trial_id: str, result: dict[str, Any] | None = None, **kwargs: Any
    ) -> None:
        mean: dict[Any, float] = {self.metric: (result or {}).get(str(self.metric), math.nan)}
        self._repeater.searcher.on_trial_complete(trial_id, result=mean, **kwargs)
