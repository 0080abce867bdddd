"""What every registered scheduler owes its users, checked on real courses with repeats."""

import csv
import math
from pathlib import Path

import pytest

import fedhpo
from fedhpo.register import SCHEDULERS
from fedhpo.store.journal import Journal
from tests.commands import cli, cli_json, write_config
from tests.scripted import LR, Killed

NAMES = [*SCHEDULERS.names(), "wrap_rs", "wrap_sha", "wrap_pbt", "wrap_bohb"]
DIVERGES = 1e30
SPACE = {LR: [0.003, 0.01, 0.03, 0.1, DIVERGES], "train.local_update_steps": [1, 2]}
OWN_KEYS = {
    "fts": {"fts": {"local_bo_max_iter": 2, "fed_bo_max_iter": 3, "local_bo_epochs": 3}},
    "pfedhpo": {"pfedhpo": {"discrete": True, "target_fl_total_round": 5}},
    "fedex": {"ss": "", "fedex": {"ss": SPACE}},
}


def config(name, folder):
    hpo = {"scheduler": name, "ss": SPACE, "init_cand_num": 7, "repeat": 2, "cohort_size": 6}
    hpo |= {"working_folder": folder, "metric": "val_avg_loss", **OWN_KEYS.get(name, {})}
    return write_config(
        {
            "data": {"type": "diabetes", "splits": [0.6, 0.2, 0.2]},
            "federate": {"client_num": 4, "total_round_num": 9},
            "dataloader": {"batch_size": 16},
            "train": {"lr_decay": 0.95},
            "eval": {"freq": 4},
            "hpo": hpo,
        },
        f"{folder}.yaml",
    )


def stop_at_line(monkeypatch, number):
    """Die in place of writing the journal's line `number`, counted from now."""
    append, lines = Journal.append, iter(range(number))

    def dying(journal, event, **options):
        if next(lines, None) is None:
            raise Killed
        append(journal, event, **options)

    monkeypatch.setattr(Journal, "append", dying)


@pytest.mark.parametrize("name", NAMES)
def test_contract(name, monkeypatch):
    plan = cli_json("check", config(name, "whole"))
    cli("tune", "whole.yaml")
    summary = cli_json("show", "whole")
    for cost in ("trials", "rounds", "client_updates"):
        assert 0 < summary["spent"][cost] <= plan[cost]

    best = summary["best"]
    assert (best["failed"], summary["failed"]) == (0, 0)
    assert math.isfinite(best["performance"])
    assert best["params"].get(LR) != DIVERGES
    rows = list(csv.DictReader(Path("whole/results.csv").read_text().splitlines()))
    assert rows[0]["group_id"] == best["group_id"]

    again = [fedhpo.load_config("whole/best_config.yaml", {"hpo.trial_index": k}) for k in (0, 1)]
    scores = [fedhpo.train(cfg)[summary["metric"]] for cfg in again]
    assert sum(scores) / 2 == pytest.approx(best["performance"], rel=1e-4)

    lines = Path("whole/journal.jsonl").read_bytes().count(b"\n")
    for _ in range(3):
        with monkeypatch.context() as patch, pytest.raises(Killed):
            stop_at_line(patch, max(lines * 3 // 10, 1))
            fedhpo.tune(config(name, "broken"))
    cli("tune", "broken.yaml")
    assert cli_json("show", "broken") == summary
    for file in ("results.csv", "best_model.safetensors"):
        assert Path("broken", file).read_bytes() == Path("whole", file).read_bytes()
