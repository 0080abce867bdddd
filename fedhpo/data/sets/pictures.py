"""Image files as arrays, through Pillow: upright, of one size, and with one set of channels."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from PIL import ExifTags, Image, ImageOps

from fedhpo.config.places import at
from fedhpo.config.sections.lazy import pixels
from fedhpo.data import images
from fedhpo.data.dataset import listing
from fedhpo.errors import ConfigError, DataError

SUFFIXES = ("jpg", "jpeg", "jfif", "png", "bmp", "gif", "tif", "tiff", "webp", "ppm", "pgm", "pbm")
# The content tells the format. Of those that are left out, some would start other programs.
_FORMATS = ("JPEG", "PNG", "BMP", "GIF", "TIFF", "WEBP", "PPM")
_TURNED = (5, 6, 7, 8)  # the orientations in EXIF that swap height and width
_RESIZE = "[[Resize, {size: [64, 64]}]]"

Size = tuple[int, int]  # height, width


def is_picture(file: Path) -> bool:
    return file.suffix[1:].lower() in SUFFIXES


@contextmanager
def _opened(file: str | Path) -> Iterator[Image.Image]:
    try:
        # Given a name, Pillow maps the file, and then turns a TIFF wrongly.
        with open(file, "rb") as content, Image.open(content, formats=_FORMATS) as image:
            yield image
    except (ConfigError, DataError):
        raise
    except Exception as error:  # Pillow's decoders raise many types
        cause = getattr(error, "strerror", None) or str(error).rstrip(".")
        if isinstance(error, Image.UnidentifiedImageError):
            cause = "it is empty, damaged or of an unknown format"
        raise DataError(
            f"{file} cannot be read as an image: {cause}. Replace or remove it."
        ) from None


def survey(files: Sequence[Path]) -> tuple[int, list[Size]]:
    """The channels that the images need, and their upright sizes. All unreadable ones are named."""
    channels, sizes, faults = 1, [], {}
    for file in files:
        try:
            with _opened(file) as image:
                channels = channels if Image.getmodebase(image.mode) == "L" else 3
                # Pillow turns a TIFF itself, and has given its size as it will be.
                turn = image.format != "TIFF" and image.getexif().get(ExifTags.Base.Orientation)
                sizes.append(image.size if turn in _TURNED else (image.height, image.width))
        except DataError as error:
            faults[str(file)] = error
    if faults:
        first, *others = faults
        more = f" The same holds for {listing(others, 10)}." if others else ""
        raise DataError(f"{faults[first]}{more}")
    return channels, sizes


def _sizing(transform: Sequence[Any]) -> list[tuple[str, list[int]]]:
    """The steps that change an image's size, each with its `size`."""
    found = []
    for name, arguments in images.steps_of(transform):
        if name in images.SIZING:
            given = arguments[0] if len(arguments) == 1 else None
            with at("", f"data.transform: {name}"):
                if not isinstance(given, Mapping) or given.keys() - {"antialias"} != {"size"}:
                    raise ConfigError(f"it takes a size, as in {_RESIZE}.")
                found.append((name, pixels(given["size"], (1, 2), 1)))
    return found


def _size_after(name: str, given: list[int], size: Size) -> Size:
    """As in torchvision, one number for Resize is the length of the shorter side."""
    if name == "Resize" and len(given) == 1:
        return given[0] * size[0] // min(size), given[0] * size[1] // min(size)
    return given[0], given[-1]


@dataclass(frozen=True)
class Decoder:
    """Reads files as `data.transform` says, but for its random steps."""

    shape: tuple[int, ...]  # channels, height, width
    transform: Sequence[Any]

    @classmethod
    def for_files(cls, files: Sequence[Path], transform: Sequence[Any]) -> "Decoder":
        """The one whose shape is that of the commonest image, if all come to that."""
        steps, (channels, sizes) = _sizing(transform), survey(files)
        for name, given in steps:
            sizes = [_size_after(name, given, size) for size in sizes]
        usual = Counter(sizes).most_common(1)[0][0]
        for file, size in zip(files, sizes, strict=True):
            if size != usual:
                raise _unlike(file, size, usual)
        return cls((channels, *usual), transform)

    def read(self, files: Sequence[str | Path]) -> np.ndarray:
        """float32 [files, channels, height, width]."""
        x, steps = np.empty((len(files), *self.shape), np.float32), _sizing(self.transform)
        for row, file in enumerate(files):
            with _opened(file) as opened:
                ImageOps.exif_transpose(opened, in_place=True)
                image, white = self._converted(opened, file)
                for name, given in steps:
                    image = _sized(image, name, given)
                if (image.height, image.width) != self.shape[1:]:
                    raise _unlike(file, (image.height, image.width), self.shape[1:])
                x[row] = np.atleast_3d(np.asarray(image)).transpose(2, 0, 1)
            x[row] /= white
        images.apply_steps(x, self.transform)
        return x

    def _converted(self, image: Image.Image, file: str | Path) -> tuple[Image.Image, int]:
        """The image in a mode that can be resized, and the value of white in that."""
        if image.mode[0] not in "IF":
            image = image.convert("RGBA") if "transparency" in image.info else image
            return image.convert("L" if self.shape[0] == 1 else "RGB"), 255
        # Pillow's own conversion would cut 16 bits off at 255.
        values, white = np.asarray(image).astype(np.float32), 1 if image.mode == "F" else 65535
        if not 0 <= values.min() <= values.max() <= white:
            raise DataError(
                f"{file} has values from {values.min():g} to {values.max():g}, outside 0 to "
                f"{white}. Save it with 8 or 16 bits."
            )
        return Image.fromarray(values), white


def _sized(image: Image.Image, name: str, given: list[int]) -> Image.Image:
    height, width = _size_after(name, given, (image.height, image.width))
    if name == "Resize":
        return image.resize((width, height), Image.Resampling.BILINEAR)
    top, left = round((image.height - height) / 2), round((image.width - width) / 2)
    return image.crop((left, top, left + width, top + height))


def _unlike(file: str | Path, size: Sequence[int], usual: Sequence[int]) -> DataError:
    return DataError(
        f"{file} comes to {size[0]} x {size[1]} pixels (height x width), but the model's images "
        f"have {usual[0]} x {usual[1]}. To train on any sizes, give data.transform a Resize with a "
        f"height and a width, as in {_RESIZE}."
    )
