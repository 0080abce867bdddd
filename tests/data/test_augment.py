from collections import Counter

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch import nn

import fedhpo
from fedhpo.errors import ConfigError

FLIP, CROP = ["RandomHorizontalFlip"], ["RandomCrop", {"size": [4, 5], "padding": 1}]
NORMALIZE = ["Normalize", {"mean": [0.5], "std": [0.25]}]
IMAGE = np.arange(1, 21, dtype=np.uint8).reshape(4, 5) * 10
COURSE = {
    "data": {"type": "npz", "file_path": "images.npz"},
    "federate": {"client_num": 3, "total_round_num": 2},
    "dataloader.batch_size": 7,
    "train": {"local_update_steps": 4, "optimizer.lr": 0.1},
    "model": {"type": "mlp", "hidden": 8, "dropout": 0.2},
}


@pytest.fixture
def images(in_scratch_folder):
    rng = np.random.default_rng(0)
    np.savez("images.npz", x=rng.integers(0, 256, (60, 4, 5), np.uint8), y=np.arange(60) % 2)


def test_training_sees_every_flip_and_crop_of_the_black_padded_image_and_evaluation_none():
    seen = {True: [], False: []}

    class Watching(nn.Linear):
        def forward(self, x):
            seen[self.training] += [image.numpy().round(3).tobytes() for image in x]
            return super().forward(x.flatten(1))

    np.savez("images.npz", x=np.tile(IMAGE, (300, 1, 1)), y=np.arange(300) % 2)
    keys = {"data.transform": [["ToTensor"], NORMALIZE, CROP, FLIP], "federate.engine": "loop"}
    fedhpo.train(COURSE | keys | {"dataloader.batch_size": 80}, model=lambda: Watching(20, 2))

    def as_seen(pixels):
        return ((pixels.astype(np.float32) / 255 - 0.5) / 0.25).round(3).tobytes()

    framed = [np.pad(image, 1) for image in (IMAGE, IMAGE[:, ::-1])]
    views = [f[t : t + 4, left : left + 5] for f in framed for t in range(3) for left in range(3)]
    counts = Counter(seen[True][-1920:])
    assert set(counts) == set(map(as_seen, views))
    assert 65 < min(counts.values()) <= max(counts.values()) < 150  # 107 +- 10 each
    assert set(seen[False]) == {as_seen(IMAGE)}


def test_engines_spellings_and_loaded_parts_agree(images):
    cfg = COURSE | {"data.augment": [FLIP, CROP]}
    expected = fedhpo.train(cfg | {"federate.engine": "loop"})
    assert expected != pytest.approx(fedhpo.train(COURSE), rel=1e-4)
    in_transform = COURSE | {"data.transform": [CROP, ["ToTensor"], FLIP]}
    short = COURSE | {"data.augment": ["RandomHorizontalFlip", {"RandomCrop": {"padding": 1}}]}
    for same in (
        fedhpo.train(cfg | {"federate.engine": "fused"}),
        fedhpo.train(short),
        fedhpo.train(in_transform),
        fedhpo.train(in_transform, fedhpo.load_data(in_transform)),
        fedhpo.train(cfg, dict(fedhpo.load_data(cfg))),
    ):
        assert same == pytest.approx(expected, rel=1e-4, abs=1e-6)


def test_a_given_module_is_augmented_and_left_as_it_was(images):
    model = nn.Sequential(nn.Flatten(), nn.Linear(20, 2))
    always = fedhpo.train(COURSE | {"data.augment": [[*FLIP, {"p": 1}]]}, model=model)
    parts = dict(fedhpo.load_data(COURSE))
    for own in parts.values():
        own["train"] = own["train"][0][..., ::-1].copy(), own["train"][1]
    assert always == pytest.approx(fedhpo.train(COURSE, parts, model), rel=1e-4, abs=1e-6)
    x = torch.rand(9, 1, 4, 5)
    assert torch.equal(model.train()(x), model.eval()(x))


def test_a_transform_still_has_no_effect_on_data_that_is_passed_in(images):
    parts = dict(fedhpo.load_data(COURSE))
    assert fedhpo.train(COURSE | {"data.transform": [FLIP]}, parts) == fedhpo.train(COURSE, parts)


def test_rows_that_are_no_images_get_a_warning(caplog):
    fedhpo.train({"data": {"type": "wine", "augment": [FLIP]}, "federate.total_round_num": 1})
    assert "data.augment has no effect" in caplog.text


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"data.augment": ["RandomFlip"]}, "'RandomFlip' is not supported"),
        ({"data.augment": ["RandomCrop"]}, "needs a padding"),
        ({"data.augment": [[*FLIP, {"p": 2}]]}, "RandomHorizontalFlip's p"),
        ({"data.augment": [["RandomCrop", {"padding": 1, "size": 3}]]}, r"own, \[4, 5\]"),
        ({"data.transform": [["RandomCrop", {"padding": -1}]]}, "data.transform.*padding"),
        ({"data.augment": [FLIP], "data.transform": [FLIP]}, "twice"),
        ({"data.augment": [FLIP], "federate.engine": "native"}, "'native' cannot"),
    ],
)
def test_steps_that_cannot_be_taken_are_named(images, keys, message):
    with pytest.raises(ConfigError, match=message):
        fedhpo.train(COURSE | keys)


WORDS = st.sampled_from(["RandomCrop", "RandomHorizontalFlip", "padding", "size", "p", ""])


@given(
    st.recursive(
        WORDS | st.integers(-1, 3) | st.none() | st.floats(),
        lambda inner: st.lists(inner, max_size=3) | st.dictionaries(WORDS, inner, max_size=2),
        max_leaves=6,
    )
)
def test_any_value_is_refused_by_name_or_reads_back_the_same(value):
    try:
        steps = fedhpo.load_config({"data.augment": value}).data.augment
    except ConfigError as error:
        assert "data.augment" in str(error)
    else:
        assert fedhpo.load_config({"data.augment": steps}).data.augment == steps
