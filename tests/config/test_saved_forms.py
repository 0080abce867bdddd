from pathlib import Path

import pytest

import fedhpo

CLEAN = """\
outdir: café
model:
  type: mlp
train:
  optimizer: {type: Adam, lr: 1e-3}
eval:
  split: [val]
hpo:
  scheduler: sha
  larger_better: false
"""


def loaded(content):
    Path("c.yaml").write_bytes(content)
    return fedhpo.load_config("c.yaml").to_dict()


@pytest.mark.parametrize(
    "content",
    [
        *(CLEAN.encode(name) for name in ("utf-8-sig", "utf-16", "utf-16-be", "cp1252")),
        CLEAN.replace("\n", "\r\n").encode(),
        CLEAN.replace("\n", "   \n\n").replace(": ", ":   ").encode(),
        f"# My experiment\n---\n{CLEAN}".encode(),
        CLEAN.replace("mlp", "MLP")
        .replace("Adam", "adam")
        .replace("sha", "SHA")
        .replace("false", "FALSE")
        .encode(),
        CLEAN.replace("[val]", "[Validation]").encode(),
    ],
)
def test_a_config_as_people_save_it_is_the_clean_one(content):
    assert loaded(content) == loaded(CLEAN.encode())


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (CLEAN.replace("  type: mlp", "\ttype: mlp"), "line 3: not valid YAML: a tab"),
        (
            CLEAN.replace("scheduler: ", "scheduler:\xa0"),
            "line 9: not valid YAML: a no-break space",
        ),
        (CLEAN.replace("1e-3", "0,001"), "line 5"),
        (CLEAN + "fedprox.mu: 0,5\n", "line 11.*0,5"),
        (CLEAN.replace("model:", "Model:"), "Did you mean 'model.type'"),
        (f"My experiment\n{CLEAN}", "line 2"),
        ("", "is empty"),
    ],
)
def test_a_doubtful_config_is_refused_with_the_cause(text, cause):
    with pytest.raises(fedhpo.ConfigError, match=cause):
        loaded(text.encode())
