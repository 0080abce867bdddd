"""A third party's `Method` can do all that a built-in one does."""

import json
import re
import shutil
from dataclasses import replace
from pathlib import Path

import plotly.graph_objects as go
import pytest

import fedhpo
from tests.commands import ROOT, SMALL, cli, cli_json, files_in, python, write_config

LR = "train.optimizer.lr"
MINE = "hpo.scheduler=mine"


def two(study):
    study.advance([study.add(params) for params in study.sample(2)], to_round=3)


def register(run=two, **parts):
    fedhpo.register_scheduler("mine", fedhpo.Method(run, **parts), override=True)
    write_config()


def test_its_check_refuses_before_the_folder_is_touched():
    def check(study):
        raise fedhpo.ConfigError(
            f"{len(study.clients)} clients, {study.dry_run}, {study.will_overwrite}"
        )

    register(check=check)
    cli("tune", "tune.yaml")
    before = files_in("hpo")
    assert "4 clients, True, True" in cli("tune", "tune.yaml", MINE, "--overwrite", status=2).stderr
    assert "4 clients, True, False" in cli("check", "tune.yaml", MINE, status=2).stderr
    assert files_in("hpo") == before


def test_its_searcher_proposes_and_gives_way_only_if_it_may():
    class Middle(fedhpo.Searcher):
        def __init__(self, space, seed):
            pass

        def suggest(self, trial_id):
            return {LR: 0.25}

    register(searcher=Middle)
    cli("tune", "tune.yaml", MINE)
    assert cli_json("show", "hpo")["best"]["params"] == {LR: 0.25}
    sobol = ["tune", "tune.yaml", MINE, "hpo.searcher=sobol", "--overwrite"]
    assert "contradicts hpo.searcher: sobol" in cli(*sobol, status=2).stderr
    register(searcher=Middle, allows_other_searcher=True)
    cli(*sobol)
    assert cli_json("show", "hpo")["best"]["params"] != {LR: 0.25}


def test_its_policy_and_its_implied_values_reach_workers_and_the_retrained_winner():
    @fedhpo.register_policy("halting")
    class Halting(fedhpo.Policy):
        def __init__(self, cfg, names):
            self.steps = cfg.train.local_update_steps

        def choose(self, round, clients, rng):
            return [{"train.local_update_steps": self.steps + 1} for _ in clients]

        def decision_record(self):
            return {"steps": self.steps}

    def overrides(study, params):
        return {"train.local_update_steps": 4 + len(study.groups)}

    register(policy="halting", implies={"federate.sample_client_num": 1}, overrides=overrides)
    cli("tune", "tune.yaml", MINE, "hpo.num_workers=1")
    summary = cli_json("show", "hpo")
    assert summary["spent"]["local_steps"] == 3 * 5 + 3 * 6
    first = Path("hpo/r1_g0001_0/policy.jsonl").read_text().splitlines()[0]
    assert json.loads(first) == {"round": 1, "steps": 5}
    assert "local_update_steps" not in Path("hpo/results.csv").read_text()
    again = fedhpo.train("hpo/best_config.yaml")[summary["metric"]]
    assert again == pytest.approx(summary["best"]["performance"], rel=1e-4)
    assert fedhpo.load_config(SMALL, [MINE]).with_params({"hpo.scheduler": "rs"}) == (
        fedhpo.load_config(SMALL, ["hpo.scheduler=rs"])
    )
    assert len(fedhpo.ExperimentAnalysis("hpo").trajectories().trajectories) == 2


def test_a_switch_runs_its_policy_and_its_summary_beside_another_scheduler():
    class Noting(fedhpo.Policy):
        def choose(self, round, clients, rng):
            return {}

        def decision_record(self):
            return {}

    def keys(cfg):
        fedhpo.declare(cfg, "mine.use", False, "", fedhpo.kinds.Switch("mine"), varies="round")

    def summary(experiment):
        return {"noted": [row["round"] for row in experiment.decisions(experiment.winner)]}

    fedhpo.register_policy("noting", lambda cfg, names: Noting())
    register(policy="noting", summary=summary)
    fedhpo.register_config("mine", keys)
    cli("tune", "tune.yaml", "mine.use=true", "hpo.scheduler=pbt")
    assert cli_json("show", "hpo")["noted"] == list(range(1, 10))


def test_overwriting_removes_its_files_whichever_scheduler_comes_next():
    def run(study):
        def write():
            (study.folder / "kept/deep").mkdir(parents=True)
            for name in ("kept/deep/a.bin", "kept/notes.txt", "b.bin"):
                (study.folder / name).touch()

        study.once("write", write)
        two(study)

    register(run, files=["kept/deep", "*.bin"])
    cli("tune", "tune.yaml", MINE)
    cli("tune", "tune.yaml", MINE)  # a replay would fail to make the folder again
    cli("tune", "tune.yaml", "--overwrite")
    assert [name for name in files_in("hpo") if re.search("kept|bin", name)] == ["kept/notes.txt"]
    Path("hpo/users.bin").touch()
    cli("tune", "tune.yaml", "--overwrite")
    assert Path("hpo/users.bin").exists()


def test_it_says_which_changes_start_a_run_beside_the_old_one():
    register(on_config_change=lambda changed: "beside" if changed == {"seed": (0, 1)} else None)
    cli("tune", "tune.yaml", MINE, "data.seed=0")
    cli("tune", "tune.yaml", MINE, "data.seed=0", "seed=2", status=2)
    cli("tune", "tune.yaml", MINE, "data.seed=0", "seed=1")
    assert fedhpo.ExperimentAnalysis("hpo/previous/1").runner_data()["config"]["seed"] == 0


def test_its_summary_and_a_plotly_figure_are_shown_and_stay_text():
    def pictures(experiment):
        figure = go.Figure(go.Bar(y=[group.score for group in experiment.groups]))
        return [fedhpo.Picture("<b>Bars</b>", figure)]

    register(
        pictures=pictures,
        summary=lambda experiment: {"count": len(experiment.groups), "best": "mine"},
        summary_lines=lambda summary: [("Count", f"{summary['count']}\x1b[2J")],
    )
    assert "Count    2\\x1b[2J" in cli("tune", "tune.yaml", MINE).stdout
    summary = cli_json("show", "hpo")
    assert (summary["count"], summary["best"]["rounds"]) == (2, 3)
    assert "&lt;b&gt;Bars" in Path("hpo/report.html").read_text(encoding="utf-8")
    assert len(fedhpo.ExperimentAnalysis("hpo").plot_method().data[0].y) == 2


@pytest.mark.parametrize("hook", ["summary", "summary_lines", "pictures"])
@pytest.mark.parametrize("faulty", [lambda given: 1 / 0, lambda given: [object()]])
def test_a_faulty_hook_is_named_and_hides_no_result(hook, faulty):
    register(**{hook: faulty})
    done = cli("tune", "tune.yaml", MINE)
    assert f"The {hook} of mine failed" in done.stderr
    assert "Winner" in done.stdout
    assert {"report.html", "best_model.safetensors"} <= files_in("hpo").keys()


@pytest.mark.parametrize(
    "parts",
    [{"check": "x"}, {"files": "a"}, {"files": ["../a"]}, {"files": ["/a"]}, {"files": [""]}],
)
def test_a_part_that_is_not_valid_is_refused(parts):
    with pytest.raises(fedhpo.ConfigError, match=f"Method: {next(iter(parts))}"):
        fedhpo.Method(two, **parts)


def test_a_study_gives_its_budget_its_clients_and_all_of_a_groups_metrics():
    seen = {}

    def run(study):
        (group,) = groups = [study.add({LR: 0.1}, later={2: {LR: 0.0}})]
        study.advance(groups, to_round=2)
        at_two, states = group.metrics, study.checkpoints(group)
        still = fedhpo.Probe({LR: 0.0}, after_round=2, checkpoints=states)
        alone = fedhpo.Probe({}, clients=study.federation.tunable[:1])
        seen["probes"], seen["score"] = study.probe([still, alone]), group.score
        study.advance(groups, to_round=5)
        seen.update(left=study.rounds_left, spent=study.rounds_spent, metrics=group.metrics)
        seen.update(at_two=at_two, rows=[len(study.federation.rows(c)[1]) for c in study.clients])

    register(run)
    cli("tune", "tune.yaml", MINE, "hpo.repeat=2", "hpo.budget=50")
    assert (seen["spent"], seen["left"]) == (14, 36)
    assert seen["probes"][0] == pytest.approx(seen["score"], rel=1e-5) != seen["probes"][1]
    name = "client_summarized_weighted_avg.val_acc"
    assert seen["metrics"][name] == seen["at_two"][name]
    assert seen["metrics"][name] == pytest.approx(
        fedhpo.ExperimentAnalysis("hpo").results_df[name].mean()
    )
    assert sum(seen["rows"]) == pytest.approx(0.6 * 178, abs=4)


def test_a_built_in_method_can_be_wrapped_and_then_wrapped_with_arms():
    sha, calls = fedhpo.get_scheduler("sha"), []
    fedhpo.register_scheduler("mine", replace(sha, run=lambda s: calls.append(s.dry_run) or sha(s)))
    for name in ("wrap_sha", "wrap_mine"):
        fedhpo.tune(fedhpo.load_config(SMALL, {"hpo.scheduler": name, "hpo.working_folder": name}))
    assert calls == [False]
    assert Path("wrap_mine/results.csv").read_bytes() == Path("wrap_sha/results.csv").read_bytes()


def test_a_function_that_overrides_a_built_in_name_keeps_what_the_name_implied():
    fedhpo.register_scheduler("fedpop", two, override=True)
    cli("tune", write_config(), "hpo.scheduler=fedpop")
    assert cli_json("show", "hpo")["spent"]["rounds"] == 6
    assert Path("hpo/r1_g0000_0/policy.jsonl").exists()


def test_few_files_outside_the_methods_know_their_names():
    package = ROOT / "fedhpo"
    files = [path for path in package.rglob("*") if path.suffix in (".py", ".yaml", ".html", ".js")]
    knowing = [
        path.relative_to(package).as_posix()
        for path in files
        if not {"methods", "integrations"} & set(path.relative_to(package).parts)
        and re.search(r"fedex|(?<![a-z])fts|pfedhpo", path.read_text(encoding="utf-8"), re.I)
    ]
    assert sorted(knowing) == ["__init__.py", "register.py"]


def test_the_methods_and_their_pictures_load_nothing_heavy():
    for case in ("fts", "pfedhpo", "wrap_pbt", "bo_gp", "flora", "cem", "auto"):
        shutil.copytree(ROOT / "tests/released/0.1.0" / case / "finished", case)
    code = """
import os, sys
from fedhpo.cli.main import app
app(["report", *os.listdir(), "-o", "auto/all.html"], standalone_mode=False)
for folder in os.listdir():
    app(["report", folder], standalone_mode=False)
print({"torch", "sklearn", "scipy", "optuna", "pandas", "plotly"} & set(sys.modules))
"""
    assert python(code).endswith("set()\n")


def test_run_knows_a_built_in_method_under_another_name():
    for name in ("grid", "rs"):
        fedhpo.register_scheduler(f"my_{name}", fedhpo.get_scheduler(name))
    config = {"x": fedhpo.choice([1, 2, 3])}
    found = fedhpo.run(lambda config: config["x"], config, scheduler="my_grid")
    assert [trial.config["x"] for trial in found.trials] == [1, 2, 3]
    assert len(fedhpo.run(lambda config: 0, config, 2, scheduler="my_rs").trials) == 2


def test_an_implied_key_is_not_searched_unsaid_and_goes_with_its_scheduler(caplog):
    register(implies={"train.optimizer.type": "Adam", "train.optimizer.betas": [0.5, 0.9], LR: 0.2})
    cfg = fedhpo.load_config(SMALL, [MINE])
    assert f"Searching {LR} has no effect: the scheduler sets it" in caplog.text
    assert fedhpo.load_config(cfg, ["hpo.scheduler=sha"]) == fedhpo.load_config(SMALL)


def test_a_switched_methods_summary_follows_its_switch():
    def keys(cfg):
        fedhpo.declare(cfg, "mine.use", False, "", fedhpo.kinds.Switch("mine"))

    register(policy="fedpop", summary=lambda experiment: {"mine": 1})
    fedhpo.register_config("mine", keys)
    cli("tune", "tune.yaml", "hpo.scheduler=fedpop")
    assert "mine" not in cli_json("show", "hpo")
    cli("tune", "tune.yaml", "train.policy=fedex", f"hpo.fedex.ss={{{LR}: [0.1]}}", "--overwrite")
    assert cli_json("show", "hpo")["fedex"]["arms"] == 1


def test_a_method_with_a_space_of_its_own_is_told_its_dimensions():
    def keys(cfg):
        fedhpo.declare(cfg, "mine.ss", "", "", fedhpo.kinds.PathOrMapping(), varies="never")

    register(space_key="mine.ss", summary=lambda experiment: experiment.dimension(LR))
    fedhpo.register_config("mine", keys)
    cli("tune", "tune.yaml", MINE, f"mine.ss={{{LR}: [0.25]}}")
    summary = cli_json("show", "hpo")
    assert (summary["choices"], summary["best"]["params"]) == ([0.25], {LR: 0.25})


def test_a_method_keeps_its_own_searcher_where_the_one_it_extends_is_overridden():
    words = ["tune", write_config(), "hpo.scheduler=bohb", "hpo.searcher=tpe", "--overwrite"]
    cli(*words)
    before = Path("hpo/results.csv").read_bytes()
    fedhpo.register_searcher("tpe", lambda space, seed: fedhpo.Searcher(), override=True)
    cli(*words)
    assert Path("hpo/results.csv").read_bytes() == before
