import shutil
from pathlib import Path

import numpy as np
import pytest
import safetensors.numpy

from tests.commands import cli, cli_json, recorded, write_config

LR = "train.optimizer.lr"
FTS = ["hpo.scheduler=fts", "hpo.fts.local_bo_max_iter=3", "hpo.fts.fed_bo_max_iter=4"]
FTS += ["hpo.fts.local_bo_epochs=3", "hpo.fts.ls=0.2", "hpo.init_cand_num=2"]
CLOSING = (2 + 2) * 9


def tune(*words, folder="hpo"):
    result = cli("tune", write_config(), *FTS, f"hpo.working_folder={folder}", *words)
    return cli_json("show", folder), result


def targets(folder="hpo"):
    return recorded(folder, "fts")["targets"]


def copy_cache():
    shutil.copytree("hpo/fts", "other/fts")


def test_clients_whose_inputs_differ_in_scale_get_their_own_learning_rates():
    rng, rows = np.random.default_rng(0), ["site,x,y"]
    for site, scale in {"big1": 10, "big2": 10, "small1": 0.3, "small2": 0.3}.items():
        rows += [f"{site},{scale * x},{x + rng.normal(0, 0.01)}" for x in rng.normal(size=200)]
    Path("sites.csv").write_text("\n".join(rows))
    data = {"type": "csv", "file_path": "sites.csv", "label_column": "y", "client_column": "site"}
    space = {LR: {"type": "float", "lower": 1e-4, "upper": 1.0, "log": True}}
    config = {"data": data | {"standardize": False}, "model": {"type": "lr"}, "hpo": {"ss": space}}
    config |= {"federate": {"total_round_num": 3}}
    longer = ["hpo.fts.local_bo_max_iter=12", "hpo.fts.local_bo_epochs=20"]
    cli("tune", write_config(config), *FTS, *longer)
    found = cli_json("show", "hpo")["beside_shared"]["per_client"]
    rates = {site: params[LR] for site, params in found.items()}
    # Descent on the squared error is stable below 1 / scale^2.
    assert max(rates["big1"], rates["big2"]) < 0.015
    assert min(rates["small1"], rates["small2"]) > 0.2


def test_each_step_is_counted_and_says_whose_it_was():
    plan = cli_json("check", write_config(), *FTS, "hpo.fts.target_clients=[2, 4]")
    summary, _ = tune("hpo.fts.target_clients=[2, 4]", "hpo.fts.schedule=sqrt")
    assert summary["spent"]["rounds"] == plan["rounds"] == 4 * 6 + 2 * 4 + CLOSING
    assert summary["spent"]["local_steps"] == 32 * 3 * 2 + CLOSING * 4 * 2
    assert len(summary["per_client"]) == 2
    for name, target in targets().items():
        assert [step["by"] for step in target["steps"][:6]] == 3 * ["random"] + 3 * ["own"]
        peers = [step["peer"] for step in target["steps"] if step["by"] == "peer"]
        assert len({name, *peers}) - 1 == summary["fts"]["borrowed_steps"][name] > 0
        assert summary["fts"]["local_scores"][name] == min(s["score"] for s in target["steps"])
    assert b"Where each evaluated setting came from" in Path("hpo/report.html").read_bytes()


def test_diff_scores_the_gain_over_the_untrained_model():
    tune(), tune("hpo.fts.diff=true", folder="gain")
    for plain, gain in zip(targets().values(), targets("gain").values(), strict=True):
        untrained = [plain["steps"][k]["score"] + gain["steps"][k]["score"] for k in range(3)]
        assert untrained == pytest.approx(3 * untrained[:1])
        assert 0 < gain["score"] < untrained[0]


def test_each_key_of_the_models_changes_what_is_tried():
    tune("hpo.fts.schedule=sqrt")
    keys = ["ls=0.05", "var=0.001", "g_var=1", "M=9", "M_target=9", "gp_opt_schedule=9"]
    for key in [*keys, "obs_noise=9"]:
        tune("hpo.fts.schedule=sqrt", f"hpo.fts.{key}", "--overwrite", folder="other")
        assert targets("other") != targets(), key
        shutil.rmtree("other")


def test_a_cache_spares_the_local_steps_and_gives_the_same_result():
    first, _ = tune()
    omegas = safetensors.numpy.load_file("hpo/fts/omegas.safetensors")
    assert {name: array.shape for name, array in omegas.items()} == {"omegas": (4, 100)}
    copy_cache()
    second, _ = tune(folder="other")
    assert second["spent"]["rounds"] == 4 * 4 + CLOSING
    assert (second["per_client"], targets("other")) == (first["per_client"], targets())
    shutil.rmtree("other/fts")
    assert tune(folder="other")[0] == second


@pytest.mark.parametrize(
    ("word", "message"),
    [
        ("seed=5", "stale (seed: 0 -> 5"),
        ("hpo.fts.v_kernel=2", "hpo.fts.v_kernel: 1.0 -> 2.0"),
        ("dataloader.batch_size=4", "dataloader.batch_size: 8 -> 4"),
        ("hpo.fts.allow_load_existing_info=false", ""),
        ("verbose=1", "omegas.safetensors is damaged"),
    ],
)
def test_a_cache_that_does_not_fit_is_named_and_made_again(word, message):
    first, _ = tune()
    copy_cache()
    if "damaged" in message:
        Path("other/fts/omegas.safetensors").write_bytes(b"torn")
    summary, result = tune(word, folder="other")
    assert message in " ".join(result.stderr.split())
    assert summary["spent"]["rounds"] == first["spent"]["rounds"]
    assert safetensors.numpy.load_file("other/fts/omegas.safetensors")["omegas"].shape == (4, 100)


def test_a_budget_takes_fewer_steps_and_epsilon_counts_the_broadcasts_made():
    private = ["hpo.fts.dp.use=true", "hpo.fts.dp.sample_rate=1", "hpo.fts.dp.delta=0.01"]
    summary, result = tune(*private, f"hpo.budget={2 * 9 + 4 * (3 + 1 + 2)}")
    assert (summary["spent"]["rounds"], summary["best"]["rounds"]) == (42, 9)
    # Without subsampling, two broadcasts at z = 1 have the divergence a at the order a. Canonne,
    # Kamath and Steinke (2020) convert that.
    a = np.arange(1.1, 11, 0.1)
    least = (a + np.log(1 - 1 / a) - np.log(0.01 * a) / (a - 1)).min()
    epsilon = pytest.approx(least)
    assert summary["privacy"] == {"epsilon": epsilon, "delta": 0.01, "broadcasts": 2}
    assert f"epsilon {least:.4g} at delta 0.01" in result.stdout
    assert f"epsilon {least:.4g} at delta 0.01".encode() in Path("hpo/report.html").read_bytes()


@pytest.mark.parametrize(
    ("word", "message"),
    [
        ("hpo.fts.target_clients=[1, 7]", "no client 7"),
        ("hpo.budget=20", "hpo.budget is too"),
        ("hpo.fts.new_targets=true", "needs peers"),
    ],
)
def test_an_impossible_search_is_refused_before_training(word, message):
    assert message in cli("tune", write_config(), *FTS, word, status=2).stderr
    assert not Path("hpo").exists()


def test_new_targets_start_from_three_points_and_borrow_from_finished_peers():
    new = ["hpo.fts.new_targets=true", "hpo.fts.schedule=sqrt"]
    plan = cli_json("check", write_config(), *FTS, *new, "hpo.fts.target_clients=[1, 2]")
    first, _ = tune(*new, "hpo.fts.target_clients=[1, 2]")
    assert first["spent"]["rounds"] == plan["rounds"] == 2 * 6 + 2 * (3 + 4) + CLOSING
    for target in targets().values():
        assert [step["by"] for step in target["steps"][:4]] == 3 * ["random"] + ["peers"]
        assert not {step.get("peer") for step in target["steps"]} & set(targets())
    # The earlier targets are peers now, and only their steps alone are missing.
    second, _ = tune(*new, "hpo.fts.target_clients=[4]")
    assert second["spent"]["rounds"] == 2 * 3 + 4 + CLOSING
    tune(*new, "hpo.fts.target_clients=[4]", folder="other")
    assert targets() == targets("other")


def test_other_targets_start_a_new_run_that_reuses_the_omegas():
    first, _ = tune("hpo.fts.target_clients=[1]")
    second, _ = tune("hpo.fts.target_clients=[3]")
    assert second["spent"]["rounds"] == 4 + CLOSING
    assert first["per_client"].keys().isdisjoint(second["per_client"])
    again, _ = tune("hpo.fts.target_clients=[3]", "--overwrite")
    assert again["spent"]["rounds"] == first["spent"]["rounds"]
    assert again["per_client"] == second["per_client"]
