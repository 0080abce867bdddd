"""What every registered scheduler owes its users, checked on real courses with repeats."""

import math
from pathlib import Path

import pytest

import fedhpo
from fedhpo.store.journal import Journal
from tests.commands import cli, cli_json
from tests.contract import DIVERGES, NAMES, OWN_KEYS, config, results
from tests.scripted import LR, Killed

RANGE = "{type: float, lower: 0.001, upper: 0.1, log: true}"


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
def test_it_passes_the_suite_that_plugins_are_given(name):
    own = {"hpo": OWN_KEYS.get(name, {})}
    # Workers take seconds to start. These two ship all that a scheduler can send them: a policy,
    # arms, parents and probes from checkpoints. The tests of Ray run every scheduler on workers.
    fedhpo.testing.check_scheduler(name, own, workers=name in ("wrap_pbt", "pfedhpo"))


@pytest.mark.parametrize("name", NAMES)
def test_under_another_name_it_writes_the_same_results(name):
    fedhpo.register_scheduler("mine", fedhpo.get_scheduler(name))
    # With a range, the searchers that learn propose what no other would.
    space = [] if name in ("grid", "fedex") else [f"hpo.ss.{LR}", RANGE, "hpo.repeat=1"]
    space += ["hpo.budget=110"] if name == "auto" else []
    cli("tune", config(name, "theirs"), *space)
    cli("tune", config(name, "ours"), *space, "hpo.scheduler=mine")
    assert Path("ours/results.csv").read_bytes() == Path("theirs/results.csv").read_bytes()
    assert cli_json("show", "ours") == cli_json("show", "theirs") | {"scheduler": "mine"}
    ours, theirs = (
        fedhpo.ExperimentAnalysis(folder).plot_method() for folder in ("ours", "theirs")
    )
    assert ours == theirs
