import shutil

import pytest

import fedhpo
from tests.commands import SMALL, cli_json

LOSS = "client_summarized_weighted_avg.val_loss"


@pytest.mark.parametrize(("first", "then"), [(None, ["client_2"]), (["client_1"], None)])
def test_a_child_goes_on_with_other_clients_than_its_parent(first, then):
    scored = []

    @fedhpo.register_scheduler("other_clients", override=True)
    def other_clients(study):
        parent = study.add({"train.optimizer.lr": 0.1}, clients=first)
        study.advance([parent], to_round=2)
        child = study.add(parent.params, parent=parent, clients=then)
        study.advance([child], to_round=5)
        scored.extend(child.client_scores)

    fedhpo.tune(SMALL | {"hpo": {"scheduler": "other_clients"}})
    summary = cli_json("show", "hpo")
    assert scored == (then or [f"client_{k}" for k in (1, 2, 3, 4)])
    assert summary["spent"]["client_updates"] == (2 * 4 + 3 * 1 if then else 2 * 1 + 3 * 4)
    again = cli_json("train", "hpo/best_config.yaml")
    assert again[LOSS] == pytest.approx(summary["best"]["performance"], rel=1e-4)


def test_cem_gives_a_trainable_its_grid_point_and_computed_values():
    def trainable(config, checkpoint_dir=None):
        while True:
            with fedhpo.checkpoint_dir(0):
                pass
            fedhpo.report(score=config["x"], gap=config["twice"] - 2 * config["x"], k=config["k"])

    analysis = fedhpo.run(
        trainable,
        config={
            "x": fedhpo.uniform(0, 1),
            "k": fedhpo.grid_search([1, 2]),
            "twice": fedhpo.sample_from(lambda spec: 2 * spec.config.x),
        },
        metric="score",
        mode="max",
        scheduler="cem",
        stop={"training_iteration": 4},
        hpo={"cem": {"interval": 2, "generations": 1}},
    )
    histories = [analysis.trial_dataframes[trial.logdir] for trial in analysis.trials]
    assert [list(history["k"]) for history in histories] == [[1] * 4, [2] * 4]
    assert [list(history["gap"]) for history in histories] == [[0] * 4] * 2


def test_early_stopping_starts_afresh_with_other_clients():
    # No score beats another by this delta, so a course stops at the third that it watches.
    cfg = SMALL | {"eval": {"freq": 1}, "early_stop": {"patience": 2, "delta": 1e9}}
    change = {"round": 3, "params": {"federate.only_clients": ["client_2"]}}
    for schedule, rounds in ([], 3), ([change], 5):
        fedhpo.tune(fedhpo.load_config(cfg, {"train.schedule": schedule, "hpo.scheduler": "rs"}))
        assert cli_json("show", "hpo")["best"]["rounds"] == rounds
        shutil.rmtree("hpo")


def test_a_key_of_one_client_can_be_searched():
    key = "clients.client_2.train.local_update_steps"
    fedhpo.tune(SMALL | {"hpo": {"scheduler": "grid", "ss": {key: [5, 7]}}})
    summary = cli_json("show", "hpo")
    assert summary["spent"]["local_steps"] == 9 * (3 * 2 + 5) + 9 * (3 * 2 + 7)
    again = cli_json("train", "hpo/best_config.yaml")
    assert again[LOSS] == pytest.approx(summary["best"]["performance"], rel=1e-4)
    with pytest.raises(fedhpo.ConfigError, match="cannot differ between clients"):
        fedhpo.load_config({"hpo": {"ss": {"clients.client_2.model.hidden": [4, 8]}}})


def test_nested_params_are_answered_with_a_dotted_key():
    fedhpo.register_scheduler("nested", lambda study: study.add({"grad": {"grad_clip": 1.0}}))
    with pytest.raises(fedhpo.ConfigError, match=r"'grad' is a section.*'grad\.grad_clip'"):
        fedhpo.tune(SMALL | {"hpo": {"scheduler": "nested"}})
