import contextlib
import math
import os
import random
import runpy
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

import fedhpo as tune
from tests.commands import ROOT, cli, cli_json, python, write_config

LOSS = {"metric": "loss", "mode": "min"}


def last(count):
    return {"training_iteration": count}


class Summing(tune.Trainable):
    events = None

    def setup(self, config):
        self.total = 0.0

    def step(self):
        self.total += self.config["x"]
        if self.events is not None:
            self.events.append("step")
        return {"loss": self.total + self.config.get(tune.TRIAL_INDEX, 0), "seen": self.iteration}

    def save_checkpoint(self, checkpoint_dir):
        Path(checkpoint_dir, "total").write_text(str(self.total))

    def load_checkpoint(self, checkpoint_dir):
        self.total = float(Path(checkpoint_dir, "total").read_text())


def summing(config, checkpoint_dir=None):
    total = float(Path(checkpoint_dir, "total").read_text()) if checkpoint_dir else 0.0
    while True:
        total += config["x"]
        with tune.checkpoint_dir(step=round(total)) as path:
            Path(path, "total").write_text(str(total))
        tune.report(loss=total)


def forgetful(config):
    for step in range(1, 100):
        tune.report({"loss": step * config["x"]})


class Unsaved(tune.Trainable):
    def step(self):
        return {"loss": (self.iteration + 1) * self.config["x"]}


def test_a_ray_tune_script_runs_with_its_import_changed_and_without_torch():
    script = """
import sys
import fedhpo as tune

def training_function(config):
    for step in range(10):
        tune.report(mean_loss=(0.1 + config["alpha"] * step / 100) ** -1 + config["beta"] * 0.1)

space = {"alpha": tune.grid_search([0.001, 0.01, 0.1]), "beta": tune.choice([2])}
analysis = tune.run(training_function, config=space, metric="mean_loss", mode="min", verbose=1)
print(analysis.best_config, len(analysis.results_df), "torch" in sys.modules)
"""
    assert python(script) == "{'alpha': 0.1, 'beta': 2} 3 False\n"


def test_sha_with_three_repeats_pauses_and_resumes_a_class(monkeypatch):
    monkeypatch.setattr(Summing, "events", [])
    config = {"x": tune.grid_search(range(9, 0, -1))}
    analysis = tune.run(Summing, config, **LOSS, stop=last(9), scheduler="sha", repeat=3)
    assert len(Summing.events) == 3 * (9 * 1 + 3 * 2 + 1 * 6)
    assert analysis.best_config["x"] == 1
    assert analysis.best_dataframe["loss"].tolist() == list(range(1, 10))
    assert analysis.best_dataframe["seen"].tolist() == list(range(9))


def threaded(config):
    with ThreadPoolExecutor(1) as pool:
        pool.submit(forgetful, config)


def catching(config):
    with contextlib.suppress(BaseException):
        forgetful(config)
    return {"loss": -1}


@pytest.mark.parametrize("trainable", [summing, forgetful, Unsaved, threaded, catching])
def test_a_paused_trial_has_the_history_of_an_unbroken_one(trainable):
    config = {"x": tune.grid_search(range(1, 10))}
    history = tune.run(trainable, config, **LOSS, stop=last(9), scheduler="sha").best_dataframe
    assert history["loss"].tolist() == history["training_iteration"].tolist() == list(range(1, 10))


@pytest.mark.parametrize("trainable", [Summing, summing])
def test_a_child_goes_on_from_its_parents_checkpoint(trainable):
    @tune.register_scheduler("switch")
    def switch(study):
        study.advance([parent := study.add({"x": 1})], to_round=2)
        study.advance([study.add({"x": 10}, parent)], to_round=4)

    assert tune.run(trainable, **LOSS, scheduler="switch").best_result["loss"] == 22


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({}, []),
        ({"checkpoint_freq": 2}, [2, 4]),
        ({"checkpoint_freq": 2, "checkpoint_at_end": True}, [2, 4, 5]),
    ],
)
def test_a_class_is_checkpointed_as_asked(options, expected):
    (trial,) = tune.run(Summing, {"x": 1}, stop=last(5), name="n", local_dir="d", **options).trials
    assert Path(trial.logdir).parent == Path("d/n").absolute()
    saved = sorted(name for name in os.listdir(trial.logdir) if name.startswith("checkpoint"))
    assert saved == [f"checkpoint_{iteration:06d}" for iteration in expected]


@pytest.mark.parametrize("trainable", [Summing, summing])
def test_restore_goes_on_with_the_checkpoints_iteration(trainable):
    first = tune.run(trainable, {"x": 5}, stop=last(2), checkpoint_at_end=True)
    second = tune.run(trainable, {"x": 1}, stop=last(3), restore=first.get_last_checkpoint())
    assert [second.trials[0].last_result[k] for k in ("loss", "training_iteration")] == [11, 3]
    assert cli_json("show", f"runs/{trainable.__name__}")["spent"]["rounds"] == 1
    assert Path(first.get_last_checkpoint()).is_dir()


def test_a_trial_ends_at_any_stop_value_on_done_and_on_return():
    def results(trainable, **options):
        return tune.run(trainable, {"x": 2}, **options).trials[0].last_result

    assert results(forgetful, stop={"loss": 5, "training_iteration": 9})["loss"] == 6
    assert results(forgetful)["training_iteration"] == 99
    assert results(lambda config: 0.5)["_metric"] == 0.5
    assert (
        results(lambda config: [tune.report(done=k == 1) for k in range(9)])["training_iteration"]
        == 2
    )


def test_configs_nest_and_keep_their_objects():
    seen, marker = [], object()
    config = {
        "later": tune.sample_from(lambda spec: spec.config.net.width * 2),
        "net": {"layers": tune.grid_search([[8], (4, 2)]), "act": tune.choice([math.tanh])},
        "data": marker,
        "opt.lr": tune.choice(["1e-3"]),
        "n": tune.randint(0, 2),
    }
    config["net"]["width"] = tune.sample_from(lambda spec: spec.config["net"]["layers"][0])
    analysis = tune.run(
        lambda config: seen.append(config) or 1.0, config, num_samples=10, mode="max"
    )
    assert [(c["net"]["layers"], c["later"]) for c in seen] == 10 * [([8], 16), ((4, 2), 8)]
    assert {(c["net"]["act"], c["data"], c["opt.lr"]) for c in seen} == {
        (math.tanh, marker, "1e-3")
    }
    assert {c["n"] for c in seen} == {0, 1}
    assert analysis.best_config == seen[0]


def test_the_seed_fixes_all_draws_and_leaves_the_global_generator_alone():
    config = {"a": tune.loguniform(1, 9), "b": tune.sample_from(lambda: random.random())}
    before = random.getstate()

    def drawn(seed):
        return [t.config for t in tune.run(lambda config: 0, config, 3, seed=seed).trials]

    assert drawn(1) == drawn(1) != drawn(2)
    assert len({config["b"] for config in drawn(1)}) == 3
    assert random.getstate() == before


def test_resume_runs_only_what_is_missing_and_refuses_another_config():
    calls = []

    def trainable(config):
        calls.append(config["x"])
        if calls == [1, 2]:
            raise KeyboardInterrupt
        return config["x"]

    config = {"x": tune.grid_search([1, 2, 3]), "c": 1}
    with pytest.raises(KeyboardInterrupt):
        tune.run(trainable, config)
    assert len(tune.run(trainable, config, resume=True).trials) == 3
    assert calls == [1, 2, 2, 3]
    with pytest.raises(ValueError, match="other settings"):
        tune.run(trainable, config | {"c": 2}, resume=True)


def test_a_trial_that_raises_keeps_its_traceback_and_cannot_win():
    def trainable(config):
        tune.report(loss=config["x"])
        tune.report(loss=1 / config["x"])

    analysis = tune.run(trainable, {"x": tune.grid_search(range(6))}, **LOSS)
    assert analysis.best_config == {"x": 5}
    assert "ZeroDivisionError" in Path(analysis.trials[0].logdir, "error.txt").read_text()


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ({"trainable": dict}, "subclass of fedhpo.Trainable"),
        ({"mode": "best"}, "'min' or 'max'"),
        ({"scheduler": "sha", **LOSS}, "needs stop"),
        ({"scheduler": "sha", "stop": last(3)}, "needs `metric`"),
        ({"scheduler": "shaa"}, "Did you mean 'sha'"),
        ({"num_samples": 0}, "num_samples"),
        ({"stop": 3}, "stop maps"),
        ({"restore": "absent"}, "does not exist"),
    ],
)
def test_bad_arguments_are_refused_before_anything_is_written(arguments, cause):
    with pytest.raises(ValueError, match=cause):
        tune.run(**{"trainable": summing} | arguments)
    assert not os.listdir()


def test_yaml_tunes_a_trainable_beside_it_and_the_winner_runs_again():
    Path("project").mkdir()
    Path("project/descent_beside.py").write_text(
        (ROOT / "examples/own_training_loop.py").read_text()
    )
    hpo = {"trainable": "descent_beside:Descent", "metric": "loss", "scheduler": "sha"}
    hpo["ss"] = {"lr": {"type": "float", "lower": 0.01, "upper": 1.0}}
    plan = cli_json("check", write_config({"hpo": hpo}, "project/tune.yaml"))
    cli("tune", "project/tune.yaml")
    summary = cli_json("show", "hpo")
    assert summary["spent"]["rounds"] == plan["rounds"]
    assert cli_json("train", "hpo/best_config.yaml") == {"loss": summary["best"]["performance"]}
    assert (
        "Descent"
        in cli("check", "project/tune.yaml", "hpo.trainable=descent_beside:Decent", status=2).stderr
    )


def test_the_example_finds_a_rate_that_converges(capsys):
    best = runpy.run_path(str(ROOT / "examples/own_training_loop.py"), run_name="__main__")
    assert 0.1 < best["analysis"].best_config["lr"] < 1.9


def test_tensorboard_reads_the_history_of_a_paused_trial():
    from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

    options = {"stop": last(3), "scheduler": "sha", "hpo": {"tensorboard": True}}
    analysis = tune.run(Summing, {"x": tune.grid_search([1, 2, 3])}, **LOSS, **options)
    events = EventAccumulator(analysis.best_logdir).Reload().Scalars("loss")
    assert [(event.step, event.value) for event in events] == [(1, 1), (2, 2), (3, 3)]


@pytest.mark.parametrize("trainable", [forgetful, Unsaved])
def test_pbt_refuses_a_trainable_that_cannot_be_copied(trainable):
    with pytest.raises(ValueError, match="starts trials from the state of others"):
        tune.run(trainable, {"x": tune.uniform(0, 1)}, 4, **LOSS, stop=last(4), scheduler="pbt")
    assert not list(Path("runs").rglob("result.json"))
