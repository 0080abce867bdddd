"""The course of `plain_loop.py` in Apple's pfl, with no logging and no evaluation on clients."""

import dataclasses
import functools
import os

import torch
from pfl.aggregate.simulate import SimulatedBackend
from pfl.aggregate.weighting import WeightByDatapoints
from pfl.algorithm import FederatedAveraging, NNAlgorithmParams
from pfl.data.dataset import Dataset
from pfl.data.federated_dataset import FederatedDataset
from pfl.data.sampling import get_user_sampler
from pfl.hyperparam import NNTrainHyperParams
from pfl.metrics import Weighted
from pfl.model.pytorch import PyTorchModel
from torch import nn

from speed_parts.optuna_search import local_steps
from speed_parts.plain_loop import batches, pooled

# This also spares pfl a search for a device at every batch.
os.environ["PFL_PYTORCH_DEVICE"] = "cpu"


class Classifier(nn.Module):
    def __init__(self, model):
        super().__init__()
        self.model = model

    def loss(self, x, y):
        return nn.functional.cross_entropy(self.model(x), y)

    @torch.no_grad()
    def metrics(self, x, y):
        self.eval()
        return {"loss": Weighted(self.loss(x, y).item() * len(y), len(y))}


class Client(Dataset):
    """pfl's own dataset does not shuffle, and ends a local update with the first epoch."""

    def __init__(self, rows, steps):
        super().__init__(rows)
        self.steps, self.taken = steps, 0

    def iter(self, batch_size):
        x, y = self.raw_data
        for batch in batches(len(y), batch_size, self.steps):
            yield x[batch], y[batch]
            self.taken += 1


class TrainingOnly(FederatedAveraging):
    """At any frequency, pfl would evaluate every client twice in the first round."""

    def get_next_central_contexts(self, *arguments):
        contexts, model, metrics = super().get_next_central_contexts(*arguments)
        if contexts:
            contexts = tuple(dataclasses.replace(c, do_evaluation=False) for c in contexts)
        return contexts, model, metrics


def pfl_course(plain_model, data, params, rounds):
    """Run one course, and return its local steps and its last validation loss."""
    module = Classifier(plain_model(params))
    model = PyTorchModel(
        module,
        local_optimizer_create=functools.partial(
            torch.optim.SGD,
            weight_decay=params.get("train.optimizer.weight_decay", 0.0),
            momentum=params.get("train.optimizer.momentum", 0.0),
        ),
        central_optimizer=torch.optim.SGD(module.parameters(), lr=1.0),
    )
    clients = {name: Client(parts["train"], local_steps(params)) for name, parts in data.items()}
    federation = FederatedDataset(clients.get, get_user_sampler("minimize_reuse", list(clients)))
    TrainingOnly().run(
        NNAlgorithmParams(
            central_num_iterations=rounds,
            evaluation_frequency=rounds,
            train_cohort_size=len(clients),
            val_cohort_size=None,
        ),
        SimulatedBackend(federation, None, postprocessors=[WeightByDatapoints()]),
        model,
        NNTrainHyperParams(
            local_batch_size=params.get("dataloader.batch_size", 16),
            local_learning_rate=params["train.optimizer.lr"],
            local_num_steps=local_steps(params),
            local_num_epochs=None,
        ),
        send_metrics_to_platform=False,
    )
    held_out = [model.evaluate(Dataset(pooled(data, split))) for split in ("test", "val")]
    return sum(client.taken for client in clients.values()), held_out[-1]["loss"].overall_value
