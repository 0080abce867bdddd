"""The interface: what hooks are given, what is made of their results, and what is refused."""

import copy
import logging
from pathlib import Path

import numpy as np
import pytest
import torch
from torch import nn
from torch.nn.functional import cross_entropy

import fedhpo
from fedhpo import ConfigError, Local
from fedhpo.engines.fused import engine as fused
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

LOSS = "client_summarized_weighted_avg.val_avg_loss"
SIZE = 39  # of `network`


def test_a_round_describes_itself():
    seen, data, model = {}, blobs(), network()

    def upload(self, round, deltas):
        names = "number clients population weights shares rows total_rows lr steps"
        seen.update({name: getattr(round, name) for name in names.split()})
        seen.update(losses=round.losses(), named=round.named(deltas))
        return deltas

    keys = {"train__batch_or_epoch": "epoch", "clients": {"c1": {"train.optimizer.lr": 0.5}}}
    on_blobs(rounds=1, federate__add_ons=spy(upload=upload), federate__unseen_clients="c5", **keys)
    rows = [10, 17, 24, 31, 38]
    assert (seen["number"], seen["population"], seen["total_rows"]) == (1, 5, 120)
    assert seen["clients"] == ("c0", "c1", "c2", "c3", "c4") and seen["rows"].tolist() == rows
    assert seen["shares"].tolist() == pytest.approx([n / 120 for n in rows])
    assert seen["steps"].tolist() == [6, 9, 9, 12, 15]
    assert seen["lr"].tolist() == pytest.approx([0.1, 0.5, 0.1, 0.1, 0.1])
    assert torch.equal(seen["weights"], nn.utils.parameters_to_vector(model.parameters()))
    assert {n: t.shape[1:] for n, t in seen["named"].items()} == {
        name: parameter.shape for name, parameter in model.named_parameters()
    }
    parts = [map(torch.from_numpy, data[name]["train"]) for name in seen["clients"]]
    losses = [cross_entropy(model(x), y).item() for x, y in parts]
    assert seen["losses"].tolist() == pytest.approx(losses)


@every_engine
@pytest.mark.parametrize(
    "optimizer", [{"weight_decay": 0.3}, {"momentum": 0.5}, {"type": "Adam"}, {"type": "Adamax"}]
)
@pytest.mark.parametrize(("mu", "clip"), [(0.0, -1), (0.7, 0.5)])
def test_local_terms_train_as_plain_torch_does(engine, optimizer, mu, clip):
    data, model = blobs(4), network()
    generator = torch.Generator().manual_seed(1)
    start, anchor, shift = 0.3 * torch.randn(3, 4, SIZE, generator=generator)
    mus, ends = mu * torch.arange(4.0), []
    for i, client in enumerate(data.values()):
        own, (x, y) = copy.deepcopy(model), map(torch.from_numpy, client["train"])
        nn.utils.vector_to_parameters(start[i].clone(), own.parameters())
        arguments = {key: value for key, value in optimizer.items() if key != "type"}
        stepper = getattr(torch.optim, optimizer.get("type", "SGD"))(
            own.parameters(), 0.1, **arguments
        )
        for _ in range(3):
            stepper.zero_grad()
            flat = nn.utils.parameters_to_vector(own.parameters())
            terms = mus[i] / 2 * (flat - anchor[i]).square().sum() + flat @ shift[i]
            (cross_entropy(own(x), y) + terms).backward()
            if clip > 0:
                nn.utils.clip_grad_norm_(own.parameters(), clip)
            stepper.step()
        ends.append(nn.utils.parameters_to_vector(own.parameters()).detach())
    seen = []
    hooks = spy(
        local=lambda self, round: Local(start, anchor, mus, shift),
        upload=lambda self, round, deltas: seen.append(deltas + round.weights) or deltas,
    )
    keys = {"dataloader__batch_size": 100, "grad__grad_clip": clip, "train__optimizer": optimizer}
    on_blobs(engine, 1, data=data, federate__add_ons=hooks, **keys)
    torch.testing.assert_close(seen[0], torch.stack(ends), atol=2e-5, rtol=0)


def test_the_terms_of_two_links_add_up():
    for name, mu, anchor in (("one", 1.0, 4.0), ("two", 3.0, -2.0)):
        terms = Local(anchor=torch.tensor([anchor]), mu=mu, shift=torch.tensor([0.25]))
        hooks = {"local": lambda self, round, terms=terms: terms}
        fedhpo.register_algorithm(name, type(name, (fedhpo.Algorithm,), hooks))
    keys = {"federate__method": "one", "federate__add_ons": ["two"], "data": quadratics([2], [1])}
    assert on_q("fused", 1, 100, **keys).w == pytest.approx((2 + 4 - 6 - 0.5) / 6)


def test_links_act_in_their_order():
    calls = []

    def link(name):
        def note(self, round, value):
            calls.append((name, value.flatten()[0].item()))
            return value + 1

        hooks = {"upload": note, "apply": note}
        fedhpo.register_algorithm(name, type(name, (fedhpo.Algorithm,), hooks))
        return name

    keys = {"federate__method": link("first"), "federate__add_ons": ["FedOpt", link("second")]}
    keys |= {"faults": {"kind": "negate", "clients": ["c0"]}, "fedopt__optimizer__lr": 0.5}
    course = on_q("fused", 1, 1, 1.0, data=quadratics((2, 2), (0.5, 3)), **keys)
    assert calls == [("first", 1), ("second", 2), ("first", 2.5), ("second", 3.5)]
    assert course.w == 2.25


@every_engine
@pytest.mark.parametrize("keys", [{}, {"fedprox": {"use": True, "mu": 1}, "grad__grad_clip": 0.3}])
def test_train_client_has_the_engines_batches_masks_and_terms(engine, keys, caplog):
    def train_client(self, *given):
        fedhpo.Algorithm.train_client(self, *given)

    torch.manual_seed(0)
    model = nn.Sequential(nn.Linear(5, 9), nn.ReLU(), nn.Dropout(0.3), nn.Linear(9, 3))
    keys = keys | {"model": model, "federate__method": "SCAFFOLD"}
    with caplog.at_level(logging.INFO, "fedhpo"):
        by_hand = on_blobs(engine, federate__add_ons=spy(train_client=train_client), **keys)
    assert_alike(by_hand, on_blobs(engine, **keys))
    assert caplog.text.count("spy trains its clients in plain torch") == 1


@pytest.mark.parametrize("sampled", [6, 3])
def test_states_last_however_they_are_changed(sampled):
    counts = {}

    def upload(self, round, deltas):
        round.states["added"] += 1
        round.states["in place"].add_(1)
        before = round.states["replaced"]
        round.states["replaced"] = before + 1
        assert (round.states["replaced"] - before == 1).all()
        round.states["one"] = round.states.get("one", torch.zeros(len(deltas))) + 1
        round.server["rounds"] = round.server.get("rounds", 0) + 1
        assert round.server["rounds"] == round.number
        for place, name in enumerate(round.clients):
            counts[name] = counts.get(name, 0) + 1
            for state in ("added", "in place", "replaced", "one"):
                assert (round.states[state][place] == counts[name]).all()
        return deltas

    on_blobs(rounds=8, federate__add_ons=spy(upload=upload), federate__sample_client_num=sampled)
    assert sum(counts.values()) == 8 * sampled


def test_frozen_tied_and_kept_tensors_and_buffers_are_no_part_of_the_vector():
    torch.manual_seed(0)
    model = nn.Sequential(nn.Linear(5, 5), nn.BatchNorm1d(5), nn.Linear(5, 5), nn.Linear(5, 3))
    model[2].weight = model[0].weight
    model[0].bias.requires_grad_(False)
    names = []
    watch = spy(upload=lambda self, round, deltas: names.append([*round.named(deltas)]) or deltas)
    keys = {"model": model, "personalization__local_param": ["3.bias"]}
    assert_alike(on_blobs(federate__add_ons=watch, **keys), on_blobs(**keys))
    assert names[0] == ["0.weight", "1.weight", "1.bias", "2.bias", "3.weight"]


@pytest.mark.parametrize("dtype", [torch.float64, torch.bfloat16])
@pytest.mark.parametrize("method", ["SCAFFOLD", "Ditto", "pFedMe"])
def test_other_number_types_train(dtype, method):
    usual = on_blobs("loop", federate__method=method)
    other = on_blobs("loop", federate__method=method, model=network().to(dtype))
    assert other.weights["0.weight"].dtype is dtype
    assert_alike(other, usual, 1e-5 if dtype is torch.float64 else 0.03)


@pytest.mark.parametrize("method", ["SCAFFOLD", "Ditto", "local", "qFedAvg"])
def test_a_trial_that_is_cut_into_blocks_gives_the_same(method, monkeypatch):
    keys = {"federate__method": method, "finetune__before_eval": True}
    keys |= {
        "faults": {"kind": "noise", "clients": ["c1"]},
        "personalization__local_param": "2.bias",
    }
    whole = on_blobs(**keys)
    monkeypatch.setattr(fused, "CPU_BUDGET", fused.CPU_BUDGET._replace(floats=SIZE // 2))
    cut = on_blobs(**keys)
    assert_alike(whole, cut)
    assert cut.scores[LOSS] == pytest.approx(whole.scores[LOSS], rel=1e-5)


def test_a_client_that_fedex_drops_is_no_part_of_the_round():
    seen = []
    watch = spy(upload=lambda self, round, d: seen.append((round.clients, round.shares)) or d)
    keys = {"hpo__scheduler": "fedex", "hpo__fedex__ss": {"train.local_update_steps": [3, 4]}}
    keys |= {"clients": {"c1": {"train.optimizer.lr": 1e30}}, "federate__method": "SCAFFOLD"}
    assert np.isfinite(on_q("fused", 3, federate__add_ons=watch, **keys).w)
    assert [(names, shares.tolist()) for names, shares in seen] == [(("c0", "c2"), [0.5, 0.5])] * 3


@pytest.mark.parametrize(
    ("hook", "function", "words"),
    [
        ("upload", lambda s, r, d: d[0], r"returned a tensor of shape \[39\].*here \[6, 39\]"),
        ("upload", lambda s, r, d: None, "returned None"),
        ("combine", lambda s, r, d: d, r"shape \[6, 39\].*here \[39\]"),
        ("apply", lambda s, r, u: u.numpy(), "returned a ndarray"),
        ("local", lambda s, r: {"mu": 1}, "returned a dict"),
        ("local", lambda s, r: Local(shift=r.weights[:5]), r"\[5\] as Local.shift"),
        ("local", lambda s, r: Local(mu=r.weights), "as Local.mu"),
        ("local", lambda s, r: Local(steps=1.5), "whole numbers"),
        ("personal", lambda s, r: Local(anchor=r.shares), "as Local.anchor"),
        ("participates", lambda s, r: [0, 1], "true or false for each of 6"),
        ("local_tensors", lambda s: ["nothing"], "names of self.course.tensors"),
        ("unscored_clients", lambda s: None, "names of self.course.clients"),
        ("train_client", lambda s, r, i, m, b, loss: copy.deepcopy(m), "another model"),
    ],
)
def test_a_wrong_result_names_the_hook(hook, function, words):
    with pytest.raises(ConfigError, match=f"'{hook}' of the algorithm 'spy' .*{words}"):
        on_blobs(federate__add_ons=spy(**{hook: function}))


def test_a_state_of_the_wrong_shape_is_named():
    def apply(self, round, update):
        round.states["c"] = update

    with pytest.raises(ConfigError, match=r"round.states\['c'\] .* each of 6 clients"):
        on_blobs(federate__add_ons=spy(apply=apply))


def test_a_state_of_whole_numbers_refuses_fractions():
    def apply(self, round, update):
        counts = torch.ones(len(round.clients), dtype=torch.int64)
        round.states["n"] = counts if round.number == 1 else counts / 2
        return update

    with pytest.raises(ConfigError, match=r"torch\.int64"):
        on_blobs(federate__add_ons=spy(apply=apply))


def test_two_links_cannot_both_set_the_steps():
    with pytest.raises(ConfigError, match=r"'spy' gives Local\.steps, and so does 'stragglers'"):
        on_blobs(federate__add_ons=spy(local=lambda s, r: Local(steps=9)), stragglers__share=0.5)


def test_scaffold_passes_over_a_client_without_a_step():
    idle = spy(local=lambda self, round: Local(steps=[0, 3, 3, 3, 3, 3]))
    assert np.isfinite(on_blobs(federate__method="SCAFFOLD", federate__add_ons=idle).scores[LOSS])


def test_stragglers_that_cannot_do_less_are_reported(caplog):
    on_blobs(stragglers__share=0.5)
    assert "stragglers.share" not in caplog.text
    on_blobs(stragglers__share=0.5, train__local_update_steps=1)
    assert "stragglers.share has no effect" in caplog.text


SCAFFOLD = {"federate.method": "SCAFFOLD"}
KRUM = {"aggregator": {"robust_rule": "krum", "byzantine_node_num": 1}}
MOMENTUM = {"train.optimizer.momentum": 0.5}


@pytest.mark.parametrize(
    ("keys", "words"),
    [
        (SCAFFOLD | {"train.optimizer.type": "Adam"}, "SCAFFOLD.*must be SGD, not Adam"),
        (SCAFFOLD | {"train.optimizer.lr": 0}, "SCAFFOLD.*lr"),
        (SCAFFOLD | {"clients": {"c4": MOMENTUM}, "federate.sample_client_num": 1}, "momentum"),
        (SCAFFOLD | {"train.schedule": [{"round": 9, "params": MOMENTUM}]}, "round 9: SCAFFOLD"),
        (
            SCAFFOLD
            | {"hpo.scheduler": "fedex", "hpo.fedex.ss": {"train.optimizer.momentum": [0, 0.5]}},
            "SCAFFOLD",
        ),
        (
            {
                "hpo.ss": {
                    "federate.method": ["FedAvg", "FedNova"],
                    "train.optimizer.type": ["SGD", "Adam"],
                }
            },
            "hpo.ss, at .*FedNova cannot run.*condition",
        ),
        (KRUM | {"federate.sample_client_num": 4}, "krum.* = 5 clients in a round, and has 4"),
        (KRUM | {"stragglers": {"share": 0.5, "work": "drop"}}, "krum.*has 3"),
        (KRUM | {"aggregator.BFT_args.krum_agg_num": 6}, "from 1 to 5"),
        (
            {"aggregator": {"robust_rule": "bulyan", "byzantine_node_num": 1}},
            "bulyan.* = 7 clients",
        ),
        (KRUM | {"federate.method": "FedNova"}, "FedNova and krum would both combine"),
        (KRUM | {"federate.use_ss": True}, "use_ss and krum would both combine"),
        ({"federate.method": "FedDyn", "feddyn.alpha": 0}, "feddyn.alpha"),
        ({"federate.method": "scafold"}, "Did you mean 'SCAFFOLD'"),
        ({"federate.method": "global", "hpo.scheduler": "fedpop"}, "'global' pools their rows"),
        ({"faults": {"kind": "negate", "clients": ["c9"]}}, "faults.clients: there is no client"),
        ({"faults": {"kind": "noise", "share": 0.99}}, "neither unseen nor faulty"),
        ({"attack.attack_method": "backdoor"}, "gaussian_noise"),
        ({"attack.attack_method": "gaussian_noise"}, "attack.attacker_id"),
        ({"quantization": {"method": "uniform", "nbits": 4}}, "8 or 16"),
        ({"hpo.metric": "unseen_client_summarized_weighted_avg.val_acc"}, "needs unseen clients"),
        ({"federate.unseen_clients": [f"c{i}" for i in range(6)]}, "none would train"),
    ],
)
def test_nonsense_is_refused_before_training(keys, words):
    with pytest.raises(ConfigError, match=words):
        fedhpo.tune({"hpo.ss": {"train.local_update_steps": [1, 2]}} | keys, blobs())
    assert not Path("hpo").exists()


def test_a_condition_keeps_a_method_from_what_it_refuses():
    space = {"federate.method": ["FedAvg", "SCAFFOLD"], "train.optimizer.momentum": [0.5, 0.9]}
    space["condition1"] = {"type": "equal", "child": "train.optimizer.momentum"}
    space["condition1"] |= {"parent": "federate.method", "value": "FedAvg"}
    keys = {"federate.total_round_num": 2, "hpo": {"scheduler": "grid", "ss": space}}
    assert len(fedhpo.tune(keys, blobs()).trials) == 3


def test_registering():
    class Mine(fedhpo.Algorithm):
        def apply(self, round, update):
            return 0 * update

    with pytest.raises(ConfigError, match=r"subclass of fedhpo\.Algorithm"):
        fedhpo.register_algorithm("mine", Mine())
    with pytest.raises(ConfigError, match=r"would hide Algorithm\.check"):
        fedhpo.register_algorithm("mine", Mine, check=2)
    with pytest.raises(ConfigError, match="without arguments"):
        fedhpo.register_algorithm("mine", type("Own", (Mine,), {"__init__": lambda s, a: None}))
    with pytest.raises(ConfigError, match="already registered"):
        fedhpo.register_algorithm("fedavg", Mine)
    fedhpo.register_algorithm("topk", Mine)  # a built-in one gives way, and leaves it its switch
    assert on_q("fused", 1, compression__method="topk").w == 0


def test_a_key_of_an_algorithm_that_is_off_is_reported(caplog):
    keys = {"feddyn.alpha": 0.5, "personalization.lr": 0.1, "federate.method": "Ditto"}
    with caplog.at_level(logging.INFO, "fedhpo"):
        fedhpo.load_config(keys | {"personalization.regular_weight": 1})
    assert "feddyn.alpha (federate.method is not FedDyn); personalization.lr (" in caplog.text
    assert "regular_weight" not in caplog.text


def test_a_method_that_is_no_hook_and_is_never_called_is_reported(caplog):
    @fedhpo.register_algorithm("mine")
    class Mine(fedhpo.Algorithm):
        def combines(self, round, deltas):
            return deltas.mean(0)

        def halved(self, part):
            return part / 2

        def apply(self, round, update):
            return torch.stack([self.halved(part) for part in update])

    assert "'combines' of the algorithm 'mine' is no hook" in caplog.text
    assert "Did you mean 'combine'?" in caplog.text and "halved" not in caplog.text


def test_state_that_a_hook_keeps_on_self_is_reported(caplog):
    def start(self):
        self.momentum, self.beta = 0, 0.9

    def apply(self, round, update):
        self.momentum = self.beta * self.momentum + update
        return self.momentum

    on_q("auto", 2, federate__add_ons=spy(__init__=start, apply=apply))
    assert caplog.text.count("sets self.") == caplog.text.count("Spy sets self.momentum") == 1


def test_the_traceback_of_a_hook_starts_in_the_hook():
    with pytest.raises(RuntimeError) as raised:
        on_q("auto", 1, federate__add_ons=spy(apply=lambda self, round, update: 1 / 0))
    assert str(raised.value).count('File "') == 1 and __file__ in str(raised.value)


def test_local_param_as_the_method_says_that_it_needs_its_key(caplog):
    on_q("auto", 1, federate__method="local_param")
    assert "No tensor stays local" in caplog.text
