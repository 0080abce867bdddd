from collections import deque
from concurrent.futures import Future

from fedhpo.execution.executor import Assignment
from fedhpo.execution.pool import Done, PoolExecutor, WorkerLostError
from fedhpo.trials.work import Job, Outcome


class Flaky:
    """A worker that dies, or does its task, as `fates` says."""

    size = 1

    def __init__(self, *fates):
        self.fates = deque(fates)

    def submit(self, task):
        future = Future()
        if self.fates.popleft() == "dies":
            future.set_exception(WorkerLostError())
        else:
            future.set_result(Done([Outcome(task.to_round)], []))
        return future

    def started(self, future):
        return True


def statuses(workers, tasks):
    ended = PoolExecutor(workers, 0).run(deque(tasks), lambda rounds: None)
    return [outcome.status for _, (outcome,) in ended]


def test_a_trial_fails_when_its_third_worker_dies():
    assert statuses(Flaky("dies", "dies", "dies"), [Assignment([Job("a", 0, ())], 1)]) == ["failed"]


def test_the_losses_of_a_finished_task_do_not_count_against_a_later_one():
    jobs = [Job("a", 0, ())]  # as when a new job gets the address of a freed one
    workers = Flaky("dies", "dies", "works", "dies", "works")
    assert statuses(workers, [Assignment(jobs, 1), Assignment(jobs, 2)]) == ["ok", "ok"]
