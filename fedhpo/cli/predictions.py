"""The commands `predict` and `export`."""

import sys
from pathlib import Path

import numpy as np

from fedhpo.api.predict import Applied, InUse
from fedhpo.api.saved_model import open_model
from fedhpo.cli.output_file import output_path, write_output
from fedhpo.cli.terminal import print_lines, printable, say
from fedhpo.data.tables.rewriting import as_written, csv_text
from fedhpo.errors import ConfigError
from fedhpo.store.encoding import to_json
from fedhpo.store.files import input_files


def write_predictions(
    model: str, rows: str, output: str | None, client: str | None, edges: str | None = None
) -> None:
    """The rows with their predictions as CSV, to a file or to standard output."""
    saved = open_model(model, None)
    inputs = [*saved.files, *input_files(rows), *input_files(edges or "")]
    if edges and saved.about.get("reader") != "nodes":
        raise ConfigError("--edges: this model was not trained on a graph's nodes. Leave it out.")
    path = output_path(output, inputs, ".csv") if output else None
    applied = InUse(saved).apply((rows, edges) if edges else rows, client)
    lines = _lines(applied)
    if path:
        write_output(path, "\n".join([*lines, ""]).encode(errors="backslashreplace"))
        say(f"Wrote {len(lines) - 1:,} predictions to {path}.")
    elif sys.stdout.isatty():
        print_lines(lines)
    else:
        print("\n".join(lines))


def _lines(applied: Applied) -> list[str]:
    names, columns = _predicted(applied)
    names = [*applied.names, *names]
    columns = [*([*map(csv_text, own)] for own in applied.names.values()), *columns]
    if applied.table:
        given, lines = as_written(applied.table)
        for place, name in enumerate(given):
            if name in names:  # as in a file that was scored before
                while name in names or name in given:
                    name += "_input"
                given[place] = name
        names, columns = given + names, [lines, *columns]
    return [",".join(map(csv_text, names)), *map(",".join, zip(*columns, strict=True))]


def _predicted(applied: Applied) -> tuple[list[str], list[list[str]]]:
    """The names of the new columns, and the texts of each row for one or several of them."""
    model = applied.model
    if model.classes is None or model.targets.positions:
        values = applied.predictions().reshape(len(applied.outputs), -1)
        count, columns, further = values.shape[1], [_numbers(values)], []
    else:
        choices = applied.choices()
        columns = [np.array([*map(csv_text, own)], object)[k].tolist() for own, k in choices]
        columns.append(_numbers(applied.probabilities().astype(np.float32)))
        count, further = len(choices), [f"probability_{name}" for name in model.classes]
    labels = model.targets.names or range(count)
    names = [f"prediction_{name}" for name in labels] if count > 1 else ["prediction"]
    return names + further, columns


def _numbers(values: np.ndarray) -> list[str]:
    """Each row of `values`, with commas. JSON has that form, and is written far faster than CSV."""
    return to_json(np.ascontiguousarray(values))[2:-2].decode().replace("null", "").split("],[")


def write_onnx(model: str, output: str, client: str | None) -> None:
    """Write the network, and print the file's path."""
    from fedhpo.api.export import onnx_bytes

    saved = open_model(model, None)
    path: Path = output_path(output, saved.files, ".onnx")
    write_output(path, onnx_bytes(InUse(saved), client))
    print(printable(path))
