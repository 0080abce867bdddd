from pathlib import Path

import numpy as np
import pytest

import fedhpo
from fedhpo.methods.flora import best_of_surfaces
from tests.commands import SMALL, cli, cli_json, recorded, write_config

FLORA = ["hpo.scheduler=flora", "train.optimizer.lr=0.001"]


def test_the_choice_is_the_best_of_the_mean_surface_and_no_clients_own():
    space = fedhpo.Space({"x": {"type": "float", "lower": 0.0, "upper": 1.0}})
    x = np.linspace(0, 1, 123).reshape(41, 3).T  # each client has points of its own
    losses = (x - [[0.1], [0.5], [0.9]]) ** 2 * [[1e6], [1], [1]]
    losses[0, -3:] = np.nan
    candidates = [[{"x": value} for value in own] for own in x]
    assert abs(best_of_surfaces(space, candidates, losses, 0)["x"] - 0.5) < 0.06


def test_flora_beats_a_poor_config_on_each_client_and_its_probes_get_no_folder():
    plan = cli_json("check", write_config(), *FLORA)
    assert "untuned" in cli("tune", "tune.yaml", *FLORA).stdout
    summary = cli_json("show", "hpo")
    assert summary["spent"]["rounds"] == plan["rounds"] == 6 * 4 * 9 + 2 * 9
    clients = summary["beside_untuned"]["clients"]
    assert [scores["tuned"] < scores["untuned"] for scores in clients.values()] == 4 * [True]
    assert len(list(Path("hpo").glob("r1_*"))) == 2
    assert b"Local scores against" in Path("hpo/report.html").read_bytes()


@pytest.mark.parametrize(("budget", "clients", "each"), [(54, 1, 4), (150, 2, 6), (0, 3, 6)])
def test_a_sample_of_clients_searches_and_a_budget_takes_clients_before_candidates(
    budget, clients, each
):
    words = [f"hpo.budget={budget}", "federate.sample_client_num=3"]
    assert "19 rounds of communication" in cli("tune", write_config(), *FLORA, *words).stdout
    summary = cli_json("show", "hpo")
    assert (summary["spent"]["rounds"], summary["best"]["rounds"]) == (clients * each * 9 + 18, 9)
    tried = {"clients": clients, "candidates": clients * each}
    assert summary["flora"] == tried | {"communication_rounds": 1 + 2 * 9}
    own = recorded("hpo", "flora")["tried"]
    assert len({repr(params) for client in own for params in client}) == clients * each


def test_a_server_key_is_refused_by_name():
    space = "hpo.ss={fedopt.optimizer.lr: [0.1, 1.0]}"
    assert "fedopt.optimizer.lr" in cli("tune", write_config(), *FLORA, space, status=2).stderr
    assert not Path("hpo").exists()


def test_with_fedex_the_clients_score_the_candidates_as_they_are():
    def scores(folder, *words):
        cli("tune", write_config(), *FLORA, f"hpo.working_folder={folder}", *words)
        return recorded(folder, "flora")["scores"]

    arms = "hpo.fedex.ss={train.local_update_steps: [1, 5]}"
    assert scores("fedex", "hpo.fedex.use=true", "federate.use_diff=true", arms) == scores("plain")


@pytest.mark.parametrize("rate", [0.001, 0.3000001, 0.2999999])  # two tie, up to rounding
def test_the_untuned_course_is_called_better_only_beyond_rounding(rate, monkeypatch):
    lr = "train.optimizer.lr"
    monkeypatch.setattr("fedhpo.methods.flora.best_of_surfaces", lambda *_: {lr: rate})
    config = write_config(SMALL | {"hpo": SMALL["hpo"] | {"ss": {lr: [rate, 0.3]}}})
    said = cli("tune", config, "hpo.scheduler=flora", f"{lr}=0.3").stderr
    assert ("untuned course scored better" in " ".join(said.split())) == (rate == 0.001)
