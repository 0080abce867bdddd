"""One search in one folder, from the scheduler's first line to the last clean-up."""

from fedhpo.config import CN
from fedhpo.execution.executor import Executor
from fedhpo.search.searcher import Searcher
from fedhpo.search.space import Space
from fedhpo.store.folder import Folder
from fedhpo.study.advance import Advancer, stop_if_all_raised
from fedhpo.study.progress import Progress
from fedhpo.study.replay import Replay
from fedhpo.study.retention import Retention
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
) -> Ledger:
    """Run or resume the search. Afterwards the winner's checkpoints are on disk."""
    ledger = Ledger(folder.header["run"], cfg.hpo.larger_better)
    replay = Replay(folder.journal)
    retention = Retention(folder.path, cfg.hpo.keep_checkpoints)
    advancer = Advancer(folder, ledger, replay, runner, executor, retention, progress, cfg.hpo)
    DrivenStudy(cfg, space, searcher, runner, ledger, replay, advancer).carry_out()
    stop_if_all_raised(ledger, at_least=1)
    winner = ledger.winner()
    winners = winner.sound() if winner else []
    if winner:
        advancer.restore([(winner, trial) for trial in winners])
    retention.close(winners, ledger.run, replay.resumed)
    return ledger
