"""The public interface is the one in tests/released/interface.txt, no less and no more."""

import re
import subprocess
import sys

import pytest

from tests.commands import ROOT
from tests.released.interface import members, signature

PINNED = "tests/released/interface.txt"
MODULE = "tests.released.interface"
BROKEN = f"""These promises of {PINNED} do not hold.
A program written against a release must keep working (docs/api.md), so keep the old form beside any
new one. A signature may only gain optional parameters at its end:"""
ADDED = f"""These are public, and not in {PINNED}.
What is released stays for good. Make each private, or add its line to promise it.
`python -m {MODULE}` prints them in their places:"""


@pytest.fixture(scope="module")
def today():
    """The listing of a new interpreter, in which no test has registered anything."""
    done = subprocess.run([sys.executable, "-m", MODULE], cwd=ROOT, capture_output=True, text=True)
    assert done.returncode == 0, f"The public interface cannot be listed:\n{done.stderr}"
    return done.stdout.splitlines()


def keeps(new, old):
    """Whether the line `new` is `old`, or that with more optional parameters."""
    if rest := re.search(r", \*\*\w+\)$", old):  # which stays last
        return new.endswith(rest[0]) and keeps(*(s.removesuffix(rest[0]) + ")" for s in (new, old)))
    if new == old or not (old.endswith(")") and new.startswith(old[:-1])):
        return new == old
    added = ((", " if old.endswith("()") else "") + new[len(old) - 1 : -1]).split(", ")
    return not added[0] and all(re.match(r"\w+=|\*", part) for part in added[1:])


def compare(pinned, today):
    """One test has both, so that a changed line is shown beside its new form."""
    lost = [f"- {line}" for line in pinned if line and not any(keeps(new, line) for new in today)]
    new = [f"+ {line}" for line in today if line and line not in pinned]
    return "\n".join([BROKEN, *lost, *new] if lost else [ADDED, *new] if new else [])


def test_the_interface_is_the_pinned_one(today):
    if difference := compare((ROOT / PINNED).read_text(encoding="utf-8").splitlines(), today):
        pytest.fail(difference, pytrace=False)


@pytest.mark.parametrize(
    ("listing", "message"),
    [
        (["g()", "", "f(a)"], ""),
        (["f(a)"], f"{BROKEN}\n- g()"),
        (["f(b)", "g()"], f"{BROKEN}\n- f(a)\n+ f(b)"),
        (["f(a)", "g()", "h()"], f"{ADDED}\n+ h()"),
        (["f(a, *, b=1)", "g(c=2)"], f"{ADDED}\n+ f(a, *, b=1)\n+ g(c=2)"),
        (["f(a, b)", "g()"], f"{BROKEN}\n- f(a)\n+ f(a, b)"),
        (["f(ab=1)", "g()"], f"{BROKEN}\n- f(a)\n+ f(ab=1)"),
    ],
    ids=["same", "removed", "changed", "added", "optional", "required", "renamed"],
)
def test_a_difference_is_explained(listing, message):
    assert compare(["f(a)", "g()"], listing) == message


def test_an_optional_parameter_may_come_before_the_other_keywords():
    assert keeps("f(a, b=1, **more)", "f(a, **more)")
    assert not keeps("f(a, b, **more)", "f(a, **more)")
    assert not keeps("f(a, b=1)", "f(a, **more)")


def test_a_signature_has_kinds_and_defaults_but_no_annotations():
    def function(a: int, /, b: str = "x", *more: int, c: float = 1.0, **rest: int) -> int: ...

    assert signature(function) == "(a, /, b='x', *more, c=1.0, **rest)"


def test_members_include_the_attributes_of_an_instance():
    from fedhpo import Repeater

    assert {"searcher", "repeat", "set_index", "metric", "suggest"} <= members(Repeater).keys()
