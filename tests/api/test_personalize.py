"""`hpo.personalize`, on sites whose labels follow rules of their own."""

import copy
import json
import logging
import os
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
from torch import nn

import fedhpo
from fedhpo.analysis.personalized import gain_in_words
from fedhpo.course.personalize import tuning
from fedhpo.store import layout
from tests.commands import cli, cli_json, files_in, python, report_of

MEAN = "client_summarized_weighted_avg."
LOSS = f"{MEAN}test_avg_loss"
SITES = {"north": -1.5, "south": 1.5, "<b>east": 0.0}
CONFIG = {
    "federate.total_round_num": 4,
    "dataloader.batch_size": 16,
    "train.local_update_steps": 4,
    "hpo": {"scheduler": "grid", "metric": "val_avg_loss", "personalize": True},
    "hpo.ss": {"train.optimizer.lr": [0.03, 0.1]},
}


def table(kind="classes"):
    rng = np.random.default_rng(0)
    rows = pd.DataFrame(rng.normal(size=(360, 2)).round(3), columns=["a", "b"])
    rows["client"] = np.repeat(list(SITES), 120)
    rows["split"] = np.resize(["train", "train", "val", "test"], len(rows))
    risk = rows.a + rows.client.map(SITES) + rng.normal(0, 0.3, len(rows))
    if kind == "several":
        return rows.assign(label=1 * (risk > 0), other=1 * (risk + rows.b > 0))
    return rows.assign(label=risk if kind == "number" else 1 * (risk > 0))


def arrays(make):
    """Each site has its own most frequent class."""
    rng = np.random.default_rng(0)

    def part(site):
        return make(rng), np.where(rng.random(12) < 0.9, site, 1 - site)

    return {str(site): {s: part(site) for s in ("train", "val", "test")} for site in (0, 1)}


def searched(data, keys=(), folder="hpo", model=None, **flags):
    cfg = fedhpo.load_config(CONFIG, dict(keys) | {"hpo.working_folder": folder})
    fedhpo.tune(cfg, data, model, **flags)
    return cli_json("show", folder)


def loss_on(rows, model, **given):
    chances = model.predict_proba(rows, **given)
    return -np.log(chances[np.arange(len(rows)), rows.label]).mean()


def choices(found):
    return {name: (c["lr"], c["epochs"], c["mix"]) for name, c in found["per_client"].items()}


@pytest.fixture
def no_stage(monkeypatch):
    def forbid():
        monkeypatch.setattr(tuning.Tuner, "_train", lambda *given: pytest.fail("it trained again"))

    return forbid


def test_a_client_has_the_mix_of_the_winner_and_its_fine_tuned_copy():
    rows = table("number")
    keys = {"dataloader.batch_size": 1000, "data.standardize_label": False}
    found, model = searched(rows, keys)["personalized"], fedhpo.load_model("hpo")
    assert found["test"][LOSS] < 0.3 * found["shared"]["test"][LOSS]
    for name, (lr, epochs, mix) in choices(found).items():
        train, test = (rows[(rows.client == name) & (rows.split == s)] for s in ("train", "test"))
        own, y = copy.deepcopy(model.module), torch.tensor(train.label.to_numpy(np.float32))
        optimizer = torch.optim.SGD(own.parameters(), lr)
        for _ in range(epochs):
            optimizer.zero_grad()
            (own(model.encode(train))[:, 0] - y).square().mean().backward()
            optimizer.step()
        x = model.encode(test)
        expected = (mix * own(x) + (1 - mix) * model.module(x)).detach().numpy()[:, 0]
        assert model.predict(test) == pytest.approx(expected, abs=1e-4)
        reported = found["per_client"][name]["test"]["test_avg_loss"]
        assert np.square(expected - test.label).mean() == pytest.approx(reported, rel=1e-3)


@pytest.mark.parametrize(
    "keys",
    [
        {"hpo.repeat": 2, "model.type": "mlp", "model.dropout": 0.2, "model.hidden": 8},
        {"federate.engine": "fused", "federate.make_global_eval": True, "eval.metrics": ["acc"]},
        {"federate.method": "Ditto", "train.optimizer.type": "Adam"},
        {"personalization.local_param": ["bias"], "finetune.before_eval": True},
        {"hpo.scheduler": "wrap_grid", "hpo.metric": "val_acc"},
    ],
)
def test_the_test_rows_give_the_reported_score(keys):
    rows = table()
    summary = searched(rows, keys)
    found, test = summary["personalized"], rows[rows.split == "test"]
    assert found["test"].keys() == found["shared"]["test"].keys() == summary["best"]["test"].keys()
    retrained = fedhpo.train("hpo/best_config.yaml", rows)
    assert found["shared"]["test"] == pytest.approx({n: retrained[n] for n in found["test"]})
    assert found["test"][LOSS] < found["shared"]["test"][LOSS]
    assert loss_on(test, fedhpo.load_model("hpo")) == pytest.approx(found["test"][LOSS], rel=1e-4)


def test_several_labels():
    rows = table("several")
    found = searched(rows, {"data.label_column": ["label", "other"]})["personalized"]
    test = rows[rows.split == "test"]
    chances = fedhpo.load_model("hpo").predict_proba(test)
    loss = -np.log(np.where(test[["label", "other"]], chances, 1 - chances)).mean()
    assert found["shared"]["test"][LOSS] > found["test"][LOSS] == pytest.approx(loss, rel=1e-4)


def normed_convolution():
    layers = nn.Conv2d(1, 2, 3), nn.BatchNorm2d(2), nn.ReLU(inplace=True), nn.Flatten()
    layers[0].bias.requires_grad_(False)
    return nn.Sequential(*layers, nn.Linear(8, 2), nn.LogSoftmax(1))


@pytest.mark.parametrize("kind", ["images", "tokens"])
def test_other_networks(kind, monkeypatch):
    monkeypatch.setattr("fedhpo.course.personalize.choice.MOST_RATES", 3)
    if kind == "images":
        data = arrays(lambda rng: rng.normal(size=(12, 1, 4, 4)).astype(np.float32))
        keys, model = {"criterion.type": "NLLLoss"}, normed_convolution
    else:
        data = arrays(lambda rng: rng.integers(0, 2, (12, 3)))
        keys, model = {"model": {"type": "lstm", "hidden": 4, "embed_size": 2}}, None
    keys |= {"hpo.ss": {"train.optimizer.lr": [0.1]}, "federate.total_round_num": 1}
    found = searched(data, keys, model=model)["personalized"]
    loaded, tests = fedhpo.load_model("hpo", model), {n: own["test"] for n, own in data.items()}
    chances = [loaded.predict_proba(x, name)[np.arange(12), y] for name, (x, y) in tests.items()]
    assert found["test"][LOSS] == pytest.approx(-np.log(chances).mean(), rel=1e-4)
    assert found["test"][LOSS] < found["shared"]["test"][LOSS]


def test_a_stranger_gets_the_global_model(caplog):
    rows = table()
    searched(rows)
    searched(rows, {"hpo.personalize": False}, "plain")
    weights = (fedhpo.load_model(folder).module.state_dict() for folder in ("hpo", "plain"))
    torch.testing.assert_close(*weights, rtol=0, atol=0)
    assert "personalized" not in cli_json("show", "plain")
    model, expected = fedhpo.load_model("hpo"), fedhpo.load_model("plain").predict_proba(rows)
    assert np.array_equal(model.predict_proba(rows.assign(client="west")), expected)
    assert np.array_equal(model.predict_proba(rows.drop(columns="client")), expected)
    assert np.array_equal(model.predict_proba(rows, client="nort"), expected)
    assert "They get the global model. Did you mean 'north'?" in caplog.text


def test_test_rows_change_no_choice():
    rows = table()
    turned = rows.assign(label=np.where(rows.split == "test", 1 - rows.label, rows.label))
    one, other = (searched(own, folder=name) for name, own in (("a", rows), ("b", turned)))
    assert choices(one["personalized"]) == choices(other["personalized"])
    assert other["personalized"]["test"][LOSS] > other["personalized"]["shared"]["test"][LOSS]
    assert "% higher, by " in cli("show", "b").stdout


def test_the_interval_of_a_large_gain_is_in_the_unit_of_the_loss():
    found = {"shared": {"test": {LOSS: 2.0}}, "fell_back": False}
    found |= {"gain": 1.9, "gain_interval": [1.25, 2.75]}
    told = "The test loss is 95.0% lower, by 1.9 (95% interval 1.25 to 2.75)."
    assert gain_in_words(found) == told


def test_blocks_of_one_client_give_the_same(monkeypatch):
    whole = searched(table(), folder="whole")["personalized"]
    monkeypatch.setattr(tuning, "_OUTPUTS", 1)
    assert searched(table())["personalized"] == whole
    models = [Path(name, layout.BEST_PERSONALIZED).read_bytes() for name in ("whole", "hpo")]
    assert models[0] == models[1]


def test_clients_that_lack_rows_or_never_trained(caplog):
    rows = table()
    extra = {
        "no val": ("train", "test"),
        "no train": ("val", "test"),
        "new": ("train", "val", "test"),
    }
    north = rows[rows.client == "north"]
    rows = pd.concat(
        [rows, *(north[north.split.isin(s)].assign(client=n) for n, s in extra.items())]
    )
    found = searched(rows, {"federate.unseen_clients": ["new"]})["personalized"]
    each, model = found["per_client"], fedhpo.load_model("hpo")
    assert each["no val"]["mix"] and each["new"]["mix"] and not each["no train"]["mix"]
    caplog.clear()
    for name, own in rows[rows.split == "test"].groupby("client"):
        assert loss_on(own, model) == pytest.approx(each[name]["test"]["test_avg_loss"], rel=1e-4)
    assert not caplog.text
    assert found["test"][f"unseen_{LOSS}"] == pytest.approx(each["new"]["test"]["test_avg_loss"])


def test_a_client_without_validation_rows_gives_up_a_model_that_diverged():
    rows = table("number")
    steep = rows[(rows.client == "north") & (rows.split != "val")].assign(client="steep")
    rows = pd.concat([rows, steep.assign(b=1000 * steep.b)])
    keys = {"data.standardize": False, "federate.unseen_clients": ["steep"]}
    chosen = choices(searched(rows, keys)["personalized"])
    assert chosen["steep"] == (0, 0, 0) and all(chosen["north"])


def test_it_falls_back_where_nothing_validates_better(caplog):
    rows = table()
    swapped = rows.client.map({"north": "south", "south": "north"})
    rows = rows.assign(client=np.where(rows.split == "val", swapped, rows.client))
    rows = rows[rows.client.isin(["north", "south"])]
    found = searched(rows)["personalized"]
    assert found["fell_back"] and set(choices(found).values()) == {(0, 0, 0)}
    assert {"test": found["test"], "val": found["val"]} == found["shared"]
    assert "Fell back to the shared model" in cli("show", "hpo").stdout
    assert b"Fell back to the shared model" in report_of("hpo")
    loss = loss_on(rows[rows.split == "test"], fedhpo.load_model("hpo"))
    assert loss == pytest.approx(found["test"][LOSS], rel=1e-4)


def test_a_client_falls_back_where_the_tuned_metric_would_get_worse():
    def doubt(y, predicted, chances):
        """Its own model makes a site with mostly one class surer, which this punishes."""
        return float(chances.max(1).mean() if y.mean() > 0.8 else 0)

    fedhpo.register_metric("doubt", doubt, larger_better=False)
    rows = table()
    found = searched(rows, {"hpo.metric": "val_doubt"})["personalized"]
    assert found["clients_fell_back"] == 1 and choices(found)["south"] == (0, 0, 0)
    assert found["val"][f"{MEAN}val_doubt"] == found["shared"]["val"][f"{MEAN}val_doubt"]
    assert found["val"][f"{MEAN}val_avg_loss"] < found["shared"]["val"][f"{MEAN}val_avg_loss"]
    assert "Another 1 fell back" in cli("show", "hpo").stdout
    loss = loss_on(rows[rows.split == "test"], fedhpo.load_model("hpo"))
    assert loss == pytest.approx(found["test"][LOSS], rel=1e-4)


def test_what_it_cannot_close_is_refused_before_training():
    keys = {"hpo.metric": "train_avg_loss", "data.splits": [0.8, 0, 0.2]}
    with pytest.raises(fedhpo.ConfigError, match=r"hpo\.personalize chooses by validation rows"):
        searched(table().drop(columns="split"), keys)
    with pytest.raises(fedhpo.ConfigError, match=r"hpo\.personalize .* hpo\.trainable"):
        fedhpo.run(lambda config: None, hpo={"personalize": True})
    assert not os.listdir()


def test_an_interrupted_stage_is_resumed_and_a_finished_one_is_not_repeated(monkeypatch, no_stage):
    def interrupt(*given):
        raise KeyboardInterrupt

    rows = table()
    whole = searched(rows, folder="whole")
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(tuning.Tuner, "tuned", interrupt)
        searched(rows)
    assert Path("hpo", layout.BEST_MODEL).is_file()
    assert searched(rows) == whole
    before = files_in("hpo")
    assert before.keys() == files_in("whole").keys()
    assert before[layout.BEST_PERSONALIZED] == files_in("whole")[layout.BEST_PERSONALIZED]
    no_stage()
    searched(rows)
    assert files_in("hpo") == before


def test_an_extension_adds_the_stage_and_keeps_it_while_the_winner_stays(no_stage):
    rows = table()
    plain, whole = searched(rows, {"hpo.personalize": False}), searched(rows, folder="whole")
    added = searched(rows, extend=True)
    assert added["spent"]["rounds"] == 0 and added["best"]["test"] == plain["best"]["test"]
    assert added["personalized"] == whole["personalized"]
    longer = searched(rows, {"federate.total_round_num": 5}, "whole", extend=True)
    assert (
        longer["personalized"]["shared"]["test"] == longer["best"]["test"] != plain["best"]["test"]
    )
    assert cli_json("show", "whole/previous/1")["personalized"] == whole["personalized"]
    no_stage()
    wider = searched(rows, {"hpo.ss": {"train.optimizer.lr": [1e-4, 0.03, 0.1]}}, extend=True)
    assert wider["personalized"] == whole["personalized"]
    loss = loss_on(rows[rows.split == "test"], fedhpo.load_model("hpo"))
    assert loss == pytest.approx(whole["personalized"]["test"][LOSS], rel=1e-4)
    assert "personalized" not in searched(rows, {"hpo.personalize": False}, extend=True)
    assert not list(Path("hpo").glob("*personalized*"))


def test_lost_or_damaged_models_are_told_of_and_written_again(caplog):
    rows, path = table(), Path("hpo", layout.BEST_PERSONALIZED)
    searched(rows)
    content = path.read_bytes()
    path.write_bytes(content[:-4])
    with pytest.raises(fedhpo.ConfigError, match="holds no clients' models"):
        fedhpo.load_model("hpo")
    searched(rows)
    assert path.read_bytes() == content
    path.unlink()
    fedhpo.load_model("hpo")
    assert f"{path} is missing" in caplog.text


def test_a_model_that_was_copied_alone_says_what_it_lacks(caplog):
    searched(table())
    Path("copy.safetensors").write_bytes(Path("hpo", layout.BEST_MODEL).read_bytes())
    fedhpo.load_model("hpo")
    assert "is missing" not in caplog.text
    fedhpo.load_model("copy.safetensors")
    assert "copy.personalized.safetensors is missing, so the shared model" in caplog.text


def test_a_stage_that_raises_costs_no_result(monkeypatch, caplog):
    with monkeypatch.context() as patch:
        patch.setattr(tuning.Tuner, "tuned", lambda *given: 1 / 0)
        summary = searched(table())
    assert summary["status"] == "finished" and "personalized" not in summary
    assert "ZeroDivisionError" in caplog.text and "has left no result" in cli("show", "hpo").stdout
    assert not list(Path("hpo").glob("*personalized*"))
    assert not searched(table())["personalized"]["fell_back"]


def test_the_commands(caplog):
    caplog.set_level(logging.INFO, "fedhpo")
    rows, keys = table(), {"data.type": "csv", "data.file_path": "t.csv"}
    rows.to_csv("t.csv", index=False)
    test = rows[rows.split == "test"]
    test.to_csv("test.csv", index=False)
    Path("tune.yaml").write_text(json.dumps(CONFIG | keys | {"federate.save_to": "m.safetensors"}))
    shown = cli("tune", "tune.yaml").stdout
    found = cli_json("show", "hpo")["personalized"]
    own, shared = found["test"][LOSS], found["shared"]["test"][LOSS]
    assert f"test_avg_loss {own:.4g} (shared {shared:.4g})" in shown
    assert f"The test loss is {1 - own / shared:.1%} lower" in shown
    assert f"{found['spent']['local_steps']:,} local steps" in shown
    # Each copy takes 4 batches an epoch: 8 epochs at each rate, and then those that were chosen.
    epochs = 3 * 8 * len(found["learning_rates"]) + sum(
        chosen[1] for chosen in choices(found).values()
    )
    assert found["spent"]["local_steps"] == 4 * epochs
    for model in ("hpo", "m.safetensors"):
        cli("predict", model, "test.csv", "-o", "scored.csv")
        chances = pd.read_csv("scored.csv").probability_1
        loss = -np.log(np.where(test.label, chances, 1 - chances)).mean()
        assert loss == pytest.approx(own, rel=1e-4)
    reading = """import sys
from tests.commands import cli
print(cli('show', 'hpo').stdout, cli('report', 'hpo').stdout, 'torch' in sys.modules)"""
    root = f"import sys; sys.path.append({str(Path(__file__).parents[2])!r})\n"
    assert python(root + reading).endswith("False\n")
    page = Path("hpo", layout.REPORT).read_text(encoding="utf-8")
    assert f"<td>test_avg_loss</td><td>{own:.4g}</td><td>{shared:.4g}</td>" in page
    assert "<b>east" not in page
    cli("tune", "tune.yaml", "hpo.personalize", "false", "--overwrite")
    assert not list(Path().rglob("*personalized*"))
