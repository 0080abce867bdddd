from pathlib import Path

import numpy as np
import pytest
import torch

import fedhpo

CONFIG = {"model": {"type": "lstm", "hidden": 16, "layer": 1}, "federate.total_round_num": 1}


def tokens(last):
    """Two classes, with the token `last` only in the last test row."""
    x, y = np.ones((6, 4), np.int64), np.arange(6) % 2
    return {"a": {"train": (x, y), "val": (x, y), "test": (np.r_[x[:-1], x[-1:] * last], y)}}


def test_it_learns_a_text_whose_next_character_needs_the_one_before_last():
    Path("texts.csv").write_text("client,text\n" + "".join(f"{c},{'aabb' * 100}\n" for c in "xy"))
    data = {"type": "shakespeare", "file_path": "texts.csv", "splitter_args": {"window": 6}}
    train = {"local_update_steps": 60, "optimizer": {"type": "Adam", "lr": 0.03}}
    scores = fedhpo.train(CONFIG | {"data": data, "train": train, "eval.metrics": ["acc"]})
    assert scores["client_summarized_weighted_avg.test_acc"] > 0.9


def test_the_vocabulary_covers_tokens_that_are_no_label():
    fedhpo.train(CONFIG | {"federate.save_to": "model.pt"}, data=tokens(last=40))
    weights = torch.load("model.pt")
    assert {name.split(".")[0] for name in weights} == {"encoder", "rnn", "decoder"}
    assert (weights["encoder.weight"].shape, weights["decoder.weight"].shape) == ((41, 8), (41, 16))


@pytest.mark.parametrize(
    ("more", "data", "cause"),
    [
        ({"model.out_channels": 40}, tokens(last=40), "tokens up to 40. Set it to at least 41"),
        ({}, tokens(last=-1), "tokens from 0 up, but the data has -1"),
        ({"data.type": "wine"}, None, "integer tokens.*float32 rows"),
    ],
)
def test_data_that_does_not_fit_is_refused(more, data, cause):
    with pytest.raises(fedhpo.ConfigError, match=cause):
        fedhpo.train(CONFIG | more, data=data)
