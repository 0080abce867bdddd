"""Algorithms in searches: schedulers, workers, kills, saved models and many clients."""

import json
import signal
import subprocess
import time
from pathlib import Path

import numpy as np
import pytest
import safetensors
import safetensors.torch
import torch
from torch.nn.functional import cross_entropy

import fedhpo
import fedhpo.testing
from fedhpo.course import runner
from tests.algorithms.tasks import blobs, network, on_blobs, on_q, spy
from tests.commands import cli, cli_json, started, write_config
from tests.crashing import kept

LOSS = "client_summarized_weighted_avg.val_avg_loss"
UNSEEN = "unseen_client_summarized_weighted_avg"
PLUGIN = """
import torch
import fedhpo

@fedhpo.register_algorithm("jolted", size=0.01)
class Jolted(fedhpo.Algorithm):
    def upload(self, round, deltas):
        round.states["past"] = round.states["past"] / 2 + deltas
        noise = torch.randn(deltas.shape, generator=round.generator)
        return round.states["past"] + self.size * noise
"""
OWN_KEYS = {
    "FedDyn": ("feddyn.alpha", [0.01, 0.1]),
    "qFedAvg": ("qfedavg.q", [0.1, 1.0]),
    "Ditto": ("personalization.regular_weight", [0.1, 1.0]),
    "FedProx": ("fedprox.mu", [0.1, 1.0]),
    "jolted": ("jolted.size", [0.001, 0.01]),
}


def method_search(scheduler, folder):
    space = {"federate.method": ["SCAFFOLD", "FedNova", "local", *OWN_KEYS]}
    space["train.optimizer.lr"] = {"type": "float", "lower": 0.01, "upper": 0.3, "log": True}
    for number, (method, (key, values)) in enumerate(OWN_KEYS.items()):
        condition = {"type": "equal", "child": key, "parent": "federate.method", "value": method}
        space |= {key: values, f"condition{number}": condition}
    hpo = {"scheduler": scheduler, "ss": space, "init_cand_num": 12, "working_folder": folder}
    return {
        "plugins": ["jolted.py"],
        "data.type": "wine",
        "federate": {"client_num": 5, "sample_client_num": 3, "total_round_num": 18},
        "train.local_update_steps": 2,
        "hpo": hpo
        | {"metric": LOSS, "num_workers": 2}
        | ({"budget": 150} if scheduler == "auto" else {}),
    }


@pytest.mark.parametrize("scheduler", ["sha", "pbt", "auto"])
def test_a_search_over_methods_on_two_workers_resumes_to_the_bit_after_a_kill(scheduler):
    Path("jolted.py").write_text(PLUGIN)
    for folder in ("whole", "killed"):
        write_config(method_search(scheduler, folder), f"{folder}.yaml")
    journal, quiet = Path("killed/journal.jsonl"), {"stderr": subprocess.DEVNULL}
    with started("tune", "killed.yaml", **quiet) as process:
        while not (journal.exists() and journal.read_text().count('"results"') >= 4):
            assert process.poll() is None
            time.sleep(0.002)
        process.send_signal(signal.SIGKILL)
    assert cli_json("show", "killed")["status"] == "interrupted"
    for folder in ("whole", "killed"):
        cli("tune", f"{folder}.yaml")
    assert kept("killed") == kept("whole")
    summary = cli_json("show", "killed")
    assert summary["failed"] == 0
    retrained = fedhpo.train("killed/best_config.yaml")[LOSS]
    assert retrained == pytest.approx(summary["best"]["performance"], rel=1e-4)


def test_an_algorithms_key_is_searched_and_scheduled_within_one_cohort(monkeypatch):
    @fedhpo.register_algorithm("constant", step=1.0)
    class Constant(fedhpo.Algorithm):
        def combine(self, round, deltas):
            return torch.full_like(round.weights, self.step)

    schedule = [{"round": 3, "params": {"constant.step": 0.25}}]
    assert on_q("fused", 4, federate__method="constant", train__schedule=schedule).w == 2.5
    sizes, cohort = [], runner.Cohort
    monkeypatch.setattr(
        runner, "Cohort", lambda plans, *more: sizes.append(len(plans)) or cohort(plans, *more)
    )
    keys = {"federate": {"method": "constant", "total_round_num": 2}, "hpo.scheduler": "grid"}
    fedhpo.tune(keys | {"hpo.ss": {"constant.step": [0.1, 0.2, 0.3]}}, blobs())
    assert sizes == [3]


def test_a_child_inherits_its_parents_state():
    @fedhpo.register_scheduler("fork")
    def fork(study):
        parent = study.add({"train.optimizer.lr": 0.1})
        study.advance([parent], 3)
        study.advance([parent, study.add(parent.params, parent)], 6)

    federate = {"method": "SCAFFOLD", "add_ons": ["Ditto"], "sample_client_num": 3}
    keys = {"federate": federate, "train.local_update_steps": 4, "hpo.scheduler": "fork"}
    parent, child = fedhpo.tune(keys, blobs()).trials
    assert child.last_result[LOSS] == parent.last_result[LOSS]


def test_trials_with_and_without_hooks_share_a_cohort():
    space = {"aggregator.robust_rule": ["fedavg", "median"], "fedopt.use": [False, True]}
    keys = {"federate.total_round_num": 3, "fedopt.optimizer.lr": 0.5, "federate.use_diff": True}
    analysis = fedhpo.tune(keys | {"hpo": {"scheduler": "grid", "ss": space}}, blobs())
    for trial in analysis.trials:
        alone = fedhpo.train(keys | trial.config, blobs())
        for metric in (LOSS, f"{LOSS}_after"):
            assert trial.last_result[metric] == pytest.approx(alone[metric], rel=1e-5)
    assert len({trial.last_result[LOSS] for trial in analysis.trials}) == 4


@pytest.mark.parametrize(
    "keys",
    [
        {"federate.method": "Ditto"},
        {"federate.method": "pFedMe"},
        {"federate.method": "local"},
        {"personalization.local_param": ["1."]},
    ],
)
def test_the_saved_models_give_the_reported_score(keys):
    data, model = blobs(), network(batch_norm=True)
    keys = keys | {
        "federate.total_round_num": 2,
        "federate.sample_client_num": 2,
        "hpo.metric": LOSS,
    }
    space = {"hpo.ss": {"train.optimizer.lr": [0.1, 0.3]}, "federate.save_to": "out/m.pt"}
    score = fedhpo.tune(keys | space, data, model).best_result[LOSS]
    weights = safetensors.torch.load_file("hpo/best_model.safetensors")
    with safetensors.safe_open("hpo/best_model.clients.safetensors", "pt") as file:
        rows = json.loads(file.metadata()["fedhpo"])["clients"]
    tensors, losses = safetensors.torch.load_file("out/m.pt.clients.safetensors"), []
    for name, parts in data.items():
        own = {key: value[rows[name]] for key, value in tensors.items() if name in rows}
        model.load_state_dict(weights | own)
        x, y = map(torch.from_numpy, parts["val"])
        losses += cross_entropy(model.eval()(x), y, reduction="none").tolist()
    assert np.mean(losses) == pytest.approx(score, rel=1e-5)


@pytest.mark.parametrize(
    "keys", [{"federate__method": "Ditto"}, {"personalization__local_param": "2."}]
)
def test_restore_from_takes_up_what_clients_kept(keys, caplog):
    saved = on_blobs(federate__save_to="m.safetensors", **keys).scores[LOSS]
    still = {"federate__restore_from": "m.safetensors", "train__optimizer__lr": 0, **keys}
    assert on_blobs(**still).scores[LOSS] == pytest.approx(saved, rel=1e-6)
    safetensors.torch.save_file(network().state_dict(), "m.safetensors")
    assert on_blobs(**still).scores[LOSS] != pytest.approx(saved, rel=1e-3)
    assert "saved with another model" in caplog.text
    on_blobs(federate__save_to="m.safetensors")
    assert not Path("m.clients.safetensors").exists()


def test_unseen_clients_never_train_and_are_scored_apart():
    data = blobs()
    held_out = on_blobs(federate__unseen_clients=["c4", "c5"], federate__make_global_eval=True)
    without = on_blobs(
        data={name: data[name] for name in list(data)[:4]}, federate__make_global_eval=True
    )
    assert torch.equal(held_out.flat, without.flat)
    assert {name: held_out.scores[name] for name in without.scores} == pytest.approx(without.scores)
    model = network()
    model.load_state_dict(held_out.weights)
    x, y = (
        torch.from_numpy(np.concatenate([data[c]["val"][k] for c in ("c4", "c5")])) for k in (0, 1)
    )
    assert held_out.scores[f"{UNSEEN}.val_avg_loss"] == pytest.approx(
        cross_entropy(model(x), y).item()
    )


def test_a_search_can_rank_by_the_unseen_clients():
    hpo = {"metric": f"{UNSEEN}.val_acc", "ss": {"train.optimizer.lr": [1e-6, 0.3]}, "repeat": 2}
    analysis = fedhpo.tune({"federate.unseen_clients_rate": 0.3, "hpo": hpo}, blobs(10))
    assert analysis.best_config == {"train.optimizer.lr": 0.3}
    assert len({trial.last_result[f"{UNSEEN}.val_total"] for trial in analysis.trials}) == 1
    assert "unseen test_acc" in cli("show", "hpo").stdout


def test_check_names_the_chain_and_the_clients_that_stand_apart():
    keys = ["federate.method=scaffold", "federate.unseen_clients=client_1", "fedopt.use=true"]
    printed = cli(
        "check", write_config(), *keys, "faults={kind: negate, clients: [client_3]}"
    ).stdout
    assert "Algorithms: SCAFFOLD, faults, FedOpt\nUnseen: client_1\nNot scored: client_3" in printed


@pytest.mark.parametrize("method", ["SCAFFOLD", "Ditto", "local"])
def test_only_clients_that_have_trained_are_checkpointed(method):
    x, y = np.ones((2, 50), np.float32), np.array([0, 1])
    data = {f"c{i}": {"train": (x, y), "val": (x, y)} for i in range(2000)}
    federate = {"method": method, "sample_client_num": 5, "total_round_num": 4}
    fedhpo.train({"federate": federate, "eval": {"freq": 4, "split": ["val"]}}, data)
    size = Path("exp/train_1/checkpoint_000004/state.safetensors").stat().st_size
    assert 19 * 102 * 4 < size < 22 * 102 * 4 + 2000


@pytest.mark.parametrize(
    ("name", "keys"),
    [
        *((name, {}) for name in ("SCAFFOLD", "FedNova", "qFedAvg", "Ditto", "local", "global")),
        ("pFedMe", {"personalization.K": 1}),
        ("bulyan", {"aggregator.byzantine_node_num": 1}),
        ("stochastic", {"compression.bits": 16}),
        ("topk", {"stragglers": {"share": 0.3, "work": "drop"}}),
        ("use_ss", {"faults": {"kind": "noise", "share": 0.1}}),
    ],
)
def test_the_built_in_algorithms_keep_the_contract(name, keys):
    fedhpo.testing.check_algorithm(name, keys, workers=False)


def test_an_algorithm_of_a_script_reaches_the_workers():
    @fedhpo.register_algorithm("heavy", momentum=0.5)
    class Heavy(fedhpo.Algorithm):
        def apply(self, round, update):
            return round.server["v"].mul_(self.momentum).add_(update)

    fedhpo.testing.check_algorithm("heavy", {"heavy.momentum": 0.3})


def forgetful(self, round, update):
    self.velocity = 0.9 * getattr(self, "velocity", 0) + update
    return self.velocity


@pytest.mark.parametrize(
    "apply", [forgetful, lambda self, round, update: update + 0.01 * torch.randn_like(update)]
)
def test_the_contract_catches_state_on_self_and_global_draws(apply):
    with pytest.raises(AssertionError, match=r"round\.server"):
        fedhpo.testing.check_algorithm(spy(apply=apply)[0], workers=False)
