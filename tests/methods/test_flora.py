from pathlib import Path

import numpy as np

import fedhpo
from fedhpo.methods.flora import best_of_surfaces
from tests.commands import cli, cli_json, recorded, write_config

FLORA = ["hpo.scheduler=flora", "train.optimizer.lr=0.001"]


def test_the_choice_is_the_best_of_the_mean_surface_and_no_clients_own():
    space = fedhpo.Space({"x": {"type": "float", "lower": 0.0, "upper": 1.0}})
    x = np.linspace(0, 1, 41)
    losses = np.stack([(x - centre) ** 2 for centre in (0.1, 0.5, 0.9)], axis=1) * [1e6, 1, 1]
    losses[-3:, 0] = np.nan
    assert abs(best_of_surfaces(space, [{"x": value} for value in x], losses, 0)["x"] - 0.5) < 0.06


def test_flora_beats_a_poor_config_on_each_client_and_its_probes_get_no_folder():
    plan = cli_json("check", write_config(), *FLORA)
    assert "untuned" in cli("tune", "tune.yaml", *FLORA).stdout
    summary = cli_json("show", "hpo")
    assert summary["spent"]["rounds"] == plan["rounds"] == 6 * 4 * 9 + 2 * 9
    clients = summary["beside_untuned"]["clients"]
    assert [scores["tuned"] < scores["untuned"] for scores in clients.values()] == 4 * [True]
    assert len(list(Path("hpo").glob("r1_*"))) == 2
    assert b"Local scores against" in Path("hpo/report.html").read_bytes()


def test_a_budget_takes_fewer_candidates_and_keeps_the_federated_course():
    cli("tune", write_config(), *FLORA, "hpo.budget=100")
    summary = cli_json("show", "hpo")
    assert (summary["spent"]["rounds"], summary["best"]["rounds"]) == (2 * 36 + 18, 9)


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
