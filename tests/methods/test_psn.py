import runpy

import numpy as np
import pytest
import torch
from pytest import approx

from fedhpo.methods.fedex.psn import PersonalNetwork
from tests.commands import ROOT

PLANTED = ROOT / "benchmarks/methods_parts/planted_psn.py"


@pytest.mark.parametrize("seed", range(3))
def test_psn_finds_each_clients_rate_where_shared_probabilities_cannot(seed):
    clients_right = runpy.run_path(str(PLANTED))["clients_right"]
    assert clients_right(seed, psn=True) == 8
    assert clients_right(seed, psn=False) <= 4


def test_the_network_learns_as_autograd_and_torchs_adam_would():
    rng = np.random.default_rng(0)
    network = PersonalNetwork([3, 2], 4, 0.01, 0.0, rng)
    state = network.state_dict()
    weights = [torch.tensor(weight, requires_grad=True) for weight in state["weights"]]
    adam = torch.optim.Adam(weights, lr=0.01, weight_decay=1e-5)

    def logs():
        x = torch.tensor(state["codes"])
        for weight in weights[:2]:
            x = (x @ weight / torch.linalg.matrix_norm(weight, 2)).relu()
        return [head.log_softmax(1) for head in (x @ weights[2] + weights[3]).split([3, 2], 1)]

    clients, rows, baseline, square = np.array([3, 0, 2]), np.array([1, 2, 5]), 0, 0
    for k in range(1, 15):
        choices, scores = network.draw(clients, rng), rng.random(3)
        network.update(clients, choices, scores, rows)
        difference = (scores - baseline) * (k > 1)
        baseline += max(1 / k, 0.1) * (scores - baseline)
        square += max(1 / max(k - 1, 1), 0.1) * (difference**2 - square)
        pulls = torch.tensor(rows / 8 * difference / (square**0.5 + 1e-8))
        adam.zero_grad()
        sum(pulls @ log[clients, choices[:, d]] for d, log in enumerate(logs())).backward()
        adam.step()
    assert np.hstack(network.theta) == approx(torch.hstack(logs()).exp().detach().numpy(), abs=1e-8)
