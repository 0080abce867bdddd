"""The manual is true: its code runs, its links resolve and its lists are complete."""

import ast
import importlib
import inspect
import re
import runpy
import shlex
import shutil
import subprocess
import sys
from pathlib import Path
from urllib.parse import unquote, urlsplit

import numpy as np
import pytest

import fedhpo
from fedhpo.config.plugins import load_plugins
from tests.commands import ROOT, cli, write_config
from tests.manual import PAGES, Block, Html, anchors, links, steps, text_of
from tests.released.interface import PUBLIC_MODULES

# What is not run, as a pattern for the start of a command or a block, and why.
NOT_RUN = {
    r"python3 -m venv |source \.venv/|pip install ": "installs packages",
    r"make ": "installs packages",
    r"(\w+=\S+ )*python benchmarks/": "is a benchmark",
    r"fedhpo .*hpo\.executor=ray": "needs a Ray cluster",
    r"from fedhpo\.integrations\.flower |flwr run ": "needs a Flower federation",
}
NOT_CODE = {"text"}
FILE_NAME = re.compile(r"# (\w+\.(py|yaml))\n")


def write_table():
    rng = np.random.default_rng(0)
    rows = [
        f"{'abc'[row % 3]},{a:.3f},{b:.3f},{int(a + b + noise > 0)}"
        for row, (a, b, noise) in enumerate(rng.normal(size=(150, 3)))
    ]
    Path("sites.csv").write_text("\n".join(["client,a,b,label", *rows]))


# Every page starts with configs/ and a reader's sites.csv. These speak of one more file of theirs.
READERS_CONFIG = {"docs/federatedscope.md": "sha.yaml"}


def is_left_out(block):
    return any(re.match(pattern, block.code) for pattern in NOT_RUN)


def run(block, page, names):
    """Do with a block what a reader would. `names` are the page's Python variables."""
    if file := FILE_NAME.match(block.code):
        Path(file[1]).write_text(block.code, encoding="utf-8")
    if block.language == "python":
        # The blank lines make a traceback point into the page.
        code = compile("\n" * (block.line - 1) + block.code, str(ROOT / page), "exec")
        if file:
            load_plugins([file[1]])
        elif not is_left_out(block):
            exec(code, names)
    elif block.language == "yaml":
        Path("block.yaml").write_text(block.code, encoding="utf-8")
        fedhpo.load_config("block.yaml")
    elif block.language == "sh":
        if not is_left_out(block):
            program, *words = shlex.split(block.code, comments=True)
            assert program == "fedhpo", "only fedhpo's commands are run; list others in NOT_RUN"
            cli(*words)
    else:
        assert block.language in NOT_CODE, "mark the block as python, sh, yaml or text"


@pytest.mark.parametrize("page", [page for page in PAGES if any(steps(text_of(page)))])
def test_the_code_of_a_page_runs_in_order(page, monkeypatch):
    monkeypatch.setitem(sys.modules, "ray", None)  # it may start only through tests/sealed.py
    monkeypatch.setattr(sys, "path", list(sys.path))
    shutil.copytree(ROOT / "configs", "configs")
    write_table()
    if page in READERS_CONFIG:
        write_config(name=READERS_CONFIG[page])
    names = {"__name__": "__main__"}
    for block in steps(text_of(page)):
        try:
            run(block, page, names)
        except Exception as error:
            error.add_note(f"in the block at {page}:{block.line}")
            raise


@pytest.mark.parametrize(
    ("block", "error"),
    [
        (Block("python", "import fedhpo\nfedhpo.tuna", 1), AttributeError),
        (Block("yaml", "hpo: {repeats: 3}", 1), fedhpo.ConfigError),
        (Block("sh", "fedhpo tune missing.yaml", 1), AssertionError),
        (Block("sh", "ls", 1), AssertionError),
        (Block("bash", "fedhpo --version", 1), AssertionError),
    ],
)
def test_a_wrong_or_unlisted_block_fails(block, error):
    with pytest.raises(error):
        run(block, "README.md", {})


def test_commands_are_read_with_their_lines():
    page = "Text\n\n```sh\n# a remark\nfedhpo a \\\n  b\n\nfedhpo c  # why\n```\n"
    found = [(shlex.split(block.code, comments=True), block.line) for block in steps(page)]
    assert found == [(["fedhpo", "a", "b"], 5), (["fedhpo", "c"], 8)]


@pytest.mark.parametrize("pattern", NOT_RUN)
def test_each_reason_not_to_run_is_needed(pattern):
    blocks = (block for page in PAGES for block in steps(text_of(page)))
    assert any(re.match(pattern, block.code) for block in blocks), "remove it from NOT_RUN"


def broken_links(text, path):
    for link in links(text):
        url = urlsplit(link)
        if url.scheme:
            continue
        target = path.parent / unquote(url.path) if url.path else path
        if not target.exists() or (
            url.fragment and unquote(url.fragment) not in anchors(target.read_text("utf-8"))
        ):
            yield link


@pytest.mark.parametrize("page", PAGES)
def test_links_and_anchors_resolve(page):
    assert list(broken_links(text_of(page), ROOT / page)) == []


def test_a_missing_file_or_anchor_is_a_broken_link():
    text = "# `rs`: a b\n[1](#rs-a-b) [2](#rs) [3](a.md#rs-a-b) ![4](b.png) <a href='c.md'>5</a>"
    Path("a.md").write_text(text)
    assert list(broken_links(text, Path("a.md"))) == ["#rs", "b.png", "c.md"]


@pytest.mark.parametrize("page", PAGES)
def test_the_files_that_a_page_names_exist(page):
    named = r"(?<![\w/.])(?:benchmarks|configs|docs|examples|fedhpo|tests)/[\w/.-]*[\w/]"
    assert [path for path in re.findall(named, text_of(page)) if not (ROOT / path).exists()] == []


def test_the_config_reference_is_current():
    script = runpy.run_path(str(ROOT / "docs/make_config_reference.py"))
    current = text_of("docs/config-reference.md") == script["reference"]()
    assert current, "docs/config-reference.md is stale. Run `make docs`."


def exported_by(module):
    """`__all__`, read from the source where importing would need an extra."""
    if ".integrations." not in module:
        return importlib.import_module(module).__all__
    source = (ROOT / f"{module.replace('.', '/')}.py").read_text()
    return ast.literal_eval(re.search(r"^__all__ = (\[.*?\])", source, re.M | re.S)[1])


def test_the_api_page_lists_exactly_the_public_names():
    listed = re.findall(r"^::: (\S+)", text_of("docs/api.md"), re.M)
    adapters = [f"fedhpo.integrations.{p.stem}" for p in ROOT.glob("fedhpo/integrations/[!_]*.py")]
    modules = [*PUBLIC_MODULES, *adapters]
    public = [f"{module}.{name}" for module in modules for name in exported_by(module)]
    assert sorted(listed) == sorted(public)


def built_site(folder):
    """The built pages, by path."""
    command = [sys.executable, "-m", "mkdocs", "build", "--strict", "--site-dir", folder]
    done = subprocess.run(command, cwd=ROOT, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    pages = (path for path in folder.glob("*.html") if path.name != "404.html")
    return {path: Html(path.read_text("utf-8")) for path in pages}


def test_the_site_builds_whole_and_loads_nothing_from_other_hosts(tmp_path):
    site = built_site(tmp_path / "site")
    assert len(site) == len(PAGES) - 1  # all but the README
    for path, page in site.items():
        assert [link for link in page.loads if urlsplit(link).netloc] == [], path.name
        for url in map(urlsplit, page.links):
            target = path.parent / unquote(url.path) if url.path else path
            if not url.scheme:
                assert target.exists(), (path.name, url)
                assert not url.fragment or url.fragment in site[target].ids, (path.name, url)
    (api,) = (page for path, page in site.items() if path.name == "api.html")
    assert undocumented(api.ids) == []


def undocumented(entries):
    """The public classes' methods and properties that have no entry in the API reference."""
    modules = map(importlib.import_module, ("fedhpo", "fedhpo.trajectories"))
    members = [
        f"{module.__name__}.{name}.{member}"
        for module in modules
        for name in module.__all__
        if inspect.isclass(kind := getattr(module, name))
        for member, value in vars(kind).items()
        if member[0] != "_" and (inspect.isfunction(value) or isinstance(value, property))
    ]
    return [member for member in members if member not in entries]
