"""The courses from which `auto`'s prior is learnt: drawn settings on drawn tasks."""

import numpy as np
import pandas as pd

import fedhpo
from fedhpo.course.cohort import Cohort
from fedhpo.course.runner import FederatedRunner
from fedhpo.course.scores.scoring import rows_of, score
from fedhpo.data import load_data
from fedhpo.trials.work import Stage
from quality_parts.tasks import DEALT, DEVELOPED_ON, SAMPLED, Task, constant_loss, standard_target

FIRST_SEED = 1000  # far from those of the benchmark
COURSES = 192  # on each task
MODELS = [
    {"type": "lr"},
    {"type": "mlp", "hidden": 32},
    {"type": "mlp", "hidden": 32},
    {"type": "mlp", "hidden": 96},
    {"type": "mlp", "hidden": 32, "layer": 3},
]


def log_uniform(rng, low, high):
    return float(np.exp(rng.uniform(np.log(low), np.log(high))))


def made_up_table(rng):
    """Numbers and categories, a label from a small network and noise, and rare classes or not."""
    rows, causes = int(log_uniform(rng, 500, 12_000)), int(log_uniform(rng, 3, 16))
    hidden = rng.standard_normal((rows, causes))
    columns = int(log_uniform(rng, causes, 50))
    x = hidden @ rng.standard_normal((causes, columns)) / np.sqrt(causes)
    x += log_uniform(rng, 0.05, 1) * rng.standard_normal(x.shape)
    classes = rng.choice([0, 2, 2, 2, 3, 6, 12])
    bent = np.tanh(hidden @ rng.standard_normal((causes, 12)) * 2 / np.sqrt(causes) + 1)
    parts = [p @ rng.standard_normal((p.shape[1], classes or 1)) for p in (hidden, bent)]
    shares = rng.dirichlet([1, 1])
    signal = sum(s * (p - p.mean(0)) / p.std() for s, p in zip(shares, parts, strict=True))
    signal *= log_uniform(rng, 0.8, 12)
    frame = pd.DataFrame(x).add_prefix("x")
    for name in frame.columns[rng.random(columns) < rng.choice([0, 0.3])]:
        frame[name] = np.array(list("abcd"))[np.digitize(frame[name], [-1, 0, 1])]
    noisy = signal + rng.gumbel(size=signal.shape)
    if not classes:
        return frame.assign(y=noisy[:, 0])
    if classes > 2:
        return frame.assign(y=[f"c{k}" for k in noisy.argmax(1)])
    margin = noisy[:, 1] - noisy[:, 0]
    return frame.assign(y=np.where(margin > np.quantile(margin, rng.uniform(0.5, 0.94)), "a", "b"))


def made_up_task(seed):
    """The config and the data of such a table, dealt to ten clients."""
    frame = made_up_table(np.random.default_rng(seed))
    numeric = pd.api.types.is_float_dtype(frame.y)
    section = {"label_column": "y"} | ({"splitter": "iid"} if numeric else DEALT)
    config = Task(section, 10).config(seed)
    data = load_data(fedhpo.load_config(config), frame)
    return config, standard_target(data) if numeric else data


def drawn_task(number):
    """Every other one is a real task. The model, the rounds and the batches are drawn too."""
    seed = FIRST_SEED + number
    rng, real = np.random.default_rng([seed, 1]), list(DEVELOPED_ON.values())
    task = real[number // 2 % len(real)]
    config, data = made_up_task(seed) if number % 2 else (task.config(seed), task.data(seed))
    config["model"] = MODELS[rng.integers(len(MODELS))] | {"dropout": 0.0}
    config["federate"]["total_round_num"] = int(log_uniform(rng, 10, 80))
    config["federate"]["sample_client_num"] = min(SAMPLED, len(data.names))
    config["dataloader.batch_size"] = int(rng.choice([16, 16, 32, 64]))
    return config, data, rng


def drawn_params(config, rng):
    """Settings of which few are hopeless."""
    steps = int(log_uniform(rng, 1, 17))
    momentum = 0.0 if rng.random() < 0.75 else rng.uniform(0, 0.9)
    server = (1.0, 0.0) if rng.random() < 0.25 else (log_uniform(rng, 0.2, 4), rng.uniform(0, 0.93))
    others = steps * config["federate"]["total_round_num"] * server[0] / (1 - server[1])
    distance = log_uniform(rng, 0.7, 2000)
    return {
        "train.optimizer.lr": min(distance * (1 - momentum) / others, log_uniform(rng, 0.5, 4)),
        "train.local_update_steps": steps,
        "train.optimizer.momentum": momentum,
        "train.optimizer.weight_decay": log_uniform(rng, 1e-5, 0.1),
        "fedopt.optimizer.lr": server[0],
        "fedopt.optimizer.momentum": server[1],
    } | ({"model.dropout": rng.uniform(0, 0.7)} if config["model"]["type"] == "mlp" else {})


def sample(number):
    """A task's config, whether it is a regression, and its courses' params and test losses."""
    config, data, rng = drawn_task(number)
    runner = FederatedRunner(fedhpo.load_config(config), loaded=data)
    params = [drawn_params(config, rng) for _ in range(COURSES)]
    cohort = Cohort([runner.plan((Stage(0, 0, own),)) for own in params], [0] * COURSES)
    for _ in range(config["federate"]["total_round_num"]):
        cohort.step()
    task = cohort.shared.task
    _, losses = score(task, cohort.weights, rows_of(task, "test", np.arange(len(data.names))))
    return {
        "config": config,
        "regression": not data.classes,
        "params": params,
        "losses": losses.mean(1).tolist(),
        "constant": constant_loss(data),
    }
