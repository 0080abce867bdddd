"""From experiments to the bytes of one HTML file."""

from collections.abc import Sequence
from dataclasses import replace
from functools import cache
from importlib.util import find_spec
from pathlib import Path
from typing import TYPE_CHECKING

from fedhpo.analysis.experiment import Experiment
from fedhpo.analysis.report import comparison, single
from fedhpo.analysis.report.blocks import Page, Remark
from fedhpo.analysis.wording import printable
from fedhpo.errors import RunError
from fedhpo.store.encoding import to_json

if TYPE_CHECKING:
    from jinja2 import Template

_HERE = Path(__file__).parent


def render(experiments: Sequence[Experiment]) -> bytes:
    """The report of one experiment, or the comparison of several."""
    page = single.page(experiments[0]) if len(experiments) == 1 else comparison.page(experiments)
    return html_of(page)


def html_of(page: Page) -> bytes:
    """A self-contained file."""
    sections = [
        replace(section, blocks=[block for block in section.blocks if block != Remark("")])
        for section in page.sections
        if section.blocks or section.pictures
    ]
    style = (_HERE / "report.css").read_text(encoding="utf-8")
    text = _template().render(page=page, sections=sections, style=style)
    before, after = text.encode().split(b"<!-- scripts -->")
    figures = [picture.figure for section in sections for picture in section.pictures]
    if not figures:
        return before + after
    # Plotly's 5 MB go around the template, which would decode, copy and encode them.
    scripts = [
        b'<script type="application/json" id="figures">',
        to_json(figures).replace(b"<", b"\\u003c"),  # no text can close this element
        b"</script>\n<script>",
        _plotly_js(),
        b"</script>\n<script>",
        (_HERE / "report.js").read_bytes(),
        b"</script>",
    ]
    return b"".join([before, *scripts, after])


@cache
def _template() -> "Template":
    from jinja2 import Template

    source = (_HERE / "report.html").read_text(encoding="utf-8")
    return Template(source, autoescape=True, trim_blocks=True, optimized=False, finalize=_text)


def _text(value: object) -> object:
    """Users' text as the terminal shows it. The page's own markup passes."""
    return value if hasattr(value, "__html__") else printable(value)


def _plotly_js() -> bytes:
    """The browser library that ships with the Python package, found without importing that."""
    spec = find_spec("plotly")
    if spec is None or spec.origin is None:
        raise RunError("The report needs plotly. Install it with `pip install plotly`.")
    return (Path(spec.origin).parent / "package_data" / "plotly.min.js").read_bytes()
