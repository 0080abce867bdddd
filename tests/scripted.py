"""A runner whose trials are a formula, to test studies and schedulers in milliseconds."""

import json
from pathlib import Path
from types import SimpleNamespace

import numpy as np

import fedhpo
from fedhpo.analysis.experiment import Experiment
from fedhpo.execution.executor import InlineExecutor
from fedhpo.store.folder import open_folder
from fedhpo.study.progress import Progress
from fedhpo.study.search import search
from fedhpo.study.searchers import make_searcher
from fedhpo.trials.work import Outcome

LR = "train.optimizer.lr"
METRIC = "client_summarized_weighted_avg.val_loss"
SPACE = {LR: {"type": "float", "lower": 1e-3, "upper": 1.0, "log": True}}


class Killed(BaseException):
    pass


def federation(inputs, classes=("no", "yes"), targets=0):
    """200 rows, whose inputs and targets all have these values."""
    rows = np.full((200, 3), inputs), np.full(200, targets)
    return SimpleNamespace(rows=lambda: rows, classes=classes, trainable=("a", "b"))


class ScriptedRunner:
    """A trial's state is its score, and `step(state, params, round, repeat)` gives the next."""

    clients = ("a", "b")
    federation = federation(1000.0)  # unscaled, so that `auto` has no prior

    def __init__(self, step=None, cohort_size=4, die_after=None, rounds_a_call=10**9):
        self.step = step or (lambda state, params, round, repeat: params[LR] + 1 / round + repeat)
        self.cohort_size, self.die_after, self.rounds_a_call = cohort_size, die_after, rounds_a_call
        self.cohorts, self.rounds = [], 0

    def check(self, stages):
        pass

    def cohort(self, job):
        return job.round, self.cohort_size

    def least_costs(self, stages, rounds):
        return {}

    def client_updates(self, stages, start, stop):
        return 2 * (stop - start)

    def usable(self, checkpoint):
        return checkpoint and (checkpoint / "state").exists()

    def advance(self, jobs, to_round, seconds=None, on_rounds=None):
        if len(self.cohorts) == self.die_after:
            raise Killed
        self.cohorts.append([job.trial_id for job in jobs])
        return [self._one(job, min(to_round, job.round + self.rounds_a_call)) for job in jobs]

    def _one(self, job, to_round):
        state = json.loads((job.checkpoint / "state").read_text()) if job.round else 0.0
        outcome = Outcome(job.round)
        for round in range(job.round + 1, to_round + 1):
            params = [stage for stage in job.stages if stage.after_round < round][-1].params
            try:
                state = self.step(state, params, round, job.repeat)
            except StopIteration:
                outcome.status = "stopped"
                break
            except Exception as error:
                return Outcome(outcome.round, "failed", error=f"Traceback\n{error!r}")
            self.rounds += 1
            outcome.round = round
            outcome.client_updates += 2
            outcome.results.append({"training_iteration": round, METRIC: state})
        outcome.client_scores = {"a": state, "b": 2 * state}
        outcome.checkpoints = {outcome.round: f"checkpoint_{outcome.round:06d}"}
        folder = job.logdir / outcome.checkpoints[outcome.round]
        folder.mkdir(parents=True, exist_ok=True)
        (folder / "state").write_text(json.dumps(state))
        return outcome


def scripted_config(scheduler="rs", rounds=4, **hpo):
    if callable(scheduler):
        fedhpo.register_scheduler("under_test", scheduler, override=True)
        scheduler = "under_test"
    hpo = {"scheduler": scheduler, "ss": SPACE, **hpo}
    return fedhpo.load_config({"federate": {"total_round_num": rounds}, "hpo": hpo})


def leaderboard(folder):
    """Every group with its params and scores, best first."""
    return fedhpo.ExperimentAnalysis(folder).groups_df.to_csv()


def run_scripted(cfg, runner=None, start="resume"):
    """Search with a scripted runner, and read the folder back."""
    runner, space = runner or ScriptedRunner(), fedhpo.Space(cfg.hpo.ss)
    described = {"kind": "federated", "config": cfg.to_dict(), "data_fingerprint": ""}
    with open_folder(Path(cfg.hpo.working_folder), described, start) as folder:
        searcher, executor = make_searcher(cfg, space), InlineExecutor(runner)
        search(cfg, space, searcher, runner, executor, folder, Progress())
    return Experiment.open(cfg.hpo.working_folder)
