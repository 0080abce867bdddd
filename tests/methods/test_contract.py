"""What every registered scheduler owes its users, checked on real courses with repeats."""

import math
from pathlib import Path

import pytest

import fedhpo
from fedhpo.store.journal import Journal
from tests.commands import cli, cli_json
from tests.contract import DIVERGES, NAMES, assert_alike, config, results
from tests.scripted import LR, Killed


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
    rows = results("whole")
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


@pytest.mark.parametrize("name", NAMES)
def test_two_workers_give_what_one_process_gives(name):
    cli("tune", config(name, "inline"))
    cli("tune", config(name, "workers"), "hpo.num_workers=2")
    assert_alike("workers", "inline")
    assert cli_json("show", "workers")["spent"] == cli_json("show", "inline")["spent"]
