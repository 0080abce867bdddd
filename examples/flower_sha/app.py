"""Tune an ordinary Flower app, here FedAvg on a linear regression, with successive halving.

The search runs inside the ServerApp, so one federation serves all trials.

    flwr run examples/flower_sha --stream
"""

from pathlib import Path

import numpy as np
from flwr.app import ArrayRecord, ConfigRecord, Message, MetricRecord, RecordDict
from flwr.clientapp import ClientApp
from flwr.serverapp import ServerApp
from flwr.serverapp.strategy import FedAvg

import fedhpo as tune

TRUTH = np.array([1.0, -2.0, 3.0])

client = ClientApp()
server = ServerApp()


def rows(context, split):
    rng = np.random.default_rng([context.node_config["partition-id"], split == "val"])
    x = rng.normal(size=(64, len(TRUTH)))
    return x, x @ TRUTH + rng.normal(scale=0.1, size=len(x))


@client.train()
def train(message, context):
    x, y = rows(context, "train")
    (weights,) = message.content["arrays"].to_numpy_ndarrays()
    weights = weights - message.content["config"]["lr"] * x.T @ (x @ weights - y) / len(y)
    metrics = MetricRecord({"num-examples": len(y)})
    content = RecordDict({"arrays": ArrayRecord([weights]), "metrics": metrics})
    return Message(content, reply_to=message)


@client.evaluate()
def evaluate(message, context):
    x, y = rows(context, "val")
    (weights,) = message.content["arrays"].to_numpy_ndarrays()
    metrics = MetricRecord({"num-examples": len(y), "loss": float(np.mean((x @ weights - y) ** 2))})
    return Message(RecordDict({"metrics": metrics}), reply_to=message)


def course_on(grid):
    """A trainable whose iteration is one round on `grid`."""

    class Course(tune.Trainable):
        def setup(self, config):
            self.arrays = ArrayRecord([np.zeros(len(TRUTH))])

        def step(self):
            result = FedAvg().start(
                grid,
                self.arrays,
                num_rounds=1,
                train_config=ConfigRecord({"lr": self.config["lr"]}),
            )
            self.arrays = result.arrays
            return dict(result.evaluate_metrics_clientapp[1])

        def save_checkpoint(self, checkpoint_dir):
            np.savez(Path(checkpoint_dir, "weights.npz"), *self.arrays.to_numpy_ndarrays())

        def load_checkpoint(self, checkpoint_dir):
            with np.load(Path(checkpoint_dir, "weights.npz")) as saved:
                self.arrays = ArrayRecord(list(saved.values()))

    return Course


@server.main()
def main(grid, context):
    folder = Path(context.run_config["folder"]).expanduser().absolute()
    analysis = tune.run(
        course_on(grid),
        config={"lr": tune.grid_search([0.003, 0.03, 0.3, 3.0])},
        metric="loss",
        mode="min",
        stop={"training_iteration": 4},
        scheduler="sha",
        hpo={"sha.elim_rate": 2},
        local_dir=folder.parent,
        name=folder.name,
    )
    print(f"The best config is {analysis.best_config}. See {folder / 'report.html'}.")
