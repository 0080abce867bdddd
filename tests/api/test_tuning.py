from pathlib import Path

import numpy as np
import pytest
import safetensors.torch
import torch

import fedhpo
from tests.commands import SMALL, cli, cli_json, write_config

MAIN = "client_summarized_weighted_avg"


def test_the_best_model_gives_the_reported_score():
    rng = np.random.default_rng(0)

    def part(rows):
        x = rng.normal(size=(rows, 3)).astype("float32")
        return x, (x[:, 0] > 0).astype("int64")

    def network(model_cfg, input_shape):
        return torch.nn.Sequential(torch.nn.Linear(3, 5), torch.nn.Tanh(), torch.nn.Linear(5, 2))

    data = {
        name: {"train": part(n), "val": part(n), "test": part(9)}
        for name, n in [("a", 20), ("b", 45)]
    }
    cfg = {"hpo": SMALL["hpo"] | {"metric": "val_avg_loss"}, "federate": {"save_to": "out/won.pt"}}
    fedhpo.tune(cfg, data=data, model=network)
    x, y = (torch.from_numpy(np.concatenate([data[c]["val"][k] for c in data])) for k in (0, 1))
    for weights in (
        safetensors.torch.load_file("hpo/best_model.safetensors"),
        torch.load("out/won.pt"),
    ):
        model = network(None, None)
        model.load_state_dict(weights)
        loss = torch.nn.functional.cross_entropy(model(x), y).item()
        assert loss == pytest.approx(cli_json("show", "hpo")["best"]["performance"], rel=1e-5)


def test_a_winner_with_a_parent_retrains_from_its_config():
    @fedhpo.register_scheduler("switch")
    def switch(study):
        parent = study.add({"train.optimizer.lr": 0.5})
        study.advance([parent], to_round=4)
        study.advance([study.add({"train.optimizer.lr": 0.01}, parent, at_round=2)], to_round=7)

    cli("tune", write_config(), "hpo.scheduler=switch", "train.lr_decay=0.5")
    summary = cli_json("show", "hpo")
    score = fedhpo.train("hpo/best_config.yaml")[summary["metric"]]
    assert score == pytest.approx(summary["best"]["performance"], rel=1e-4)
    assert fedhpo.load_config("hpo/best_config.yaml").train.schedule[0]["round"] == 3


def test_params_that_cannot_be_trained_fail_their_own_trial_once_the_search_is_under_way():
    @fedhpo.register_scheduler("stray")
    def stray(study):
        for lr in (0.1, -1.0, 0.2):
            study.advance([study.add({"train.optimizer.lr": lr})], to_round=2)

    assert "train.optimizer.lr" in cli("tune", write_config(), "hpo.scheduler=stray").stdout
    assert cli_json("show", "hpo")["failed"] == 1


def test_lost_results_are_made_again():
    cli("tune", write_config())
    files = [
        Path("hpo", name) for name in ("results.csv", "best_config.yaml", "best_model.safetensors")
    ]
    before = [path.read_bytes() for path in files]
    for path in [*files, *Path("hpo").glob("*/checkpoint_*/*")]:
        path.unlink()
    cli("tune", "tune.yaml")
    assert [path.read_bytes() for path in files[:2]] == before[:2]
    old, new = safetensors.torch.load(before[2]), safetensors.torch.load_file(files[2])
    torch.testing.assert_close(new, old, rtol=1e-4, atol=1e-6)


def test_another_model_under_the_same_config_is_not_taken_for_a_resume():
    fedhpo.tune(SMALL, model=lambda: torch.nn.Linear(13, 3))
    with pytest.raises(ValueError, match="the model: its fingerprint has changed"):
        fedhpo.tune(SMALL, model=lambda: torch.nn.Linear(13, 3, bias=False))


def test_every_score_of_a_diverged_course_is_nan():
    scores = fedhpo.train({"train.optimizer.lr": 1e9, "eval.freq": 50, "eval.metrics": ["mae"]})
    assert f"{MAIN}.test_mae" in scores
    assert np.isnan(list(scores.values())).all()
