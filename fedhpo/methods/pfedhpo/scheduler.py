"""The scheduler: which of the three phases run, which are reused, and the final course."""

import logging
from pathlib import Path
from typing import TYPE_CHECKING, Any, cast

import numpy as np

from fedhpo.errors import ConfigError, FolderError, RunError
from fedhpo.methods import per_client as personalised
from fedhpo.methods.pfedhpo import anchor, saved
from fedhpo.methods.pfedhpo.encoding import Encoder, scaled_frequencies
from fedhpo.methods.pfedhpo.heads import heads_for
from fedhpo.methods.pfedhpo.search import learn_policy
from fedhpo.methods.pfedhpo.unseen import table_scaling
from fedhpo.study.probes import Probe
from fedhpo.study.refusing import checked_by
from fedhpo.study.study import Study
from fedhpo.trials.group import TrialGroup
from fedhpo.trials.work import Params, Stage

if TYPE_CHECKING:
    from fedhpo.course.runner import FederatedRunner

logger = logging.getLogger("fedhpo")

Found = dict[str, Any]  # of a search: 'per_client', and 'gains' and 'places' for the report


def _check(study: Study, overwrite: bool) -> None:
    personalised.require_client_space(study)
    own = study.cfg.hpo.pfedhpo
    if not own.train_fl:
        if own.target_fl_total_round < 2:
            raise ConfigError(
                "hpo.pfedhpo.target_fl_total_round must be at least 2, as each trial starts from a "
                "round of the anchor before its last."
            )
        _require_budget(study, own.target_fl_total_round, trials=1)
    elif not own.train_anchor:
        if overwrite:
            raise ConfigError(
                "--overwrite would delete the policy that hpo.pfedhpo.train_fl trains with. "
                "Leave one of them out."
            )
        _require_budget(study, study.cfg.federate.total_round_num, trials=0)
        _required_search(study, _folder(study))


@checked_by(_check)
def pfedhpo(study: Study) -> None:
    """Run the anchor, the search and the final course, or the one that the flags name."""
    cfg, own, folder = study.cfg, study.cfg.hpo.pfedhpo, _folder(study)
    if not own.train_fl:
        if own.train_anchor and not study._pricing:
            logger.warning("hpo.pfedhpo.train_anchor has no effect without hpo.pfedhpo.train_fl.")
        _all_phases(study, folder)
    elif own.train_anchor:
        anchor.train_anchor(study, folder, cfg.federate.total_round_num, _anchor_settings(study))
    else:
        found = study._once("policy", lambda: _required_search(study, folder), {"per_client": {}})
        _final(study, found, None, cfg.federate.total_round_num)


def _folder(study: Study) -> Path:
    named = Path(study.cfg.hpo.working_folder).expanduser()
    return (study._advancer.folder or named) / saved.SUBFOLDER


def _all_phases(study: Study, folder: Path) -> None:
    length = study.cfg.hpo.pfedhpo.target_fl_total_round
    trials = min(study.cfg.federate.total_round_num, _require_budget(study, length, trials=1))
    of_anchor = _anchor_settings(study)
    of_search = _policy_settings(study) | {"trials": trials, "anchor rounds": length}
    group = None
    found = study._once("saved policy", lambda: _finished_search(folder, of_search), None)
    if found is None:
        kept = study._once(
            "saved anchor", lambda: anchor.finished_anchor(study, folder, length, of_anchor), []
        )
        scores = dict(kept)
        if not scores:
            group, scores = anchor.train_anchor(study, folder, length, of_anchor)
        if group and not scores:
            raise RunError(
                "pFedHPO's anchor, which trains with the config's own values, has no finite score "
                f"after its first round. Set {', '.join(study.space.keys)} to values that train."
                f"\n{group._trials[0].error or ''}".rstrip()
            )
        search = _priced_search if study._pricing else _search
        found = search(study, folder, scores, of_search)
    _final(study, found, group, length)


def _require_budget(study: Study, length: int, trials: int) -> int:
    """How many trials fit beside two courses of `length` rounds; at least `trials` must."""
    hpo = study.cfg.hpo
    courses = 2 * length * hpo.repeat
    # The study reserves final repeats of total_round_num rounds; ours last `length`.
    closing = courses + hpo.final_repeats * (length - study.cfg.federate.total_round_num)
    left = study._rounds_left(closing)
    if trials:
        left = min(left, study._rounds_left(length * hpo.repeat))
    if left < trials * hpo.repeat:
        raise ConfigError(
            f"hpo.budget is {hpo.budget} rounds, and pfedhpo needs at least "
            f"{hpo.budget - left + trials * hpo.repeat}, of which the anchor and the final course "
            f"take {courses}. Raise the budget, or set it to 0 for no limit."
        )
    return left // hpo.repeat


def _anchor_settings(study: Study) -> dict[str, Any]:
    settings = personalised.score_settings(study)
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
    return None if saved.changed(notes, depends_on) else notes["found"]


def _required_search(study: Study, folder: Path) -> Found:
    notes = saved.SavedPolicy.read(folder).notes
    if changed := saved.changed(notes, _policy_settings(study)):
        raise FolderError(
            f"{folder.parent}: pFedHPO's search phase was run with another {', '.join(changed)}, "
            f"so its policy does not fit. Undo the change, or search again: {saved.RUN_SEARCH}"
        )
    return notes["found"]


def _priced_search(
    study: Study, folder: Path, scores: anchor.Scores, depends_on: dict[str, Any]
) -> Found:
    """Count each trial as the anchor's dearest round, and learn nothing."""
    stages = (Stage(0, 0, {}),)
    rounds = range(1, depends_on["anchor rounds"])
    dearest = max(rounds, key=lambda s: study._runner.client_updates(stages, s, s + 1))
    study._probe([Probe({}, after_round=dearest)] * depends_on["trials"])
    return {"per_client": {}}


def _search(study: Study, folder: Path, scores: anchor.Scores, depends_on: dict[str, Any]) -> Found:
    runner, cfg = cast("FederatedRunner", study._runner), study.cfg
    data, members = runner.data, runner.trainable_clients
    train, names = data.splits["train"], [data.names[client] for client in members]
    labels = train.y if data.classes else np.zeros(len(train.y), int)
    spans = [slice(*train.offsets[client : client + 2]) for client in members]
    rows = [(train.x[span], labels[span]) for span in spans]
    frequencies = scaled_frequencies(rows, study.rng)
    encoder, encodings = Encoder.fit(rows, frequencies, len(data.classes or ()) or 1)

    def sampled(round: int) -> list[int]:
        clients = [runner.sampled_clients(repeat, round) for repeat in study._repeats]
        return np.searchsorted(members, np.unique(clients)).tolist()

    tried: list[dict[str, Any]] = []

    def attempt(start: int, params: dict[int, Params]) -> float:
        table = personalised.with_table(study, {names[row]: own for row, own in params.items()})
        states = anchor.checkpoints(study, folder, start)
        (score,) = study._probe([Probe(table, after_round=start, checkpoints=states)])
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
        about = {"input_shape": data.input_shape, "classes": data.classes, "outputs": data.outputs}
        scaling = table_scaling(runner.unscaled_inputs(), train.x)
        saved.SavedPolicy(policy, encoder, scaling, notes | about).write(folder)
        return notes["found"]

    return study._once("policy", save, None)


def _final(study: Study, found: Found, untuned: TrialGroup | None, length: int) -> None:
    untuned = untuned or study.add(personalised.untuned_params(study))
    study.record("pfedhpo", found)
    tuned = study._add({}, personalised.with_table(study, found["per_client"]))
    # Apart, so that the tuned course has the same bits whether or not the anchor is this run's.
    for group in (untuned, tuned):
        study.advance([group], to_round=length)
    personalised.finish_beside_untuned(study, tuned, untuned, found["per_client"])
