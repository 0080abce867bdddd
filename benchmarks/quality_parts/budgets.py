"""What a search costs, evaluations included, and its winner at each budget."""

import functools
from bisect import bisect_right

import fedhpo
from fedhpo.search.sampling import RandomSearcher
from fedhpo.study.dry_run import ScriptedAdvancer
from fedhpo.study.replay import Replay
from fedhpo.study.study import DrivenStudy
from fedhpo.trials.ledger import Ledger
from quality_parts.memory import open_study
from quality_parts.methods import ANYTIME, search_config
from quality_parts.rival import optuna_search, recipe_for
from quality_parts.tasks import BATCH, ROUNDS, SAMPLED, TASKS, constant_loss

# An evaluated row, in client updates. An update is three batches on average over the space, and
# training on a row takes about three times the arithmetic of evaluating it.
ROW = 1 / (3 * BATCH * 3)
SERVER_STEPS = 5  # that FedEx evaluates, each on as many clients as have trained


def in_courses(memory, setting, updates, rows):
    """A course is R rounds and one evaluation. The setting 'free' charges no evaluation."""
    price = 0 if setting == "free" else ROW
    course = ROUNDS * min(SAMPLED, len(memory.runner.clients))
    return (updates + price * rows) / (course + price * memory.judges * memory.client_rows)


class Counting(ScriptedAdvancer):
    """A dry run that counts the clients that it would evaluate."""

    def __init__(self, judges, *parts):
        super().__init__(*parts)
        self.judges, self.evaluated = judges, 0

    def advance(self, groups, to_round):
        self.evaluated += self.judges * len(groups)
        super().advance(groups, to_round)

    def probe(self, jobs, rounds):
        self.evaluated += sum(len(job.stages[0].clients or ()) or self.judges for job in jobs)
        return super().probe(jobs, rounds)


def price_of(config, data, setting):
    """In courses, by a dry run."""
    study, memory = open_study(config, data, {})
    cfg, ledger = study.cfg, Ledger(1, False)
    counting = Counting(memory.judges, cfg.hpo.metric, ledger, memory.runner)
    parts = RandomSearcher(study.space, 0), memory.runner, ledger, Replay(None), counting
    DrivenStudy(cfg, study.space, *parts).carry_out()
    updates = ledger.spent.client_updates
    each = cfg.hpo.fedex.use * (1 + cfg.hpo.fedex.diff + SERVER_STEPS * cfg.hpo.fedex.server_step)
    each += cfg.hpo.scheduler == "fedpop"
    rows = (counting.evaluated + each * updates) * memory.client_rows
    return in_courses(memory, setting, updates, rows)


@functools.cache
def first_data(name):
    return TASKS[name].data(0)


@functools.cache
def planned_courses(name, setting, method, budget):
    """The most that a method may plan with, for its plan to cost `budget` with its evaluations."""
    if setting == "free":
        return budget
    task, data = TASKS[name], first_data(name)

    def price(rounds):
        config = search_config(task, data, 0, setting, method, rounds / ROUNDS)
        try:
            return price_of(config, data, setting) if config else 0
        except fedhpo.ConfigError:  # too small a budget
            return 0

    sizes = range(ROUNDS, budget * ROUNDS + 1)
    fitting = bisect_right(sizes, budget + 1e-9, key=price)
    return sizes[fitting - 1] / ROUNDS if fitting else 0


def measured(name, data, seed, setting, method, budgets, known):
    """At each budget, the test loss of the winner by then, and the courses spent."""

    @functools.cache
    def search(courses):
        """Each winner so far, as (courses spent, a function that gives its test loss)."""
        config = courses and search_config(TASKS[name], data, seed, setting, method, courses)
        if not config:
            return []
        study, memory = open_study(config, data, known)

        def is_over():
            return (
                in_courses(memory, setting, memory.ledger.spent.client_updates, memory.rows)
                >= courses
            )

        if method == "optuna":
            optuna_search(study, recipe_for(courses), is_over)
        else:
            study.carry_out()
            memory.note_winner()  # which the scheduler may have named
        return [
            (in_courses(memory, setting, updates, rows), functools.partial(memory.loss_on_test, w))
            for updates, rows, w in memory.winners
            if w
        ]

    losses, spent = [], []
    for budget in budgets:
        if method in ANYTIME:
            alike = [
                b for b in budgets if method != "optuna" or recipe_for(b) == recipe_for(budget)
            ]
            winners = [pair for pair in search(max(alike)) if pair[0] <= budget + 1e-9]
        else:
            winners = search(planned_courses(name, setting, method, budget))
        losses.append(winners[-1][1]() if winners else constant_loss(data))
        spent.append(winners[-1][0] if winners else 0)
    return {"budgets": budgets, "losses": losses, "spent": spent}
