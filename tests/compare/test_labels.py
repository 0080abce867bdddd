import re
import shutil
import subprocess
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

import fedhpo
from fedhpo.analysis.compared.index import subfolder_name
from fedhpo.analysis.compared.latex import escaped

LABELS = st.text(min_size=1, max_size=30).filter(str.strip)


def test_a_label_is_the_text_that_was_typed():
    Path("a.yaml").write_text(
        "compare:\n  methods: {no: {}, 0.10: null, a.b: {fedprox: {mu: 1e-3}}}"
    )
    methods = fedhpo.load_config("a.yaml").compare.methods
    assert methods == {"no": {}, "0.10": {}, "a.b": {"fedprox.mu": 0.001}}


def test_an_override_changes_or_adds_one_method():
    cfg = {"compare.methods": {"µ=0.1": {"fedprox.mu": 0.1, "hpo.ss": {"model.hidden": [1]}}}}
    words = [
        ("compare.methods.µ=0.1.fedprox.mu", "0.2"),
        ("compare.methods.µ=0.1.hpo.ss.model.layer", "[2]"),
        "compare.methods.v1.2={fedprox.use: true}",
        "compare.methods.New.federate.method=FedDyn",
    ]
    assert fedhpo.load_config(cfg, words).compare.methods == {
        "µ=0.1": {"fedprox.mu": 0.2, "hpo.ss": {"model.hidden": [1], "model.layer": [2]}},
        "v1.2": {"fedprox.use": True},
        "New": {"federate.method": "FedDyn"},
    }
    with pytest.raises(fedhpo.ConfigError, match=r"unknown key 'fedporx\.mu'"):
        fedhpo.load_config(cfg, ["compare.methods.New.fedporx.mu=1"])


@given(LABELS.filter(lambda label: label != "<<"))
def test_a_dumped_config_keeps_its_labels(label):
    cfg = fedhpo.load_config({"compare.methods": {label: {"fedprox.mu": 1}}})
    Path("a.yaml").write_text(cfg.dump(), encoding="utf-8")
    assert fedhpo.load_config("a.yaml").compare.methods == {label: {"fedprox.mu": 1.0}}


@given(st.lists(LABELS | st.sampled_from(["a", "A", "a-2", "..", "a/"])))
def test_each_label_gets_a_plain_name_of_its_own(labels):
    taken = []
    for label in labels:
        taken.append(subfolder_name(label, taken))
    assert len({name.lower() for name in taken}) == len(labels)
    assert all(re.fullmatch(r"[A-Za-z0-9][\w-]{0,50}", name, re.ASCII) for name in taken)


@pytest.mark.parametrize(
    ("label", "latex"),
    [
        ("µ=0.1 & 5%_x", r"$\mu$=0.1 \& 5\%\_x"),
        (r"\input{x}", r"\textbackslash{}input\{x\}"),
        ("[1] a--b^^5c", r"{[}1{]} a-{}-b\textasciicircum{}\textasciicircum{}5c"),
        ("Δé\n", r"$\Delta$\'{e}\textbackslash{}x0a"),
    ],
)
def test_a_label_is_spelt_for_latex(label, latex):
    assert escaped(label) == latex


@pytest.mark.skipif(not shutil.which("pdflatex"), reason="there is no pdflatex on PATH")
def test_the_latex_table_compiles_without_a_package():
    codes = [*range(1, 0x180), *range(0x391, 0x3CA), 0x2020, 0x4E2D, 0x1F600]
    labels = ["[1]", "*", "".join(map(chr, codes))]
    methods = {label: {"fedprox.mu": -1} for label in labels} | {"a_b": {}}
    cfg = {"data.type": "wine", "federate.total_round_num": 2, "compare.methods": methods}
    fedhpo.compare(
        cfg | {"hpo.scheduler": "grid", "hpo.ss": {"train.optimizer.lr": [0.01, 0.1, 1]}}
    )
    body = r"\begin{table}\input{hpo/comparison.tex}\end{table}"
    Path("paper.tex").write_text(
        rf"\documentclass{{article}}\begin{{document}}{body}\end{{document}}"
    )
    done = subprocess.run(
        ["pdflatex", "-halt-on-error", "-draftmode", "paper"], capture_output=True
    )
    assert done.returncode == 0, done.stdout[-1000:]


@pytest.mark.skipif(not shutil.which("pdflatex"), reason="there is no pdflatex on PATH")
def test_a_wide_latex_table_is_not_overfull_and_a_tiny_difference_shows():
    methods = {"FedAvg": {}, "FedProx, hardly at all": {"fedprox.use": True, "fedprox.mu": 1e-2}}
    methods["FedNova"] = {"federate.method": "FedNova"}  # FedAvg but for rounding, at equal steps
    cfg = {"data.type": "wine", "federate.total_round_num": 2, "train.local_update_steps": 3}
    fedhpo.compare(cfg | {"compare.methods": methods})
    table = Path("hpo/comparison.tex").read_text()
    assert "e-0" in table and "+0.000 " not in table
    assert "& 0 & 0 to 0 &" in table.partition("FedNova")[2]
    body = r"\begin{document}\input{hpo/comparison.tex}\end{document}"
    Path("paper.tex").write_text(rf"\documentclass{{article}}{body}")
    done = subprocess.run(
        ["pdflatex", "-halt-on-error", "-draftmode", "paper"], capture_output=True
    )
    assert done.returncode == 0 and b"Overfull" not in done.stdout, done.stdout[-1000:]
