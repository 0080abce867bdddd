"""One search in one folder, from the scheduler's first line to the last clean-up."""

from collections.abc import Callable
from dataclasses import replace

from fedhpo.analysis.experiment import Experiment
from fedhpo.config import CN
from fedhpo.execution.executor import Executor
from fedhpo.search.searcher import Searcher
from fedhpo.search.space import Space
from fedhpo.store.folder import Folder
from fedhpo.store.trial_files import CLIENTS
from fedhpo.study.advance import Advancer, stop_if_all_raised
from fedhpo.study.earlier import EarlierRuns
from fedhpo.study.first import first_candidates
from fedhpo.study.progress import Progress
from fedhpo.study.replay import Replay
from fedhpo.study.retention import Retention
from fedhpo.study.sampler import Known
from fedhpo.study.study import DrivenStudy
from fedhpo.trials.ledger import Ledger
from fedhpo.trials.work import Runner


def search(
    cfg: CN,
    space: Space,
    searcher: Searcher,
    runner: Runner,
    executor: Executor,
    folder: Folder,
    progress: Progress,
    write_outputs: Callable[[Ledger], None] = lambda ledger: None,
) -> Ledger:
    """Run or resume the search. It has ended only once `write_outputs` has had the winner."""
    if folder.revised:  # and finished, or else it would have become an extension
        return Experiment.open(folder.path).ledger
    ledger, replay = Ledger.of(folder.header["run"], cfg.hpo), Replay(folder)
    retention = Retention(folder.path, cfg.hpo.keep_checkpoints)
    earlier, known = EarlierRuns(cfg, folder), []
    advancer = Advancer(
        folder, ledger, replay, runner, executor, retention, progress, cfg.hpo, earlier
    )
    if "extends" in folder.header:  # journalled, so that a resume decides as the run began to
        event = replay.decide({"event": "once", "name": "earlier"}, lambda: earlier.known(space))
        known = [Known(**fields) for fields in event["value"]]
    first = first_candidates(cfg, space, folder.header.get("warm_start"))
    parts = searcher, runner, ledger, replay, advancer
    DrivenStudy(cfg, space, *parts, first=first, known=known).carry_out()
    stop_if_all_raised(ledger, at_least=1)
    for entry in replay.unused():  # spent all the same, as a reader of the journal finds
        ledger.count(entry)
    ledger.spent.trials += len({entry["trial"] for entry in replay.unused()} - _begun(ledger))
    for trial in (trial for group in ledger.groups for trial in group.trials):
        if replay.earlier.gone_further(trial):
            (folder.path / trial.trial_id / CLIENTS).unlink(missing_ok=True)
    winner = ledger.winner()
    winners = winner.sound() if winner else []
    if winner:
        # The time budget may have caught the winner beyond the round of its score.
        if all(trial.arrived == winner.round >= trial.round for trial in winner.trials):
            advancer.rescore(winner)
            sound = {trial.trial_id for trial in winners}
            advancer.restore([(winner, t) for t in winner.trials if t.trial_id in sound])
        else:
            advancer.restore([(winner, replace(trial, borrowed=False)) for trial in winners])
    for member in ledger.front():
        if member is not winner:
            winners.append(scored := member.sound()[0])
            now = next(trial for trial in member.trials if trial.trial_id == scored.trial_id)
            is_there = now.round == scored.round
            advancer.restore([(member, now if is_there else replace(scored, borrowed=False))])
    for group, _ in ledger.members():
        group.rescore = None
    folder.require_intact()
    write_outputs(ledger)
    retention.close(winners, ledger.run, replay.resumed)
    replay.end(str(ledger.ended))
    folder.tidy()
    return ledger


def _begun(ledger: Ledger) -> set[str]:
    groups = filter(None, [*ledger.groups, ledger.final])
    return {trial.trial_id for group in groups for trial in group.trials if trial.begun}
