import csv
import io
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

import fedhpo
from fedhpo.errors import DataError, InputChangedError
from tests.commands import cli

FOLDER = {"data": {"type": "imagefolder", "file_path": "images"}}
COURSE = FOLDER | {"federate.total_round_num": 2, "dataloader.batch_size": 4}
GREY = (np.arange(48, dtype=np.uint8) * 5).reshape(6, 8)


def save(name, pixels=GREY, **options):
    path = Path("images", name)
    path.parent.mkdir(parents=True, exist_ok=True)
    (pixels if isinstance(pixels, Image.Image) else Image.fromarray(pixels)).save(path, **options)
    return path


def fill(*folders, count=6, size=lambda number: (8, 8)):
    """Cats are dark, and all else is bright."""
    rng = np.random.default_rng(0)
    for folder in folders:
        for number in range(count):
            noise = rng.integers(0, 100, (*size(number), 3), np.uint8)
            save(f"{folder}/{number}.png", noise + np.uint8(0 if "cat" in folder else 150))


def sizes(parts):
    return {client: [len(y) for _, y in own.values()] for client, own in parts.items()}


@pytest.mark.parametrize(
    ("pattern", "expected"),
    [
        ("{kind}", {"client_1": [6, 3, 3]}),
        ("{split}/{kind}", {"client_1": [12, 12, 12]}),
        ("{site}/{kind}", {"north": [6, 3, 3], "south": [6, 3, 3]}),
        ("{site}/{split}/{kind}", {"north": [12, 12, 12], "south": [12, 12, 12]}),
        ("{split}/{site}/{kind}", {"north": [12, 12, 12], "south": [12, 12, 12]}),
    ],
)
def test_the_levels_name_clients_splits_and_classes(pattern, expected):
    names = {
        pattern.format(site=site, split=split, kind=kind)
        for site in ("north", "south")
        for split in ("Train", "valid", "test")
        for kind in ("cat", "train")  # a vehicle
    }
    fill(*sorted(names))
    keys = {"data.splits": [0.5, 0.25, 0.25], "federate.client_num": len(expected)}
    parts = fedhpo.load_data(FOLDER | keys)
    assert sizes(parts) == expected
    for x, y in (part for own in parts.values() for part in own.values()):
        assert x.shape[1:] == (3, 8, 8)
        assert ((x.mean((1, 2, 3)) > 0.5) == y).all()


def turned(name):
    exif = Image.Exif()
    exif[0x0112] = 6  # to be shown a quarter turn clockwise
    save(name, np.rot90(GREY).copy(), exif=exif)


@pytest.mark.parametrize(
    "write",
    [
        lambda: save("b/1.PNG", GREY.astype(np.uint16) * 257),
        lambda: save("b/1.tif", GREY.astype(np.float32) / 255),
        lambda: save("b/1.png", Image.fromarray(GREY).convert("RGBA")),
        lambda: save("b/1.png", Image.fromarray(GREY).convert("LA")),
        lambda: save("b/1.gif", Image.fromarray(GREY).convert("P")),
        lambda: save("b/1.tiff", Image.fromarray(GREY).convert("CMYK")),
        lambda: save("b/1.jpg", format="PNG"),
        lambda: turned("b/1.png"),
        lambda: turned("b/1.tif"),
    ],
)
def test_an_image_is_the_same_in_any_form_and_among_litter(write, caplog):
    save("a/1.png")
    write()
    for name in (".DS_Store", "a/Thumbs.db", "a/._1.png", "__MACOSX/a/1.png"):
        Path("images", name).parent.mkdir(parents=True, exist_ok=True)
        Path("images", name).write_bytes(b"\0")
    keys = {"data.splits": [1, 0, 0], "federate.client_num": 1}
    x, y = fedhpo.load_data(FOLDER | keys)["client_1"]["train"]
    assert y.tolist() == [0, 1]
    assert x == pytest.approx(np.broadcast_to(GREY / 255, x.shape), abs=1e-6)
    assert not caplog.text


def test_resize_takes_the_shorter_side_and_center_crop_the_middle():
    for kind in "ab":
        save(f"{kind}/1.png", np.tile(np.repeat(np.uint8([0, 255, 0]), 16), (8, 1)))
    steps = [["Resize", {"size": 4}], ["CenterCrop", {"size": 4}], ["ToTensor"]]
    keys = {"data.splits": [1, 0, 0], "federate.client_num": 1}
    for count, shape in ((1, (4, 24)), (3, (4, 4))):
        parts = fedhpo.load_data(FOLDER | keys | {"data.transform": steps[:count]})
        x = parts["client_1"]["train"][0]
        assert x.shape == (2, 1, *shape)
    assert (x == 1).all()


@pytest.mark.parametrize("lazy", [False, True])
@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (lambda: Path("images/cat/9.jpg").touch(), "9.jpg cannot be read as an image: it is empty"),
        (
            lambda: (path := Path("images/cat/0.png")).write_bytes(path.read_bytes()[:100]),
            "0.png cannot be read as an image",
        ),
        (lambda: save("cat/9.png"), "9.png comes to 6 x 8 pixels.*Resize"),
        (lambda: save("cat/old/9.png"), "deeper than most images: cat/old/9.png"),
        (lambda: Path("images/cat/up").symlink_to(".."), "a link to a folder above"),
    ],
)
def test_a_faulty_file_is_named_before_training(spoil, message, lazy):
    fill("cat", "dog")
    spoil()
    with pytest.raises(DataError, match=message):
        fedhpo.load_data(FOLDER | {"data.lazy": lazy, "federate.client_num": 2})


def test_files_that_are_passed_over_are_named(caplog):
    fill("a/cat", "a/dog")
    save("a/overview.png")
    Path("images/a/cat/1.heic").touch()
    assert sum(sizes(fedhpo.load_data(FOLDER))["a"]) == 12
    assert "a/overview.png" in caplog.text
    assert "a/cat/1.heic" in caplog.text


def test_lazy_equals_eager_under_augmentation_and_notices_a_changed_file():
    fill("a/cat", "a/dog", "b/cat", "b/dog", size=lambda number: (8 + number, 9))
    steps = [["Resize", {"size": [6, 6]}], ["RandomCrop", {"size": 6, "padding": 1}]]
    cfg = COURSE | {"data.transform": [*steps, ["Normalize", {"mean": [0.5], "std": [0.2]}]]}
    eager, lazy = fedhpo.train(cfg), cfg | {"data.lazy": True}
    assert fedhpo.train(lazy) == pytest.approx(eager, rel=1e-4, abs=1e-6)
    part = fedhpo.load_data(lazy)["a"]["train"]
    assert np.array_equal(part[1][0], fedhpo.load_data(cfg)["a"]["train"][0][1])
    for path in Path("images/a/cat").iterdir():
        save(path.relative_to("images"))
    with pytest.raises(InputChangedError, match="png has changed"):
        part[0]


def test_init_tune_and_predict_on_a_folder():
    fill("a/cat", "a/dog", "b/cat", "b/dog", size=lambda number: (8 + number, 9))
    assert "Resize" in cli("init", "images", "-o", "tune.yaml").stdout
    small = ["data.transform=[[Resize, {size: [8, 8]}]]", "federate.total_round_num=9"]
    cli("tune", "tune.yaml", *small, "hpo.budget=27")
    rows = list(csv.DictReader(io.StringIO(cli("predict", "hpo", "images/b").stdout)))
    assert len(rows) == 12
    assert all(row["file"].startswith(row["prediction"]) for row in rows)
    paths = ["images/a/dog/0.png", "images/a/cat/0.png"]
    assert fedhpo.load_model("hpo").predict(paths).tolist() == ["dog", "cat"]


def test_data_root_names_the_folder_even_under_its_default_name():
    fill("cat", "dog")
    Path("images").rename("data")
    parts = fedhpo.load_data({"data": {"type": "imagefolder", "root": "data"}})
    assert sum(map(sum, sizes(parts).values())) == 12
