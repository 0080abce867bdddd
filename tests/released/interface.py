"""Print the public interface, a line for each promise: `python -m tests.released.interface`."""

import ast
import contextlib
import importlib
import inspect
import json
import pkgutil
import sys
import tempfile
import textwrap

import typer

import fedhpo
import fedhpo.integrations
from fedhpo import register
from fedhpo.cli.main import app
from fedhpo.config.defaults import frozen_defaults
from fedhpo.config.plugins import ENTRY_POINT_GROUP
from fedhpo.config.tree import leaves, meta
from tests.commands import cli, cli_json, write_config

# Objects that users are handed and the manual describes, though their classes have no public name.
HANDED = {
    "fedhpo.Policy.update(feedback)": "course.policy:Feedback",
    "fedhpo.CN.role_of(key)": "config.kinds:Role",
    "fedhpo.Method.summary(experiment)": (
        "analysis.experiment:Experiment config decisions dimension groups larger_better metric "
        "records searched timeline winner"
    ),
    "fedhpo.Algorithm.course": "hooks.algorithm:CourseInfo",
    "fedhpo.Study.federation": "course.federation:Federation",
    "fedhpo.Space.dimensions[key]": "config.spaces:Dimension kind lower upper log choices",
    "fedhpo.trajectories.TrajectoryDataset.state_space": "trajectories._tabular:Tally",
}
PUBLIC_MODULES = ("fedhpo", "fedhpo.kinds", "fedhpo.testing", "fedhpo.trajectories")
SPECIAL = {
    f"__{name}__" for name in ["call", "contains", "eq", "fspath", "getitem", "iter", "len", "str"]
}
MADE_BY_FEDHPO = {"Trial", "Study", "TrialGroup", "Round", "TrainedModel"}
# Fields of `show --json` whose keys are the user's: params, metrics or clients.
OPEN = {"params", "test", "test_std", "per_client", "clients", "local_scores", "borrowed_steps"}
OPEN |= {"constant", "intervals"}
RATES = {"train.optimizer.lr": [0.01, 0.1]}
FTS = {"local_bo_max_iter": 1, "fed_bo_max_iter": 1, "local_bo_epochs": 1, "dp": {"use": True}}
# Between them, these searches have every field of `show --json`.
SEARCHES = [
    {"scheduler": "rs", "ss": RATES, "init_cand_num": 1, "final_repeats": 1},
    {"scheduler": "rs", "ss": RATES, "init_cand_num": 2, "budget": 2},
    {"scheduler": "fedex", "fedex": {"ss": RATES}},
    {"scheduler": "fts", "ss": RATES, "fts": FTS},
]


def signature(function, skip=0):
    parameters = list(inspect.signature(function).parameters.values())[skip:]
    return str(inspect.Signature([p.replace(annotation=p.empty) for p in parameters]))


def is_ours(kind):
    return kind.__module__.startswith("fedhpo.")


def attributes(kind):
    """Those that the class's own code declares or sets on `self`."""
    (tree,) = ast.parse(textwrap.dedent(inspect.getsource(kind))).body
    yield from (node.target.id for node in tree.body if isinstance(node, ast.AnnAssign))
    for node in ast.walk(tree):
        stored = isinstance(node, ast.Attribute) and isinstance(node.ctx, ast.Store)
        if stored and ast.unparse(node.value) == "self":
            yield node.attr


def members(kind):
    """Name to signature. An attribute and a property, alike to a user, have none."""
    found = {}
    for owner in filter(is_ours, reversed(kind.__mro__)):
        found |= dict.fromkeys(attributes(owner), "")
        for name, member in vars(owner).items():
            if name.startswith("_") and name not in SPECIAL:
                continue
            if isinstance(member, classmethod | staticmethod):
                found[name] = f"{signature(getattr(owner, name))}, on the class too"
            else:
                found[name] = signature(member, skip=1) if inspect.isfunction(member) else ""
    return {name: found[name] for name in sorted(found) if name[0] != "_" or name in SPECIAL}


def described(place, thing):
    if not inspect.isclass(thing):
        value = f" = {thing!r}" if isinstance(thing, str) else ""
        yield place + (signature(thing) if inspect.isroutine(thing) else value)
        return
    ours = list(filter(is_ours, thing.__mro__))
    has_init = thing.__name__ not in MADE_BY_FEDHPO and any("__init__" in vars(c) for c in ours)
    yield place + (signature(thing.__init__, skip=1) if has_init else "")
    if place.startswith("fedhpo.kinds."):  # these are only made, and given to `declare`
        return
    foreign = {base for c in ours for base in c.__bases__ if not is_ours(base)} - {object}
    public = [c for c in ours[1:] if c.__name__ in fedhpo.__all__]
    yield from sorted(f"{place} is a {base.__name__}" for base in [*foreign, *public])
    yield from (f"{place}.{name}{rest}" for name, rest in members(thing).items())


def python_names():
    adapters = pkgutil.iter_modules(fedhpo.integrations.__path__, "fedhpo.integrations.")
    yield "fedhpo.__version__"
    for name in [*PUBLIC_MODULES, *sorted(each.name for each in adapters)]:
        if "._" not in name:
            module = importlib.import_module(name)
            for public in sorted(module.__all__):
                yield from described(f"{name}.{public}", getattr(module, public))
    for place, text in HANDED.items():
        path, *only = text.split()
        for name, rest in members(pkgutil.resolve_name(f"fedhpo.{path}")).items():
            if not only or name in only:
                yield f"{place}.{name}{rest}"


def commands():
    group = typer.main.get_command(app)
    yield from (f"command fedhpo {word}" for word in group.context_settings["help_option_names"])
    for name, command in [("", group), *sorted(group.commands.items())]:
        place = f"command fedhpo {name}".strip()
        yield place
        for p in command.params:
            if p.param_type_name == "argument":
                word = "ARGUMENT..." if p.nargs == -1 else "ARGUMENT"
                yield f"{place} {word if p.required else f'[{word}]'}"
            else:
                default = f" = {p.default}" if p.default else ""
                value = "" if p.is_flag else f" VALUE{default}"
                yield from (f"{place} {word}{value}" for word in sorted(p.opts))


def fields(value, prefix=""):
    for name, inner in value.items():
        yield prefix + name
        if isinstance(inner, dict) and name not in OPEN:
            yield from fields(inner, f"{prefix}{name}.")


def json_fields():
    """Those that the commands really print. Of `train`'s metric names, one metric's are listed."""
    course = {"data": {"type": "wine"}, "federate": {"client_num": 2, "total_round_num": 2}}
    shown = set()
    with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
        for hpo in SEARCHES:
            config = write_config(course | {"hpo": hpo})
            cli("tune", config, "--overwrite")
            shown |= set(fields(cli_json("show", "hpo")))
        config = write_config(course | {"hpo": SEARCHES[0]})
        found = {
            "check": cli_json("check", config),
            "show": shown,
            "train": [name for name in cli_json("train", config) if ".val_avg_loss" in name],
        }
    return [f"json {command} {field}" for command in found for field in sorted(found[command])]


def config_keys():
    for key, node, leaf in sorted(leaves(frozen_defaults()), key=lambda entry: entry[0]):
        yield f"key {key} = {json.dumps(node[leaf])}"
        kind = meta(node).keys[leaf].kind
        choices = getattr(getattr(kind, "item", kind), "names", ())
        yield from (f"key {key} takes {choice!r}" for choice in sorted(choices))


def registered_names():
    yield f"entry-point group {ENTRY_POINT_GROUP}"
    registries = [r for r in vars(register).values() if isinstance(r, register.Registry)]
    names = {r.kind: r.names() for r in registries} | {"metric": fedhpo.SUPPORT_METRICS}
    lines = (f"name of a {kind}: {name}" for kind in names for name in names[kind])
    yield from sorted(line for line in lines if ": fedhpo." not in line)  # those are private


if __name__ == "__main__":
    sys.modules["ray"] = None  # it may start only through tests/sealed.py
    # The keys and names are read before a command can load a plugin that is installed.
    parts = [list(part()) for part in (python_names, config_keys, registered_names, commands)]
    print("\n\n".join("\n".join(part) for part in [*parts, json_fields()]))
