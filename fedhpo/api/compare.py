"""`compare`: several methods, each tuned alike, in one table."""

import logging
import math
import os
import traceback
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from fedhpo.analysis.compared import index as names
from fedhpo.analysis.compared.fairness import shared_settings, unlike_keys
from fedhpo.analysis.compared.index import Entry, Index, earlier_index, rearranged, update
from fedhpo.analysis.compared.latex import latex_table
from fedhpo.analysis.compared.report import report_of
from fedhpo.analysis.compared.results import Comparison
from fedhpo.analysis.compared.tables import csv_table, records
from fedhpo.analysis.experiment import Experiment
from fedhpo.api.outputs import require_safe_outputs
from fedhpo.api.search import Search
from fedhpo.api.tune import Config, prepare, start_of
from fedhpo.config import CN, load_config
from fedhpo.config.compared import (
    MethodConfig,
    method_config,
    own_space,
    report_idle_keys,
    report_shared_keys,
)
from fedhpo.config.entries import OVERRIDE
from fedhpo.data.lazy import with_collate
from fedhpo.data.row_source import Collate
from fedhpo.errors import (
    ConfigError,
    FolderError,
    InputError,
    RunError,
    is_trials_fault,
    logger,
    logging_only,
)
from fedhpo.store import changes, layout
from fedhpo.store.atomic import writing_to
from fedhpo.store.encoding import as_stored
from fedhpo.store.folder import Start
from fedhpo.study.progress import Progress

if TYPE_CHECKING:
    from pandas import DataFrame

Watch = Callable[[str, Search], AbstractContextManager[Progress]]  # given a label and its search


def compare(
    cfg: Config,
    data: Any = None,
    model: Any = None,
    *,
    retry_failed: bool = False,
    extend: bool = False,
    collate: Collate | None = None,
) -> "DataFrame":
    """Tune each of `compare.methods` alike, and retrain the winners on the same fresh repeats.

    This resumes the comparison in `hpo.working_folder`, and writes its table and report there.
    Differences are from the first method.

    Args:
        cfg: A config with the section `compare`, or the path or mapping to load one from.
        data: In place of `data.type`, as for `tune`.
        model: In place of `model.type`, as for `tune`.
        retry_failed: Train each method's failed trials again.
        extend: Go on under other `hpo` settings, reusing what was trained.
        collate: Joins a list of rows of `data` to a batch, as for `tune`.

    Returns:
        The columns of `comparison.csv`, with a row for each label. A method that fails has its
            cause under `error`.

    Examples:
        >>> methods = {"FedAvg": {}, "SCAFFOLD": {"federate.method": "SCAFFOLD"}}
        >>> hpo = {"scheduler": "grid", "ss": {"train.optimizer.lr": [0.0001, 0.1]}}
        >>> cfg = {"data.type": "wine", "federate.total_round_num": 5, "hpo": hpo}
        >>> table = fedhpo.compare(cfg | {"compare.methods": methods})
        >>> table["params/train.optimizer.lr"].to_dict()
        {'FedAvg': 0.1, 'SCAFFOLD': 0.1}
    """
    import pandas

    start = start_of(retry=retry_failed, extend=extend)
    with _each_notice_once():
        plan = plan_comparison(load_config(cfg), with_collate(data, collate), model)
        comparison = plan.run(start)
    return pandas.DataFrame(records(comparison)).set_index("method")


def _each_notice_once() -> AbstractContextManager[None]:
    """What all methods share gives the same notices for each."""
    said: set[str] = set()

    def is_new(record: logging.LogRecord) -> bool:
        before = len(said)
        said.add(record.getMessage())
        return len(said) > before

    return logging_only(is_new)


@dataclass(frozen=True)
class Plan:
    """A comparison whose config has been read. Making one trains and writes nothing."""

    cfg: CN
    methods: dict[str, MethodConfig]
    errors: dict[str, str]  # the cause, for each other label
    data: Any
    model: Any

    @property
    def folder(self) -> Path:
        return Path(self.cfg.hpo.working_folder).expanduser().absolute()

    def index(self) -> Index:
        """Each method with its subfolder."""
        require_safe_outputs(self.cfg.with_params({"federate.save_to": ""}), str(self.folder))
        index = rearranged(earlier_index(self.folder), self.cfg.compare.methods, self.folder)
        retested = self.cfg.with_params({"hpo.final_repeats": self.cfg.compare.test_repeats})
        index.shared = shared_settings(as_stored(retested.to_dict()))
        for entry in index.methods:
            entry.error = self.errors.get(entry.label, "")
            if method := self.methods.get(entry.label):
                entry.tuned = method.tuned
                if keys := unlike_keys(index.shared, as_stored(method.cfg.to_dict()), entry.tuned):
                    logger.warning(
                        "%s has its own %s, so it is not compared on equal terms.",
                        *(entry.label, ", ".join(keys)),
                    )
        return index

    def search(self, entry: Entry) -> Search:
        """A method's search. It holds the data, so none is kept while another runs."""
        folder = os.path.join(self.cfg.hpo.working_folder, entry.folder)
        cfg = self.methods[entry.label].cfg.with_params({"hpo.working_folder": folder})
        return prepare(cfg, self.data, self.model)

    def checked(self, index: Index, check: Callable[[Entry, Search], object]) -> None:
        """Try `check` on each method's search. A cause that all fail by is the config's."""
        faults = []
        for entry in (entry for entry in index.methods if not entry.error):
            with _failing_alone(entry) as raised:
                check(entry, self.search(entry))
            faults += raised
        if len(faults) == len(index.methods) and len({e.error for e in index.methods}) == 1:
            raise faults[0]

    def run(self, start: Start = "resume", watch: Watch | None = None) -> Comparison:
        """Carry out each method's search, and write the table and the report."""
        with writing_to(self.folder):
            before = earlier_index(self.folder)
            index = self.index()
            for entry in index.methods if start == "overwrite" else ():
                entry.outdated = _created(self.folder / entry.folder)  # which outlasts a kill
            self.checked(index, lambda entry, search: self._look_ahead(entry, search, start))
            for entry in (entry for entry in index.methods if entry.error):
                logger.warning("%s is left out: %s", entry.label, entry.error)
            with self._opened(before, index):
                for entry in (entry for entry in index.methods if not entry.error):
                    self._tune(entry, start, watch)
                    index.write(self.folder)
                comparison = Comparison.open(self.folder)
                update(self.folder / names.CSV, csv_table(comparison))
                update(self.folder / names.LATEX, latex_table(comparison))
                update(self.folder / layout.REPORT, report_of(comparison))
        return comparison

    def _look_ahead(self, entry: Entry, search: Search, start: Start) -> None:
        """Before anything trains, refuse a subfolder that holds results under other settings."""
        cfg, path = search.cfg, self.folder / entry.folder
        overwrites = start == "overwrite" or _is_outdated(entry, path)
        search.check(overwrites)
        if overwrites or not (path / layout.HEADER).exists():
            return
        old = Experiment.open(path)
        described = as_stored(search.described | {"config": cfg.to_dict()})
        try:
            changes.compare(path, old.header, described, extend=start == "extend")
        except FolderError as error:
            if any(math.isfinite(score) for *_, score in old.timeline):
                way_out = "To start only this method again, delete its folder."
                raise FolderError(f"{entry.label}: {error} {way_out}") from None
            if old.status == "finished":  # without any score, and since mended
                entry.outdated = old.header["created"]

    @contextmanager
    def _opened(self, before: Index, index: Index) -> Iterator[None]:
        """Lock the folder, and put `index` in the place of `before`."""
        try:
            self.folder.mkdir(parents=True, exist_ok=True)
        except OSError as error:
            cause = f"the folder cannot be made ({error.strerror})"
            raise FolderError(f"{self.folder}: {cause}.") from None
        with layout.locked(self.folder):
            if earlier_index(self.folder) != before:
                raise FolderError(f"Another comparison has changed {self.folder}. Run this again.")
            if _without_errors(index) != _without_errors(before):
                for name in names.OUTPUTS:
                    (self.folder / name).unlink(missing_ok=True)
            index.write(self.folder)
            yield

    def _tune(self, entry: Entry, start: Start, watch: Watch | None) -> None:
        path = self.folder / entry.folder
        with _failing_alone(entry):
            search = self.search(entry)
            with watch(entry.label, search) if watch else nullcontext(Progress()) as progress:
                search.run("overwrite" if _is_outdated(entry, path) else start, progress)
        if entry.error:
            logger.warning("%s has failed: %s", entry.label, entry.error)
        if not _is_outdated(entry, path):
            entry.outdated = ""


def plan_comparison(cfg: CN, data: Any = None, model: Any = None) -> Plan:
    """Read each method's config. A misspelt key is refused, and any other fault is the method's."""
    if not cfg.compare.methods:
        raise ConfigError(
            "compare.methods is empty, so there is nothing to compare. Give each method a label "
            "and its overrides there, such as {FedAvg: {}, SCAFFOLD: {federate.method: SCAFFOLD}}."
        )
    own = {label: own_space(cfg, label) for label in cfg.compare.methods}
    methods, errors = {}, {}
    for label in own:
        try:
            methods[label] = method_config(cfg, label, own[label])
        except InputError as error:
            errors[label] = _cause(error)
    report_idle_keys(cfg, methods, own)
    report_shared_keys(cfg)
    return Plan(cfg, methods, errors, data, model)


def _is_outdated(entry: Entry, path: Path) -> bool:
    return bool(entry.outdated) and entry.outdated == _created(path)


def _created(path: Path) -> str:
    try:
        return layout.read_header(path)["created"]
    except FolderError:
        return ""


def _without_errors(index: Index) -> Index:
    return replace(index, methods=[replace(entry, error="") for entry in index.methods])


@contextmanager
def _failing_alone(entry: Entry) -> Iterator[list[BaseException]]:
    """Note a method's fault as its cause. That of a folder or of the disk ends the comparison."""
    raised: list[BaseException] = []
    try:
        yield raised
    except BaseException as error:
        is_disks = isinstance(error, RunError) and isinstance(error.__cause__, OSError)
        if is_disks or isinstance(error, FolderError) or not is_trials_fault(error):
            raise
        logger.debug("%s: %s", entry.label, traceback.format_exc())
        entry.error = _cause(error)
        raised.append(error)


def _cause(error: BaseException) -> str:
    """One line: of a message with a traceback, its start and its end."""
    first, *rest = str(error).strip().removeprefix(f"{OVERRIDE}: ").splitlines() or [""]
    text = " ".join([first, *rest[-1:]])
    if not isinstance(error, InputError | RunError):
        text = f"{type(error).__name__}: {text}".removesuffix(": ")
    return text.encode(errors="backslashreplace").decode()
