"""What a page is made of. All text here is plain; the template escapes it."""

from collections.abc import Sequence
from dataclasses import dataclass

from fedhpo.analysis.report.drawing import Picture


@dataclass(frozen=True)
class Remark:
    """A paragraph. Its tone is 'plain', 'headline', 'finding', 'good', 'caution' or 'command'."""

    text: str
    tone: str = "plain"
    lead: str = ""  # the words in bold that open it


@dataclass(frozen=True)
class Table:
    """Rows of text under a header."""

    header: Sequence[str]
    rows: Sequence[Sequence[str]]
    starred: bool = False  # whether the first row is the winner's
    notes: Sequence[str] = ()  # a line beneath each row
    boxed: bool = False  # whether many rows scroll in a box, so that they do not fill the page


@dataclass(frozen=True)
class Section:
    """The answer to one question. A page leaves out a section that has nothing in it."""

    name: str  # its anchor, and its entry in the menu
    title: str
    blocks: Sequence[Remark | Table] = ()
    pictures: Sequence[Picture] = ()


@dataclass(frozen=True)
class Page:
    """A whole report."""

    title: str
    subtitle: str
    sections: Sequence[Section]
