"""Each method against the values of its paper's rule."""

import pytest
import torch

import fedhpo
from fedhpo.algorithms.fednova import work
from fedhpo.algorithms.scaffold import Scaffold
from tests.algorithms.tasks import (
    B,
    H,
    assert_alike,
    blobs,
    every_engine,
    network,
    on_blobs,
    on_q,
    quadratics,
)

LOSS = "client_summarized_weighted_avg.val_avg_loss"


@every_engine
def test_fedavg_stalls_short_of_the_optimum(engine):
    assert on_q(engine, 30).w == pytest.approx(1.711485, abs=1e-5)


@every_engine
@pytest.mark.parametrize("sampled", [3, 2])
@pytest.mark.parametrize(
    "method", [{"federate__method": "scaffold"}, {"federate__method": "FedDyn", "feddyn__alpha": 1}]
)
def test_scaffold_and_feddyn_reach_the_optimum(engine, sampled, method):
    course = on_q(engine, 70, federate__sample_client_num=sampled, **method)
    assert course.w == pytest.approx(2, abs=1e-4)


@pytest.mark.parametrize(
    "method", [{"federate__method": "scaffold"}, {"federate__method": "FedDyn", "feddyn__alpha": 1}]
)
@pytest.mark.parametrize(("equal", "optimum"), [(False, 64 / 25), (True, 2)])
def test_they_reach_the_optimum_of_the_weights_that_are_asked_for(method, equal, optimum):
    data = quadratics(rows=(1, 2, 5))
    course = on_q("fused", 200, data=data, federate__ignore_weight=equal, **method)
    assert course.w == pytest.approx(optimum, abs=1e-4)


@every_engine
def test_scaffolds_first_round_is_fedavgs(engine):
    assert_alike(on_blobs(engine, 1, federate__method="SCAFFOLD"), on_blobs(engine, 1))


def test_scaffolds_c_stays_the_mean_of_all_clients():
    held, gaps = {}, []

    @fedhpo.register_algorithm("watched")
    class Watched(Scaffold):
        def apply(self, round, update):
            held.update(zip(round.clients, round.rows[:, None] * round.states["c"], strict=True))
            gaps.append((sum(held.values()) / round.total_rows - round.server["c"]).abs().max())
            assert round.server["c"].abs().max() > 0.01
            return update

    on_blobs(rounds=6, federate__method="watched", federate__sample_client_num=2)
    assert len(gaps) == 6 and max(gaps) < 1e-6


@every_engine
@pytest.mark.parametrize("momentum", [0.0, 0.9])
def test_fednova_with_equal_steps_is_fedavg(engine, momentum):
    both = [
        on_blobs(engine, federate__method=name, train__optimizer__momentum=momentum)
        for name in ("FedNova", "FedAvg")
    ]
    assert_alike(*both)


def test_fednovas_work_has_the_closed_forms():
    assert work(10, 0.9, False, 0.0) == pytest.approx(41.38106)
    assert work(7, 0.0, False, 0.05) == pytest.approx((1 - 0.95**7) / 0.05)
    assert work(2, 0.5, True, 0.0) == pytest.approx(1.5 + 1.75)


@every_engine
@pytest.mark.parametrize(("method", "end"), [("FedNova", 1.3283), ("FedAvg", 2.4969)])
def test_fednova_removes_the_bias_of_unequal_steps(engine, method, end):
    steps = {f"c{i}": {"train.local_update_steps": k} for i, k in enumerate((1, 5, 20))}
    keys = {"data": quadratics(h=(1, 1, 1)), "clients": steps, "federate__method": method}
    # One round is linear in w, so two of them give the point at which a long course ends.
    at_0, at_4 = (on_q(engine, 1, lr=0.001, start=start, **keys).w for start in (0.0, 4.0))
    assert at_0 / (1 - (at_4 - at_0) / 4) == pytest.approx(end, abs=3e-4)


def test_fednova_under_fedprox_takes_the_steps_for_tau():
    steps = {f"c{i}": {"train.local_update_steps": k} for i, k in enumerate((1, 5, 20))}
    keys = {"clients": steps, "federate__method": "FedNova", "fedprox": {"use": True, "mu": 2}}
    ratios = [
        h * b / (h + 2) * (1 - (1 - 0.05 * (h + 2)) ** k) / ((1 - 0.9**k) / 0.1)
        for h, b, k in zip(H, B, (1, 5, 20), strict=True)
    ]
    assert on_q("fused", 1, **keys).w == pytest.approx(26 / 3 * sum(ratios) / 3, rel=1e-5)


@every_engine
def test_feddyns_first_round_is_fedproxs_twice(engine):
    dyn = on_q(engine, 1, federate__method="FedDyn", feddyn__alpha=0.7)
    assert dyn.w == pytest.approx(
        2 * on_q(engine, 1, federate__method="FedProx", fedprox__mu=0.7).w
    )
    assert dyn.w != pytest.approx(2 * on_q(engine, 1).w, rel=0.01)


@every_engine
def test_qfedavg(engine):
    assert on_q(engine, 1, 1, 0.1, 2.0, federate__method="qFedAvg").w == pytest.approx(2.027027)
    plain = on_blobs(engine, federate__ignore_weight=True)
    assert_alike(on_blobs(engine, federate__method="qfedavg", qfedavg__q=0), plain)


def test_a_large_q_does_not_overflow():
    course = on_q("fused", 1, 1, 0.1, 1e4, federate__method="qFedAvg", qfedavg__q=100)
    assert 9900 < course.w < 1e4


@every_engine
def test_ditto_leaves_the_global_course_as_it_is(engine):
    ditto, plain = on_blobs(engine, federate__method="Ditto"), on_blobs(engine)
    assert torch.equal(ditto.flat, plain.flat) and ditto.scores[LOSS] != plain.scores[LOSS]


@every_engine
def test_ditto_without_a_pull_is_local_training(engine):
    keys = {"dataloader__batch_size": 100, "federate__sample_client_num": 2}
    ditto = on_blobs(engine, federate__method="Ditto", personalization__regular_weight=0, **keys)
    alone = on_blobs(engine, federate__method="local", **keys)
    assert ditto.scores[LOSS] == pytest.approx(alone.scores[LOSS], rel=1e-5)


@every_engine
def test_dittos_models_end_between_their_optimum_and_the_global_one(engine):
    keys = {"fedopt": {"use": True, "optimizer.lr": 0}, "personalization__regular_weight": 0.5}
    course = on_q(engine, 20, start=2.0, federate__method="Ditto", **keys)
    wanted = [(h * b + 0.5 * 2) / (h + 0.5) for h, b in zip(H, B, strict=True)]
    assert course.clients["weight"].flatten().tolist() == pytest.approx(wanted, abs=1e-5)


def test_dittos_own_number_of_steps():
    keys = {"personalization": {"regular_weight": 0, "local_update_steps": 3}}
    course = on_q("fused", 1, federate__method="Ditto", **keys)
    wanted = [b * (1 - (1 - 0.05 * h) ** 3) for h, b in zip(H, B, strict=True)]
    assert course.clients["weight"].flatten().tolist() == pytest.approx(wanted)


@every_engine
def test_pfedme(engine):
    keys = {
        "federate__method": "pFedMe",
        "personalization": {"regular_weight": 15, "K": 60, "lr": 0.04},
    }
    at_0, at_4 = (on_q(engine, 1, 1, 0.1, start, **keys) for start in (0.0, 4.0))
    assert at_0.w / (1 - (at_4.w - at_0.w) / 4) == pytest.approx(1.917781, abs=1e-5)
    thetas = [h * b / (h + 15) for h, b in zip(H, B, strict=True)]
    assert at_0.clients["weight"].flatten().tolist() == pytest.approx(thetas, abs=1e-6)
    keys["personalization"]["beta"] = 2
    assert on_q(engine, 1, 1, 0.1, **keys).w == pytest.approx(2 * at_0.w)


@pytest.mark.parametrize("engine", ["loop", "fused"])
def test_fedbn_with_one_client_scores_as_fedavg(engine):
    keys = {"model": network(batch_norm=True), "data": blobs(1), "dataloader__drop_last": True}
    kept = on_blobs(engine, personalization__local_param=["1."], **keys)
    assert kept.scores[LOSS] == pytest.approx(on_blobs(engine, **keys).scores[LOSS], rel=1e-5)
    assert kept.clients["1.num_batches_tracked"].tolist() == [9]


@every_engine
def test_local_is_each_client_by_itself(engine):
    course = on_q(engine, 2, federate__method="local")
    wanted = [b * (1 - (1 - 0.05 * h) ** 20) for h, b in zip(H, B, strict=True)]
    assert course.clients["weight"].flatten().tolist() == pytest.approx(wanted, abs=1e-6)
    losses = [h * (w - b) ** 2 / 2 for h, b, w in zip(H, B, wanted, strict=True)]
    assert course.scores[LOSS] == pytest.approx(sum(losses) / 3, rel=1e-4)


@every_engine
@pytest.mark.parametrize(("sampled", "steps"), [(3, 6), (2, 4)])
def test_global_takes_the_steps_of_the_rounds_clients_on_all_rows(engine, sampled, steps):
    course = on_q(engine, 1, 2, federate__method="global", federate__sample_client_num=sampled)
    assert course.w == pytest.approx(2 * (1 - (1 - 0.05 * 7 / 3) ** steps))
    assert course.scores["client_summarized_fairness.val_avg_loss_std"] > 0


def test_global_never_trains_on_unseen_rows():
    course = on_q("fused", 40, federate__method="global", federate__unseen_clients=["c1"])
    assert course.w == pytest.approx(12 / 5)


@pytest.mark.parametrize("name", ["fedopt", "FEDPROX"])
def test_naming_a_section_turns_it_on(name):
    keys = {"fedopt__optimizer__lr": 0.5, "fedprox__mu": 1.0}
    named = on_blobs(federate__method=name, **keys)
    assert torch.equal(named.flat, on_blobs(**keys, **{f"{name.lower()}__use": True}).flat)
    assert not torch.equal(named.flat, on_blobs().flat)


def test_the_servers_adam_without_bias_correction_is_the_papers():
    own = {"type": "Adam", "lr": 0.1, "beta1": 0.5, "beta2": 0.75, "eps": 0.01}
    delta = on_q("fused", 1).w
    course = on_q("fused", 1, fedopt={"use": True, "optimizer": own | {"bias_correction": False}})
    assert course.w == pytest.approx(0.1 * 0.5 * delta / (0.5 * delta + 0.01))
    corrected = on_q("fused", 1, fedopt={"use": True, "optimizer": own})
    assert corrected.w == pytest.approx(0.1 * delta / (delta + 0.01))
