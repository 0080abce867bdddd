"""The Optuna study that drives another tool through a search's first candidates."""

import statistics

import optuna


def local_steps(params):
    return params.get("train.local_update_steps", 5)


def suggest(trial, name, dimension):
    if "choices" in dimension:
        return trial.suggest_categorical(name, dimension["choices"])
    draw = trial.suggest_int if dimension["type"] == "int" else trial.suggest_float
    return draw(name, dimension["lower"], dimension["upper"], log=dimension.get("log", False))


def search(course, space, candidates, rounds, clock, seconds):
    """Try candidates until `seconds` have passed, and return the steps per second of `clock`.

    `course(params, rounds)` returns its local steps and its last validation loss. A course of
    one round goes first and is not timed. Much of a tool's cost comes per client, not per step,
    so the candidates whose number of steps is nearest the mean are tried first.
    """
    mean = statistics.mean(map(local_steps, candidates))
    candidates = sorted(candidates, key=lambda params: abs(local_steps(params) - mean))
    optuna.logging.set_verbosity(optuna.logging.ERROR)
    study = optuna.create_study(sampler=optuna.samplers.RandomSampler(seed=0))
    for params in candidates:
        study.enqueue_trial({name: params[name] for name in space})
    taken = []

    def objective(trial):
        drawn = {name: suggest(trial, name, dimension) for name, dimension in space.items()}
        steps, loss = course(candidates[trial.number] | drawn, rounds)
        taken.append(steps)
        return loss

    course(candidates[0], 1)
    start = clock()
    study.optimize(objective, n_trials=len(candidates), timeout=seconds)
    return sum(taken) / (clock() - start)
