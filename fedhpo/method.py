"""`Method`: a scheduler, with all that the rest of fedhpo needs to know about it."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field
from pathlib import PurePath
from typing import TYPE_CHECKING, Any

from fedhpo.errors import ConfigError

if TYPE_CHECKING:
    from fedhpo.analysis.experiment import Experiment
    from fedhpo.analysis.report.drawing import Picture
    from fedhpo.study.study import Study
    from fedhpo.trajectories import Trajectory

_HOOKS = (
    *("check", "overrides", "on_config_change"),
    *("summary", "summary_lines", "pictures", "trajectories"),
)


@dataclass(frozen=True, eq=False)
class Method:
    """A scheduler with its other parts, for `register_scheduler`. Only `run` is required.

    To register a function is to register `Method(fn)`, and to call a method is to run it. Every
    built-in scheduler is one, which `get_scheduler` gives.

    The four functions that read an experiment may be asked at any point of a search. One that
    raises is named in a warning, and the other results are still shown.

    Args:
        run: `fn(study)`, the scheduler, which decides what is trained.
        check: `fn(study)`, which raises a `ConfigError` for a search that cannot run. It is given
            a dry run, before the folder is touched.
        searcher: What proposes its candidates: a registered name, or `fn(space, seed)`.
        allows_other_searcher: Whether `hpo.searcher` may replace `searcher`.
        space_key: The key that holds its search space. Where that is empty, it takes `hpo.ss`.
        needs_space: Whether a search with an empty space is refused.
        dry_run_first: Whether `fedhpo tune` makes a dry run first, to size the progress bar.
        implies: Config values that hold whenever it is the scheduler, by dotted key.
        policy: The registered policy that runs in each of its courses.
        overrides: `fn(study, params)`, which gives more config values for each new group.
        files: Glob patterns of what it keeps in `study.folder`, which `--overwrite` removes.
        on_config_change: `fn(changed)`, for a folder whose search had other values:
            `{key: (old, new)}`. It gives 'extend' to go on with that search, 'beside' for a new
            run that keeps `files`, or None to refuse. It is not asked under `--extend`.
        summary: `fn(experiment)`, which gives its fields of `show --json`.
        summary_lines: `fn(summary)`, which gives its (label, text) lines in the terminal
            and the report.
        pictures: `fn(experiment)`, which gives each `Picture` of its own in the report.
        trajectories: `fn(experiment)`, which gives its part of `ExperimentAnalysis.trajectories`.
        revision: Raise it when `run` comes to decide otherwise. An interrupted search of another
            revision then goes on as an extension, where a replay would not match.

    Examples:
        >>> def best_of_five(study):
        ...     study.advance([study.add(params) for params in study.sample(5)], to_round=10)
        >>> method = fedhpo.Method(best_of_five, searcher="sobol", needs_space=True)
        >>> _ = fedhpo.register_scheduler("best_of_five", method)
        >>> space = {"train.optimizer.lr": {"type": "float", "lower": 0.01, "upper": 1.0}}
        >>> len(fedhpo.tune({"hpo": {"scheduler": "best_of_five", "ss": space}}).trials)
        5
    """

    run: "Callable[[Study], object]"
    check: "Callable[[Study], object] | None" = None
    searcher: str | Callable[..., Any] | None = None
    _: KW_ONLY
    allows_other_searcher: bool = False
    space_key: str = "hpo.ss"
    needs_space: bool = False
    dry_run_first: bool = False
    implies: Mapping[str, Any] = field(default_factory=dict)
    policy: str = ""
    overrides: "Callable[[Study, dict[str, Any]], Mapping[str, Any]] | None" = None
    files: Sequence[str] = ()
    on_config_change: Callable[[dict[str, tuple[Any, Any]]], str | None] | None = None
    summary: "Callable[[Experiment], Mapping[str, Any]] | None" = None
    summary_lines: Callable[[dict[str, Any]], Iterable[tuple[str, str]]] | None = None
    pictures: "Callable[[Experiment], Iterable[Picture]] | None" = None
    trajectories: "Callable[[Experiment], Iterable[Trajectory]] | None" = None
    revision: int = 0

    def __post_init__(self) -> None:
        for name in ("run", *(name for name in _HOOKS if getattr(self, name) is not None)):
            if not callable(hook := getattr(self, name)):
                raise ConfigError(f"Method: {name} must be a function, not {hook!r:.60}.")
        paths = map(PurePath, self.files)
        if isinstance(self.files, str) or any(
            path.anchor or ".." in path.parts or not path.parts for path in paths
        ):
            raise ConfigError(
                f"Method: files must list patterns within the folder, not {self.files!r:.60}."
            )

    def __call__(self, study: "Study") -> None:
        self.run(study)
