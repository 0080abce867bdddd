"""Seeds, and intervals over them."""

import numpy as np
from scipy import stats


def add_seeds(parser):
    parser.add_argument("seeds", nargs="?", type=int, default=20, help="default: %(default)s")
    parser.add_argument("--first", type=int, default=0, help="the first seed")


def interval(values, digits=4):
    """The mean, and the half width of its 95% interval."""
    half = stats.t.ppf(0.975, len(values) - 1) * stats.sem(values)
    return f"{np.mean(values):+.{digits}f} ± {half:.{digits}f}"
