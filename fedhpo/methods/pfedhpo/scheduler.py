"""The scheduler: which of the three phases run, which are reused, and the final course."""

from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np

from fedhpo import limits
from fedhpo.errors import ConfigError, FolderError, RunError, logger
from fedhpo.methods import manifests, per_client, shared_setting, untuned
from fedhpo.methods.common import over_a_space
from fedhpo.methods.pfedhpo import anchor, saved
from fedhpo.methods.pfedhpo.encoding import Encoder, scaled_frequencies
from fedhpo.methods.pfedhpo.heads import heads_for
from fedhpo.methods.pfedhpo.pictures import pictures, trajectories
from fedhpo.methods.pfedhpo.saved import table_scaling
from fedhpo.methods.pfedhpo.search import Tables, learn_policy
from fedhpo.store.checkpoints import STATE_FILE
from fedhpo.study.probes import Probe
from fedhpo.study.study import Study
from fedhpo.trials.group import TrialGroup
from fedhpo.trials.work import Params

_PHASES = {"hpo.pfedhpo.train_fl", "hpo.pfedhpo.train_anchor"}
_LENGTHS = {"federate.total_round_num", "hpo.pfedhpo.target_fl_total_round"}
Found = dict[str, Any]  # of a search: 'per_client', 'shared', and the report's 'gains' and 'places'


@dataclass(frozen=True)
class _Plan:
    """What the budget pays for."""

    length: int  # of a course
    candidates: int  # for the anchor, beside the config's own values
    trials: int
    rounds: int  # of a trial


def _check(study: Study) -> None:
    per_client.require_client_space(study)
    own = study.cfg.hpo.pfedhpo
    if not own.train_fl:
        if own.target_fl_total_round < 2:
            raise ConfigError(
                "hpo.pfedhpo.target_fl_total_round must be at least 2, as each trial starts from a "
                "round of the anchor before its last."
            )
        probes = _plan(study).trials * study.cfg.hpo.repeat
        limits.PROBES.require(probes, "pfedhpo's federate.total_round_num with hpo.repeat")
    elif not own.train_anchor:
        if study.will_overwrite:
            raise ConfigError(
                "--overwrite would delete the policy that hpo.pfedhpo.train_fl trains with. "
                "Leave one of them out."
            )
        found = _required_search(study, study.folder / saved.SUBFOLDER)
        courses = 1 + len(_shared_params(study, found))
        _require_budget(study, study.cfg.federate.total_round_num, courses, rounds=0)


def pfedhpo(study: Study) -> None:
    """Run the anchor, the search and the final course, or the one that the flags name."""
    cfg, own, folder = study.cfg, study.cfg.hpo.pfedhpo, study.folder / saved.SUBFOLDER
    length = cfg.federate.total_round_num
    if not own.train_fl:
        if own.train_anchor and not study.dry_run:
            logger.warning("hpo.pfedhpo.train_anchor has no effect without hpo.pfedhpo.train_fl.")
        _all_phases(study, folder)
    elif own.train_anchor:
        spare = study.rounds_left // cfg.hpo.repeat - length
        _tuned_anchor(study, folder, length, shared_setting.affordable(study, length, spare, 0, 1))
    else:
        dry = study.dry_run and _required_search(study, folder)
        _final(
            study, study.once("policy", lambda: _required_search(study, folder), dry), [], length
        )


def _all_phases(study: Study, folder: Path) -> None:
    plan, hpo = _plan(study), study.cfg.hpo
    wanted = hpo.init_cand_num, study.cfg.federate.total_round_num
    if (plan.candidates, plan.trials) != wanted and not study.dry_run:
        logger.warning(
            "hpo.budget leaves pfedhpo %d shared candidates and %d trials of %d rounds.",
            *(plan.candidates, plan.trials, plan.rounds),
        )
    of_anchor = _anchor_settings(study, plan.candidates)
    of_search = _policy_settings(study) | of_anchor
    of_search |= {"trials": plan.trials, "trial rounds": plan.rounds, "anchor rounds": plan.length}
    trained: list[TrialGroup] = []
    found = study.once("saved policy", lambda: _finished_search(folder, of_search))
    if found is None:
        if kept := study.once(
            "saved anchor", lambda: anchor.finished_anchor(study, folder, plan.length, of_anchor)
        ):
            params, scores = kept["params"], dict(kept["scores"])
        else:
            trained, scores = _tuned_anchor(study, folder, plan.length, plan.candidates)
            params = trained[-1].params
        if not scores:
            raise RunError(
                "pFedHPO's anchor has no finite score after its first round, neither with the "
                "config's own values nor with any candidate that hpo.budget paid for. Set "
                f"{', '.join(study.space.keys)} to values that train."
                f"\n{trained[-1].error or ''}".rstrip()
            )
        if study.dry_run:
            found = _dry_search(study, plan, params)
        else:
            found = _search(study, folder, plan, params, scores, of_search)
    _final(study, found, trained, plan.length)


def _tuned_anchor(
    study: Study, folder: Path, length: int, candidates: int
) -> tuple[list[TrialGroup], anchor.Scores]:
    """The untuned course and the best shared one, and the scores of that one along its way."""
    tuned = list(shared_setting.tune(study, candidates, length)) if candidates else []
    params = tuned[-1].params if tuned else per_client.untuned_params(study)
    depends_on = _anchor_settings(study, candidates)
    # Trials start from each round's own state, so they need its own score, and not the best so far.
    latest = {"early_stop.keep_best": False} if tuned and study.cfg.early_stop.keep_best else None
    group, scores = anchor.train_anchor(study, folder, params, length, depends_on, latest)
    if tuned:  # the anchor ends early, or it would be the winner's twin in the ranking
        return tuned, scores
    study.advance([group], to_round=length)
    return [group], scores


def _plan(study: Study) -> _Plan:
    own, trials = study.cfg.hpo.pfedhpo, study.cfg.federate.total_round_num
    length = own.target_fl_total_round
    left = _require_budget(study, length, courses=2, rounds=1)
    rounds = min(own.reward_rounds, length - 1, left)
    # With candidates, the untuned course is not the anchor, and so is one more.
    candidates = shared_setting.affordable(study, length, left - rounds, (trials - 1) * rounds, 1)
    left -= (candidates + 1) * length if candidates else 0
    return _Plan(length, candidates, min(trials, left // rounds), rounds)


def _require_budget(study: Study, length: int, courses: int, rounds: int) -> int:
    """The rounds for each repeat that are left beside `courses`; at least `rounds` must be."""
    hpo = study.cfg.hpo
    whole = courses * length * hpo.repeat
    # The study reserves final repeats of total_round_num rounds; ours last `length`.
    closing = whole + hpo.final_repeats * (length - study.cfg.federate.total_round_num)
    left = study.rounds_left - closing
    if rounds:
        left = min(left, study.rounds_left - length * hpo.repeat)
    if left < rounds * hpo.repeat:
        raise ConfigError(
            f"hpo.budget is {hpo.budget} rounds, and pfedhpo needs at least "
            f"{hpo.budget - left + rounds * hpo.repeat}, of which the anchor and the final course "
            f"take {whole}. Raise the budget, or set it to 0 for no limit."
        )
    return left // hpo.repeat


def _settings(study: Study) -> dict[str, Any]:
    settings = per_client.score_settings(study)
    del settings["federate.total_round_num"]  # it means something else in each phase
    return settings | {"hpo.pfedhpo.ss": list(study.space.to_dict().items())}


def _anchor_settings(study: Study, candidates: int) -> dict[str, Any]:
    return _settings(study) | {"candidates": candidates, "searcher": study.cfg.hpo.searcher}


def _policy_settings(study: Study) -> dict[str, Any]:
    return _settings(study) | {"hpo.pfedhpo.discrete": study.cfg.hpo.pfedhpo.discrete}


def _finished_search(folder: Path, depends_on: dict[str, Any]) -> Found | None:
    try:
        notes = saved.SavedPolicy.read(folder).notes
    except FolderError:
        return None
    return None if manifests.changed(notes, depends_on) else notes["found"]


def _required_search(study: Study, folder: Path) -> Found:
    notes = saved.SavedPolicy.read(folder).notes
    if changed := manifests.changed(notes, _policy_settings(study)):
        raise FolderError(
            f"{folder.parent}: pFedHPO's search phase was run with another {', '.join(changed)}, "
            f"so its policy does not fit. Undo the change, or search again: {saved.RUN_SEARCH}"
        )
    return notes["found"]


def _dry_search(study: Study, plan: _Plan, shared: Params) -> Found:
    """Count each trial as the anchor's dearest rounds, and learn nothing."""
    sampled = [len(study.federation.sampled(round, 0)) for round in range(2, plan.length + 1)]
    dearest = 1 + int(np.convolve(sampled, np.ones(plan.rounds), "valid").argmax())
    study.probe([Probe({}, rounds=plan.rounds, after_round=dearest)] * plan.trials)
    return {"per_client": {}, "shared": shared}


def _search(
    study: Study,
    folder: Path,
    plan: _Plan,
    shared: Params,
    scores: anchor.Scores,
    depends_on: dict[str, Any],
) -> Found:
    federation, cfg = study.federation, study.cfg
    names, classes = federation.trainable, federation.classes
    rows = [(x, y if classes else np.zeros(len(y), int)) for x, y in map(federation.rows, names)]
    frequencies = scaled_frequencies(rows, study.rng)
    encoder, encodings = Encoder.fit(rows, frequencies, len(classes or ()) or 1)
    row_of = {name: row for row, name in enumerate(names)}

    @cache
    def sampled(start: int) -> list[int]:
        rounds = range(start + 1, start + plan.rounds + 1)
        drawn = (federation.sampled(round, repeat) for round in rounds for repeat in study.repeats)
        return sorted({row_of[client] for clients in drawn for client in clients})

    tried: list[dict[str, Any]] = []
    gains: list[float] = []

    def attempt(start: int, tables: Tables) -> list[float]:
        states = anchor.checkpoints(study, folder, start)
        named = [{names[row]: own for row, own in table.items()} for table in tables]
        overrides = [per_client.with_table(study, table) for table in named]
        ends = study.probe([Probe(own, None, plan.rounds, start, states) for own in overrides])
        for table, score in zip(named, ends, strict=True):
            trial = {"start": start, "rounds": plan.rounds, "anchor": scores[start], "score": score}
            tried.append(trial | {"clients": list(table), "params": list(table.values())})
            gains.append((score - scores[start]) * (1 if cfg.hpo.larger_better else -1))
        return gains[-len(tables) :]

    heads = heads_for(study.space, cfg.hpo.pfedhpo.discrete)
    starts = [start for start in sorted(scores) if start + plan.rounds <= plan.length]
    policy = learn_policy(
        heads, encodings, shared, starts, attempt, plan.trials, study.rng, sampled
    )
    study.record("pfedhpo trials", tried)

    def save() -> Found:
        chosen = dict(zip(names, policy.most_likely(encodings), strict=True))
        found = {"per_client": chosen, "shared": shared}
        left, sizes, _ = np.linalg.svd(encodings, full_matrices=False)
        places = np.pad(left * sizes, ((0, 0), (0, 1)))[:, :2]  # one client has one direction
        notes = {"depends_on": depends_on, "found": found | {"gains": gains, "places": places}}
        x, y = federation.rows()
        outputs = len(classes) if classes else y.shape[1]
        about = {"input_shape": x.shape[1:], "classes": classes, "outputs": outputs}
        scaling = table_scaling(federation.rows(raw=True)[0] if federation.is_table else None, x)
        saved.SavedPolicy(policy, encoder, scaling, notes | about).write(folder)
        return notes["found"]

    return study.once("policy", save)


def _shared_params(study: Study, found: Found) -> list[Params]:
    """The config's own values, then the anchor's if those differ. 0.1.0's anchor was untuned."""
    own = per_client.untuned_params(study)
    return [own] if found.get("shared", own) == own else [own, found["shared"]]


def _final(study: Study, found: Found, trained: list[TrialGroup], length: int) -> None:
    trained = trained or [study.add(params) for params in _shared_params(study, found)]
    study.record("pfedhpo", found)
    tuned = study.add({}, overrides=per_client.with_table(study, found["per_client"]))
    # Apart, so that the tuned course has the same bits whether or not the anchor is this run's.
    for group in (*trained, tuned):
        study.advance([group], to_round=length)
    shared_setting.finish(study, tuned, study.rank(trained)[0], trained[0], found["per_client"])


def _for_another_phase(changed: dict[str, tuple[Any, Any]]) -> str | None:
    return "beside" if changed.keys() & _PHASES and changed.keys() <= _PHASES | _LENGTHS else None


_KEPT = (f"anchor_[0-9]*_[0-9]*/{STATE_FILE}", saved.ANCHOR, saved.POLICY, saved.ARRAYS)
PFEDHPO = over_a_space(
    pfedhpo,
    check=_check,
    searcher="sobol",
    allows_other_searcher=True,
    space_key="hpo.pfedhpo.ss",
    implies={"hpo.pfedhpo.use": True},
    files=[f"{saved.SUBFOLDER}/{name}" for name in _KEPT],
    on_config_change=_for_another_phase,
    summary=untuned.summary,
    summary_lines=untuned.lines,
    pictures=pictures,
    trajectories=trajectories,
    revision=1,
)
