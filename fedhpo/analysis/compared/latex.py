"""`comparison.tex`: a tabular that needs no package, and in which users' text stays text."""

import re
import unicodedata

from fedhpo.analysis.compared import tables
from fedhpo.analysis.compared.results import Comparison
from fedhpo.analysis.wording import printable, without_folders
from fedhpo.metrics.costs import BYTES_DOWN, BYTES_UP, EPSILON

_WRAPPED = 24  # characters, from which a column of text gets a fixed width
_RAGGED = r"\rightskip=0pt plus 1fil\relax "  # \raggedright would redefine the end of a row
# A table wider than the text is scaled down where graphicx is loaded, and else centred on it.
_FITTED = (
    r"\noindent\ifdim\wd0>\linewidth\ifdefined\resizebox\resizebox{\linewidth}{!}{\usebox0}"
    r"\else\makebox[\linewidth]{\usebox0}\fi\else\usebox0\fi"
)
_GREEK = "alpha beta gamma delta varepsilon zeta eta theta iota kappa lambda mu nu xi"
_GREEK += " o pi rho varsigma sigma tau upsilon varphi chi psi omega"
_CAPITALS = ("gamma", "delta", "theta", "lambda", "xi", "pi", "sigma", "psi", "omega")
_SPELLINGS = {
    **{sign: f"\\{sign}" for sign in "#$%&_{}"},
    **{sign: f"${sign}$" for sign in "<>|"},
    **{sign: f"{{{sign}}}" for sign in "[]*`'"},  # which would join what stands before them
    "\\": r"\textbackslash{}",
    "~": r"\textasciitilde{}",
    "^": r"\textasciicircum{}",
    '"': r"\texttt{\char34}",
    "\N{MICRO SIGN}": r"$\mu$",
    "\N{MULTIPLICATION SIGN}": r"$\times$",
    "\N{MINUS SIGN}": "$-$",
    "\N{EN DASH}": "{--}",
    "\N{EM DASH}": "{---}",
    "\N{NO-BREAK SPACE}": "~",
    **{"±": r"$\pm$", "≤": r"$\le$", "≥": r"$\ge$", "∞": r"$\infty$", "…": r"\dots{}"},
    **{"†": r"$^\dagger$", "‡": r"$^\ddagger$", "²": "$^2$", "ß": r"\ss{}", "Ω": r"$\Omega$"},
    **{"ø": r"\o{}", "Ø": r"\O{}", "æ": r"\ae{}", "ł": r"\l{}", "Ł": r"\L{}"},
}
for _code, _name in enumerate(_GREEK.split(), ord("\N{GREEK SMALL LETTER ALPHA}")):
    _SPELLINGS[chr(_code)] = "$o$" if _name == "o" else f"$\\{_name}$"
    if _name in _CAPITALS:
        _SPELLINGS[chr(_code).upper()] = f"$\\{_name.capitalize()}$"
_ACCENTS = dict(zip("\u0300\u0301\u0302\u0303\u0308\u030a\u030c\u0327", "`'^~\"rvc", strict=True))


def escaped(text: str) -> str:
    """LaTeX that prints `text`, under any engine."""
    spelt = "".join(map(_spelt, unicodedata.normalize("NFC", printable(text))))
    return re.sub(r"(?<!\{)(?<!\{-)-(?=-)", "-{}", spelt)  # two hyphens would be a dash


def _spelt(character: str) -> str:
    if character in _SPELLINGS or character.isascii():
        return _SPELLINGS.get(character, character)
    letter, accent = (decomposed := unicodedata.normalize("NFD", character))[0], decomposed[1:]
    if letter.isascii() and letter.isalpha() and accent in _ACCENTS:
        return f"\\{_ACCENTS[accent]}{{{letter}}}"
    # pdfTeX stops at a character that it does not know. XeTeX and LuaTeX take any.
    return f"\\ifdefined\\Umathcode{{{character}}}\\else{{[U+{ord(character):04X}]}}\\fi{{}}"


def _number(cell: str) -> str:
    return re.sub(r"(?<![\w}])-(?=\d)", "$-$", escaped(cell))


def latex_table(comparison: Comparison) -> bytes:
    """The main metric, the traffic and the params, with notes beneath."""
    name, title = next(iter(tables.metrics(comparison).items()), ("", "score"))
    scores = tables.score_grid(comparison, name, title)
    costs = tables.cost_grid(comparison, (BYTES_UP, BYTES_DOWN, EPSILON))
    params = ["params", *tables.params_in_words(comparison)]
    header, *rows = (
        [
            escaped(label),
            *map(_number, numbers + cost[1:]),
            _RAGGED * (len(found) > _WRAPPED / 2) + escaped(found),
        ]
        for (label, *numbers), cost, found in zip(scores, costs, params, strict=True)
    )
    ends = [
        f"p{{{width}cm}}" if max(map(len, texts)) > _WRAPPED else "l"
        for texts, width in (([row[0] for row in scores], 3), (params, 2.3))
    ]
    notes = [tables.how_to_read(comparison), *(text for _, text in tables.cautions(comparison))]
    lines = [
        "% Written by fedhpo compare. Read it in within a table environment.",
        "{\\footnotesize\\setlength{\\tabcolsep}{3pt}",
        "\\sbox0{\\ignorespaces",
        f"\\begin{{tabular}}{{{ends[0]}{'r' * (len(header) - 2)}{ends[1]}}}",
        "\\hline",
        f"{' & '.join(header)} \\\\",
        "\\hline",
        *(f"{' & '.join(row)} \\\\" for row in rows),
        "\\hline",
        "\\end{tabular}",
        "\\unskip}",
        _FITTED,
        "\\par\\smallskip\\raggedright",
        *(f"{escaped(without_folders(note))}\\par" for note in notes if note),
        "}",
    ]
    return "".join(f"{line}\n" for line in lines).encode()
