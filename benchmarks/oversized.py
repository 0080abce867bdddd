"""Inputs just past each limit. tests/cases/test_limits.py checks that none is left out."""

import json
import zipfile
from functools import partial
from pathlib import Path

from fedhpo import limits

RATE, STEPS = "train.optimizer.lr", "train.local_update_steps"
SEARCH = {
    "data.type": "wine",
    "federate.client_num": 4,
    "federate.total_round_num": 10,
    "hpo.ss": {
        RATE: {"type": "float", "lower": 0.001, "upper": 1.0, "log": True},
        "train.optimizer.momentum": {"type": "float", "lower": 0.0, "upper": 0.9},
    },
}


def config(keys):
    Path("tune.yaml").write_text(json.dumps(SEARCH | keys))


def text(content):
    Path("tune.yaml").write_text(content)


def table(lines):
    with open("table", "w") as file:
        file.writelines(f"{line}\n" for line in lines())
    config({"data.type": "csv", "data.file_path": "table"})


def texts(columns, levels, rows):
    yield ",".join([*(f"c{n}" for n in range(columns)), "label"])
    yield from (f"t{row % levels}," * columns + str(row % 7) for row in range(rows))


def classes():
    yield "x,label"
    yield from (f"{n % 7},c{n}" for n in range(limits.CLASSES.most + 1))


def token_classes():
    import numpy as np

    np.savez("tokens.npz", x=[[0, 1]], y=[[-100, limits.VOCABULARY.most]])
    config({"data.type": "npz", "data.file_path": "tokens.npz"})


def sparse():
    yield from (f"@attribute a{n} numeric" for n in range(10_000))
    yield from ["@data", *["{}"] * (limits.SPARSE_CELLS.most // 10_000 + 1)]


def blank_lines():
    yield from [*texts(10_000, 2, 2), *[""] * (limits.PADDING.most // 10_000 + 1)]


def sheet(column, row):
    """A small table, and one stray cell."""
    import openpyxl

    book = openpyxl.Workbook()
    for cells in [("x", "label"), *((n, n % 2) for n in range(40))]:
        book.active.append(cells)
    book.active[f"{column}999"] = 1
    book.save("near.xlsx")
    with zipfile.ZipFile("near.xlsx") as near, zipfile.ZipFile("table.xlsx", "w") as far:
        for name in near.namelist():
            far.writestr(name, near.read(name).replace(b'999"', b'%d"' % row))
    config({"data.type": "csv", "data.file_path": "table.xlsx"})


def speeches():
    Path("speeches.csv").write_text(f"client,text\na,{'to be ' * 20}\n")
    data = {"type": "shakespeare", "file_path": "speeches.csv", "splitter_args": {"window": 10**7}}
    Path("tune.yaml").write_text(json.dumps({"data": data, "hpo.ss": SEARCH["hpo.ss"]}))


def span(upper):
    return {"type": "int", "lower": 1, "upper": upper}


def _keys(limit, keys):
    return limit, partial(config, keys)


def _past(limit, key, scheduler="rs", **more):
    return _keys(limit, {"hpo.scheduler": scheduler, key: limit.most + 1, **more})


def _search(limit, scheduler, candidates, more):
    return _keys(limit, {"hpo.scheduler": scheduler, "hpo.init_cand_num": candidates} | more)


_ROUNDS = "federate.total_round_num"
_ALIASES = f"a: &a {[0] * 999}\nb: [{'*a, ' * 101}]"
_SYNTHETIC = {"data.type": "synthetic"}
CASES = {
    "YAML size": (limits.YAML_BYTES, lambda: text("#" * (limits.YAML_BYTES.most + 1))),
    "nesting": (limits.NESTING, partial(text, f"seed: {'[' * 33}{']' * 33}")),
    "dots of a key": _keys(limits.NESTING, {"train.optimizer" + ".a" * 32: 1}),
    "keys": _keys(limits.CONFIG_KEYS, {f"data.splitter_args.a{n}": 1 for n in range(20_000)}),
    "aliases": (limits.ALIASED_VALUES, partial(text, _ALIASES)),
    "aliases of a long text": (
        limits.ALIASED_VALUES,
        partial(text, f"a: &a {'x' * 10**6}\nb: [{'*a, ' * 10}]"),
    ),
    "seed": _keys(limits.INTEGER_BITS, {"seed": 2**64}),
    "a seed as a choice": _keys(limits.INTEGER_BITS, {"hpo.ss": {"data.seed": [1, 2**127]}}),
    "name": _keys(limits.NAME_BYTES, {"hpo.working_folder": "a" * 241}),
    "path": _keys(limits.PATH_BYTES, {"data.file_path": "a/" * 1901}),
    "searched keys": _keys(
        limits.SEARCHED_KEYS,
        {"hpo.trainable": "a:b", "hpo.ss": {f"key{n}": [1, 2] for n in range(2001)}},
    ),
    "grid": _search(limits.GRID, "grid", 1, {"hpo.ss": {STEPS: span(100_001)}}),
    "grid x repeats": _search(
        limits.TRIALS, "grid", 1, {"hpo.ss": {STEPS: span(100_000)}, "hpo.repeat": 3}
    ),
    **{
        f"candidates of {name}": _past(limits.TRIALS, "hpo.init_cand_num", name)
        for name in ("rs", "bo_gp", "sha", "auto", "pbt", "cem", "flora")
    },
    "candidates x repeats": _search(limits.TRIALS, "rs", 2001, {"hpo.repeat": 100}),
    "brackets of hb": _search(limits.TRIALS, "hb", 1, {"hpo.sha.iter": 10**9}),
    "rounds of hb": _search(limits.TRIALS, "hb", 1, {_ROUNDS: 10**6}),
    "budget of auto": _search(limits.TRIALS, "auto", 1, {"hpo.budget": 2 * 10**6}),
    "repeats": _past(limits.REPEATS, "hpo.repeat"),
    "final repeats": _past(limits.REPEATS, "hpo.final_repeats"),
    "generations of pbt": _past(limits.GENERATIONS, "hpo.pbt.max_stage", "pbt", **{_ROUNDS: 9999}),
    "generations of cem": _past(limits.GENERATIONS, "hpo.cem.generations", "cem"),
    "stages of cem": _search(limits.STAGES, "cem", 16, {_ROUNDS: 125_001}),
    "probes of flora": _search(limits.PROBES, "flora", 5001, {"hpo.repeat": 100}),
    "probes of fts": _search(limits.PROBES, "fts", 1, {"hpo.repeat": 5000}),
    "probes of pfedhpo": _past(limits.PROBES, _ROUNDS, "pfedhpo"),
    "arms": _past(limits.ARMS, "hpo.table.num", "wrap_rs"),
    "arms x candidates": _search(limits.ALL_ARMS, "wrap_sha", 501, {"hpo.table.num": 10_000}),
    "FTS steps": _past(limits.SEARCH_STEPS, "hpo.fts.fed_bo_max_iter", "fts"),
    "FTS features": _past(limits.RANDOM_FEATURES, "hpo.fts.M", "fts"),
    "FTS features x clients": _search(
        limits.ALL_RANDOM_FEATURES,
        "fts",
        1,
        _SYNTHETIC | {"hpo.fts.M": 50_000, "federate.client_num": 2000},
    ),
    "FTS regions": _past(limits.REGIONS, "hpo.fts.dp.regions", "fts"),
    "FTS epochs": _past(limits.LOCAL_STEPS, "hpo.fts.local_bo_epochs", "fts"),
    "repeat index": _past(limits.SKIPPED_REPEATS, "hpo.trial_index"),
    "batch": _past(limits.BATCH_ROWS, "dataloader.batch_size"),
    "text windows": (limits.GENERATED_NUMBERS, speeches),
    "workers": _past(limits.WORKERS, "hpo.num_workers"),
    "rounds": _past(limits.ROUNDS, _ROUNDS),
    "clients": _past(limits.CLIENTS, "federate.client_num"),
    "local steps": _past(limits.LOCAL_STEPS, STEPS),
    "local steps as a bound": _keys(limits.LOCAL_STEPS, {"hpo.ss": {STEPS: span(10**6 + 1)}}),
    "local steps of a client": _keys(limits.LOCAL_STEPS, {"clients": {"1": {STEPS: 10**6 + 1}}}),
    "hidden units": _past(limits.UNITS, "model.hidden"),
    "hidden units as a choice": _keys(
        limits.UNITS, {"hpo.ss": {"model.hidden": [*range(1, 99), 10**6 + 1]}}
    ),
    "layers": _past(limits.LAYERS, "model.layer"),
    "generated classes": _keys(limits.CLASSES, _SYNTHETIC | {"data.splitter_args.classes": 65_537}),
    "generated rows": _keys(
        limits.GENERATED_NUMBERS, _SYNTHETIC | {"data.splitter_args.rows": 4_200_000}
    ),
    "generated clients as a bound": _keys(
        limits.GENERATED_NUMBERS,
        {"data.type": "toy", "hpo.ss": {"federate.client_num": span(55_556)}},
    ),
    "classes for a token": (limits.VOCABULARY, token_classes),
    "classes": (limits.CLASSES, partial(table, classes)),
    "categories": (limits.CATEGORIES, partial(table, partial(texts, 1, 1001, 3000))),
    "one-hot inputs": (limits.ONE_HOT_INPUTS, partial(table, partial(texts, 11, 910, 3000))),
    "one-hot cells": (limits.ONE_HOT_CELLS, partial(table, partial(texts, 10, 1000, 100_001))),
    "a sheet's far corner": (limits.PADDING, partial(sheet, "XFD", 1_048_576)),
    "a sheet's rows": (limits.SHEET_ROWS, partial(sheet, "A", 10**9)),
    "blank lines in a wide table": (limits.PADDING, partial(table, blank_lines)),
    "sparse ARFF": (limits.SPARSE_CELLS, partial(table, sparse)),
}
