"""What a private search reports, and that its trials keep fedhpo's promises."""

import json
import math
import shutil
from pathlib import Path

import numpy as np
import pytest
from scipy import stats

import fedhpo
from fedhpo.accounting import composed, epsilon, selection_epsilon
from fedhpo.methods.random_search import logarithmic_count
from tests.commands import cli, cli_json, python, report_of, write_config

LR, RATE, EPSILON = "train.optimizer.lr", "federate.sample_client_rate", "cost.epsilon"
SCORE = "client_summarized_weighted_avg.val_avg_loss"
RATES = {LR: {"type": "float", "lower": 0.01, "upper": 1.0, "log": True}}
BASE = {
    "data.type": "wine",
    "federate": {"client_num": 10, "total_round_num": 9, "sample_client_rate": 0.5},
    "privacy": {"use": True, "noise_multiplier": 2.0, "clip": 0.3},
    "hpo": {"init_cand_num": 4, "ss": RATES, "metric": "val_avg_loss"},
}
TARGET = {"privacy.noise_multiplier": -1, "privacy.epsilon": 4}
DRAWN = {"hpo.trial_count": "logarithmic"}


def tune(settings, **options):
    analysis = fedhpo.tune(fedhpo.load_config(BASE, settings), **options)
    return analysis, cli_json("show", settings.get("hpo.working_folder", "hpo"))


def assert_retrains(summary, folder="hpo"):
    scores = fedhpo.train(f"{folder}/best_config.yaml")
    assert scores[SCORE] == pytest.approx(summary["best"]["performance"], rel=1e-5)
    return scores


def test_the_search_composes_all_rounds_of_all_trials_and_final_repeats():
    analysis, summary = tune({"hpo.scheduler": "sha", "hpo.repeat": 2, "hpo.final_repeats": 3})
    rounds = 2 * (4 * 1 + 2 * 2 + 6) + 3 * 9
    assert summary["spent"]["rounds"] == summary["privacy"]["search_rounds"] == rounds
    assert summary["privacy"]["search_epsilon"] == epsilon(0.5, 2, rounds, 1e-5)
    assert summary["privacy"]["epsilon"] == epsilon(0.5, 2, 9, 1e-5)
    assert (summary["privacy"]["delta"], summary["privacy"]["noise_multiplier"]) == (1e-5, 2)
    assert "selection_epsilon" not in summary["privacy"]
    for history in analysis.trial_dataframes.values():
        spent = [epsilon(0.5, 2, round, 1e-5) for round in history["training_iteration"]]
        assert list(history[EPSILON]) == spent


def test_probes_count():
    @fedhpo.register_scheduler("probing")
    def probing(study):
        study.probe([fedhpo.Probe({LR: 0.1}, rounds=2), fedhpo.Probe({RATE: 1.0}, rounds=2)])
        study.advance([study.add({})], 9)

    found = tune({"hpo.scheduler": "probing"})[1]["privacy"]
    assert found["search_epsilon"] == composed([(0.5, 2, 11), (1, 2, 2)], 1e-5)


def test_a_trial_depends_on_neither_its_cohort_nor_its_pauses():
    space = {LR: [0.1, 0.5], RATE: [0.1, 1.0], "privacy.adaptive_quantile": [0.0, 0.5]}

    @fedhpo.register_scheduler("pausing")
    def pausing(study):
        groups = [study.add(params) for params in study.space.grid()[::-1]]
        for round in (2, 5, 9):
            study.advance(groups, round)

    def scores(folder, settings):
        analysis, summary = tune(
            settings | TARGET | {"hpo.ss": space, "hpo.working_folder": folder}
        )
        assert_retrains(summary, folder)
        assert all(3.999 < trial.last_result[EPSILON] <= 4 for trial in analysis.trials)
        return {repr(trial.config): trial.last_result[SCORE] for trial in analysis.trials}

    alone = scores("alone", {"hpo.scheduler": "grid", "hpo.cohort_size": 1})
    assert len(set(alone.values())) == 8
    assert scores("paused", {"hpo.scheduler": "pausing"}) == pytest.approx(alone, rel=1e-5)


@pytest.mark.parametrize("scheduler", ["pbt", "cem", "auto", "hb"])
def test_no_lineage_passes_its_epsilon_and_the_winner_retrains(scheduler):
    space = RATES | {RATE: [0.3, 1.0], "privacy.clip": [0.1, 0.3]}
    settings = {"hpo.scheduler": scheduler, "hpo.ss": space, "hpo.budget": 90}
    analysis, summary = tune(TARGET | settings | {"privacy.adaptive_quantile": 0.5})
    assert all(trial.last_result.get(EPSILON, 0) <= 4 for trial in analysis.trials)
    assert assert_retrains(summary)[EPSILON] == summary["privacy"]["epsilon"]
    assert summary["privacy"]["search_rounds"] == summary["spent"]["rounds"]


def test_rounds_beyond_the_target_are_refused_before_training():
    with pytest.raises(fedhpo.ConfigError, match=r"lasts for 9 rounds.*round 12.*privacy.rounds"):
        tune(TARGET | {"hpo.sha.budgets": [12]})
    assert not Path("hpo").exists()
    summary = tune(TARGET | {"hpo.sha.budgets": [3]})[1]  # fewer have the noise of all nine
    assert assert_retrains(summary)[EPSILON] == summary["privacy"]["epsilon"] < 3


@pytest.mark.parametrize(("lasts_for", "rounds"), [(0, 4 * 9 + 4 * 12), (12, 4 * 12)])
def test_an_extension_counts_earlier_runs_and_reuses_only_like_noise(lasts_for, rounds):
    settings = TARGET | {"privacy.rounds": lasts_for}
    tune(settings)
    summary = tune(settings | {"federate.total_round_num": 12}, extend=True)[1]
    assert summary["privacy"]["search_rounds"] == rounds
    assert 3.999 < assert_retrains(summary)[EPSILON] == summary["privacy"]["epsilon"] <= 4
    shutil.rmtree("hpo/previous")
    assert cli_json("show", "hpo")["privacy"]["search_epsilon"] is None
    assert "unknown" in cli("show", "hpo").stdout


def test_an_extension_reuses_its_trials_under_a_fixed_multiplier():
    tune({})
    summary = tune({"federate.total_round_num": 12}, extend=True)[1]
    assert summary["privacy"]["search_rounds"] == 4 * 12
    assert fedhpo.load_config("hpo/best_config.yaml").privacy.rounds == 0


def test_under_keep_best_the_whole_course_counts():
    summary = tune({"early_stop.keep_best": True, "privacy.clip": 30})[1]
    assert summary["best"]["kept_rounds"] < [9]
    assert summary["privacy"]["epsilon"] == epsilon(0.5, 2, 9, 1e-5)
    assert assert_retrains(summary)[EPSILON] == summary["privacy"]["epsilon"]


def test_the_count_is_logarithmic():
    rng = np.random.default_rng(0)
    counts = np.array([logarithmic_count(3, rng) for _ in range(2000)])
    law = stats.logser(0.851)
    assert law.mean() == pytest.approx(3, abs=0.01)
    chances = np.diff([*law.cdf(range(8)), 1])
    assert stats.chisquare(np.bincount(counts.clip(max=8))[1:], 2000 * chances).pvalue > 0.01
    assert logarithmic_count(1, rng) == 1


def test_a_drawn_count_gives_the_selections_epsilon():
    counts = set()
    for seed in range(3):
        settings = {"seed": seed, "hpo.working_folder": f"s{seed}", "hpo.ss": {LR: [0.1]}}
        analysis, summary = tune(DRAWN | settings)
        counts.add(len(analysis.trials))
        assert summary["privacy"]["selection_epsilon"] == selection_epsilon(((0.5, 2, 9),), 4, 1e-5)
        assert len({trial.last_result[SCORE] for trial in analysis.trials}) == len(analysis.trials)
        assert_retrains(summary, f"s{seed}")
    assert len(counts) > 1
    found = tune(DRAWN | {"hpo.repeat": 2})[1]["privacy"]
    assert found["selection_epsilon"] == selection_epsilon(((0.5, 2, 18),), 4, 1e-5)


@pytest.mark.parametrize(
    "settings",
    [
        {"hpo.searcher": "sobol"},
        {"hpo.budget": 10**4},
        {"hpo.first_candidates": [{LR: 0.1}]},
        {"hpo.ss": {RATE: [0.5, 1.0]}},
        {"hpo.ss": {"privacy.stream": [0, 1]}},
        {"hpo.ss": {"seed": [0, 1]}, RATE: -1, "federate.sample_client_num": 5},
    ],
)
def test_the_selections_epsilon_is_withheld_where_it_does_not_hold(settings):
    found = tune(DRAWN | settings)[1]["privacy"]
    assert "selection_epsilon" not in found
    assert next(iter(settings.get("hpo.ss", settings))) in found["selection_withheld"]


@pytest.mark.parametrize(
    ("settings", "named"),
    [
        *(({"hpo.scheduler": name}, name) for name in ("wrap_sha", "fedpop", "flora", "fts")),
        ({"hpo.scheduler": "pfedhpo", "hpo.ss": {LR: [0.1, 1.0]}}, "pfedhpo"),
        ({"hpo.ss": {"privacy.use": [True, False]}}, "privacy.use"),
        ({"hpo.ss": {"federate.method": ["FedAvg", "SCAFFOLD"]}}, "SCAFFOLD"),
        ({"privacy.use": False, "hpo.ss": {"federate.method": ["FedAvg", "privacy"]}}, "privacy"),
    ],
)
def test_a_search_that_would_void_the_guarantee_is_refused(settings, named):
    with pytest.raises(fedhpo.ConfigError, match=named) as refusal:
        tune(settings)
    assert "privacy.use" in str(refusal.value)
    assert not Path("hpo").exists()


def test_epsilon_can_be_searched_with_a_warning(caplog):
    space = {"hpo.scheduler": "grid", "hpo.ss": {"privacy.epsilon": [1.0, 8.0]}}
    analysis, _ = tune(space | {"privacy.noise_multiplier": -1})
    spent = sorted(trial.last_result[EPSILON] for trial in analysis.trials)
    assert spent == pytest.approx([1, 8], abs=1e-3)
    assert "least private value" in caplog.text


def test_every_output_gives_epsilon_and_its_limits_and_show_needs_no_torch():
    config = write_config(BASE)
    spent, limits = f"epsilon {epsilon(0.5, 2, 9, 1e-5):.4g}", "knows the seed"
    assert spent in cli("check", config).stdout
    for command in ("train", "tune"):
        words = " ".join(cli(command, config).stdout.split())
        assert spent in words and "noise multiplier 2" in words and limits in words
        assert "personal weights" in words
    assert limits.encode() in report_of("hpo")
    code = (
        "import sys; from fedhpo.cli.main import app\n"
        "app(['show', 'hpo', '--json'], standalone_mode=False); assert 'torch' not in sys.modules"
    )
    assert json.loads(python(code))["privacy"]["search_epsilon"] == epsilon(0.5, 2, 36, 1e-5)


def test_without_noise_epsilon_is_infinite_and_without_privacy_absent():
    analysis, summary = tune({"privacy.noise_multiplier": 0})
    assert math.isfinite(summary["best"]["performance"])
    assert summary["privacy"]["epsilon"] is summary["privacy"]["search_epsilon"] is None
    assert "epsilon infinite" in cli("show", "hpo").stdout
    analysis, summary = tune({"privacy.use": False, "hpo.working_folder": "plain"})
    assert "privacy" not in summary and EPSILON not in analysis.best_result
