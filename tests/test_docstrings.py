"""Every public name says what it takes, and the examples in the docstrings run."""

import dataclasses
import doctest
import importlib.util
import inspect
import re
from functools import cached_property

import pytest

import fedhpo

# Each public module, with the library of the extra that it needs.
MODULES = {
    "fedhpo": None,
    "fedhpo.trajectories": None,
    "fedhpo.kinds": None,
    "fedhpo.testing": None,
    "fedhpo.integrations.flower": "flwr",
    "fedhpo.integrations.gym": "gymnasium",
}
PRIVATE_CONSTRUCTORS = {"Trial", "Study", "TrialGroup"}
MAIN = [
    *(f"fedhpo.{name}" for name in fedhpo.__all__ if name.startswith("register_")),
    *(
        f"fedhpo.{name}"
        for names in (
            ("tune", "train", "run", "load_config", "CN", "ExperimentAnalysis", "Space"),
            ("Trainable", "report", "checkpoint_dir", "Repeater", "params_for_client"),
            ("choice", "grid_search", "loguniform", "randint", "sample_from", "uniform"),
        )
        for name in names
    ),
    "fedhpo.trajectories.TrajectoryDataset",
    "fedhpo.trajectories.ExploreSampler",
    "fedhpo.integrations.gym.FederatedTuningEnv",
]


def members(cls):
    """The public methods and properties of a class, but not those that another library defines."""
    packages = ("fedhpo", cls.__module__.partition(".")[0])
    found = {}
    for base in reversed(cls.__mro__):
        if base.__module__.partition(".")[0] not in packages:
            continue
        for name, member in vars(base).items():
            if isinstance(member, classmethod | staticmethod):
                member = member.__func__
            if not name.startswith("_"):
                found[name] = member
    return found


def has_own_docstring(thing):
    """Whether this is code, which carries a docstring, and not a plain value."""
    is_property = isinstance(thing, property | cached_property)
    return is_property or inspect.isfunction(thing) or inspect.isclass(thing)


def public_names():
    """Everything public that is installed, by its full name."""
    found = {}
    for module_name, library in MODULES.items():
        if library and not importlib.util.find_spec(library):
            continue
        module = importlib.import_module(module_name)
        for name in module.__all__:
            thing = found[f"{module_name}.{name}"] = getattr(module, name)
            if inspect.isclass(thing) and module_name != "fedhpo.kinds":
                for member_name, member in members(thing).items():
                    found[f"{module_name}.{name}.{member_name}"] = member
    return found


def docstring(thing):
    """The thing's own docstring: neither an inherited one nor the signature of a dataclass."""
    text = inspect.cleandoc(thing.__doc__ or "")
    generated = dataclasses.is_dataclass(thing) and text.startswith(f"{thing.__name__}(")
    return "" if generated else text


def parameters(thing):
    """The names of what a user passes to a function or a constructor."""
    if inspect.isclass(thing):
        if thing.__name__ in PRIVATE_CONSTRUCTORS:
            return []
        # A NamedTuple takes its fields in __new__.
        thing = thing.__new__ if issubclass(thing, tuple) else thing.__init__
    if not inspect.isfunction(thing):
        return []
    names = inspect.signature(thing).parameters
    return [name for name in names if name not in ("self", "cls") and not name.startswith("_")]


def mentions(text, name):
    """Whether the prose has `name` in backticks or at the head of an entry, as in `a, b: ...`."""
    prose = re.split(r"Examples?:", text)[0]
    entry = rf"^ +(\w+, )*\**{name}(, \w+)*:"
    return bool(re.search(rf"`\**{name}`|{entry}", prose, re.MULTILINE))


def faults(thing):
    """What the docstring of a function, class or property lacks."""
    text = docstring(thing)
    if not text:
        return ["no docstring"]
    return [f"does not name {name}" for name in parameters(thing) if not mentions(text, name)]


def example(name):
    return doctest.DocTestParser().get_doctest(
        docstring(CODE[name]), {"fedhpo": fedhpo, "__name__": "__main__"}, name, None, 0
    )


PUBLIC = public_names()
CODE = {name: thing for name, thing in PUBLIC.items() if has_own_docstring(thing)}
VALUES = [name for name in PUBLIC if name not in CODE]


@pytest.mark.parametrize("name", CODE)
def test_a_public_name_has_a_docstring_that_names_its_parameters(name):
    assert faults(CODE[name]) == []


@pytest.mark.parametrize("name", VALUES)
def test_a_public_value_is_named_in_the_docstring_of_its_module_or_class(name):
    owner, _, short_name = name.rpartition(".")
    owners = PUBLIC[owner].__mro__ if owner in PUBLIC else [importlib.import_module(owner)]
    assert any(mentions(docstring(each), short_name) for each in owners)


@pytest.mark.parametrize("name", [name for name in CODE if example(name).examples])
def test_the_example_prints_what_it_shows(name):
    lines = []
    result = doctest.DocTestRunner(verbose=False).run(example(name), out=lines.append)
    assert not result.failed, "".join(lines)


@pytest.mark.parametrize("name", MAIN)
def test_a_main_name_has_an_example(name):
    if library := MODULES[name.rpartition(".")[0]]:
        pytest.importorskip(library)
    assert example(name).examples


def test_members_of_every_sort_are_found():
    assert {
        "fedhpo.Study.advance",
        "fedhpo.ExperimentAnalysis.best_config",
        "fedhpo.trajectories.TrajectoryDataset.load",
        "fedhpo.TRIAL_INDEX",
    } <= set(PUBLIC)


def test_a_missing_docstring_is_found_also_where_python_supplies_one():
    @dataclasses.dataclass
    class Point:
        x: int

    class Mine(fedhpo.Searcher):
        def suggest(self, trial_id):
            return None

    for thing in (Point, Mine, members(Mine)["suggest"], property(lambda self: 1)):
        assert faults(thing) == ["no docstring"]


def test_a_parameter_is_not_named_by_a_plain_word_or_an_example():
    def scale(values, factor, *, offset=0, clip=False):
        """Multiply `values` by a factor.

        Args:
            offset: Added afterwards.

        Example:
            >>> scale([1], 2, clip=True)  # `clip`
        """

    class Scaler:
        """Scales `values`."""

        def __init__(self, values, factor):
            """Keep `factor`."""

    assert faults(scale) == ["does not name factor", "does not name clip"]
    assert faults(Scaler) == ["does not name factor"]
