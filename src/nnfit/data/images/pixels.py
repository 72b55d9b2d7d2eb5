"""Image files -> uint8 pixels of one size."""

import io
import os
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import torch
from PIL import Image, ImageOps
from torch import Tensor

from nnfit.errors import UserError

SUFFIXES = [".jpg", ".jpeg", ".jpe", ".jfif", ".jp2", ".png", ".bmp", ".gif", ".tif", ".tiff"]
SUFFIXES += [".webp", ".avif", ".pbm", ".pgm", ".ppm", ".pnm", ".tga"]
MOST_PIXELS = 500_000_000
THUMBNAIL = 160  # pixels along the longer side of a picture in a report
DEEP_MODES = ("I", "F")  # how Pillow's modes of more than 8 bits begin
WHITES = (1.0, 255.0, 4095.0, 65535.0)  # floats, then 8, 12 and 16 bits

# Pillow's own limit is below what some phones take. `opened` checks the one above.
Image.MAX_IMAGE_PIXELS = Image.MAX_IMAGE_PIXELS and max(Image.MAX_IMAGE_PIXELS, MOST_PIXELS)


@dataclass(frozen=True)
class ImageFiles:
    """A `Store` that decodes files as they are asked for: (B,) rows -> (B, C, side, side)."""

    paths: Sequence[Path]
    channels: int
    side: int
    white: float  # the value that stands for white in images of more than 8 bits
    black: float = 0.0
    resize: Callable[[Image.Image], Image.Image] | None = None  # by default, all is squeezed in

    def __len__(self) -> int:
        return len(self.paths)

    def __getitem__(self, rows: Tensor, /) -> Tensor:
        pixels = np.empty((len(rows), self.channels, self.side, self.side), np.uint8)
        paths = [self.paths[row] for row in rows.tolist()]
        for place, image in enumerate(in_threads(self.decode, paths)):
            pixels[place] = image
        return torch.from_numpy(pixels)

    def decode(self, path: Path) -> np.ndarray:
        """Upright, opaque and square: (C, side, side)."""
        image, square = read_rgb(path, self.side, self.black, self.white), (self.side, self.side)
        image = (
            self.resize(image) if self.resize else image.resize(square, Image.Resampling.BILINEAR)
        )
        if self.channels == 1:
            return np.asarray(image.convert("L"))[None]
        return np.asarray(image).transpose(2, 0, 1)


def read_rgb(path: Path, side: int, black: float, white: float) -> Image.Image:
    """The image upright, opaque and in 8 bits, large enough to be scaled down to `side`."""
    with opened(path) as file:
        # JPEG can decode at a fraction of its size, which makes photographs cheap.
        file.draft(None, (2 * side, 2 * side))
        image = ImageOps.exif_transpose(file)
        if image.mode.startswith(DEEP_MODES):
            # Pillow's own conversion clips at 255 instead of scaling.
            levels = np.nan_to_num((np.asarray(image) - black) / (white - black)).clip(0, 1) * 255
            image = Image.fromarray(levels.round().astype(np.uint8))
        if image.has_transparency_data:
            backdrop = Image.new("RGBA", image.size, "white")
            image = Image.alpha_composite(backdrop, image.convert("RGBA"))
        return image.convert("RGB")


def thumbnail(path: Path) -> bytes | None:
    """A small JPEG without the file's metadata, or None if the file has gone."""
    try:
        image = read_rgb(path, THUMBNAIL, *survey([path])[1:])
    except UserError:
        return None
    image.thumbnail((THUMBNAIL, THUMBNAIL))
    image.info.clear()
    image.save(content := io.BytesIO(), "JPEG", quality=85)
    return content.getvalue()


def with_channels(images: ImageFiles | Tensor, channels: int) -> ImageFiles | Tensor:
    """The same images as they would have been decoded with that many channels."""
    if isinstance(images, ImageFiles):
        return replace(images, channels=channels)
    if images.shape[1] <= channels:
        return images.expand(-1, channels, -1, -1)
    greys = [Image.fromarray(rgb).convert("L") for rgb in images.permute(0, 2, 3, 1).numpy()]
    return torch.from_numpy(np.stack(greys)[:, None])  # type: ignore[arg-type]


def find_files(folder: Path) -> list[Path]:
    """The files in `folder` and below, in order, apart from hidden ones."""
    return [*_files_below(folder)]


def _files_below(folder: Path) -> Iterator[Path]:
    for entry in _entries(folder):
        if entry.is_dir(follow_symlinks=False):
            yield from _files_below(folder / entry.name)
        elif not entry.is_dir():
            yield folder / entry.name


def subfolders(folder: Path) -> list[Path]:
    return [folder / entry.name for entry in _entries(folder) if entry.is_dir()]


def _entries(folder: Path) -> list[os.DirEntry[str]]:
    """What `folder` holds, in order, apart from what is hidden. Nothing if it cannot be read."""
    with suppress(OSError), os.scandir(folder) as entries:
        shown = (entry for entry in entries if not is_hidden(entry.name))
        return sorted(shown, key=lambda entry: os.path.normcase(entry.name))
    return []


def holds_images(folder: Path) -> bool:
    return any(map(is_image, _files_below(folder)))


def is_image(path: Path) -> bool:
    return path.suffix.lower() in SUFFIXES


def opens_as_image(path: Path) -> bool:
    with suppress(UserError), opened(path):
        return True
    return False


def is_hidden(name: str) -> bool:
    return name.startswith(".") or name == "__MACOSX"


def survey(paths: Sequence[Path]) -> tuple[int, float, float]:
    """The median side of the images, and black and white in those with more than 8 bits."""

    def measure(path: Path) -> tuple[float, float, float]:
        with opened(path) as image:
            deep = image.mode.startswith(DEEP_MODES)
            levels = np.nan_to_num(np.asarray(image if deep else 0), posinf=0, neginf=0)
            return (image.width * image.height) ** 0.5, float(levels.min()), float(levels.max())

    sides, floors, peaks = zip(*in_threads(measure, paths), strict=True)
    black = min(*floors, 0.0)
    peak = max(peaks) if max(peaks) > black else WHITES[-1]
    # A usual white leaves room for a brighter image later, but must not cost most of the greys.
    white = next((white for white in WHITES if white / 2 < peak <= white), peak)
    return round(np.median(sides)), black, white


@contextmanager
def opened(path: Path) -> Iterator[Image.Image]:
    try:
        with Image.open(path) as image:
            if image.width * image.height > MOST_PIXELS:
                raise Image.DecompressionBombError
            yield image
    except Image.DecompressionBombError:
        raise UserError(f"{path} has more than {MOST_PIXELS:,} pixels, the limit.") from None
    except (OSError, SyntaxError, ValueError) as error:
        raise UserError(f"{path} cannot be read as an image: {error}") from None


def in_threads[Result](work: Callable[[Path], Result], paths: Sequence[Path]) -> Iterator[Result]:
    """Pillow releases the GIL while it decodes and resizes."""
    with ThreadPoolExecutor(torch.get_num_threads()) as threads:
        yield from threads.map(work, paths)
