"""`Method`: a scheduler, with all that the rest of fedhpo needs to know about it."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import PurePath
from typing import TYPE_CHECKING, Any

from fedhpo.errors import ConfigError

if TYPE_CHECKING:
    from fedhpo.analysis.experiment import Experiment
    from fedhpo.analysis.report.drawing import Picture
    from fedhpo.study.study import Study
    from fedhpo.trajectories import Trajectory


@dataclass(frozen=True, eq=False)
class Method:
    """A search method, for `register_scheduler`. Only `run` is required.

    Args:
        run: `fn(study)`, which decides what is trained.
        check: `fn(study)`, which raises a `ConfigError` for a search that cannot run. It is given
            a dry run, before the folder is touched.
        searcher: What proposes its candidates: a registered name, or `fn(space, seed)`.
        any_searcher: Whether `hpo.searcher` may replace `searcher`.
        space: The key that holds its space. Where that is empty, it takes `hpo.ss`.
        needs_space: Whether a search with an empty space is refused.
        priced: Whether `fedhpo tune` makes a dry run first, to size the progress bar.
        implies: Config values that hold whenever it is the scheduler, by dotted key.
        policy: The registered policy that runs in each of its courses.
        overrides: `fn(study, params)`, which gives more config values for each new group.
        files: Glob patterns, within `study.folder`, of what `--overwrite` removes.
        on_change: `fn(changed)`, for a folder whose search had other values: `{key: (old, new)}`.
            It gives 'extend' to go on with that search, 'beside' for a new run that keeps
            `files`, or None to refuse.
        summary: `fn(experiment)`, which gives its fields of `show --json`.
        lines: `fn(summary)`, which gives its (label, text) lines in the terminal.
        pictures: `fn(experiment)`, which gives its `Picture`s in the report.
        trajectories: `fn(experiment)`, which gives its part of `ExperimentAnalysis.trajectories`.
        revision: Raise it when `run` comes to decide otherwise. A search that an earlier revision
            began then goes on as an extension, where a replay would not match.

    Example:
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
    any_searcher: bool = False
    space: str = "hpo.ss"
    needs_space: bool = False
    priced: bool = False
    implies: Mapping[str, Any] = field(default_factory=dict)
    policy: str = ""
    overrides: "Callable[[Study, dict[str, Any]], Mapping[str, Any]] | None" = None
    files: Sequence[str] = ()
    on_change: Callable[[dict[str, tuple[Any, Any]]], str | None] | None = None
    summary: "Callable[[Experiment], Mapping[str, Any]] | None" = None
    lines: Callable[[dict[str, Any]], Iterable[tuple[str, str]]] | None = None
    pictures: "Callable[[Experiment], Iterable[Picture]] | None" = None
    trajectories: "Callable[[Experiment], Iterable[Trajectory]] | None" = None
    revision: int = 0

    def __post_init__(self) -> None:
        hooks = ("check", "overrides", "on_change", "summary", "lines", "pictures", "trajectories")
        for name in ("run", *(name for name in hooks if getattr(self, name) is not None)):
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
