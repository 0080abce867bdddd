"""The course of `plain_loop.py` in Flower's simulation, on one Ray actor with one thread.

`simulate` starts Ray, so call it only in a process that `tests/sealed.py` has started.
"""

import contextlib
import functools
import json
import pickle
from pathlib import Path

import psutil
import torch
from flwr.app import ArrayRecord, ConfigRecord, Message, MetricRecord, RecordDict
from flwr.clientapp import ClientApp
from flwr.serverapp import ServerApp
from flwr.serverapp.strategy import FedAvg
from flwr.simulation import run_simulation
from torch import nn

from speed_parts.optuna_search import search
from speed_parts.plain_loop import local_update, pooled

BACKEND = {
    "client_resources": {"num_cpus": 1, "num_gpus": 0.0},
    "init_args": {"num_cpus": 1, "include_dashboard": False, "log_to_driver": False},
}


@functools.cache
def load(path):
    """Each process reads the data once, so no message carries them."""
    torch.set_num_threads(1)
    return pickle.loads(Path(path).read_bytes())


@functools.lru_cache(maxsize=1)
def learner(path, params):
    """As in the plain loop, one module and one optimiser serve all clients of a course."""
    params = json.loads(params)
    model = load(path)["plain_model"](params)
    return model, torch.optim.SGD(model.parameters(), lr=0.1), params


def train(message, context):
    config = message.content["config"]
    model, optimizer, params = learner(config["path"], config["params"])
    clients = list(load(config["path"])["data"].values())
    x, y = clients[context.node_config["partition-id"]]["train"]
    model.load_state_dict(message.content["arrays"].to_torch_state_dict())
    steps = local_update(model, optimizer, x, y, params)
    metrics = MetricRecord({"num-examples": len(y), "steps": steps})
    content = RecordDict({"arrays": ArrayRecord(model.state_dict()), "metrics": metrics})
    return Message(content, reply_to=message)


def flower_course(grid, path, params, rounds):
    """Run one course, and return its local steps and its last validation loss."""
    model, data = load(path)["plain_model"](params), load(path)["data"]
    taken = []

    def count(replies, weighted_by):
        taken.extend(reply["metrics"]["steps"] for reply in replies)
        return MetricRecord()

    result = FedAvg(
        fraction_evaluate=0.0,
        min_train_nodes=len(data),
        min_available_nodes=len(data),
        train_metrics_aggr_fn=count,
    ).start(
        grid,
        ArrayRecord(model.state_dict()),
        num_rounds=rounds,
        train_config=ConfigRecord({"path": path, "params": json.dumps(params)}),
    )
    if len(taken) != rounds * len(data):
        raise RuntimeError(f"only {len(taken)} of {rounds * len(data)} local updates came back")
    model.load_state_dict(result.arrays.to_torch_state_dict())
    model.eval()
    with torch.no_grad():
        held_out = [pooled(data, "test"), pooled(data, "val")]
        losses = [nn.functional.cross_entropy(model(x), y).item() for x, y in held_out]
    return sum(taken), losses[-1]


def tree_seconds():
    """The CPU time of this process and all its descendants, those that have ended included."""
    root, seconds = psutil.Process(), 0.0
    for process in [root, *root.children(recursive=True)]:
        with contextlib.suppress(psutil.NoSuchProcess):
            times = process.cpu_times()
            seconds += times.user + times.system + times.children_user + times.children_system
    return seconds


def simulate(path):
    """Run the search that is pickled at `path` in one simulation, and leave its rate beside it."""
    job, server, client = load(path), ServerApp(), ClientApp()
    client.train()(train)

    @server.main()
    def main(grid, context):
        course = functools.partial(flower_course, grid, path)
        rate = search(course, clock=tree_seconds, **job["search"])
        Path(path).with_suffix(".rate").write_text(str(rate))

    run_simulation(server, client, num_supernodes=len(job["data"]), backend_config=BACKEND)
