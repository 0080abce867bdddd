import pytest

import fedhpo
from fedhpo.methods.bayesian import BohbSearcher
from fedhpo.search.improvement import ForestSearcher, GpSearcher
from fedhpo.search.model_based import ModelSearcher
from fedhpo.search.tpe import TpeSearcher
from fedhpo.study.searchers import make_searcher
from tests.commands import cli_json, write_config
from tests.scripted import SPACE, Killed, ScriptedRunner, run_scripted, scripted_config

IMPLIED = {
    "bo_kde": TpeSearcher,
    "bo_gp": GpSearcher,
    "bo_rf": ForestSearcher,
    "bohb": BohbSearcher,
}


@pytest.fixture(autouse=True)
def in_own_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.mark.parametrize("prefix", ["", "wrap_"])
@pytest.mark.parametrize("name", IMPLIED)
def test_a_scheduler_implies_its_searcher_and_objects_to_another(prefix, name, caplog):
    def built(**hpo):
        return type(make_searcher(scripted_config(prefix + name, **hpo), fedhpo.Space(SPACE)))

    assert built() is IMPLIED[name] and "proposes with" not in caplog.text
    assert built(searcher="random") is IMPLIED[name] and "not random" in caplog.text
    with pytest.raises(fedhpo.ConfigError, match="contradicts"):
        built(searcher="sobol")


@pytest.mark.parametrize("name", IMPLIED)
def test_a_resumed_search_equals_an_unbroken_one_and_its_replay_fits_nothing(name, monkeypatch):
    def search(folder, runner=None):
        cfg = scripted_config(name, 9, working_folder=folder)
        return [(g.params, g.round, g.score) for g in run_scripted(cfg, runner).ledger.groups]

    unbroken = search("unbroken")
    with pytest.raises(Killed):
        search("broken", ScriptedRunner(die_after=2))
    assert search("broken") == unbroken
    monkeypatch.delattr(ModelSearcher, "_evidence")
    assert search("broken") == unbroken


@pytest.mark.parametrize(("name", "rounds"), [("bo_gp", 16 * 9), ("bohb", 21 + 21 + 27)])
def test_pricing_fits_no_model(name, rounds, monkeypatch):
    monkeypatch.delattr(ModelSearcher, "_evidence")
    assert cli_json("check", write_config(scripted_config(name, 9).to_dict()))["rounds"] == rounds


@pytest.mark.parametrize(("name", "notices"), [("sha", 1), ("rs", 0), ("hb", 0)])
def test_a_searcher_with_nothing_to_learn_from_says_so_once(name, notices, caplog):
    run_scripted(scripted_config(name, 9, searcher="tpe"))
    assert caplog.text.count("nothing to learn from") == notices


def test_only_a_searcher_that_learns_has_its_proposals_drawn():
    experiment = run_scripted(scripted_config("bo_kde", init_cand_num=6))
    (picture,) = fedhpo.get_scheduler("bo_kde").pictures(experiment)
    assert picture.figure["data"][1]["y"] == [group.score for group in experiment.ledger.groups]
    assert not fedhpo.get_scheduler("rs").pictures(
        run_scripted(scripted_config(working_folder="random"))
    )


def test_run_resumes_an_implied_searcher_beside_a_grid(caplog):
    def search(name, die_at=None):
        seen = []

        def objective(config):
            if len(seen) == die_at:
                raise Killed
            seen.append(config)
            fedhpo.report(loss=(config["x"] - 0.3) ** 2)

        config = {
            "x": fedhpo.uniform(0, 1),
            "shape": fedhpo.choice([(1, 2), abs]),
            "side": fedhpo.grid_search([0, 1, 2]),
        }
        fedhpo.run(objective, config, 6, "loss", "min", name, scheduler="bo_gp", resume=True)
        return seen

    unbroken = search("unbroken")
    assert {config["shape"] for config in unbroken} == {(1, 2), abs}
    assert min(abs(config["x"] - 0.3) for config in unbroken) < 0.01
    with pytest.raises(Killed):
        search("broken", die_at=8)
    assert search("broken") == unbroken[8:]
    assert "proposes with" not in caplog.text


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"scheduler": "bo_gp", "search_alg": fedhpo.Searcher("loss", "min")}, "contradicts"),
        ({"search_alg": "tpe"}, "needs `metric`"),
        ({"scheduler": "bohb", "metric": "loss", "mode": "min"}, "needs stop"),
    ],
)
def test_run_refuses_what_cannot_work(arguments, message):
    with pytest.raises(fedhpo.ConfigError, match=message):
        fedhpo.run(lambda config: None, {"x": fedhpo.uniform(0, 1)}, **arguments)
