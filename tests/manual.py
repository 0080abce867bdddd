"""The manual's pages, parsed into code blocks, links and anchors."""

import functools
import re
from collections import Counter
from html.parser import HTMLParser
from typing import NamedTuple

from markdown_it import MarkdownIt

from tests.commands import ROOT

PAGES = [
    "README.md",
    "CONTRIBUTING.md",
    *sorted(path.relative_to(ROOT).as_posix() for path in ROOT.glob("docs/**/*.md")),
]
_MARKDOWN = MarkdownIt("commonmark").enable("table")


class Block(NamedTuple):
    language: str
    code: str
    line: int  # of its first line of code in the page, from 1


def text_of(page):
    return (ROOT / page).read_text(encoding="utf-8")


def steps(text):
    """The code blocks in order, with each command of an `sh` block as a block of its own."""
    for token in _MARKDOWN.parse(text):
        if token.type not in ("fence", "code_block"):
            continue
        block = Block(token.info.strip(), token.content, token.map[0] + 2)
        if block.language != "sh":
            yield block
            continue
        for command in re.finditer(r"^ *[^#\s](.*\\\n)*.*", block.code, re.MULTILINE):
            line = block.line + block.code.count("\n", 0, command.start())
            yield Block("sh", command[0].replace("\\\n", " ").strip(), line)


class Html(HTMLParser):
    """All that a page `links` to, the part of that which it `loads`, and its `ids`."""

    def __init__(self, text):
        super().__init__()
        self.links, self.loads, self.ids = [], [], set()
        self.feed(text)

    def handle_starttag(self, tag, attrs):
        targets = [value for name, value in attrs if name in ("href", "src")]
        self.links += targets
        self.loads += targets if tag != "a" else []
        self.ids.update(value for name, value in attrs if name == "id")


def links(text):
    """The targets of all links and images, in Markdown or in HTML."""
    return Html(_MARKDOWN.render(text)).links


@functools.cache
def anchors(text):
    """The anchors that GitHub gives to the headings."""
    tokens, seen, found = _MARKDOWN.parse(text), Counter(), set()
    for index, token in enumerate(tokens):
        if token.type == "heading_open":
            title = "".join(child.content for child in tokens[index + 1].children)
            slug = re.sub(r"[^\w\- ]", "", title.lower()).replace(" ", "-")
            found.add(f"{slug}-{seen[slug]}" if seen[slug] else slug)
            seen[slug] += 1
    return found
