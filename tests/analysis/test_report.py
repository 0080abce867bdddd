import csv
import json
import math
import re
import shutil
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

import fedhpo
from fedhpo.analysis.report.drawing import thinned
from fedhpo.analysis.summary import results_table
from tests.browser import chromium
from tests.commands import SMALL, cli, python, report_of, write_config
from tests.scripted import LR, ScriptedRunner, run_scripted, scripted_config

TAGS, FORMULA, LINK = "</script><b>", "=1+1", '<a href="x">[red]&lt;'
NAMES = (TAGS, FORMULA, LINK)


def text_of(page):
    return page.split(b"</main>")[0].decode()


def figures_of(page):
    return json.loads(re.search(rb'id="figures">(.*?)</script>', page)[1])


def plots_of(experiment):
    return fedhpo.ExperimentAnalysis(experiment.path)


def with_odd_text():
    """Odd text as clients' names, as params and in an error."""

    class Runner(ScriptedRunner):
        def _one(self, job, to_round):
            outcome = super()._one(job, to_round)
            outcome.client_scores = dict(zip(NAMES, (1.0, 3.0, 2.0), strict=True))
            return outcome

    def step(state, params, round, repeat):
        if params[LR] == 0.5:
            raise ValueError(f"{TAGS} [red] in {Path.cwd()}/mine.csv")
        return params[LR]

    def scheduler(study):
        groups = [study.add({LR: (i + 1) / 10, "model.type": NAMES[i % 3]}) for i in range(6)]
        study.advance(groups, 2)
        study.finish(groups[0], {name: {LR: 0.1, "model.type": name} for name in NAMES})

    return run_scripted(scripted_config(scheduler), Runner(step))


@pytest.fixture
def tab(tmp_path):
    with chromium(tmp_path / "profile") as tab:
        yield tab


def assert_drawn(tab, path, count):
    for width in (1200, 380):
        tab.open(Path(path), width)
        marks = "p => p.querySelectorAll('.trace .point, .trace .js-line, .hm image').length"
        drawn = tab.evaluate(f"[...document.querySelectorAll('figure')].map({marks})")
        assert len(drawn) == count and all(drawn)
        assert tab.evaluate("document.body.dataset.drawn") == str(count)
        assert tab.evaluate("document.documentElement.scrollWidth") <= width
        assert tab.complaints() == []
        assert tab.requests() == [Path(path).resolve().as_uri()]


def test_a_browser_draws_the_demos_report_offline_with_its_questions_in_order(tab):
    cli("demo")
    assert_drawn(tab, "runs/digits_sha/report.html", count=9)
    order = ["task", "test", "winner", "leaderboard", "progress", "curves", "params", "clients"]
    assert tab.evaluate("[...document.querySelectorAll('section')].map(s => s.id)") == order
    heights = tab.evaluate("[...document.querySelectorAll('#test tr')].map(r => r.offsetHeight)")
    assert max(heights) < 50  # two lines, on the narrow screen


def test_a_browser_draws_a_thousand_trials_and_a_comparison(tab):
    run_scripted(scripted_config("sha", 9, init_cand_num=1000), ScriptedRunner(cohort_size=1000))
    cli("report", "hpo")
    assert_drawn(tab, "hpo/report.html", count=4)
    run_scripted(scripted_config(init_cand_num=4, working_folder="<b>other"))
    cli("report", "hpo", "<b>other")
    assert_drawn(tab, "comparison.html", count=1)
    legend = "[...document.querySelectorAll('.legendtext')].map(e => e.textContent)"
    assert tab.evaluate(legend) == ["hpo", "<b>other"]


def test_the_browser_check_notices_errors_and_requests(tab):
    Path("broken.html").write_text('<img src="missing.png"><script>nothing()</script>')
    tab.open(Path("broken.html"))
    assert len(tab.complaints()) == len(tab.requests()) == 2


def test_users_text_stays_text_in_the_page_its_labels_and_its_hover_text(tab):
    Path("page.html").write_bytes(report_of(with_odd_text().path))
    assert_drawn(tab, "page.html", count=9)
    assert tab.evaluate("document.querySelectorAll('main b, main a').length") == 0
    for place in ("#leaderboard td", "#params .xtick", "#clients .xtick", "#method .ytick"):
        texts = tab.evaluate(f"[...document.querySelectorAll('{place}')].map(e => e.textContent)")
        assert set(NAMES) <= set(texts), place
    assert f"ValueError('{TAGS}" in tab.evaluate("document.body.innerText")
    hover = """{
        const plot = document.querySelector('#clients .plot');
        Plotly.Fx.hover(plot, [{curveNumber: 0, pointNumber: 1}]);
        plot.querySelector('.hovertext').textContent
    }"""
    assert tab.evaluate(hover) == f"{LINK}: 2"


def test_users_text_stays_text_in_the_terminal_and_in_csv():
    experiment = with_odd_text()
    printed = cli("show", "hpo").stdout
    assert all(text in printed for text in (*NAMES, f"{TAGS} [red]"))
    rows = csv.DictReader(results_table(experiment).decode().splitlines())
    assert {row["model.type"] for row in rows} == {TAGS, f"'{FORMULA}", LINK}


def test_a_client_named_like_a_formula_is_no_formula_in_any_csv_file():
    rows = [f"{name},{i % 7},{i % 2}" for name in (TAGS, FORMULA) for i in range(30)]
    Path("sites.csv").write_text("\n".join(["site,x,y", *rows]))
    data = {"type": "csv", "file_path": "sites.csv", "label_column": "y", "client_column": "site"}
    cli("tune", write_config(SMALL | {"data": data, "federate": {"total_round_num": 3}}))
    page = Path("hpo/report.html").read_bytes()
    ticks = figures_of(page)[-1]["layout"]["xaxis"]["ticktext"]
    assert set(ticks) == {"&lt;/script&gt;&lt;b&gt;", FORMULA}
    tables = [csv.reader(path.read_text().splitlines()) for path in Path("hpo").rglob("*.csv")]
    cells = [cell for table in tables for row in table for cell in row]
    assert cells and not any(cell.startswith("=") for cell in cells)


def test_the_page_is_the_same_wherever_the_folder_lies_and_needs_no_trial_files(tmp_path):
    page = report_of(with_odd_text().path)
    shutil.copytree("hpo", "moved", ignore=shutil.ignore_patterns("r1_*"))
    assert report_of("moved") == page
    assert str(tmp_path).encode() not in page and b"mine.csv" in page


def test_tune_writes_the_page_that_the_command_writes_and_prints_a_verdict():
    assert "Verdict  one repeat cannot tell" in cli("tune", write_config()).stdout
    cli("report", "hpo", "-o", "new/again.html")
    page = Path("hpo/report.html").read_bytes()
    assert Path("new/again.html").read_bytes() == page
    assert "fedhpo train best_config.yaml" in text_of(page)


def test_rendering_loads_no_heavy_library():
    run_scripted(scripted_config(init_cand_num=5))
    loaded = python(
        "import sys; from fedhpo.cli.report import write_report; write_report(['hpo'], None)\n"
        "print({'torch', 'pandas', 'sklearn', 'scipy', 'plotly'} & set(sys.modules))"
    )
    assert loaded.splitlines()[-1] == "set()"


def test_a_search_without_a_winner_has_a_page_that_says_so():
    experiment = run_scripted(scripted_config(init_cand_num=4), ScriptedRunner(lambda *_: math.nan))
    page = text_of(report_of("hpo"))
    assert "There is no winner" in page and "fedhpo train" not in page
    assert plots_of(experiment).plot_progress().data == ()


def test_own_training_code_is_counted_in_iterations_and_has_no_retrain_command():
    config = {"x": fedhpo.uniform(0, 1)}
    fedhpo.run(lambda config: {"loss": config["x"]}, config, 4, "loss", "min", name="own")
    page = text_of(Path("runs/own/report.html").read_bytes())
    assert "iterations spent" in page and "rounds" not in page and "fedhpo train" not in page


def test_different_metrics_are_named_and_never_share_an_axis():
    one = run_scripted(scripted_config(init_cand_num=2, working_folder="a/run"))
    shutil.copytree("a", "b")
    header = one.header
    header["config"]["hpo"]["metric"] = "client_summarized_avg.val_loss"
    Path("b/run/experiment.json").write_text(json.dumps(header))
    assert "The metrics differ" in cli("report", "a/run", "b/run").stderr
    page = Path("comparison.html").read_bytes()
    assert "The metrics differ" in text_of(page)
    names = [[trace["name"] for trace in figure["data"]] for figure in figures_of(page)]
    assert names == [["a/run"], ["b/run"]]


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        (["nowhere"], "does not exist"),
        (["hpo", "-o", "hpo/journal.jsonl"], "experiment's own file"),
        (["hpo", "-o", "hpo/journal.jsonl/page.html"], "cannot be written"),
    ],
)
def test_a_wrong_folder_or_output_is_the_users_mistake(words, cause):
    run_scripted(scripted_config(init_cand_num=2))
    assert cause in cli("report", *words, status=2).stderr


def test_the_plots_show_a_halving_worked_out_by_hand():
    def scheduler(study):
        groups = [study.add({LR: lr}) for lr in (0.4, 0.2, 0.3)]
        study.advance(groups, 1)
        study.advance(groups[1:2], 2)

    plots = plots_of(run_scripted(scripted_config(scheduler)))  # the loss is lr + 1 / round
    progress = {trace.name: trace for trace in plots.plot_progress().data}["best so far"]
    assert (progress.x, progress.y) == ((1, 2, 4), pytest.approx((1.4, 1.2, 0.7)))
    curves = {trace.name: trace for trace in plots.plot_curves().data}
    assert curves["winner"].y == pytest.approx((1.2, 0.7))
    assert curves["eliminated"].y == pytest.approx((1.3, 1.4))
    assert plots.plot_clients().data[0].y == pytest.approx((1.4, 0.7))
    assert plots.plot_params().layout.xaxis.type == "log"


def test_plots_of_several_params_have_a_panel_each():
    plots = plots_of(with_odd_text())
    for figure in (plots.plot_params(), plots.plot_method()):
        assert {trace.xaxis for trace in figure.data} == {"x", "x2"}
    assert plots.plot_importances().data[0].hovertext[0] == LR


@given(st.integers(0, 20_000), st.integers(12, 1000), st.integers(0, 10))
def test_thinning_keeps_the_leaders_the_last_and_the_order(count, limit, first):
    kept = thinned(range(count), limit, first)
    assert len(kept) == min(count, limit) and kept == sorted(set(kept))
    assert kept[:first] == list(range(count))[:first] and kept[-1:] == list(range(count))[-1:]


def test_a_search_of_one_course_says_what_its_method_found_and_ranks_nothing():
    hpo = {"scheduler": "fedex", "fedex": {"ss": {LR: [0.01, 0.1]}}}
    cli("tune", write_config(SMALL | {"hpo": hpo}))
    page = text_of(Path("hpo/report.html").read_bytes())
    assert "1 trial, 9 rounds" in page and "among 2 arms" in page
    assert "runner-up" not in page and "Leaderboard" not in page


def test_a_run_without_a_metric_lists_what_its_trials_reported():
    config = {"x": fedhpo.grid_search([1, 2])}
    fedhpo.run(lambda config: {"gain": config["x"] / 8}, config, local_dir=".", name="plain")
    page = Path("plain/report.html").read_text(encoding="utf-8")
    assert "No metric was given" in page and "<th>gain</th>" in page and "<td>0.25</td>" in page


def test_an_open_ended_run_is_compared_where_it_ended_and_none_is_a_value():
    config = {"x": fedhpo.grid_search([None, 2])}
    settings = {"metric": "m", "mode": "min", "repeat": 2, "local_dir": ".", "name": "open"}
    fedhpo.run(lambda config: {"m": config["x"] or 0}, config, **settings)
    page = Path("open/report.html").read_bytes()
    assert "beyond the noise at iteration 1." in text_of(page) and "<td>None</td>" in text_of(page)
    assert set(re.findall(r"at iteration (\d+)", str(figures_of(page)))) == {"1"}
