"""What the site needs beyond the pages: CONTRIBUTING.md, and the names that load on first use."""

import re
import runpy
from pathlib import Path
from typing import Any

import griffe
from mkdocs.config.defaults import MkDocsConfig
from mkdocs.structure.files import File, Files

ROOT = Path(__file__).parents[1]


def on_files(files: Files, config: MkDocsConfig) -> None:
    text = (ROOT / "CONTRIBUTING.md").read_text(encoding="utf-8").replace("](docs/", "](")
    files.append(File.generated(config, "contributing.md", content=text))


def on_page_markdown(markdown: str, **_: Any) -> str:
    """The site holds no other file of the repository, so a link to one becomes its text."""
    markdown = markdown.replace("](../CONTRIBUTING.md", "](contributing.md")
    return re.sub(r"\[([^][]+)\]\(\.\./[^)]*\)", r"\1", markdown)


class PublicNames(griffe.Extension):
    """Shows the public names to griffe, which reads the source without running it."""

    def on_instance(self, *, obj: griffe.Object, **_: Any) -> None:
        """Griffe takes only the plural for a section of code."""
        if obj.docstring:
            obj.docstring.value = re.sub(r"(?m)^Example:$", "Examples:", obj.docstring.value)

    def on_package(self, *, pkg: griffe.Module, **_: Any) -> None:
        """Add the names that `fedhpo.__getattr__` gives, and hide what is private in them."""
        homes = runpy.run_path(str(pkg.filepath))["_HOME"]
        for name, module in homes.items():
            pkg.set_member(name, griffe.Alias(name, f"fedhpo.{module}.{name}"))
        for name in ("Study", "Trial"):  # fedhpo alone calls their constructors
            pkg[name].final_target.del_member("__init__")
        for name in pkg["kinds"].exports:  # of these, only the constructors are public
            for member in pkg["kinds"][str(name)].all_members.values():
                member.docstring = member.docstring if member.name == "__init__" else None
