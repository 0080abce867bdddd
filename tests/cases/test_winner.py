"""The winner of a search is the candidate that deserves it."""

import io
import random
import sys
from collections import Counter
from pathlib import Path

import numpy as np
import pytest
import torch
from torch.utils.data import TensorDataset, random_split

import fedhpo
from fedhpo.data.load import load_data
from fedhpo.errors import FolderError
from fedhpo.search.sampling import RandomSearcher, SobolSearcher
from fedhpo.seeding import global_states
from fedhpo.trainables.classes import Checkpointing
from fedhpo.trainables.runner import TrainableRunner
from fedhpo.trials.template import TRIAL_INDEX, Template
from fedhpo.trials.work import Job, Stage

NINE = {"x": fedhpo.grid_search(list(range(9, 0, -1)))}
POINTS = {"a": fedhpo.choice(list("abcd")), "b": fedhpo.randint(0, 6)}


def run(trainable, config=None, last=9, **more):
    stop = {"training_iteration": last}
    return fedhpo.run(trainable, config, metric="loss", mode="min", stop=stop, name="e", **more)


def draw():
    return random.random() + np.random.rand() + torch.rand(1).item()


def steady(config):
    while True:
        fedhpo.report(loss=config.get("x", 1), gain=config.get("x", 1))


def every_second(config):
    for step in range(1, 100):
        fedhpo.report({"other": 0} if step % 2 else {"loss": config["x"]})


class Noise(fedhpo.Trainable):
    def setup(self, config):
        self.offset = config.get("offset", draw())

    def step(self):
        return {"loss": self.offset + draw()}

    def save_checkpoint(self, folder):
        return {}

    def load_checkpoint(self, state):
        pass


class EverySecond(Noise):
    def step(self):
        return {"loss": self.config["x"]} if self.iteration % 2 else {"other": 0}


@pytest.mark.parametrize("trainable", [every_second, EverySecond])
def test_a_metric_of_every_second_iteration_finds_the_best(trainable, caplog):
    analysis = run(trainable, NINE, scheduler="sha")
    assert analysis.best_config == {"x": 1}
    assert analysis.best_group["mean"] == 1
    lengths = [trial.last_result["training_iteration"] for trial in analysis.trials]
    assert lengths == [2] * 6 + [3, 3, 9]
    assert "no score" not in caplog.text
    assert run(trainable, NINE, scheduler="sha", resume=True).stats()["rounds"] == 27


def test_a_last_dict_without_the_metric_leaves_the_score(caplog):
    def trainable(config):
        fedhpo.report(loss=config["x"])
        return {"note": "done"}

    assert run(trainable, NINE).best_config == {"x": 1}
    assert "no score" not in caplog.text


def test_a_metric_that_never_comes_is_awaited_to_the_last_iteration(caplog):
    def trainable(config):
        while True:
            fedhpo.report(other=1)

    assert run(trainable, NINE, scheduler="sha").stats()["rounds"] == 81
    assert caplog.text.count("did not report 'loss'") == 1


def test_an_error_of_the_progress_fails_no_trial(tmp_path):
    def broken(rounds):
        raise ValueError("of the progress")

    runner = TrainableRunner(steady, Template(), Checkpointing(3), "loss")
    job = Job("t", 0, (Stage(0, 0, {}),), logdir=tmp_path / "t")
    with pytest.raises(ValueError, match="of the progress"):
        runner.advance([job], 3, on_rounds=broken)


def test_a_lost_stream_does_not_stop_a_verbose_run(monkeypatch):
    class Closed(io.StringIO):
        def write(self, text):
            raise BrokenPipeError

    monkeypatch.setattr(sys, "stderr", Closed())
    assert run(steady, NINE, verbose=1).best_config["x"] == 1


def test_final_repeats_get_their_index_and_seed():
    seen = {}

    def trainable(config):
        seen[config[TRIAL_INDEX]] = draw()
        return {"loss": 0}

    run(trainable, hpo={"final_repeats": 3})
    assert list(seen) == [0, 1, 2, 3]
    assert len(set(seen.values())) == 4


def test_a_trainable_of_a_config_gets_them_too():
    Path("own_draws.py").write_text(
        "import random\n"
        "def train(config):\n"
        "    with open('seen', 'a') as file:\n"
        f"        print(config['{TRIAL_INDEX}'], random.random(), file=file)\n"
        "    return {'loss': 0}\n"
    )
    hpo = {"trainable": "own_draws.py:train", "metric": "loss", "scheduler": "grid"}
    hpo |= {"ss": {"x": [1]}, "final_repeats": 3}
    for seed in (0, 1):
        fedhpo.tune({"seed": seed, "hpo": hpo | {"working_folder": f"hpo{seed}"}})
    seen = np.loadtxt("seen")
    assert list(seen[:, 0]) == [0, 1, 2, 3] * 2
    assert len(set(seen[:, 1])) == 8


def test_the_seed_fixes_a_trainables_draws_and_the_callers_stay():
    before = global_states()
    one, same, other = (run(Noise, seed=seed).best_result["loss"] for seed in (1, 1, 2))
    assert one == same != other
    assert global_states() == before


def test_a_pause_changes_no_draw_of_a_class():
    unbroken = list(run(Noise).best_dataframe["loss"])
    assert list(run(Noise, NINE, scheduler="sha").best_dataframe["loss"]) == unbroken


def test_restored_repeats_differ_and_a_changed_checkpoint_is_refused():
    first = fedhpo.run(Noise, stop={"training_iteration": 2}, checkpoint_at_end=True)
    start = first.get_last_checkpoint()
    trials = run(Noise, {"offset": 0}, restore=start, repeat=2).trials
    assert trials[0].last_result["loss"] != trials[1].last_result["loss"]
    run(Noise, {"offset": 0}, restore=start, repeat=2, resume=True)
    Path(start, "weights").write_text("other")
    with pytest.raises(FolderError, match="to start from"):
        run(Noise, {"offset": 0}, restore=start, repeat=2, resume=True)


def test_a_data_plugin_that_splits_at_random_resumes():
    @fedhpo.register_data("split_at_random")
    def split_at_random(cfg):
        x = torch.arange(60.0).reshape(60, 1) / 60
        parts = iter(random_split(TensorDataset(x, 2 * x), [10] * 6))
        return {k: {name: next(parts) for name in ("train", "val", "test")} for k in (1, 2)}

    def fingerprint(**more):
        return load_data(fedhpo.load_config({"data.type": "split_at_random"}, more)).fingerprint()

    before = global_states()
    assert fingerprint() == fingerprint(seed=5, data={"seed": 0}) != fingerprint(seed=5)
    assert global_states() == before
    hpo = {"scheduler": "grid", "ss": {"train.optimizer.lr": [0.1]}}
    config = {"data.type": "split_at_random", "federate.total_round_num": 1, "hpo": hpo}
    assert fedhpo.tune(config).best_result == fedhpo.tune(config).best_result


def points(analysis):
    return [tuple(trial.config.values()) for trial in analysis.trials]


@pytest.mark.parametrize(("scheduler", "count"), [("rs", 16), ("sha", 16), ("hb", 17)])
def test_no_params_come_twice_while_others_are_left(scheduler, count):
    drawn = points(run(steady, POINTS, num_samples=count, scheduler=scheduler))
    assert len(drawn) == len(set(drawn)) == count


def test_an_extension_draws_as_one_search_does():
    run(steady, POINTS, last=1, num_samples=16)
    extended = points(run(steady, POINTS, last=1, num_samples=30, resume=True))
    assert len(set(extended[:24])) == 24
    assert extended == points(run(steady, POINTS, last=1, num_samples=30))


def test_each_point_of_a_grid_gets_distinct_draws():
    config = {"g": fedhpo.grid_search([1, 2, 3]), "a": fedhpo.choice(list("abc"))}
    assert len(set(points(run(steady, config, last=1, num_samples=3)))) == 9


@pytest.mark.parametrize("searcher", [RandomSearcher, SobolSearcher])
def test_unlikely_points_of_a_conditional_space_come_before_any_repeats(searcher):
    condition = {"type": "equal", "child": "n", "parent": "on", "value": "yes"}
    ints = {"type": "int", "lower": 1, "upper": 60, "log": True}
    space = fedhpo.Space({"on": ["yes", "no"], "n": ints, "condition1": condition})
    suggest = searcher(space, 0).suggest
    for _ in range(2):
        assert Counter(str(suggest("")) for _ in range(61)) == Counter(map(str, space.grid()))


def test_draws_with_a_float_are_independent():
    space = fedhpo.Space({"a": [1, 2], "x": {"type": "float", "lower": 0, "upper": 1}})
    searcher, rng = RandomSearcher(space, 3), np.random.default_rng(3)
    assert [searcher.suggest("") for _ in range(9)] == [space.sample(rng) for _ in range(9)]


def test_the_pareto_front_holds_only_the_furthest_trained():
    front = run(steady, NINE, scheduler="sha").pareto_front({"loss": "min", "gain": "max"})
    assert (list(front["config/x"]), list(front["rounds"])) == ([1], [9])


@pytest.mark.parametrize("first", [1, 3, 5, 8, 12])
def test_an_extension_keeps_the_budget_with_final_repeats(first):
    config = {"x": fedhpo.uniform(0, 1)}
    trained = []

    def ever_better(config):
        loss = -len(trained)
        while True:
            trained.append(1)
            fedhpo.report(loss=loss)

    for count in (first, 20, 30):
        hpo = {"final_repeats": 2, "budget": 40}
        analysis = run(ever_better, config, last=4, num_samples=count, hpo=hpo, resume=True)
        assert analysis.stats()["rounds"] == len(trained) <= 40
    assert len(trained) > 32


def test_a_budget_that_early_stopping_left_unspent_does_not_break_a_resume():
    settings = {
        "data.type": "wine",
        "federate.total_round_num": 9,
        "early_stop": {"patience": 1, "delta": 1e9},
        "hpo": {"scheduler": "rs", "budget": 12, "ss": {"train.optimizer.lr": [0.01, 0.1]}},
    }
    first, again = (fedhpo.tune(settings).stats()["rounds"] for _ in range(2))
    assert first == again == 2
