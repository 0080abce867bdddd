"""Learn the numbers of `auto`'s prior, and write them to fedhpo/methods/auto/learnt.py.

    FEDHPO_FIXTURES=... python benchmarks/prior.py [--out FOLDER]

It trains drawn settings on drawn tasks, and keeps their losses in FOLDER/samples.jsonl, so the same
command goes on where it was stopped. No task that judges `auto` is among them.
"""

import argparse
import json
import logging
from pathlib import Path

import numpy as np
import torch
from quality_parts.samples import COURSES, sample

from fedhpo.methods.auto import learnt
from fedhpo.methods.auto.quantities import quantities

TASKS = 144
FLOOR = 0.03  # regrets are fitted as logarithms, and below this they are mostly noise
LEAST_GAIN = 0.03  # over a constant, for a task to say anything
STEPS, ALIKE = 900, 4  # a task's courses share its rows, so about this many count as one
HEADER = '''"""Written by `benchmarks/prior.py`, from {count:,} courses. See `prior.Learnt`."""

LEARNT = {{
'''


def table_of(samples):
    """Quantities [tasks, courses, names], log regrets [tasks, courses], and the names."""
    found, regrets = [], []
    for one in samples:
        config = one["config"]
        usual = {"dataloader.batch_size": config["dataloader.batch_size"]}
        named = quantities(one["params"], usual, config["federate"]["total_round_num"], np.inf)
        found.append(np.column_stack(list(named.values())))
        losses = np.fmin(one["losses"], one["constant"])
        regrets.append((losses - losses.min()) / (one["constant"] - losses.min()))
    x, regret = (torch.tensor(np.array(rows), dtype=torch.float32) for rows in (found, regrets))
    return x, (regret + FLOOR).log(), list(named)


def fit(samples):
    """Each quantity's `Learnt`, by variational inference over each task's depth."""
    samples = [s for s in samples if np.nanmin(s["losses"]) < (1 - LEAST_GAIN) * s["constant"]]
    x, target, names = table_of(samples)
    known, x = ~x.isnan(), x.nan_to_num()
    is_regression = torch.tensor([[float(one["regression"])] for one in samples])
    leaders = target.argsort(1)[:, :10, None].expand(-1, -1, len(names))
    best = x.gather(1, leaders).mean((0, 1))
    regression, depth = torch.zeros(len(names)), torch.full((len(names),), 0.1)
    log_weights, log_noise = torch.full((2, len(names)), -2.5), torch.tensor(-1.0)
    own = torch.tensor([0, -1.5, -3, 0]).repeat(len(samples), 1)  # of each task
    fitted = [t.requires_grad_() for t in (best, regression, depth, log_weights, log_noise, own)]
    optimiser, rng = torch.optim.Adam(fitted, 0.05), torch.Generator().manual_seed(0)
    for step in range(STEPS):
        optimiser.param_groups[0]["lr"] = 0.05 if step < STEPS * 2 / 3 else 0.01
        mean, log_deviation, log_least, log_scale = own.T[..., None]
        depths = mean + log_deviation.exp() * torch.randn(mean.shape, generator=rng)
        gaps = known * (x - (best + regression * is_regression + depth * depths)[:, None])
        costs = (gaps**2 * torch.where(gaps < 0, *log_weights.exp())).sum(2)
        predicted = (FLOOR + torch.tanh(log_least.exp() + log_scale.exp() * costs)).log()
        errors = predicted - target
        misfit = (errors**2 / 2 * (-2 * log_noise).exp() + log_noise).sum() / ALIKE
        surprise = (mean**2 + (2 * log_deviation).exp()) / 2 - log_deviation + 2 * log_scale**2
        optimiser.zero_grad()
        (misfit + surprise.sum() + regression.square().sum()).backward()
        optimiser.step()
    explained = 1 - errors.var().item() / target.var().item()
    print(f"{len(samples)} tasks: {explained:.0%} of the variance of the log regrets is explained")
    rows = torch.stack([best, regression, depth, *log_weights.exp()]).T.tolist()
    return {name: tuple(round(n, 3) for n in row) for name, row in zip(names, rows, strict=True)}


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--out", type=Path, default=Path("runs/prior"))
    path = parser.parse_args().out / "samples.jsonl"
    logging.getLogger("fedhpo").setLevel(logging.ERROR)
    torch.set_num_threads(1)
    path.parent.mkdir(parents=True, exist_ok=True)
    with path.open("a") as file:
        for number in range(len(path.read_text().splitlines()), TASKS):
            print(json.dumps(sample(number)), file=file, flush=True)
    samples = [json.loads(line) for line in path.read_text().splitlines()[:TASKS]]
    rows = "".join(f'    "{name}": {numbers},\n' for name, numbers in fit(samples).items())
    Path(learnt.__file__).write_text(HEADER.format(count=TASKS * COURSES) + rows + "}\n")


if __name__ == "__main__":
    main()
