"""Real courses under objectives and constraints: the front's folder, and every output."""

import csv
import shutil
from contextlib import chdir
from pathlib import Path

import pytest

import fedhpo
from fedhpo.analysis.experiment import Experiment
from fedhpo.analysis.report.figures import best_so_far
from tests.commands import SMALL, cli, cli_json, files_in, write_config

ACC, BYTES = "client_summarized_weighted_avg.val_acc", "cost.bytes_up"
LOSS, WORST = "client_summarized_weighted_avg.val_avg_loss", "client_summarized_fairness.val_f1_min"
CLIENTS, STEPS = "federate.sample_client_num", "train.local_update_steps"
COURSE = 9 * 4 * (13 * 3 + 3)  # the bytes of one client a round
HPO = {
    "scheduler": "grid",
    "ss": {CLIENTS: [1, 2, 3, 4], STEPS: [1, 3]},
    "objectives": ["val_avg_loss", BYTES, "cost.local_steps"],
    "constraints": {BYTES: {"max": 3 * COURSE}, "val_f1_min": {"min": 0.0}},
    "keep_checkpoints": "best",
}
CONFIG = SMALL | {"model": {"type": "lr"}, "eval": {"freq": 3}, "hpo": HPO}


def tune(*overrides, status=0):
    return cli("tune", write_config(CONFIG), *overrides, status=status)


def members(folder="hpo"):
    return sorted(path.name for path in Path(folder, "front").glob("r*"))


@pytest.fixture(scope="module")
def finished(tmp_path_factory):
    with chdir(folder := tmp_path_factory.mktemp("front")):
        tune()
    return folder / "hpo"


@pytest.fixture
def hpo(finished):
    return Path(shutil.copytree(finished, "hpo"))


def test_all_outputs_agree_with_the_front_of_the_tables_values(finished):
    summary = cli_json("show", finished)
    rows = list(csv.DictReader((finished / "results.csv").read_text().splitlines()))
    assert [int(row["rounds"]) for row in rows] == [9] * 6 + [0] * 2
    assert [float(row[BYTES]) for row in rows] == [COURSE * int(row[CLIENTS]) for row in rows]
    assert all(0 <= float(row[WORST]) <= 1 for row in rows[:6])
    points = {r["group_id"]: [float(r[name]) for name in summary["objectives"]] for r in rows[:6]}
    front = [
        name
        for name, own in sorted(points.items(), key=lambda item: item[1])
        if not any(other != own and all(map(float.__le__, other, own)) for other in points.values())
    ]
    assert 1 < len(front) < 6
    assert [member["group_id"] for member in summary["front"]] == front
    assert sorted(front) == members(finished)
    assert sorted(front) == sorted(row["group_id"] for row in rows if row["on_front"] == "True")
    analysis = fedhpo.ExperimentAnalysis(finished)
    named = summary["best"], rows[0], analysis.best_group
    assert {one["group_id"] for one in named} == {front[0]}
    assert (summary["spent"]["rounds"], summary["ruled_out"]) == (54, 2)
    shown, page = cli("show", finished).output, (finished / "report.html").read_text()
    assert all(name in shown for name in front) and "2 candidates were ruled out" in shown
    for title in ("val_avg_loss against cost.bytes_up", "cost.bytes_up against cost.local_steps"):
        assert title in page


def test_each_member_retrains_to_its_values_and_its_model_is_that_courses(finished):
    for number, member in enumerate(cli_json("show", finished)["front"]):
        folder = finished / "front" / member["group_id"]
        result = fedhpo.train(fedhpo.load_config(folder / "config.yaml", {"outdir": str(number)}))
        assert {name: result[name] for name in member["values"]} == pytest.approx(member["values"])
        saved, again = (
            next(fedhpo.load_model(path).module.parameters()).detach().numpy()
            for path in (folder, next(Path(str(number)).glob("train_*")))
        )
        assert saved == pytest.approx(again, abs=1e-5)


def test_check_plans_only_what_is_not_ruled_out():
    assert cli_json("check", write_config(CONFIG))["rounds"] == 54


def test_running_again_mends_the_front_and_leaves_a_users_files(hpo):
    before, first = files_in(hpo / "front"), members()[0]
    shutil.rmtree(hpo / "front" / members()[-1])
    (hpo / "front" / first / "notes.txt").write_text("mine")
    tune()
    assert files_in(hpo / "front") == before | {f"{first}/notes.txt": b"mine"}
    tune("--overwrite", "hpo.objectives=[]")
    assert files_in(hpo / "front") == {f"{first}/notes.txt": b"mine"}


def test_an_extension_has_its_own_front_and_keeps_the_earlier_one(hpo):
    before = files_in(hpo / "front")
    tune("--extend", f"hpo.constraints.cost.bytes_up.max={COURSE}")
    summary = cli_json("show", hpo)
    assert files_in(hpo / "previous/1/front") == before
    assert members() == sorted(member["group_id"] for member in summary["front"])
    assert {member["values"][BYTES] for member in summary["front"]} == {COURSE}
    assert summary["extension"]["reused_rounds"] == 18
    tune("--overwrite", "hpo.objectives=[]")
    assert not (hpo / "front").exists() and not (hpo / "previous").exists()


def test_an_extension_trains_again_for_a_metric_that_was_not_evaluated(hpo):
    output = tune("--extend", "hpo.constraints.val_acc.min=0.1").output
    assert f"they lack {ACC}" in output
    assert cli_json("show", hpo)["best"]["values"][ACC] > 0.1


def test_without_a_group_that_keeps_the_constraints_there_is_no_winner():
    output = tune("hpo.constraints.val_avg_loss.max=1e-6", status=1).output
    summary, analysis = cli_json("show", "hpo"), fedhpo.ExperimentAnalysis("hpo")
    assert (summary["best"], summary["front"], analysis.best_config) == (None, [], None)
    assert analysis.best_group is None
    least = min(trial.last_result[LOSS] for trial in analysis.trials)
    assert (summary["nearest"]["values"][LOSS], summary["nearest"]["violated"]) == (least, [LOSS])
    assert f"Nearest  {summary['nearest']['group_id']}" in output
    assert f"The nearest is {summary['nearest']['group_id']}" in Path("hpo/report.html").read_text()
    assert not Path("hpo/best_config.yaml").exists() and not Path("hpo/front").exists()


def test_the_cheapest_wins_that_is_good_enough(finished):
    table = fedhpo.ExperimentAnalysis(finished).results_df
    bound = table[LOSS].median()
    hpo = HPO | {"objectives": ["local_steps"], "constraints": {LOSS: {"max": bound}}}
    best = fedhpo.tune(CONFIG | {"hpo": hpo}).best_result
    assert best["cost.local_steps"] == table[table[LOSS] <= bound]["cost.local_steps"].min()
    assert best["cost.local_steps"] > table["cost.local_steps"].min()


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        (["hpo.constraints.cost.epsilon.max=8"], "training is not private"),
        (["hpo.objectives=[unseen_client_summarized_weighted_avg.val_acc]"], "unseen"),
        *(
            ([f"hpo.scheduler={name}", f"hpo.ss={{{STEPS}: [1, 2]}}"], f"{name} decides by hpo.")
            for name in ("flora", "fts", "pfedhpo")
        ),
    ],
)
def test_what_cannot_be_honoured_is_refused_before_the_folder_is_made(overrides, message):
    assert message in tune(*overrides, status=2).output
    assert not Path("hpo").exists()


@pytest.mark.parametrize("scheduler", ["wrap_sha", "fedpop"])
def test_methods_with_a_policy_keep_the_contract(scheduler):
    space = {"train.optimizer.lr": [0.003, 0.01, 0.03], CLIENTS: [1, 2, 4]}
    hpo = {"objectives": ["val_avg_loss", BYTES], "constraints": {BYTES: {"max": 1000}}}
    hpo |= {"ss": space, "init_cand_num": 4, "repeat": 1}
    fedhpo.testing.check_scheduler(scheduler, {"hpo": hpo}, workers=False)


def test_costs_under_keep_best_are_those_of_the_whole_course():
    hpo = {"scheduler": "grid", "ss": {CLIENTS: [1, 2, 4], "train.optimizer.lr": [0.0]}}
    hpo |= {"objectives": [LOSS, BYTES], "constraints": {BYTES: {"max": 3 * COURSE}}}
    config = CONFIG | {"hpo": hpo, "early_stop": {"keep_best": True}}
    for extend in (False, True):  # nothing is learnt, so the first evaluation is kept
        hpo["ss"][STEPS] = [1, 2] if extend else [1]
        fedhpo.tune(config, extend=extend)
        summary = cli_json("show", "hpo")
        assert summary["best"]["kept_rounds"][0] < 9
        assert [member["values"][BYTES] for member in summary["front"]][-1] == COURSE
        rows = list(csv.DictReader(Path("hpo/results.csv").read_text().splitlines()))
        assert [float(row[BYTES]) for row in rows] == [COURSE * int(row[CLIENTS]) for row in rows]


def test_the_best_so_far_keeps_the_constraints():
    def serve(config):
        fedhpo.report(quality=config["width"], latency=config["width"])

    hpo = {"constraints": {"latency": {"max": 10}}, "working_folder": "hpo"}
    space = {"width": fedhpo.grid_search([64, 2, 32, 8])}
    fedhpo.run(serve, space, metric="quality", mode="max", hpo=hpo)
    scores = [score for _, score, _ in best_so_far(Experiment.open(Path("hpo")))]
    assert (scores[0], max(scores)) == (2, 8)


def test_a_constraint_that_is_the_same_for_all_gets_no_picture():
    tune("hpo.constraints.cost.parameters.max=100")
    page = Path("hpo/report.html").read_text()
    assert "against cost.bytes_up" in page and "against cost.parameters" not in page
