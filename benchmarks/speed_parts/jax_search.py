"""The strongest peer: a whole search as one compiled JAX program, with vmap and scan.

All trials take the same batches, as in fedhpo, and those are drawn beforehand in NumPy. It is timed
without compiling, and writes no files. Of four ways to map trials and clients, the fastest counts.
"""

import itertools
import os
import time

import numpy as np

os.environ.setdefault("XLA_FLAGS", "--xla_cpu_multi_thread_eigen=false")
os.environ.setdefault("NPROC", "1")  # XLA's threads
import jax
import jax.numpy as jnp

from speed_parts.plain_loop import pooled

STEPS, BATCH, EVAL_EVERY = 5, 16, 10


def outputs(layers, x):
    for weight, bias in layers[:-1]:
        x = jax.nn.relu(x @ weight + bias)
    return x @ layers[-1][0] + layers[-1][1]


def loss(layers, x, y, weights):
    logs = jax.nn.log_softmax(outputs(layers, x))
    return -(weights * (logs * jax.nn.one_hot(y, logs.shape[1])).sum(1)).sum()


def draw_batches(sizes, rounds):
    """Rows and their weights in the mean, [rounds, clients, steps, batch]; 0 in a short batch."""
    rng, rows, weights = np.random.default_rng(0), [], []
    for first, size in zip(np.cumsum(sizes) - sizes, sizes, strict=True):
        per_epoch = -(-size // BATCH)
        orders = rng.random((rounds, -(-STEPS // per_epoch), size)).argsort(2)
        padded = np.pad(orders, ((0, 0), (0, 0), (0, per_epoch * BATCH - size)), constant_values=-1)
        own = padded.reshape(rounds, -1, BATCH)[:, :STEPS]
        rows.append(first + own.clip(0))
        weights.append((own >= 0) / (own >= 0).sum(2, keepdims=True))
    return np.stack(rows, 1).astype(np.int32), np.stack(weights, 1).astype(np.float32)


def one_by_one(function):
    return lambda *arguments: jax.lax.map(lambda each: function(*each), arguments)


def compiled_search(data, over_trials, over_clients):
    (x, y), *held_out = ([t.numpy() for t in pooled(data, s)] for s in ("train", "test", "val"))
    sizes = np.array([len(client["train"][1]) for client in data.values()])
    shares = jnp.array(sizes / sizes.sum())

    def train_round(layers, lr, decay, batches):
        def step(own, batch):
            gradients = jax.grad(loss)(own, *batch)
            return jax.tree.map(lambda w, g: w - lr * (g + decay * w), own, gradients), None

        trained = over_clients(lambda *own: jax.lax.scan(step, layers, own)[0])(*batches)
        return jax.tree.map(lambda each: jnp.tensordot(shares, each, 1), trained)

    @jax.jit
    def search(models, lrs, decays, rows, weights):
        def one_round(models, drawn):
            batches = jnp.asarray(x)[drawn[0]], jnp.asarray(y)[drawn[0]], drawn[1]
            return over_trials(lambda *own: train_round(*own, batches))(models, lrs, decays), None

        def until_evaluation(models, drawn):
            models = jax.lax.scan(one_round, models, drawn)[0]
            score = jax.vmap(lambda own: [loss(own, a, b, 1 / len(b)) for a, b in held_out])
            return models, score(models)

        drawn = [part.reshape(-1, EVAL_EVERY, *part.shape[1:]) for part in (rows, weights)]
        return jax.lax.scan(until_evaluation, models, drawn)[1]

    return search, sizes


def rate(workload, data, candidates):
    """Steps per CPU second, and the best validation loss."""
    found, keys = [], ("train.optimizer.lr", "train.optimizer.weight_decay")
    lrs, decays = (jnp.array([params[key] for params in candidates]) for key in keys)
    linears = [m for m in workload.plain_model({}).modules() if hasattr(m, "weight")]
    layers = [(m.weight.detach().numpy().T, m.bias.detach().numpy()) for m in linears]
    models = jax.tree.map(lambda w: jnp.stack([w] * len(candidates)), layers)
    for maps in itertools.product((jax.vmap, one_by_one), repeat=2):
        search, sizes = compiled_search(data, *maps)
        program = search.lower(models, lrs, decays, *draw_batches(sizes, workload.rounds)).compile()
        for _ in range(2):
            start = time.process_time()
            scores = jax.block_until_ready(
                program(models, lrs, decays, *draw_batches(sizes, workload.rounds))
            )
            found.append(time.process_time() - start)
    steps = len(candidates) * workload.rounds * len(sizes) * STEPS
    return steps / min(found), float(jnp.nanmin(scores[1][-1]))
