"""`fedhpo init`: a commented config that runs as it is."""

import json
import logging
import os
import shlex
from pathlib import Path
from typing import Any

from fedhpo.cli.guesses import SHARES, Flags, Guess, guess_data
from fedhpo.cli.recipes import recipe
from fedhpo.cli.terminal import json_escaped, print_lines, printable
from fedhpo.config import load_config
from fedhpo.config.paths import require_path
from fedhpo.data import load_data
from fedhpo.data.dataset import FederatedData
from fedhpo.errors import ConfigError, InputError, logging_only

SAMPLED = 20  # clients in a round, where there are many more
_DIGITS = [
    Guess("type", "digits", "built in; for a file of your own, run `fedhpo init DATA_FILE`"),
    Guess("splitter", "lda", "each client sees its own mix of labels"),
    SHARES,
]
_SCALED = Guess("standardize_label", True, "a model learns best near 0; predictions keep the unit")
_STARTER = """\
# `fedhpo check {name}` shows what is understood, and `fedhpo tune {name}` searches.
# `fedhpo options` explains every key.
seed: 0

data:
{data}

federate:
{federate}
{recipe}"""


def write_starter(data_file: str | None, output: Path, flags: Flags) -> None:
    """Write a config for the data, and print what was guessed and what is left to correct."""
    for path in filter(None, [output, data_file]):
        require_path(path)
    if output.exists():
        raise ConfigError(
            f"{output} exists, and was left as it is. Delete it, or name another file with -o."
        )
    if not data_file:
        flags.require_none("no file is given")
    guesses = guess_data(data_file, flags) if data_file else _DIGITS
    data, fault, is_warned = _tried(guesses)
    if data and not data.classifies:
        guesses = [*guesses, _SCALED]
    text = _STARTER.format(
        name=printable(shlex.quote(output.name)),
        data=_lines([_beside(guess, output) for guess in guesses if guess.section == "data"]),
        federate=_lines(_federation(data, guesses)),
        recipe=recipe(data, _in_a_round(data)),
    )
    try:
        output.write_text(text, encoding="utf-8")
    except OSError as error:
        raise ConfigError(f"{output} cannot be written: {error.strerror}.") from None
    print_lines(_report(output, guesses, data, fault, is_warned))


def _tried(guesses: list[Guess]) -> tuple[FederatedData | None, str, bool]:
    """The data under these keys, or else its fault; and whether loading gave a warning."""
    levels = set()

    def is_shown(record: logging.LogRecord) -> bool:
        if f"data.{_SCALED.key}" in str(record.msg):  # advice to set a key that will be set
            return False
        levels.add(record.levelno)
        return True

    data, fault = None, ""
    try:
        with logging_only(is_shown):
            data = load_data(load_config({f"{g.section}.{g.key}": g.value for g in guesses}))
    except InputError as error:
        if guesses[0].value != "csv":  # no key would mend those files
            raise
        fault = str(error)
    return data, fault, logging.WARNING in levels


def _report(
    output: Path, guesses: list[Guess], data: FederatedData | None, fault: str, is_warned: bool
) -> list[str]:
    lines = [
        f"Wrote {output}. Guessed:",
        *(f"  {g.section}.{g.key}: {g.value} ({g.why})" for g in guesses),
    ]
    if data:
        lines += ["Understood:", *(f"  {line}" for line in data.describe())]
    doubts = [f"  {guess.to_check}" for guess in guesses if guess.to_check]
    doubts += ["  The warnings above: the config does not act on them."] * is_warned
    if doubts:
        lines += ["Please check:", *doubts]
    name = shlex.quote(str(output))
    if not fault:
        return [*lines, f"Next: fedhpo tune {name}"]
    again = "Then, for metrics that fit the label, delete the config and run init again."
    return [*lines, "Left to correct:", f"  {fault}", f"  {again}", f"Next: fedhpo check {name}"]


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


def _in_a_round(data: FederatedData | None) -> int:
    count = len(data.names) if data else 0
    return SAMPLED if count > 2 * SAMPLED else count


def _federation(data: FederatedData | None, guesses: list[Guess]) -> list[Guess]:
    count = len(data.names) if data else 0
    if any(guess.key == "splitter" for guess in guesses):
        own = [guess for guess in guesses if guess.section == "federate"]
        return own or [Guess("client_num", count, "simulated clients")]
    lines = [Guess("client_num", 0, "as many as the data has" + f": {count}" * bool(count))]
    if _in_a_round(data) < count:
        lines.append(Guess("sample_client_num", SAMPLED, "clients that train in a round"))
    return lines
