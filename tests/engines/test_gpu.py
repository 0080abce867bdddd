import numpy as np
import pytest
import torch

from fedhpo.engines import make_engine
from fedhpo.models.criteria import cross_entropy
from fedhpo.models.dense import MLP
from tests.engines.rounds import (
    CLASSES,
    FEATURES,
    MODELS,
    assert_engines_agree,
    cohort,
    federation,
    mixed_round,
    round_of,
)

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA GPU")

CLIENTS = [[0, 1, 2]] * 5
ROUNDS = {
    "shared": round_of(CLIENTS, lr=np.linspace(0.01, 0.1, 5)[:, None], weight_decay=0.1),
    "mixed": mixed_round(np.random.default_rng(0), CLIENTS, report=True, drop=[True] * 5),
}


@pytest.fixture(autouse=True)
def full_precision(monkeypatch):
    monkeypatch.setattr(torch.backends.cudnn, "allow_tf32", False)


def case(model, device):
    build = MODELS.get(model, lambda: MLP([60, 7, CLASSES], 0.2))
    features = FEATURES if model in MODELS else 60
    return build, federation([3, 18, 9], val=[0, 4, 2], features=features, device=device)


@pytest.mark.parametrize("model", [*MODELS, "wide"])
@pytest.mark.parametrize("work", ROUNDS)
def test_the_gpu_equals_the_loop_on_both_devices(model, work):
    found = assert_engines_agree(*case(model, "cuda"), ROUNDS[work]).average
    expected = assert_engines_agree(*case(model, "cpu"), ROUNDS[work]).average
    torch.testing.assert_close(found, expected, rtol=1e-4, atol=5e-5, check_device=False)


@pytest.mark.parametrize("model", ["lr", "mlp", "wide", "residual"])
@pytest.mark.parametrize("work", ROUNDS)
def test_a_round_never_waits_for_the_gpu_and_repeats_to_the_bit(model, work):
    build, data = case(model, "cuda")
    template, weights = cohort(build, len(CLIENTS), "cuda")
    engine = make_engine("fused", template, cross_entropy, data)
    torch.cuda.set_sync_debug_mode("error")
    try:
        first, second = (engine.train(weights, ROUNDS[work]).average for _ in range(2))
    finally:
        torch.cuda.set_sync_debug_mode("default")
    torch.testing.assert_close(first, second, rtol=0, atol=0)
