import logging
import random

import numpy as np
import pytest
import torch
from torch import nn
from torch.nn.utils.rnn import pad_sequence
from torch.utils.data import DataLoader, Dataset, IterableDataset

import fedhpo
from fedhpo.errors import ConfigError, DataError, FolderError

LOSS = "client_summarized_weighted_avg.val_avg_loss"
COURSE = {
    "federate.total_round_num": 2,
    "dataloader.batch_size": 4,
    "train": {"local_update_steps": 3, "optimizer.lr": 0.1},
    "eval.metrics": ["acc"],
}
LAZY = COURSE | {"data.lazy": True}
GRID = {"scheduler": "grid", "ss": {"train.optimizer.lr": [0.01, 0.1]}}
DRAWS = {"torch": lambda: torch.rand(()).item(), "numpy": np.random.rand, "random": random.random}


class Listed(Dataset):
    def __init__(self, rows, change=lambda x: x):
        self.rows, self.change = rows, change

    def __len__(self):
        return len(self.rows)

    def __getitem__(self, index):
        x, y = self.rows[index]
        return self.change(x), y


def federation(row, part=Listed, sizes=(8, 5, 3)):
    rng = np.random.default_rng(0)
    splits = dict(zip(("train", "val", "test"), sizes, strict=True))
    return {
        client: {split: part([row(rng, k) for k in range(size)]) for split, size in splits.items()}
        for client in "ab"
    }


def vector(rng, index):
    return rng.normal(size=4) + index % 2, index % 2


def sentence(rng, index):
    return torch.from_numpy(rng.integers(1, 9, 2 + index % 5)), index % 2


def padded(rows):
    ids = pad_sequence([x for x, _ in rows], batch_first=True)
    return {"ids": ids, "mask": ids > 0}, torch.tensor([y for _, y in rows])


class Bag(nn.Module):
    def __init__(self):
        super().__init__()
        self.embedding = nn.Embedding(9, 2)

    def forward(self, ids, mask):
        return (self.embedding(ids) * mask[..., None]).sum(1)


ROWS = {
    "vectors": (vector, {"model": {"type": "mlp", "hidden": 8, "dropout": 0.3}}),
    "targets": (lambda rng, k: (rng.normal(size=3), k / 7), {"eval.metrics": ["rmse"]}),
    "pixels": (lambda rng, k: (rng.integers(0, 256, (6, 6, 3), np.uint8), k % 2), {}),
    "tokens": (
        lambda rng, k: (rng.integers(0, 50, 4), k % 3),
        {"model": {"type": "lstm", "hidden": 4, "layer": 1}},
    ),
}


@pytest.mark.parametrize("kind", ROWS)
def test_without_randomness_lazy_equals_eager_and_predicts_alike(kind):
    row, keys = ROWS[kind]
    data = federation(row, sizes=(8, 70, 3))
    eager, lazy = (fedhpo.train(cfg | keys | {"outdir": "."}, data) for cfg in (COURSE, LAZY))
    assert lazy == pytest.approx(eager, rel=1e-4, abs=1e-6)
    part = data["a"]["test"]
    x = np.stack([x for x, _ in part.rows])
    expected, model = fedhpo.load_model("train_1").predict(x), fedhpo.load_model("train_2")
    for rows in (x, part):
        assert model.predict(rows).tolist() == pytest.approx(expected.tolist(), rel=1e-4)


def test_a_model_in_double_precision_gets_such_rows():
    data, model = federation(vector), nn.Linear(4, 2).double()
    assert fedhpo.train(LAZY, data, model) == pytest.approx(fedhpo.train(COURSE, data, model))


@pytest.mark.filterwarnings("ignore:.*torch.jit")
@pytest.mark.parametrize("cfg", [LAZY, COURSE | {"data.augment": ["RandomHorizontalFlip"]}])
def test_torchscript_is_refused_unless_a_module_holds_it(cfg):
    data = federation(lambda rng, k: (rng.normal(size=(2, 2)), k % 2))
    plain = nn.Sequential(nn.Flatten(), nn.Linear(4, 2))
    scripted = torch.jit.script(plain)
    with pytest.raises(ConfigError, match="TorchScript"):
        fedhpo.train(cfg, data, scripted)
    expected = fedhpo.train(cfg, data, plain)
    assert fedhpo.train(cfg, data, nn.Sequential(scripted)) == pytest.approx(expected, rel=1e-4)


def test_only_a_few_rows_are_alive_at_once():
    alive = {"now": 0, "most": 0}

    class Counted(np.ndarray):
        def __del__(self):
            alive["now"] -= 1

    def counted(x):
        alive["now"] += 1
        alive["most"] = max(alive.values())
        return x.view(Counted)

    data = federation(vector, lambda rows: Listed(rows, counted), (100, 200, 200))
    fedhpo.register_data("counted", lambda cfg: data)
    fedhpo.tune(LAZY | {"data.type": "counted", "hpo": GRID})
    assert 4 <= alive["most"] <= 64


@pytest.mark.parametrize("library", DRAWS)
def test_draws_are_new_in_each_epoch_and_round_and_the_same_in_each_run(library):
    def run():
        seen = []

        class Watching(nn.Linear):
            def forward(self, x):
                if self.training:
                    seen.extend(x[:, 0].tolist())
                return super().forward(x)

        data = federation(vector, lambda rows: Listed(rows, lambda x: x + DRAWS[library]()))
        DRAWS[library]()  # the caller's generators stand elsewhere each time
        result = fedhpo.train(LAZY, data, lambda: Watching(4, 2))
        return result, seen[-2 * 2 * 3 * 4 :]  # rounds, clients, steps, rows

    (result, seen), again = run(), run()
    assert (result, seen) == again
    assert len(set(seen)) == len(seen)


def test_a_search_on_random_rows_is_the_same_in_any_cohort_and_notices_other_data():
    def noisy(x):
        return x + sum(draw() for draw in DRAWS.values())

    data = federation(vector, lambda rows: Listed(rows, noisy))

    def scores(folder, **hpo):
        analysis = fedhpo.tune(LAZY | {"hpo": GRID | hpo | {"working_folder": folder}}, data)
        return [trial.last_result[LOSS] for trial in analysis.trials]

    assert scores("one", cohort_size=1) == scores("both") == scores("both")
    data["b"]["train"].rows[-1][0][0] += 0.01
    with pytest.raises(FolderError, match="data"):
        scores("both")


def test_a_generator_that_cannot_be_seeded_is_named_and_the_folder_still_opens(caplog):
    rng = np.random.default_rng()
    data = federation(vector, lambda rows: Listed(rows, lambda x: x + rng.random()))
    first, again = (fedhpo.tune(LAZY | {"hpo": GRID}, data) for _ in range(2))
    assert first.best_config == again.best_config
    assert "client 'a', train draws from a generator of its own" in caplog.text


class Stream(IterableDataset):
    def __iter__(self):
        return iter([(np.zeros(4), 0)])


class Mixing(Listed):
    def __getitem__(self, index):
        return self.rows[index][0], random.random()


@pytest.mark.parametrize(
    ("part", "message"),
    [
        (Stream(), "train is an IterableDataset.*leave out data.lazy"),
        (DataLoader(Listed([(0, 0)])), "is a DataLoader"),
        (Mixing([(np.zeros(4), 0)]), "row 0: the label differs each time"),
        (Listed([(np.zeros(5), 0)]), r"row 0: x has the shape \(5,\), but \(4,\).*collate="),
        (Listed([(np.zeros(4), 0), (np.full(4, np.nan), 1)]), "train, row 1: the input.* is nan"),
        (Listed([({"z": np.zeros(4)}, 0)]), "has the inputs z, but the first row has x"),
    ],
)
def test_what_cannot_be_read_lazily_is_named(part, message):
    data = federation(vector)
    data["b"]["train"] = part
    with pytest.raises(DataError, match=message):
        fedhpo.load_data(LAZY, data)


def test_lazy_without_a_dataset_gets_a_notice(caplog):
    with caplog.at_level(logging.INFO, "fedhpo"):
        fedhpo.load_data({"data": {"type": "wine", "lazy": True}})
    assert "data.lazy has no effect" in caplog.text


def as_columns(rows):
    return tuple(map(list, zip(*rows, strict=True)))


def all_padded(rows):
    x, y = padded([*rows, (torch.ones(6, dtype=torch.int64), 0)])
    return {key: values[:-1] for key, values in x.items()}, y[:-1]


@pytest.mark.parametrize(("cfg", "part"), [(LAZY, Listed), (COURSE, list), (COURSE, as_columns)])
def test_collate_gives_the_course_of_rows_that_were_padded_beforehand(cfg, part):
    expected = fedhpo.train(COURSE, federation(sentence, all_padded), Bag)
    found = fedhpo.train(cfg, federation(sentence, part), Bag, collate=padded)
    assert found == pytest.approx(expected, rel=1e-5, abs=1e-7)


@pytest.mark.parametrize("side", ["left", "right"])
def test_collate_pads_the_labels_of_tokens(side):
    def tagged(rng, index):
        ids = sentence(rng, index)[0]
        return ids, ids % 3

    def join(rows, length=0):
        length = length or max(len(x) for x, _ in rows)

        def pad(values, fill):
            gap = length - len(values)
            return nn.functional.pad(values, (gap, 0) if side == "left" else (0, gap), value=fill)

        ids, labels = zip(*[(pad(x, 0), pad(y, -100)) for x, y in rows], strict=True)
        return torch.stack(ids), torch.stack(labels)

    def model():
        return nn.Embedding(9, 3)

    expected = fedhpo.train(COURSE, federation(tagged, lambda rows: join(rows, 6)), model)
    found = fedhpo.train(LAZY, federation(tagged), model, collate=join)
    assert found == pytest.approx(expected, rel=1e-5, abs=1e-7)


def test_a_collated_search_is_explained_compared_and_predicts():
    data = federation(sentence)
    fedhpo.tune(COURSE | {"hpo": GRID}, data, Bag, collate=padded)
    assert set(fedhpo.explain("hpo", data, Bag, collate=padded)["clients"]) == {"a", "b"}
    model, (x, _) = fedhpo.load_model("hpo", Bag), padded(data["a"]["test"].rows)
    expected = model.module(**x).softmax(1).detach().numpy()
    assert model.predict_proba(x) == pytest.approx(expected, abs=1e-6)
    methods = {"compare": {"methods": {"FedAvg": {}}, "test_repeats": 2}}
    cfg = COURSE | methods | {"hpo": GRID | {"working_folder": "compared"}}
    table = fedhpo.compare(cfg, data, Bag, collate=padded)
    assert table["params/train.optimizer.lr"].notna().all()


@pytest.mark.parametrize(
    ("collate", "message"),
    [
        (lambda rows: (pad_sequence([x for x, _ in rows]), [0] * len(rows)), "batch_first"),
        (lambda rows: (*padded(rows), 3), "what collate gave .* without just an x and a y"),
        (lambda rows: rows["x"], "collate raised .* TypeError"),
    ],
)
def test_a_faulty_collate_is_named(collate, message):
    with pytest.raises(DataError, match=message):
        fedhpo.load_data(COURSE, federation(sentence), collate=collate)


def test_collate_is_refused_where_there_are_no_rows_to_join():
    with pytest.raises(ConfigError, match=r"collate joins .* 'wine'"):
        fedhpo.train({"data.type": "wine"}, collate=padded)


@pytest.mark.parametrize(
    "keys",
    [
        {"data": {"type": "digits", "splitter": "lda"}, "federate.client_num": 3},
        {"data": {"type": "diabetes", "standardize_label": True}, "eval.metrics": ["rmse"]},
    ],
)
def test_loaded_parts_give_the_same_course_also_as_a_plain_copy(keys):
    cfg = COURSE | keys
    expected, parts = fedhpo.train(cfg), fedhpo.load_data(cfg)
    assert list(parts["client_1"]) == ["train", "val", "test"]
    assert fedhpo.train(cfg, parts) == expected
    assert fedhpo.train(cfg, dict(parts)) == pytest.approx(expected, rel=1e-4)
    parts["client_1"]["train"][0][:] = 0
    assert fedhpo.train(cfg, parts)[LOSS] != expected[LOSS]


def test_a_model_of_loaded_parts_takes_them_as_they_are():
    cfg = COURSE | {"data.type": "wine", "federate.client_num": 1, "outdir": "."}
    parts = fedhpo.load_data(cfg)
    result, (x, y) = fedhpo.train(cfg, parts), parts["client_1"]["val"]
    chances = fedhpo.load_model("train_1").predict_proba(x)[np.arange(len(y)), y]
    assert -np.log(chances).mean() == pytest.approx(result[LOSS], rel=1e-4)


def test_a_config_of_a_trainable_with_its_own_metric_is_loaded():
    cfg = {"data.type": "wine", "hpo": {"trainable": "mine.py:train", "metric": "score"}}
    assert len(fedhpo.load_data(cfg | {"federate.client_num": 3})) == 3


@pytest.mark.parametrize("cfg", [COURSE, LAZY])
def test_collated_rows_are_loaded_and_passed_back(cfg):
    data = federation(sentence)
    parts = fedhpo.load_data(cfg, data, collate=padded)
    part = parts["b"]["val"]
    x, y = padded(list(part)) if cfg is LAZY else part
    assert x["ids"].tolist() == padded(data["b"]["val"].rows)[0]["ids"].tolist()
    assert y.tolist() == [0, 1, 0, 1, 0]
    assert fedhpo.train(cfg, parts, Bag) == fedhpo.train(cfg, data, Bag, collate=padded)
