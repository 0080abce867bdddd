"""The scheduler: which of the three phases run, which are reused, and the final course."""

from pathlib import Path
from typing import Any

import numpy as np

from fedhpo import limits
from fedhpo.errors import ConfigError, FolderError, RunError, logger
from fedhpo.methods import manifests, per_client, untuned
from fedhpo.methods.common import over_a_space
from fedhpo.methods.pfedhpo import anchor, saved
from fedhpo.methods.pfedhpo.encoding import Encoder, scaled_frequencies
from fedhpo.methods.pfedhpo.heads import heads_for
from fedhpo.methods.pfedhpo.pictures import pictures, trajectories
from fedhpo.methods.pfedhpo.saved import table_scaling
from fedhpo.methods.pfedhpo.search import learn_policy
from fedhpo.store.checkpoints import STATE_FILE
from fedhpo.study.probes import Probe
from fedhpo.study.study import Study
from fedhpo.trials.group import TrialGroup
from fedhpo.trials.work import Params

_PHASES = {"hpo.pfedhpo.train_fl", "hpo.pfedhpo.train_anchor"}
_LENGTHS = {"federate.total_round_num", "hpo.pfedhpo.target_fl_total_round"}
Found = dict[str, Any]  # of a search: 'per_client', and 'gains' and 'places' for the report


def _check(study: Study) -> None:
    per_client.require_client_space(study)
    own = study.cfg.hpo.pfedhpo
    if not own.train_fl:
        if own.target_fl_total_round < 2:
            raise ConfigError(
                "hpo.pfedhpo.target_fl_total_round must be at least 2, as each trial starts from a "
                "round of the anchor before its last."
            )
        affordable = _require_budget(study, own.target_fl_total_round, trials=1)
        probes = min(study.cfg.federate.total_round_num, affordable) * study.cfg.hpo.repeat
        limits.PROBES.require(probes, "pfedhpo's federate.total_round_num with hpo.repeat")
    elif not own.train_anchor:
        if study.overwrites:
            raise ConfigError(
                "--overwrite would delete the policy that hpo.pfedhpo.train_fl trains with. "
                "Leave one of them out."
            )
        _require_budget(study, study.cfg.federate.total_round_num, trials=0)
        _required_search(study, study.folder / saved.SUBFOLDER)


def pfedhpo(study: Study) -> None:
    """Run the anchor, the search and the final course, or the one that the flags name."""
    cfg, own, folder = study.cfg, study.cfg.hpo.pfedhpo, study.folder / saved.SUBFOLDER
    if not own.train_fl:
        if own.train_anchor and not study.dry_run:
            logger.warning("hpo.pfedhpo.train_anchor has no effect without hpo.pfedhpo.train_fl.")
        _all_phases(study, folder)
    elif own.train_anchor:
        anchor.train_anchor(study, folder, cfg.federate.total_round_num, _anchor_settings(study))
    else:
        found = study.once("policy", lambda: _required_search(study, folder), {"per_client": {}})
        _final(study, found, None, cfg.federate.total_round_num)


def _all_phases(study: Study, folder: Path) -> None:
    length = study.cfg.hpo.pfedhpo.target_fl_total_round
    trials = min(study.cfg.federate.total_round_num, _require_budget(study, length, trials=1))
    of_anchor = _anchor_settings(study)
    of_search = _policy_settings(study) | {"trials": trials, "anchor rounds": length}
    group = None
    found = study.once("saved policy", lambda: _finished_search(folder, of_search))
    if found is None:
        kept = study.once(
            "saved anchor", lambda: anchor.finished_anchor(study, folder, length, of_anchor), []
        )
        scores = dict(kept)
        if not scores:
            group, scores = anchor.train_anchor(study, folder, length, of_anchor)
        if group and not scores:
            raise RunError(
                "pFedHPO's anchor, which trains with the config's own values, has no finite score "
                f"after its first round. Set {', '.join(study.space.keys)} to values that train."
                f"\n{group.error or ''}".rstrip()
            )
        search = _dry_search if study.dry_run else _search
        found = search(study, folder, scores, of_search)
    _final(study, found, group, length)


def _require_budget(study: Study, length: int, trials: int) -> int:
    """How many trials fit beside two courses of `length` rounds; at least `trials` must."""
    hpo = study.cfg.hpo
    courses = 2 * length * hpo.repeat
    # The study reserves final repeats of total_round_num rounds; ours last `length`.
    closing = courses + hpo.final_repeats * (length - study.cfg.federate.total_round_num)
    left = study.rounds_left - closing
    if trials:
        left = min(left, study.rounds_left - length * hpo.repeat)
    if left < trials * hpo.repeat:
        raise ConfigError(
            f"hpo.budget is {hpo.budget} rounds, and pfedhpo needs at least "
            f"{hpo.budget - left + trials * hpo.repeat}, of which the anchor and the final course "
            f"take {courses}. Raise the budget, or set it to 0 for no limit."
        )
    return left // hpo.repeat


def _anchor_settings(study: Study) -> dict[str, Any]:
    settings = per_client.score_settings(study)
    del settings["federate.total_round_num"]  # it means something else in each phase
    return settings


def _policy_settings(study: Study) -> dict[str, Any]:
    own = {"hpo.pfedhpo.discrete": study.cfg.hpo.pfedhpo.discrete}
    return _anchor_settings(study) | own | {"hpo.pfedhpo.ss": list(study.space.to_dict().items())}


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


def _dry_search(
    study: Study, folder: Path, scores: anchor.Scores, depends_on: dict[str, Any]
) -> Found:
    """Count each trial as the anchor's dearest round, and learn nothing."""
    rounds = range(1, depends_on["anchor rounds"])
    dearest = max(rounds, key=lambda s: len(study.federation.sampled(s + 1, 0)))
    study.probe([Probe({}, after_round=dearest)] * depends_on["trials"])
    return {"per_client": {}}


def _search(study: Study, folder: Path, scores: anchor.Scores, depends_on: dict[str, Any]) -> Found:
    federation, cfg = study.federation, study.cfg
    names, classes = federation.trainable, federation.classes
    rows = [(x, y if classes else np.zeros(len(y), int)) for x, y in map(federation.rows, names)]
    frequencies = scaled_frequencies(rows, study.rng)
    encoder, encodings = Encoder.fit(rows, frequencies, len(classes or ()) or 1)
    row_of = {name: row for row, name in enumerate(names)}

    def sampled(round: int) -> list[int]:
        return sorted({row_of[c] for k in study.repeats for c in federation.sampled(round, k)})

    tried: list[dict[str, Any]] = []

    def attempt(start: int, params: dict[int, Params]) -> float:
        table = per_client.with_table(study, {names[row]: own for row, own in params.items()})
        states = anchor.checkpoints(study, folder, start)
        (score,) = study.probe([Probe(table, after_round=start, checkpoints=states)])
        who = {"clients": [names[row] for row in params], "params": list(params.values())}
        tried.append({"start": start, "anchor": scores[start], "score": score, **who})
        return score

    heads, trials = heads_for(study.space, cfg.hpo.pfedhpo.discrete), depends_on["trials"]
    policy, gains = learn_policy(
        heads, encodings, scores, attempt, trials, study.rng, cfg.hpo.larger_better, sampled
    )

    study.record("pfedhpo trials", tried)

    def save() -> Found:
        found = {"per_client": dict(zip(names, policy.most_likely(encodings), strict=True))}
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


def _final(study: Study, found: Found, plain: TrialGroup | None, length: int) -> None:
    plain = plain or study.add(per_client.untuned_params(study))
    study.record("pfedhpo", found)
    tuned = study.add({}, overrides=per_client.with_table(study, found["per_client"]))
    # Apart, so that the tuned course has the same bits whether or not the anchor is this run's.
    for group in (plain, tuned):
        study.advance([group], to_round=length)
    per_client.finish_beside_untuned(study, tuned, plain, found["per_client"])


def _for_another_phase(changed: dict[str, tuple[Any, Any]]) -> str | None:
    return "beside" if changed.keys() & _PHASES and changed.keys() <= _PHASES | _LENGTHS else None


_KEPT = (f"anchor_[0-9]*_[0-9]*/{STATE_FILE}", saved.ANCHOR, saved.POLICY, saved.ARRAYS)
PFEDHPO = over_a_space(
    pfedhpo,
    check=_check,
    space="hpo.pfedhpo.ss",
    implies={"hpo.pfedhpo.use": True},
    files=[f"{saved.SUBFOLDER}/{name}" for name in _KEPT],
    on_change=_for_another_phase,
    summary=untuned.summary,
    lines=untuned.lines,
    pictures=pictures,
    trajectories=trajectories,
)
