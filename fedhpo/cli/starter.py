"""`fedhpo init`: a commented config that runs as it is."""

import json
import os
import shlex
from pathlib import Path
from typing import Any

import numpy as np

from fedhpo.cli.guesses import SHARES, Guess, guess_data
from fedhpo.cli.terminal import json_escaped, print_lines, printable
from fedhpo.config import load_config
from fedhpo.config.paths import require_path
from fedhpo.data import load_data
from fedhpo.data.dataset import FederatedData
from fedhpo.errors import ConfigError

SAMPLED = 20  # clients in a round, where there are many more
_DIGITS = [
    Guess("type", "digits", "built in; for a file of your own, run `fedhpo init DATA_FILE`"),
    Guess("splitter", "lda", "each client sees its own mix of labels"),
    SHARES,
]
_STARTER = """\
# `fedhpo check {name}` shows what is understood, and `fedhpo tune {name}` searches.
# `fedhpo options` explains every key.
seed: 0

data:
{data}

federate:
{federate}
  total_round_num: 81

model: {model}
dataloader: {{batch_size: 16}}
train: {{local_update_steps: 5}}
grad: {{grad_clip: 10.0}}  # keeps a rate that is too high from diverging at once
eval: {{freq: 9, metrics: [{metrics}]}}

hpo:
  scheduler: auto  # tries many candidates briefly and the better ones further, then refines
  budget: 2500  # rounds of all trials together: 10 times what a candidate's 3 courses take
  repeat: 3  # each candidate is scored by the mean of 3 courses
  metric: val_avg_loss
  working_folder: hpo
  ss:  # the search space
    train.optimizer.lr: {{type: float, lower: 1e-3, upper: 1.0, log: true}}
    train.optimizer.weight_decay: {{type: float, lower: 1e-5, upper: 1e-1, log: true}}
"""


def write_starter(data_file: str | None, output: Path) -> None:
    """Write a config for the data, after loading the data with it, and print what was guessed."""
    for path in filter(None, [output, data_file]):
        require_path(path)
    if output.exists():
        raise ConfigError(f"{output} exists, and was left as it is. Name another file with -o.")
    guesses = guess_data(data_file) if data_file else _DIGITS
    try:
        data = load_data(load_config({"data": {guess.key: guess.value for guess in guesses}}))
    except ValueError as error:
        told = "; ".join(f"{guess.key} {guess.value}" for guess in guesses)
        raise ConfigError(f"{error} No config was written. The guesses were: {told}.") from None
    text = _STARTER.format(
        name=printable(shlex.quote(output.name)),
        data=_lines([_beside(guess, output) for guess in guesses]),
        federate=_lines(_federation(data, guesses)),
        model=_model(data),
        metrics=_metrics(data),
    )
    try:
        output.write_text(text, encoding="utf-8")
    except OSError as error:
        raise ConfigError(f"{output} cannot be written: {error.strerror}.") from None
    lines = [
        f"Wrote {output}. Guessed:",
        *(f"  data.{g.key}: {g.value} ({g.why})" for g in guesses),
    ]
    lines += ["Understood:", *(f"  {line}" for line in data.describe())]
    print_lines([*lines, f"Next: fedhpo tune {shlex.quote(str(output))}"])


def _beside(guess: Guess, output: Path) -> Guess:
    """A path as seen from the config, so that the two can move together."""
    if guess.key != "file_path" or os.path.isabs(guess.value):
        return guess
    return Guess(guess.key, os.path.relpath(guess.value, output.parent), guess.why)


def _lines(guesses: list[Guess]) -> str:
    def written(value: Any) -> str:  # JSON is YAML, and quotes whatever a name may hold
        plain = isinstance(value, str) and value.isidentifier() and value.lower() != "null"
        return value if plain else json_escaped(json.dumps(value, ensure_ascii=False))

    return "\n".join(
        f"  {guess.key}: {written(guess.value)}  # {' '.join(printable(guess.why).split())}"
        for guess in guesses
    )


def _federation(data: FederatedData, guesses: list[Guess]) -> list[Guess]:
    count = len(data.names)
    dealt = any(guess.key == "splitter" for guess in guesses)
    why = "simulated clients" if dealt else f"as many as the data has: {count}"
    lines = [Guess("client_num", count if dealt else 0, why)]
    if count > 2 * SAMPLED:
        lines.append(Guess("sample_client_num", SAMPLED, "clients that train in a round"))
    return lines


def _model(data: FederatedData) -> str:
    if data.splits["train"].x.dtype == np.int64:
        return "{type: lstm, hidden: 64, layer: 1}"
    return "{type: mlp, hidden: 32, dropout: 0.0}  # or {type: lr}, a linear model"


def _metrics(data: FederatedData) -> str:
    if not data.classes:
        return "rmse, mae"
    return "acc, roc_auc" if len(data.classes) == 2 else "acc, f1"
