"""What the terminal says of a search."""

import math
import re

import fedhpo
from fedhpo.methods.fedex.summary import arm_in_words
from tests.commands import cli, report_of
from tests.scripted import LR, ScriptedRunner, run_scripted, scripted_config


def test_a_param_of_none_is_printed_as_none():
    config = {"depth": fedhpo.grid_search([None, 3])}
    fedhpo.run(lambda c: {"x": c["depth"] or 1}, config=config, metric="x", mode="min", name="e")
    printed = cli("show", "runs/e").stdout
    assert "Winner   depth None" in printed
    assert re.search(r"^1 +None +1 ", printed, re.MULTILINE)
    assert arm_in_words({"model.depth": None}) == "depth None"


def test_a_repeat_that_diverged_is_told_from_one_that_raised():
    class Runner(ScriptedRunner):
        def _one(self, job, to_round):
            outcome = super()._one(job, to_round)
            outcome.status = {1: "diverged", 2: "diverged"}.get(job.repeat, outcome.status)
            return outcome

    def step(state, params, round, repeat):
        return [1.0, 1.0, 1.0, math.nan][repeat]  # the fifth repeat raises

    run_scripted(scripted_config(init_cand_num=1, repeat=5), Runner(step))
    lost = "2 diverged, 1 failed, 1 not finite"
    assert f"({lost})" in cli("show", "hpo").stdout
    assert f"<td>{lost}</td>".encode() in report_of("hpo")


def test_a_run_without_a_metric_shows_no_scores_and_no_failures():
    fedhpo.run(lambda config: {"x": 1.0}, config={"a": fedhpo.grid_search([1, 2])}, name="e")
    printed = cli("show", "runs/e").stdout
    assert "2 trials, 2 iterations" in printed
    assert "no metric" in printed
    assert not re.search("nan|failed|finite|Ranked", printed)


def test_a_param_named_like_the_metric_has_a_column_of_its_own():
    config = {"loss": fedhpo.grid_search(["l1", "l2"])}
    fedhpo.run(lambda config: {"loss": 0.5}, config=config, metric="loss", mode="min", name="e")
    assert re.search(r"# +loss +loss +iterations +group", cli("show", "runs/e").stdout)


def test_fresh_repeats_without_test_data_show_their_score():
    runner = ScriptedRunner(lambda state, params, round, repeat: float(repeat))
    run_scripted(scripted_config(ss={LR: [0.1]}, init_cand_num=1, final_repeats=2), runner)
    assert "Retest   score 1.5 ± 0.71 (2 fresh repeats)" in cli("show", "hpo").stdout
