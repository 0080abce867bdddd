"""Whether single methods find known answers, and what they gain on real data.

    python benchmarks/methods.py COMMAND [--help]

docs/benchmarks.md has the figures.
"""

import sys

from _commands import run

COMMANDS = {
    "algorithms": ("algorithms", "FedProx, SCAFFOLD, Ditto and the median against FedAvg"),
    "branin": ("branin", "the searchers on the Branin function"),
    "psn-planted": ("planted_psn", "personalised FedEx on known learning rates"),
    "fts-planted": ("planted_fts", "FTS on a peak that the peers have seen"),
    "fts-landmine": ("fts_landmine", "FTS against plain Thompson sampling on real data"),
    "pfedhpo-planted": ("planted_pfedhpo", "pFedHPO on known learning rates"),
    "pfedhpo-real": ("pfedhpo_real", "pFedHPO against one shared learning rate on real data"),
    "warm-start": ("warm_start", "a warm start from a like task against a cold search"),
    "personalize": ("personalize", "hpo.personalize against the tuned shared model on real data"),
}

if __name__ == "__main__":
    sys.exit(run(__doc__, "methods_parts", COMMANDS, sys.argv[1:]))
