import json
import math
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

import fedhpo
from benchmarks.methods_parts.planted_pfedhpo import worst_factor
from fedhpo.course.cohort import Cohort
from fedhpo.course.runner import FederatedRunner
from fedhpo.methods.pfedhpo import anchor, network
from fedhpo.methods.pfedhpo.encoding import mean_features
from fedhpo.methods.pfedhpo.heads import heads_for
from fedhpo.methods.pfedhpo.search import advantages, kindred_noise
from tests.commands import cli, cli_json, python, write_config

LR = "train.optimizer.lr"
PFEDHPO = ["hpo.scheduler=pfedhpo", "hpo.pfedhpo.target_fl_total_round=4", "hpo.init_cand_num=2"]
FINAL = ["hpo.pfedhpo.train_fl=true", "federate.total_round_num=4"]
ANCHOR = [*FINAL, "hpo.pfedhpo.train_anchor=true"]


def test_the_planted_rates_are_found_for_seen_and_unseen_clients():
    assert sum(worst_factor(seed) == 1 for seed in range(10)) >= 9


def test_from_a_range_each_client_gets_its_rate_within_a_factor_of_one_and_a_half():
    assert sum(worst_factor(seed, discrete=False) < 1.5 for seed in range(10)) >= 9


def test_random_encodings_do_not_find_the_planted_rates():
    assert sum(worst_factor(seed, random_encodings=True) == 1 for seed in range(5)) <= 1


def test_an_encoding_is_the_mean_of_features_by_class():
    rows = np.array([[0.0], [math.pi / 2]]), np.array([0, 1])
    found = mean_features(rows, np.ones((4, 1)), 2).reshape(8, 2)
    assert found == pytest.approx(np.array(4 * [[0.25, 0]] + 4 * [[0, 0.25]]))


@pytest.mark.parametrize("discrete", [True, False])
def test_gradients_and_steps_are_those_of_torch(discrete):
    rng = np.random.default_rng(0)
    heads = heads_for(fedhpo.Space({"a": [1, 2, 3], "b": [4, 5]}), discrete)
    encodings, credit = rng.normal(size=(5, 7)), rng.normal(size=(5, 2))
    weights = network.initial_weights(7, heads.width, 0.3, rng)
    weights["weight2"] += rng.normal(0, 0.1, (64, heads.width))
    theirs = {name: torch.tensor(array, requires_grad=True) for name, array in weights.items()}
    ours, adam = network.Adam(weights), torch.optim.Adam(theirs.values(), 1e-2, weight_decay=1e-2)
    for _ in range(3):
        values = network.forward(weights, encodings)
        drawn = heads.draw(values[-1], rng.normal(size=values[-1].shape), 1.0)
        gradients = network.backward(weights, values, heads.slope(values[-1], drawn, credit, 1.0))
        out, taken, bonus = torch.tensor(encodings), torch.tensor(drawn), 0
        for k in range(3):
            out = (out.relu() if k else out) @ theirs[f"weight{k}"] + theirs[f"bias{k}"]
        if discrete:
            pis = [torch.distributions.Categorical(logits=head) for head in out.split([3, 2], 1)]
            log = torch.stack([pi.log_prob(taken[:, k]) for k, pi in enumerate(pis)], 1)
            bonus = 0.1 * sum(pi.entropy() for pi in pis).mean()
        else:
            log = torch.distributions.Normal(out.sigmoid(), 0.02).log_prob(taken)
        adam.zero_grad()
        (-(torch.tensor(credit) * log).sum(1).mean() - bonus).backward()
        adam.step()
        ours.step(gradients)
        for name, tensor in theirs.items():
            np.testing.assert_allclose(gradients[name], tensor.grad, atol=1e-9)
            np.testing.assert_allclose(weights[name], tensor.detach(), atol=1e-9)


@given(st.lists(st.floats(), min_size=1, max_size=6))
def test_advantages_keep_the_order_sum_to_zero_and_put_a_diverged_trial_last(gains):
    merits, finite = advantages(np.array(gains)), np.isfinite(gains)
    assert merits.sum() == pytest.approx(0)
    assert (merits[~finite] == merits.min()).all()
    known, ranked = np.array(gains)[finite], merits[finite]
    assert ((known[:, None] > known) == (ranked[:, None] > ranked)).all()


def test_like_clients_draw_alike_and_each_by_its_own_probabilities():
    encodings, rng = np.array([[1.0], [1.0], [-1.0]]), np.random.default_rng(0)
    heads, outputs = heads_for(fedhpo.Space({"a": [1, 2]}), True), np.log(3 * [[0.8, 0.2]])
    draws = [heads.draw(outputs, kindred_noise(encodings, 2, rng), 0) for _ in range(2000)]
    draws = np.hstack(draws)  # [clients, draws]
    assert draws.mean(1) == pytest.approx(3 * [0.2], abs=0.03)
    assert np.corrcoef(draws)[0] == pytest.approx([1, 1, 0], abs=0.07)


@pytest.mark.parametrize("discrete", [True, False])
def test_the_policy_starts_at_the_anchor_or_else_in_the_middle(discrete):
    numbers = {"type": "float", "lower": 0.0, "upper": 9.0}
    heads = heads_for(fedhpo.Space({"a": numbers, "b": [1, 2, 3]}), discrete)
    for params, start in (({"a": 7.0, "b": 3}, (7, 3)), ({"a": 2.0, "b": 8}, (2, 2))):
        found = heads.params(heads.mode(heads.around(params)[None])[0])
        assert tuple(found.values()) == pytest.approx(start)


@given(st.integers(2, 5000), st.integers(1, 2**29))
def test_kept_rounds_are_distinct_span_the_anchor_and_fit_a_gibibyte(length, size):
    rounds = anchor.kept_rounds(length, size)
    assert rounds == sorted(set(rounds))
    assert (rounds[0], rounds[-1]) == (1, length - 1)
    assert len(rounds) * size <= 2**30


def kind_of_client(rng, copies, rows=100):
    """Each kind varies in columns of its own. Copies of an input make the loss steeper."""
    value = rng.normal(size=(rows, 1))
    return 50 + 3 * value * [copies == 1, *10 * [copies == 10]], value[:, 0]


def test_clients_of_two_kinds_get_a_rate_each_and_so_do_new_ones_from_raw_rows():
    rng, scales, parts = np.random.default_rng(0), {"small": 1, "large": 10}, []
    for kind, scale in scales.items():
        for number in range(3):
            x, y = kind_of_client(rng, scale)
            parts.append(pd.DataFrame(x).add_prefix("x").assign(label=y, client=f"{kind}{number}"))
    pd.concat(parts).to_csv("kinds.csv", index=False)
    # Standardised, the kinds' curvatures are 4 and 40: a rate of 0.2 makes the large ones diverge.
    hpo = {"scheduler": "pfedhpo", "metric": "val_avg_loss", "ss": {LR: [0.001, 0.02, 0.2]}}
    config = {
        "data": {"type": "csv", "file_path": "kinds.csv", "splits": [0.6, 0.2, 0.2]},
        "federate.total_round_num": 200,
        "model.type": "lr",
        "train": {"local_update_steps": 2, "optimizer.lr": 0.01},
        "hpo": hpo | {"pfedhpo": {"discrete": True, "target_fl_total_round": 6}},
    }
    fedhpo.tune(config)
    summary, wanted = cli_json("show", "hpo"), {"small": {LR: 0.2}, "large": {LR: 0.02}}
    assert summary["per_client"] == {f"{k}{n}": wanted[k] for k in scales for n in range(3)}
    compared = summary["beside_shared"]
    assert (compared["fell_back"], compared["params"]) == (False, {LR: 0.02})
    assert summary["best"]["performance"] == compared["tuned"] < compared["shared"]
    for kind, scale in scales.items():
        x, y = kind_of_client(rng, scale)
        assert fedhpo.params_for_client("hpo", x, y) == wanted[kind]
        assert fedhpo.params_for_client("hpo", (x - 50) / 2.1, y, encoded=True) == wanted[kind]
    assert b"encodings" in Path("hpo/report.html").read_bytes()


def test_the_phases_one_at_a_time_end_as_one_command_does():
    cli("tune", write_config(), *PFEDHPO, "hpo.working_folder=whole")
    whole = cli_json("show", "whole")
    assert whole["spent"]["rounds"] == 3 * 4 + 3 + 9 * 3 + 4
    cli("tune", "tune.yaml", *PFEDHPO, *ANCHOR)
    assert cli_json("show", "hpo")["spent"]["rounds"] == 3 * 4 + 3
    refused = cli("tune", "tune.yaml", *PFEDHPO, *FINAL, status=2).stderr
    assert "search phase" in " ".join(refused.split())
    assert not Path("hpo/previous").exists()
    for flags, kept, rounds in (
        ([], "anchor.json", 9 * 3 + 3 * 4),
        (FINAL, "policy.json", 3 * 4),
        ([], "policy.json", 3 * 4),
    ):
        written = Path("hpo/pfedhpo", kept).stat().st_mtime_ns
        cli("tune", "tune.yaml", *PFEDHPO, *flags)
        summary = cli_json("show", "hpo")
        assert Path("hpo/pfedhpo", kept).stat().st_mtime_ns == written
        assert summary["spent"]["rounds"] == rounds
        assert summary["per_client"] == whole["per_client"]
        assert summary["best"]["performance"] == whole["best"]["performance"]
    assert "seed" in cli("tune", "tune.yaml", *PFEDHPO, *FINAL, "seed=5", status=2).stderr


def test_a_budget_takes_fewer_trials_and_keeps_the_final_course():
    cli("tune", write_config(), *PFEDHPO, "hpo.budget=11")
    summary = cli_json("show", "hpo")
    assert (summary["spent"]["rounds"], len(summary["per_client"])) == (11, 4)
    assert "hpo.budget" in cli("check", "tune.yaml", *PFEDHPO, "hpo.budget=8", status=2).stderr


def test_a_trial_gives_params_to_exactly_the_clients_that_train_in_it(monkeypatch):
    advance, step, named, trained = FederatedRunner.advance, Cohort.step, [], []

    def stepping(cohort, **options):
        done = step(cohort, **options)
        trained.append(done.clients[0].tolist())
        return done

    def advancing(runner, jobs, *rest, **options):
        outcomes = advance(runner, jobs, *rest, **options)
        if jobs[0].trial_id == "probe":
            for job in jobs:
                table = job.stages[0].params["clients"]
                named.append(set(map(runner.clients.index, table)) == {*trained[-1], *trained[-2]})
        return outcomes

    monkeypatch.setattr(Cohort, "step", stepping)
    monkeypatch.setattr(FederatedRunner, "advance", advancing)
    cli(
        "tune",
        write_config(),
        *PFEDHPO,
        "federate.sample_client_num=2",
        "hpo.pfedhpo.reward_rounds=2",
    )
    assert named == 9 * [True]


def test_a_new_client_needs_no_torch_and_wrong_rows_are_refused():
    cli("tune", write_config(), *PFEDHPO)
    call = "fedhpo.params_for_client('hpo', [[1.0] * 13], [2])"
    code = f"import fedhpo, json, sys; print(json.dumps([list({call}), 'torch' in sys.modules]))"
    assert json.loads(python(code)) == [[LR], False]
    x = np.ones((2, 13))
    for rows, labels, cause in (
        (x[:, :5], [0, 1], r"\(rows, 13\)"),
        (x, [0], "each of the 2 rows"),
        (x, [0, 7], "never saw: 7"),
        (x * np.inf, [0, 1], "not finite"),
    ):
        with pytest.raises(fedhpo.DataError, match=cause):
            fedhpo.params_for_client("hpo", rows, labels)
    Path("hpo/pfedhpo/policy.safetensors").write_bytes(b"torn")
    with pytest.raises(ValueError, match="damaged"):
        fedhpo.params_for_client("hpo", x, [0, 1])


def test_under_keep_best_the_anchor_keeps_the_rounds_after_its_best():
    config = {"data.type": "wine", "federate.client_num": 2, "federate.total_round_num": 4}
    config |= {"hpo.scheduler": "pfedhpo", "hpo.pfedhpo.target_fl_total_round": 5, LR: 0.0}
    config |= {"hpo.ss": {LR: [0.0, 1e-30]}, "hpo.init_cand_num": 1, "early_stop.keep_best": True}
    fedhpo.tune(config)
    assert len(list(Path("hpo/pfedhpo").glob("anchor_*"))) == 4
