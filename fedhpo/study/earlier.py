"""The earlier runs that an extension draws on, and which of their trials are its own as well."""

import math
from collections import defaultdict
from collections.abc import Iterator
from contextlib import suppress
from functools import cached_property
from typing import Any

from fedhpo.analysis.experiment import Experiment
from fedhpo.config import CN
from fedhpo.config.conditions import ADD_ONS, METHOD, holds
from fedhpo.config.roles import policy_name
from fedhpo.config.sections.objectives import named_metrics
from fedhpo.config.takeover import hidden_defaults
from fedhpo.errors import FolderError, logger
from fedhpo.hooks.placing import placed_as, rounds_key
from fedhpo.register import ALGORITHMS, POLICIES, find_scheduler, get_scheduler
from fedhpo.registry import Registry
from fedhpo.search.space import Space
from fedhpo.store import layout
from fedhpo.store.changes import changed_keys
from fedhpo.store.encoding import as_stored, flattened, to_json
from fedhpo.store.folder import Folder, read_journal
from fedhpo.store.journal import Event
from fedhpo.study.first import identity, lies_in, usual_values
from fedhpo.study.probes import key_of
from fedhpo.study.reuse import Source, Stretch
from fedhpo.trials.group import Group, TrialState, as_score, mean_and_std
from fedhpo.trials.work import Job, Outcome, Params, Stage

_LENGTH = "federate.total_round_num"
_PROPOSING = ("hpo.scheduler", "hpo.searcher", "hpo.ss")
# These decide which trials there are, or add scores. A policy may read any other key.
_OF_THE_SEARCH = (
    *("hpo.scheduler", "hpo.searcher", "hpo.init_cand_num", "hpo.budget", "hpo.sha."),
    *("hpo.repeat", "hpo.final_repeats", "hpo.trial_index", "hpo.cohort_size"),
    *("hpo.objectives", "hpo.constraints"),
    *("hpo.first_candidates", "hpo.warm_start", "hpo.personalize", "federate.make_global_eval"),
    "hpo.score_rounds",
)


def _is_plugins(registry: Registry, name: str) -> bool:
    return name in registry and not isinstance(registry.entries[name.lower()][1], str)


class EarlierRuns:
    """Reads them when they are first needed, and never writes to them."""

    def __init__(self, cfg: CN, folder: Folder) -> None:
        self._cfg, self._folder = cfg, folder
        self._usual = usual_values(cfg)
        self._named = named_metrics(cfg.hpo)
        self._warned: set[str] = set()

    @cached_property
    def _runs(self) -> list[Experiment]:
        runs = []
        for number in self._folder.header.get("extends", ()):
            try:
                runs.append(Experiment.open(layout.previous_run(self._folder.path, number)))
            except FolderError as error:
                logger.warning("Nothing of run %d is reused. %s", number, error)
        return runs

    @cached_property
    def _events(self) -> dict[int, list[Event]]:
        return {run.header["run"]: read_journal(run.path).events for run in self._runs}

    @cached_property
    def _probes(self) -> dict[str, list[tuple[Experiment, int, float | None]]]:
        """By `key_of`: the run, the round that was reached, and the score."""
        probes = defaultdict(list)
        for run in (run for run in self._runs if run.metric == self._cfg.hpo.metric):
            for event in self._events[run.header["run"]]:
                jobs = event["value"].get("jobs", {}) if event["event"] == "probes" else {}
                for key, (round, score) in jobs.items():
                    probes[key].append((run, round, score))
        return probes

    @cached_property
    def _changed(self) -> dict[int, list[str]]:
        """For each run, the keys in which its config differs from the present one."""
        config = self._folder.header["config"]
        return {
            run.header["run"]: [*changed_keys(run.header["config"], config)] for run in self._runs
        }

    @cached_property
    def _sources(self) -> dict[tuple[bytes, int], list[Source]]:
        """By what was trained and the repeat, oldest first."""
        sources = defaultdict(list)
        for run in self._runs:
            entries = defaultdict(list)
            for event in self._events[run.header["run"]]:
                for entry in event.get("trials", ()):
                    if entry["status"] != "failed":
                        entries[entry["trial"]].append(entry)
            for group, trial in run.ledger.members():
                if sound := entries.get(trial.trial_id):
                    hpo = self._cfg.hpo
                    source = Source(run, group, trial, sound, hpo.metric, hpo.score_rounds)
                    sources[self._course(group.stages), trial.repeat].append(source)
        return sources

    def _own(self, params: Params) -> Params:
        """Without the values that the config has anyway. A searched dropout is set in any case."""
        return {
            key: value
            for key, value in params.items()
            if key == "model.dropout"
            or key.startswith("hpo.")
            or self._usual.get(key, ...) != value
        }

    def _course(self, stages: tuple[Stage, ...]) -> bytes:
        plain = len(stages) == 1
        return to_json(
            [
                (
                    s.after_round,
                    sorted((self._own(s.params) if plain else s.params).items()),
                    s.clients,
                )
                for s in stages
            ]
        )

    def _settings(self, stages: tuple[Stage, ...]) -> list[Params]:
        """The config's values under each stage, and under each entry of a schedule."""
        hidden = hidden_defaults(self._cfg)
        staged = [self._usual | stage.params | hidden for stage in stages] if self._usual else []
        return staged + [v | entry["params"] for v in staged for entry in v["train.schedule"]]

    def _policies(self, stages: tuple[Stage, ...]) -> set[str]:
        return {policy_name(self._cfg, values) for values in self._settings(stages)} - {""}

    def _obstacle(self, run: Experiment, stages: tuple[Stage, ...]) -> str | None:
        """A changed key under which `run` may have trained these stages otherwise."""
        settings, policies = self._settings(stages), self._policies(stages)
        if not settings:
            return None  # a trainable sees only its params
        then, now = find_scheduler(run.hpo["scheduler"]), get_scheduler(self._cfg.hpo.scheduler)
        if then and then.policy != now.policy:
            return "hpo.scheduler"
        for key in self._changed[run.header["run"]]:
            role = self._cfg.role_of(key)
            if key in stages[0].params or key.startswith(_OF_THE_SEARCH):
                continue
            if key == _LENGTH:
                matters = any(_is_plugins(POLICIES, name) for name in policies) or any(
                    _may_plan_by_length(self._cfg, values) for values in settings
                )
            elif policies or not key.startswith("hpo."):
                matters = True
            elif key == "hpo.metric":
                watching = ("early_stop.patience", "early_stop.keep_best")
                matters = any(values.get(name) for values in settings for name in watching)
            else:
                acts = key == role.needs or any(holds(role.needs, v.get) for v in settings)
                matters = role.varies != "never" and not key.startswith("hpo.table.")
                matters = matters and (acts or not role.needs)
            if matters:
                return key
        return None

    def _matches(self, stages: tuple[Stage, ...], repeat: int) -> Iterator[Source]:
        """The earlier trials that are this one, newest first."""
        for source in reversed(self._sources.get((self._course(stages), repeat), ())):
            refusal = f"Trials of run {source.run.header['run']} are not reused"
            if key := self._obstacle(source.run, stages):
                self._warn_once(f"{refusal} where their course may depend on {key}.")
            elif name := self._lacking(source):
                self._warn_once(f"{refusal}: they lack {name}.")
            elif not self._policies(stages) or _numbers(source.group.stages) == _numbers(stages):
                yield source  # the group's number keys a policy's draws

    def _warn_once(self, message: str) -> None:
        if message not in self._warned:
            self._warned.add(message)
            logger.warning(message)

    def _lacking(self, source: Source) -> str | None:
        """A metric of the objectives or constraints that an earlier course did not evaluate."""
        results = [e["last"] for e in source.entries if "last" in e and source.run.federated]
        return next((name for name in self._named if any(name not in r for r in results)), None)

    def stretch(self, group: Group, trial: TrialState, target: int) -> Stretch | None:
        """The most that any run has of the trial's way to `target`."""
        if not self._runs or trial.status != "ok" or trial.round >= target:
            return None
        found = (s.stretch(trial.round, target) for s in self._matches(group.stages, trial.repeat))
        return max(filter(None, found), key=lambda stretch: stretch.worth, default=None)

    def probed(self, job: Job, rounds: int) -> Outcome | None:
        """The outcome of a probe's job, if any run has it."""
        key = key_of(job, rounds) if self._probes else None
        for run, round, score in self._probes.get(key or "", ()):
            if not self._obstacle(run, job.stages):
                return Outcome(round, results=[{run.metric: score}], restored=round)
        return None

    def known(self, space: Space) -> list[dict[str, Any]]:
        """The plain groups that lie in `space`, oldest first, as the fields of a `Known`."""
        found: dict[bytes, dict[str, Any]] = {}
        rounds: dict[bytes, set[int]] = defaultdict(set)
        # A method that adds overrides of its own cannot add a plain group.
        for run in () if get_scheduler(self._cfg.hpo.scheduler).overrides else self._runs:
            changed = self._changed[run.header["run"]]
            again = run is self._runs[-1] and not any(key in changed for key in _PROPOSING)
            names = {}
            for group in run.groups:
                if (params := self._in_space(group, space)) is not None:
                    name = names[group.number] = identity(params)
                    first = {"trial_id": group.trials[0].trial_id, "params": params, "places": []}
                    found.setdefault(name, first)["places"] += [group.number] * again
            for _, number, round, _ in run.timeline:
                if number in names:
                    rounds[names[number]].add(min(round, self._cfg.federate.total_round_num))
        scored = (one | self._scores(one["params"], rounds[name]) for name, one in found.items())
        return as_stored([one for one in scored if one["scores"]])

    def _in_space(self, group: Group, space: Space) -> Params | None:
        """A plain group's params as the present space would give them, if it can."""
        stage, *later = group.stages
        if later or stage.clients or stage.params != group.params or self._policies(group.stages):
            return None
        values = self._usual | group.params
        params = space.active({key: values[key] for key in space.keys if key in values})
        is_same = identity(self._own(params)) == identity(self._own(group.params))
        return params if params and is_same and lies_in(space, params) else None

    def _scores(self, params: Params, rounds: set[int]) -> dict[str, Any]:
        """The mean over those of the present repeats that were trained, at each of `rounds`."""
        hpo, stages = self._cfg.hpo, (Stage(0, 0, params),)
        repeats = range(hpo.trial_index, hpo.trial_index + hpo.repeat)
        sources = [list(self._matches(stages, repeat)) for repeat in repeats]
        scores, whole = [], False
        for round in sorted(rounds):
            if values := [value for own in sources for value in _first_score(own, round)]:
                scores.append((round, mean_and_std(values)[0]))
                finite = [math.isfinite(mean_and_std([value])[0]) for value in values]
                whole = sum(finite) == hpo.repeat
        found = {"scores": scores, "whole": whole}
        if self._named:
            found["values"] = [self._values(sources, *scored) for scored in scores]
        return found

    def _values(self, sources: list[list[Source]], round: int, score: float) -> dict[str, float]:
        """The same for what the objectives and constraints name."""
        results = [result for own in sources if (result := _first_result(own, round))]
        means = {name: mean_and_std(row.get(name) for row in results)[0] for name in self._named}
        return means | {self._cfg.hpo.metric: score}


def _first_result(sources: list[Source], round: int) -> dict[str, Any] | None:
    """The result that goes with `_first_score`, if that is finite."""
    for source in sources:
        if scores := _first_score([source], round):
            if not math.isfinite(as_score(scores[0])):
                return None
            ended = [e for e in source.entries if e["target"] == round and "last" in e]
            rows = [e["last"] for e in ended] or source.run.history(source.trial)
            reached = [row for row in rows if row.get("training_iteration", 0) <= round]
            return flattened(reached[-1]) if reached else None
    return None


def _first_score(sources: list[Source], round: int) -> list[float | None]:
    for source in sources:
        with suppress(LookupError):
            return [source.score(round)]
    return []


def _numbers(stages: tuple[Stage, ...]) -> list[int]:
    return [stage.group for stage in stages]


def _may_plan_by_length(cfg: CN, values: Params) -> bool:
    """Whether an algorithm says so by its `rounds_key`, or is a plugin's that does not say."""

    def may(name: str) -> bool:
        if _is_plugins(ALGORITHMS, name) and not getattr(ALGORITHMS[name], "rounds_key", ""):
            return True
        key = rounds_key(name, cfg, values.get)
        return bool(key) and not values.get(key)

    named = {str(name).lower() for name in (values[METHOD], *values[ADD_ONS])}
    return any(
        name.lower() in named or holds(placed_as(name).enabled_by, values.get)
        for name in ALGORITHMS.names()
        if may(name)
    )
