"""What accuracy costs in bytes and in privacy, on real data.

    python benchmarks/tradeoffs.py COMMAND [--help]

docs/benchmarks.md has the figures.
"""

import sys

from _commands import run

COMMANDS = {
    "front": ("front", "accuracy against bytes, and searches for that front against random search"),
    "epsilon": ("epsilon", "accuracy against epsilon, with fixed and adaptive clipping"),
}

if __name__ == "__main__":
    sys.exit(run(__doc__, "tradeoffs_parts", COMMANDS, sys.argv[1:]))
