"""Pretrained models, graphs and lazy data, each against a plain PyTorch loop.

    python benchmarks/inputs.py COMMAND [--help]

docs/benchmarks.md has the figures.
"""

import sys

from _commands import run

COMMANDS = {
    "lora": ("lora", "a LoRA course's memory and CPU time against a plain peft loop"),
    "head": ("head", "100 trials of a head against one pass of its backbone"),
    "nodes": ("nodes", "GCN on CiteSeer: accuracy, and a search against a plain sparse loop"),
    "graphs": ("graphs", "GIN and GCN on PROTEINS"),
    "lazy": ("lazy", "the peak memory of a lazy data set at ten times its size"),
}

if __name__ == "__main__":
    sys.exit(run(__doc__, "inputs_parts", COMMANDS, sys.argv[1:]))
