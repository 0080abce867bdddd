"""Inputs that are a mapping of arrays, and outputs that hold `logits`."""

from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
import torch
from torch import nn

import fedhpo
from fedhpo.errors import ConfigError, DataError
from tests.commands import cli

COURSE = {"federate.total_round_num": 2, "train.optimizer.lr": 0.5, "eval.metrics": ["acc"]}
SEARCH = COURSE | {"hpo.scheduler": "grid", "hpo.ss": {"train.optimizer.lr": [0.1, 0.5]}}
LOSS = "client_summarized_weighted_avg.test_avg_loss"


class Masked(nn.Module):
    def __init__(self):
        super().__init__()
        self.embedding, self.head = nn.Embedding(6, 4), nn.Linear(4, 2)

    def forward(self, input_ids, attention_mask):
        assert attention_mask.dtype == torch.bool
        summed = (self.embedding(input_ids) * attention_mask[..., None]).sum(1)
        return SimpleNamespace(logits=self.head(summed))


class OfOneArray(Masked):
    def forward(self, x):
        return super().forward(x[:, 0], x[:, 1] > 0).logits


def clients(form=lambda x, y: (x, y), positions=(5, 5)):
    rng = np.random.default_rng(0)

    def part(length):
        ids = rng.integers(0, 6, (8, length)).astype(np.int32)
        x = {"input_ids": ids, "attention_mask": rng.random(ids.shape) < 0.7}
        return form(x, ids[:, 0] % 2)

    splits = "train", "val", "test"
    return {name: {s: part(n) for s in splits} for name, n in zip("ab", positions, strict=True)}


def rows(x, y):
    return [({key: x[key][row] for key in x}, y[row]) for row in range(len(y))]


FORMS = {
    "pair": lambda x, y: (x, y),
    "tensors": lambda x, y: {"x": {key: torch.tensor(x[key]) for key in x}, "y": y},
    "labels": lambda x, y: x | {"labels": y},
    "rows": rows,
    "rows with labels": lambda x, y: [own | {"label": label} for own, label in rows(x, y)],
    "dataset": lambda x, y: torch.utils.data.Subset(rows(x, y), range(len(y))),
}


def test_every_form_of_a_mapping_trains_as_the_same_numbers_in_one_array():
    stacked = clients(lambda x, y: (np.stack([*x.values()], 1), y))
    expected = fedhpo.train(COURSE | {"federate.engine": "loop"}, stacked, OfOneArray)[LOSS]
    for name, form in FORMS.items():
        assert fedhpo.train(COURSE, clients(form), Masked)[LOSS] == pytest.approx(expected), name


@pytest.mark.parametrize(
    ("form", "error", "words"),
    [
        (lambda x, y: (x | {"age": y}, y), ConfigError, "unexpected keyword argument 'age'"),
        (lambda x, y: ({"input_ids": x["input_ids"]}, y), ConfigError, "'attention_mask'"),
        (lambda x, y: (x | {"text": ["a"] * 8}, y), DataError, "'text' is <U1"),
        (lambda x, y: (x | {"age": y[:3]}, y), DataError, r"'age' \(3,\)"),
        (lambda x, y: (x | {"age": y * np.nan}, y), DataError, "row 0: the input 'age' is nan"),
        (lambda x, y: x, DataError, "must be 'labels'"),
        (lambda x, y: {"x": x, "y": y, "weight": y}, DataError, "'weight' beside"),
    ],
)
def test_a_key_that_does_not_fit_is_named(form, error, words):
    with pytest.raises(error, match=words):
        fedhpo.train(COURSE, clients(form), Masked)


def test_a_key_that_only_kwargs_take_gets_a_warning(caplog):
    class Lenient(Masked):
        def forward(self, input_ids, attention_mask, **kwargs):
            return super().forward(input_ids, attention_mask)

    fedhpo.train(COURSE, clients(lambda x, y: (x | {"age": y}, y)), Lenient)
    assert caplog.text.count("does not name 'age'") == 1


def test_floats_get_the_models_type_and_a_lazy_layer_loads():
    class Scaled(nn.Module):
        def __init__(self):
            super().__init__()
            self.head = nn.LazyLinear(1, dtype=torch.float64)

        def forward(self, values, factor):
            return self.head(values * factor[:, None])

    data = clients(lambda x, y: ({"values": x["input_ids"] / 9, "factor": y / 2}, y / 2))
    reported = fedhpo.tune(SEARCH | {"eval.metrics": []}, data, Scaled).best_result[LOSS]
    model, parts = fedhpo.load_model("hpo", Scaled), [own["test"] for own in data.values()]
    assert np.square([model.predict(x) - y for x, y in parts]).mean() == pytest.approx(reported)


def test_parts_that_differ_are_named_with_a_way_out():
    data = clients()
    del data["b"]["val"][0]["attention_mask"]
    with pytest.raises(DataError, match="client 'b', val: x lacks 'attention_mask'"):
        fedhpo.train(COURSE, data, Masked)
    with pytest.raises(DataError, match=r"client 'b', train: .*'input_ids'.*Pad all parts"):
        fedhpo.train(COURSE, clients(positions=(5, 7)), Masked)


def test_the_winner_predicts_its_score_and_other_inputs_are_noticed(caplog):
    fedhpo.register_model("masked", lambda model_cfg, input_shape: Masked())
    cfg, data = SEARCH | {"model.type": "masked"}, clients()
    reported = fedhpo.tune(cfg, data).best_result[LOSS]
    assert "input_ids, attention_mask" in Path("hpo/report.html").read_text()
    model, parts = fedhpo.load_model("hpo"), [own["test"] for own in data.values()]
    chances = [model.predict_proba(x)[np.arange(8), y] for x, y in parts]
    assert -np.log(chances).mean() == pytest.approx(reported, rel=1e-5)

    x, _ = parts[0]
    expected = model.module(**model.encode(x)).logits.argmax(1).tolist()
    longer = {key: np.pad(values, ((0, 0), (0, 3))) for key, values in x.items()}
    assert model.predict(longer | {"age": np.ones(8)}).tolist() == expected
    assert "trained without age" in caplog.text
    np.savez("new.npz", **x)
    cli("predict", "hpo", "new.npz", "-o", "scored.csv")
    assert pd.read_csv("scored.csv")["prediction"].tolist() == expected
    with pytest.raises(DataError, match="lacks 'attention_mask'"):
        model.predict({"input_ids": x["input_ids"]})
    with pytest.raises(DataError, match="Give a mapping"):
        model.predict(x["input_ids"])
    assert "'mapping'" in cli("export", "hpo", "-o", "model.onnx", status=2).stderr

    x["attention_mask"][0, 0] ^= True
    with pytest.raises(fedhpo.errors.FolderError, match="data"):
        fedhpo.tune(cfg, data)


@pytest.mark.parametrize("engine", ["auto", "fused", "loop"])
def test_logits_are_unwrapped_on_every_engine(engine):
    def model(wrap):
        class Wrapping(nn.Linear):
            def forward(self, x):
                return wrap(super().forward(x))

        return lambda: Wrapping(13, 3)

    cfg = COURSE | {"data.type": "wine", "federate.engine": engine}
    expected = fedhpo.train(cfg, model=model(lambda z: z))[LOSS]
    for wrap in (lambda z: {"logits": z, "loss": None}, lambda z: SimpleNamespace(logits=z)):
        assert fedhpo.train(cfg, model=model(wrap))[LOSS] == pytest.approx(expected)
