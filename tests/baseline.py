"""What a model that has learnt nothing scores."""

import numpy as np

import fedhpo
from fedhpo.data import load_data


def constant_score(config, metric):
    """The best score on the test rows of one prediction for them all."""
    test = load_data(fedhpo.load_config(config)).splits["test"]
    if metric == "acc":
        return np.bincount(test.y).max() / len(test.y)
    if metric == "rmse":
        errors = np.split(test.y - test.y.mean(), test.offsets[1:-1])
        return sum(len(e) * np.sqrt(np.mean(e**2)) for e in errors if len(e)) / len(test.y)
    return 0.5  # it ranks no row above another
