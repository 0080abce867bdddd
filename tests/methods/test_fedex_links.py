"""FedEx's clipping and server step, and `round.val_losses`, on which the latter rests."""

import json
import math
from pathlib import Path

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from pytest import approx
from torch.nn.functional import cross_entropy

import fedhpo
from fedhpo.methods.fedex.links import clip_factors
from tests.algorithms.tasks import (
    assert_alike,
    blobs,
    every_engine,
    network,
    on_blobs,
    on_q,
    quadratics,
    spy,
)
from tests.commands import SMALL, cli, cli_json, write_config

LR = "train.optimizer.lr"
BOTH = {"hpo.fedex.clip": 3, "hpo.fedex.server_step": True}


def with_one_arm(engine, rounds, lr, data=None, **own):
    """FedEx on task Q, with one local step: a client moves by lr h (b - w)."""
    keys = {"hpo.scheduler": "fedex", "hpo.fedex": {"ss": {LR: [lr]}, **own}}
    return on_q(engine, rounds, steps=1, data=data, **keys).w


@every_engine
def test_an_update_is_cut_to_a_multiple_of_the_median_norm(engine):
    data = quadratics(h=(1, 1, 1, 1), b=(1, -2, 4, 1000))  # so the median is 3
    assert with_one_arm(engine, 1, 1.0, data) == approx(1003 / 4)
    assert with_one_arm(engine, 1, 1.0, data, clip=3) == approx((1 - 2 + 4 + 9) / 4)


@given(st.lists(st.floats(0, 1e30) | st.sampled_from([math.nan, math.inf])), st.floats(1, 10))
def test_clipping_shortens_at_most_half_of_the_sound_updates_and_removes_the_rest(norms, multiple):
    pairs = list(zip(norms, clip_factors(norms, multiple), strict=True))
    sound = [factor for norm, factor in pairs if math.isfinite(norm)]
    assert all(factor == 0 for norm, factor in pairs if not math.isfinite(norm))
    assert all(0 <= factor <= 1 for factor in sound)
    assert 2 * sum(factor < 1 for factor in sound) <= len(sound)


def test_clients_that_stand_still_do_not_stop_the_others():
    assert clip_factors([0.0, 0.0, 0.0, 1.0, 2.0, 12.0], 3) == [1, 1, 1, 1, 1, 0.5]


@pytest.mark.parametrize(
    ("engine", "lr"), [("loop", 0.02), ("fused", 0.1), ("native", 0.25), ("vmap", 0.7)]
)
def test_the_server_takes_the_step_with_the_lowest_validation_loss(engine, lr):
    w = last = 0.0
    for _ in range(3):  # the mean loss of Q is 7/6 (w - 2)^2 and a constant
        update = lr * 7 / 3 * (2 - w)
        pairs = [(0.5, 0), (1, 0), (1, 0.8), (2, 0.5), (4, 0)]
        last = min((a * update + b * last for a, b in pairs), key=lambda step: abs(w + step - 2))
        w += last
    assert with_one_arm(engine, 3, lr, server_step=True) == approx(w, rel=1e-5)


def test_a_round_in_which_every_step_wrecks_the_model_is_not_taken():
    assert with_one_arm("loop", 2, 100.0, clip=3) < -1e4
    assert with_one_arm("loop", 2, 100.0, clip=3, server_step=True) == 0


def test_without_fedex_the_keys_change_nothing_and_are_named(caplog):
    assert on_blobs(**BOTH).flat.equal(on_blobs().flat)
    caplog.set_level("INFO", "fedhpo")
    fedhpo.load_config(BOTH)
    assert "hpo.fedex.clip (hpo.fedex.use is off)" in caplog.text


def test_they_serve_any_course_as_add_ons():
    assert on_q("loop", 1, 1, 0.02, federate__add_ons=["fedex_server_step"]).w == approx(
        4 * 0.02 * 14 / 3
    )
    with pytest.raises(fedhpo.ConfigError, match=r"hpo\.fedex\.clip must be above 0"):
        on_q("loop", 1, federate__add_ons=["fedex_clip"])


def test_without_validation_rows_the_update_is_the_step():
    data = {name: {"train": own["train"]} for name, own in quadratics().items()}
    keys = {"data": data, "hpo__metric": "train_loss", "eval__split": ["train"]}
    stepped = on_q("loop", 2, federate__add_ons=["fedex_server_step"], **keys)
    assert stepped.w == approx(on_q("loop", 2, **keys).w)


def judges(count, **settings):
    """The clients that trained, and the mean of b^2 / 2 over those that validated, by round."""
    seen = []

    def apply(self, round, update):
        loss = round.val_losses(torch.zeros(1, 1), count)
        seen.append(({int(name[1:]) for name in round.clients}, loss.item()))
        return update

    data = quadratics(h=[1] * 5, b=[math.sqrt(2 * 4**i) for i in range(5)])
    on_q("loop", 6, data=data, federate__add_ons=spy(apply=apply), **settings)
    return seen


def test_clients_that_were_not_sampled_validate():
    for trained, loss in judges(5, federate__sample_client_num=2):
        assert loss == approx(np.mean([4**i for i in range(5) if i not in trained]))
    for trained, loss in judges(1, federate__sample_client_num=2):
        assert round(loss) in [4**i for i in range(5) if i not in trained]


@pytest.mark.parametrize(
    "settings",
    [
        {},
        {"federate.unseen_clients": ["c4"]},
        {"federate.only_clients": ["c0", "c3"]},
        {"stragglers.share": 0.4, "stragglers.work": "drop"},
    ],
)
def test_where_all_were_sampled_those_that_took_part_validate(settings):
    for trained, loss in judges(5, **settings):
        assert loss == approx(np.mean([4**i for i in trained]))


@pytest.mark.parametrize("hooks", [{}, {"upload": lambda self, round, deltas: deltas}])
def test_new_weights_are_validated_with_the_rounds_batch_norm_statistics(hooks):
    seen, data, model = [], blobs(), network(batch_norm=True)

    def apply(self, round, update):
        seen.append(round.val_losses((round.weights + update)[None], 6).item())
        return update

    course = on_blobs(model=model, federate__add_ons=spy(apply=apply, **hooks))
    model.load_state_dict(course.weights)
    x, y = (np.concatenate([own["val"][part] for own in data.values()]) for part in (0, 1))
    expected = cross_entropy(model.eval()(torch.from_numpy(x)), torch.from_numpy(y))
    assert seen[-1] == approx(expected.item(), rel=1e-5)


@pytest.mark.parametrize("given", [lambda w: (w, 2), lambda w: (w[None], 0), lambda w: ([w], 2)])
def test_validate_refuses_what_is_not_weights_and_a_count(given):
    watch = spy(apply=lambda self, round, update: round.val_losses(*given(round.weights)))
    with pytest.raises(fedhpo.ConfigError, match=r"'spy' gave round.val_losses .* \[k, 39\]"):
        on_blobs(federate__add_ons=watch)


@pytest.mark.parametrize("more", [{}, {"personalization.local_param": ["2."]}])
def test_the_engines_agree(more):
    keys = BOTH | more | {"hpo.scheduler": "fedex", "hpo.fedex.ss": {LR: [0.01, 0.3]}}
    keys |= {"federate.sample_client_num": 4}
    assert_alike(on_blobs("loop", **keys), on_blobs("native", **keys))


def test_they_keep_the_contract_of_an_algorithm():
    clipped = {"federate.add_ons": ["fedex_clip"], "hpo.fedex.clip": 1.0}
    fedhpo.testing.check_algorithm("fedex_server_step", clipped, workers=False)


def test_the_evaluations_are_counted_and_the_winner_retrains_to_its_score():
    settings = BOTH | {"hpo.table.lr_decades": 1.5, "hpo.fedex.diff": True}
    done = cli("tune", write_config(SMALL | settings), "hpo.scheduler=wrap_sha")
    assert "hpo.fedex.clip" not in done.stderr
    summary, scores = cli_json("show", "hpo"), fedhpo.train("hpo/best_config.yaml")
    assert scores[summary["metric"]] == approx(summary["best"]["performance"], rel=1e-5)
    size = scores["client_summarized_weighted_avg.val_total"]
    files = Path("hpo").glob("r1_*/policy.jsonl")
    rows = [json.loads(line) for file in files for line in file.read_text().splitlines()]
    assert {row["val_rows"] for row in rows} == {2 * size}
    # Five steps, and in the first round the weights as they stand.
    assert [row["server_val_rows"] for row in rows] == [
        (5 + (row["round"] == 1)) * size for row in rows
    ]
    rounds, total = summary["spent"]["rounds"], sum(row["server_val_rows"] for row in rows)
    assert summary["server_step"] == {"rounds": rounds, "val_rows": total}
    assert f"evaluated {total:,} validation rows in {rounds} rounds" in done.stdout


def test_an_arm_that_wrecks_a_course_of_the_defaults_does_no_harm_with_the_keys_that_are_named():
    arms = {"ss": {LR: [0.003, 0.01, 0.03, 2.0]}, "diff": True, "sched": "aggressive"}
    config = {"data.type": "diabetes", "criterion.type": "MSELoss", "train.local_update_steps": 5}
    config["federate"] = {"client_num": 10, "total_round_num": 12}
    write_config(config | {"hpo": {"scheduler": "fedex", "fedex": arms}})

    def loss():
        summary, name = cli_json("show", "hpo"), "client_summarized_weighted_avg.test_avg_loss"
        return summary["best"]["test"][name] / summary["constant"][name]

    assert "hpo.fedex.clip: 3" in cli("tune", "tune.yaml").stderr
    assert loss() > 10
    cli("tune", "tune.yaml", *(f"{key}={value}" for key, value in BOTH.items()), "--overwrite")
    assert loss() < 0.8
