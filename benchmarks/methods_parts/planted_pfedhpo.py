"""How often pFedHPO's search finds a planted answer, for its own clients and for unseen ones.

A client's data is N(0, h I), with h 1 or 4, and its best rate is 1 / h. The policy starts
from the rate 0.05, and a trial lasts one round.
Usage: python benchmarks/methods.py pfedhpo-planted [SEEDS]
"""

import numpy as np
from scipy import stats

from fedhpo import Space
from fedhpo.methods.pfedhpo.encoding import Encoder
from fedhpo.methods.pfedhpo.heads import heads_for
from fedhpo.methods.pfedhpo.search import learn_policy

SEEN, ROUNDS, TRIALS, ANCHOR = 8, 20, 600, 0.05
CURVATURES = np.array([1, 1, 1, 1, 4, 4, 4, 4, 1, 1, 4, 4])  # the last four are unseen
CHOICES = {"rate": [0.05, 0.25, 1.0]}
RANGE = {"rate": {"type": "float", "lower": 0.05, "upper": 2.0, "log": True}}


def shrunk(state, rates):
    left = np.minimum((1 - rates * CURVATURES[:SEEN]) ** 2, 1)
    return state * (1 - (1 - left) / 8)


def worst_factor(seed, discrete=True, random_encodings=False):
    """How far the worst of the 12 clients' rates is from 1 / h. Below 2, each is nearer its own."""
    rng = np.random.default_rng(seed)
    rows = [(rng.normal(0, np.sqrt(h), (200, 2)), np.zeros(200, int)) for h in CURVATURES]
    encoder, _ = Encoder.fit(rows[:SEEN], rng.standard_normal((16, 2)), 1)
    encodings = np.array([encoder.encode(own) for own in rows])
    if random_encodings:
        encodings = rng.standard_normal(encodings.shape) / np.sqrt(encodings.shape[1])

    def attempt(start, tables):
        rates = np.array([[own["rate"] for own in table.values()] for table in tables])
        return -(shrunk(1.0, ANCHOR) ** start * shrunk(1.0, rates)).mean(1)

    heads = heads_for(Space(CHOICES if discrete else RANGE), discrete)
    starts = range(1, ROUNDS)
    policy = learn_policy(heads, encodings[:SEEN], {"rate": ANCHOR}, starts, attempt, TRIALS, rng)
    rates = np.array([params["rate"] for params in policy.most_likely(encodings)])
    return float(np.exp(np.abs(np.log(rates * CURVATURES)).max()))


def add_arguments(parser):
    parser.add_argument("seeds", nargs="?", type=int, default=20, help="default: %(default)s")


def main(seeds):
    for name, options in {
        "discrete": {},
        "continuous": {"discrete": False},
        "discrete, random encodings": {"random_encodings": True},
    }.items():
        factors = np.array([worst_factor(seed, **options) for seed in range(seeds)])
        for what, found in {"exact": factors == 1, "within 1.5": factors < 1.5}.items():
            low, high = stats.binomtest(int(found.sum()), seeds).proportion_ci()
            print(f"{name}, {what}: {found.sum()} of {seeds} seeds ({low:.0%} to {high:.0%})")
