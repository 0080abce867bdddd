import numpy as np
import pytest

import fedhpo
from fedhpo.analysis.experiment import Experiment
from fedhpo.methods.cem.policy import SchedulePolicy
from tests.commands import cli, cli_json, in_memory, write_config
from tests.scripted import LR, ScriptedRunner, run_scripted, scripted_config

ROUNDS = 30


def descend(loss, rate):
    """The expected square of x after x -= rate * (x + noise), with noise of variance 1."""
    return (1 - rate) ** 2 * loss + rate**2


@in_memory()
def test_the_learned_rate_falls_and_beats_the_best_constant_rate():
    rates, constant = np.logspace(-3, 0, 301), 100.0
    for _ in range(ROUNDS):
        constant = descend(constant, rates)
    runner = ScriptedRunner(lambda state, params, *_: descend(state or 100.0, params[LR]), 32)
    hpo = {"init_cand_num": 32, "cem": {"generations": 8}, "trainable": "scripted:runner"}
    wins = 0
    for seed in range(5):
        cfg = scripted_config("cem", ROUNDS, **hpo).with_params({"seed": seed})
        winner = run_scripted(cfg, runner, "overwrite").ledger.winner()
        learnt = [stage.params[LR] for stage in winner.stages]
        wins += winner.score < constant.min() and learnt[0] > 3 * learnt[-1]
    assert wins == 5


class NoisyDescent(fedhpo.Trainable):
    def setup(self, config):
        self.x = np.full(200, 10.0)

    def step(self):
        noise = np.random.default_rng(self.iteration).normal(size=200)
        self.x = self.x - self.config["lr"] * (self.x + noise)
        return {"loss": np.mean(self.x**2)}

    def save_checkpoint(self, checkpoint_dir):
        return {"x": self.x}

    def load_checkpoint(self, state):
        self.x = np.array(state["x"])


@in_memory()
def test_on_really_noisy_descent_a_schedule_beats_a_grid_of_constant_rates():
    common = {"metric": "loss", "mode": "min", "stop": {"training_iteration": ROUNDS}}
    constant = fedhpo.run(
        NoisyDescent, {"lr": fedhpo.grid_search(np.logspace(-2, 0, 41))}, **common
    )
    learnt = fedhpo.run(
        NoisyDescent, {"lr": fedhpo.loguniform(0.01, 1)}, 24, scheduler="cem", **common
    )
    assert learnt.best_result["loss"] < constant.best_result["loss"]


def test_the_best_episode_is_the_exported_schedule():
    cli("tune", write_config(), "hpo.scheduler=cem", "hpo.cem.interval=4", "hpo.cem.generations=2")
    episodes = fedhpo.ExperimentAnalysis("hpo").trajectories()
    assert (episodes.nTrajectories(), len(episodes)) == (12, 36)
    best = episodes.trajectories[episodes.argmax_trajectory_return()]
    assert best.info["group_id"] == cli_json("show", "hpo")["best"]["group_id"]
    cfg = fedhpo.load_config("hpo/best_config.yaml")
    changes = {1: cfg.lookup(LR)} | {e["round"]: e["params"][LR] for e in cfg.train.schedule}
    exported = [changes[max(r for r in changes if r <= first)] for first in (1, 5, 9)]
    assert [step.action[LR] for step in best.transitions] == pytest.approx(exported)
    assert {1} < changes.keys() <= {1, 5, 9}


def test_the_stretches_share_a_draw_at_first_and_part_as_episodes_are_played():
    policy, rng = SchedulePolicy(stretches=3, keys=2), np.random.default_rng(100)
    first = policy.draw(60, rng)
    assert (first == first[:, :1]).all()
    assert (np.arange(60) == np.sort(np.floor(first[:, 0] * 60), axis=0).T).all()
    later = policy.draw(2000, rng)  # after 10 episodes for each of the 6 numbers
    assert np.corrcoef(later[:, 0, 0], later[:, 1, 0])[0, 1] == pytest.approx(0.5, abs=0.06)


def test_a_budget_makes_the_generations_smaller_and_the_elite_is_the_best_of_all_so_far():
    words = ["hpo.scheduler=cem", "hpo.init_cand_num=16", "hpo.cem.interval=9", "hpo.budget=135"]
    cli("tune", write_config(), *words)
    experiment = Experiment.open("hpo")
    generations = experiment.records("cem")
    assert [len(generation["returns"]) for generation in generations] == [3] * 5
    for number, generation in enumerate(generations[1:], 1):
        best = sorted(experiment.groups[: 3 * number], key=lambda group: group.score)[:2]
        places = [np.log10(group.params[LR]) / 3 + 1 for group in best]
        assert generation["mean"] == [[pytest.approx(np.mean(places))]]


def test_a_key_that_holds_for_a_whole_course_is_refused():
    words = ["hpo.scheduler=cem", "hpo.ss={seed: [1, 2]}"]
    assert "seed cannot" in cli("tune", write_config(), *words, status=2).stderr
