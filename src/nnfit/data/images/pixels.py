"""Image files -> uint8 pixels of one size."""

from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TypeVar

import numpy as np
import torch
from PIL import Image, ImageOps
from torch import Tensor

from nnfit.errors import UserError

SUFFIXES = (".jpg", ".jpeg", ".png", ".bmp", ".gif", ".tif", ".tiff", ".webp", ".pgm", ".ppm")
DEEP_MODES = ("I", "F")  # how Pillow's modes of more than 8 bits begin
WHITES = (1.0, 255.0, 4095.0, 65535.0)  # floats, then 8, 12 and 16 bits

Result = TypeVar("Result")


@dataclass(frozen=True)
class ImageFiles:
    """A `Store` that decodes files as they are asked for: (B,) rows -> (B, C, side, side)."""

    paths: Sequence[Path]
    channels: int
    side: int
    white: float  # the value that stands for white in images of more than 8 bits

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
        with opened(path) as file:
            # JPEG can decode at a fraction of its size, which makes photographs cheap.
            file.draft(None, (2 * self.side, 2 * self.side))
            image = ImageOps.exif_transpose(file)
            if image.mode.startswith(DEEP_MODES):
                # Pillow's own conversion clips at 255 instead of scaling.
                levels = np.nan_to_num(np.asarray(image) / self.white).clip(0, 1) * 255
                image = Image.fromarray(levels.round().astype(np.uint8))
            if image.has_transparency_data:
                backdrop = Image.new("RGBA", image.size, "white")
                image = Image.alpha_composite(backdrop, image.convert("RGBA"))
            image = image.convert("RGB").resize((self.side, self.side), Image.Resampling.BILINEAR)
        if self.channels == 1:
            return np.asarray(image.convert("L"))[None]
        return np.asarray(image).transpose(2, 0, 1)


def with_channels(images: ImageFiles | Tensor, channels: int) -> ImageFiles | Tensor:
    """The same images as they would have been decoded with that many channels."""
    if isinstance(images, ImageFiles):
        return replace(images, channels=channels)
    if images.shape[1] <= channels:
        return images.expand(-1, channels, -1, -1)
    greys = [Image.fromarray(rgb).convert("L") for rgb in images.permute(0, 2, 3, 1).numpy()]
    return torch.from_numpy(np.stack(greys)[:, None])  # type: ignore[arg-type]


def find_images(folder: Path) -> list[Path]:
    """The image files in `folder` and below, in order, apart from hidden ones."""
    return sorted(
        path
        for path in folder.rglob("*")
        if path.suffix.lower() in SUFFIXES
        and not any(map(is_hidden, path.relative_to(folder).parts))
        and not path.is_dir()
    )


def is_hidden(name: str) -> bool:
    return name.startswith(".") or name == "__MACOSX"


def survey(paths: Sequence[Path]) -> tuple[int, float]:
    """The median side of the images, and the white level of those with more than 8 bits."""

    def measure(path: Path) -> tuple[float, float]:
        with opened(path) as image:
            deep = image.mode.startswith(DEEP_MODES)
            peak = np.nan_to_num(np.asarray(image), posinf=0).max() if deep else 0
            return (image.width * image.height) ** 0.5, float(peak)

    sides, peaks = zip(*in_threads(measure, paths), strict=True)
    # Cameras store 12 bits in 16-bit files. Taking 65,535 for white would leave 16 greys.
    peak = max(peaks) or WHITES[-1]
    return round(np.median(sides)), next((white for white in WHITES if white >= peak), peak)


@contextmanager
def opened(path: Path) -> Iterator[Image.Image]:
    try:
        with Image.open(path) as image:
            yield image
    except (OSError, SyntaxError, ValueError, Image.DecompressionBombError) as error:
        raise UserError(f"{path} cannot be read as an image: {error}") from None


def in_threads(work: Callable[[Path], Result], paths: Sequence[Path]) -> Iterator[Result]:
    """Pillow releases the GIL while it decodes and resizes."""
    with ThreadPoolExecutor(torch.get_num_threads()) as threads:
        yield from threads.map(work, paths)
