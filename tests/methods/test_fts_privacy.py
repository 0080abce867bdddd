"""What the epsilon of a private search counts on."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch

import fedhpo
from fedhpo.api.tune import prepare
from fedhpo.data import load_data
from fedhpo.methods.fts.server import Mechanism
from fedhpo.store.journal import Journal
from tests.commands import cli, cli_json, recorded, write_config

RATES = {"train.optimizer.lr": {"type": "float", "lower": 1e-3, "upper": 1.0, "log": True}}
FTS = {"local_bo_max_iter": 1, "fed_bo_max_iter": 3, "local_bo_epochs": 4, "M": 30, "ls": 0.2}
FTS |= {"obs_noise": 0.01, "dp": {"use": True, "regions": 2}}
CONFIG = {
    "data": {"splits": [0.5, 0.3, 0.2], "missing": "mark", "standardize_label": True},
    "federate.total_round_num": 2,
    "dataloader.batch_size": 8,
    "hpo": {"scheduler": "fts", "ss": RATES, "init_cand_num": 1, "fts": FTS},
}


def sites(classes=False):
    rng, frames = np.random.default_rng(0), {}
    for name in "abcd":
        x, kind = rng.normal(size=40), rng.choice(["p", "q", None], 40, p=[0.4, 0.5, 0.1])
        y = x + (kind == "p") + rng.normal(0, 0.3, 40)
        gaps = np.where(rng.random(40) < 0.2, np.nan, rng.normal(size=40))
        label = np.where(y > 0.5, "yes", "no") if classes else y
        frames[name] = pd.DataFrame({"x": x, "gaps": gaps, "kind": kind, "label": label})
    return frames


def search(data, folder, more=None, model=None):
    cfg = fedhpo.load_config(fedhpo.load_config(CONFIG, more), {"hpo.working_folder": folder})
    return prepare(cfg, data, model).run()


def broadcasts(folder):
    events = map(json.loads, Path(folder, "journal.jsonl").read_text().splitlines())
    return np.array([e["value"] for e in events if e.get("name") == "fts broadcast"])


def rescaled(rows):
    return rows.assign(x=rows.x * 1000, gaps=rows.gaps + 50, label=rows.label * 9 + 70, kind="p")


def of_another_layout(rows):
    return rows.assign(kind="new", x=rows.x.where(rows.x > 0))


@pytest.mark.parametrize(
    ("change", "classes", "more", "model"),
    [
        (rescaled, False, {}, None),
        (rescaled, False, {}, torch.nn.Linear(6, 1)),
        (of_another_layout, False, {}, None),
        (lambda rows: rows[:9].assign(label="no"), True, {"federate.engine": "fused"}, None),
        (lambda rows: rows[:1], False, {"hpo.budget": 29}, None),
    ],
    ids=["values", "own model", "layout", "rows and classes", "no rows to validate on"],
)
def test_changing_one_clients_rows_changes_no_other_clients_message(
    change, classes, more, model, monkeypatch
):
    sent = []

    def broadcast(mechanism, omegas, step):  # the same in both searches, as epsilon supposes
        sent.append(omegas)
        return np.random.default_rng(step).normal(size=(2, 30))

    monkeypatch.setattr(Mechanism, "broadcast", broadcast)
    data = sites(classes)
    search(data, "before", more, model)
    search(data | {"b": change(data["b"])}, "after", more, model)
    before, after = np.split(np.array(sent), 2)  # [steps, clients, features]
    assert (before == after).all(axis=(0, 2)).tolist() == [True, False, True, True]


def test_two_runs_of_one_config_have_independent_noise():
    for folder in ("one", "two"):
        search(sites(), folder, {"hpo.fts.dp.noise_multiplier": 1000.0, "hpo.fts.M": 300})
    one, two = broadcasts("one"), broadcasts("two")
    assert one.shape == (3, 2, 300)
    assert abs(np.corrcoef(one.ravel(), two.ravel())[0, 1]) < 0.15  # over 6 deviations


def test_a_resume_takes_the_broadcasts_from_the_journal(monkeypatch):
    append = Journal.append

    def dying(journal, event, **options):
        if event.get("name") == "fts":
            raise KeyboardInterrupt
        append(journal, event, **options)

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(Journal, "append", dying)
        search(sites(), "hpo")
    made = broadcasts("hpo")
    monkeypatch.delattr(Mechanism, "broadcast")
    search(sites(), "hpo")
    assert np.array_equal(broadcasts("hpo"), made)
    assert recorded("hpo", "fts")["privacy"]["broadcasts"] == len(made) == 3


def test_the_winner_has_the_splits_of_the_search_and_retrains_to_its_score():
    fedhpo.tune(CONFIG, data=sites())
    cfg = fedhpo.load_config("hpo/best_config.yaml")
    assert (cfg.data.independent_splits, cfg.data.local_encoding) == (True, "")
    score = fedhpo.ExperimentAnalysis("hpo").best_group["mean"]
    assert fedhpo.train(cfg, data=sites())[cfg.hpo.metric] == pytest.approx(score, rel=1e-5)


def test_a_client_that_encodes_alone_has_standardised_rows_and_its_own_categories():
    data = sites()
    data["b"] = rescaled(data["b"])
    train = load_data(fedhpo.load_config(CONFIG, {"data.local_encoding": "all"}), data).splits[
        "train"
    ]
    for x, y in zip(*(np.split(a, train.offsets[1:-1]) for a in (train.x, train.y)), strict=True):
        moments = x[:, 0].mean(), x[:, 0].std(), y.mean(), y.std()
        assert moments == pytest.approx((0, 1, 0, 1), abs=1e-5)
        assert x[:, 4:].sum(1).tolist() == [1] * len(x)


@pytest.mark.parametrize(
    ("word", "message"),
    [
        ("criterion.class_weight=balanced", "counts the rows of all clients"),
        ("data.local_encoding=all", "is for a method's probes"),
    ],
)
def test_what_cannot_be_kept_apart_is_refused(word, message):
    words = ["hpo.scheduler=fts", "hpo.fts.dp.use=true", word]
    assert message in " ".join(cli("check", write_config(), *words, status=2).stderr.split())


def test_settings_that_drown_the_signal_are_named(caplog):
    search(sites(), "weak", {"hpo.fts.obs_noise": 1e-6})
    assert "hpo.fts.obs_noise" in caplog.text
    assert "as much noise as signal" in caplog.text
    caplog.clear()
    search(sites(), "strong", {"hpo.fts.dp": {"sample_rate": 1.0, "noise_multiplier": 0.01}})
    assert "signal" not in caplog.text


def test_only_the_epsilon_of_the_first_release_is_called_void():
    old = Path(__file__).parents[1] / "released/0.1.0/fts_private/finished"
    assert cli_json("show", old)["privacy"]["void"]
    assert "no guarantee" in cli("show", old).stdout
    search(sites(), "hpo")
    assert "void" not in cli_json("show", "hpo")["privacy"]
