"""The `images` source: a folder per class."""

import atexit
from collections.abc import Iterator
from dataclasses import replace
from functools import cache
from pathlib import Path
from tempfile import TemporaryDirectory

import pandas as pd
import torch
import torch.nn.functional as F
from torch import Tensor

from nnfit import config
from nnfit.data.dataset import Dataset, Encoder, Rows, Scaler, Store
from nnfit.data.images.pixels import (
    SUFFIXES,
    ImageFiles,
    find_files,
    find_images,
    is_hidden,
    survey,
)
from nnfit.data.synthetic import draw_shapes
from nnfit.data.tables.layout import listing
from nnfit.errors import UserError
from nnfit.spec import Images, Target

SIDES = (8, 64)  # the least and the most that is chosen without data.size
MEMORY = 2**30  # bytes of decoded pixels to keep; a larger set is streamed
PIECE = 2**22  # pixels handled at once in a pass over a whole set
SPLITS = {"train", "training", "val", "valid", "validation", "test", "testing"}


class ImageScaler(Scaler):
    """uint8 (B, C, H, W) -> standardised float32, channels last. Training shifts and mirrors."""

    mean: Tensor
    std: Tensor
    low: Tensor
    high: Tensor

    def __init__(self, images: Images, shift: int, mirror: bool) -> None:
        super().__init__()
        self.side, self.shift, self.mirror = images.width, shift, mirror
        self.register_buffer("mean", torch.zeros(images.channels))
        self.register_buffer("std", torch.ones(images.channels))
        self.register_buffer("low", torch.zeros(2, images.channels))
        self.register_buffer("high", torch.zeros(2, images.channels))

    def fit(self, inputs: Store, rows: Tensor) -> None:
        seen = torch.cat([exposure(inputs[piece]) for piece in pieces(rows, self.side)])
        means, stds = seen.unbind(dim=1)  # (N, C)
        self.mean.copy_(means.mean(dim=0))
        variance = stds.square().mean(dim=0) + means.var(dim=0, correction=0)
        self.std.copy_(variance.sqrt().clamp(min=1))
        low, high = seen.aminmax(dim=0)
        margin = 0.1 * (high - low) + 1
        self.low.copy_(low - margin)
        self.high.copy_(high + margin)

    def forward(self, x: Tensor) -> Tensor:
        if self.training and self.shift:
            x = self.augment(x)
        x = (x - self.mean[:, None, None]) / self.std[:, None, None]
        # `contiguous` would do nothing to one channel, and convolutions would take the slow path.
        return x.clone(memory_format=torch.channels_last)

    def augment(self, x: Tensor) -> Tensor:
        """Move each image by its own offset, reflecting at the edges, and mirror half of them."""
        batch, channels, side, _ = x.shape
        offsets = torch.randint(-self.shift, self.shift + 1, (2, batch, 1), device=x.device)
        places = (torch.arange(side, device=x.device) + offsets).abs()
        down, across = side - 1 - (side - 1 - places).abs()  # (B, side)
        if self.mirror:
            mirrored = torch.rand(batch, 1, device=x.device) < 0.5
            across = torch.where(mirrored, across.flip(1), across)
        sources = (side * down[:, :, None] + across[:, None, :]).view(batch, 1, -1)
        return x.flatten(2).gather(2, sources.expand(-1, channels, -1)).view(x.shape)

    def unfamiliar(self, x: Tensor) -> Tensor:
        """Images whose brightness or contrast is unlike that of any fitted image."""
        seen = exposure(x)
        return ((seen < self.low) | (seen > self.high)).flatten(1).any(dim=1)


class ImageEncoder(Encoder, frozen=True):
    channels: int
    side: int
    white: float
    augment: bool
    mirror: bool
    black: float = 0.0

    @property
    def inputs(self) -> Images:
        return Images(self.channels, self.side, self.side)

    def scaler(self) -> ImageScaler:
        return ImageScaler(self.inputs, self.side // 8 if self.augment else 0, self.mirror)

    def read(self, path: Path, layout: config.Layout | None = None) -> Iterator[pd.DataFrame]:
        if not path.exists():
            raise UserError(f"{path} does not exist.")
        paths = find_images(path) if path.is_dir() else [path]
        if not paths:
            raise UserError(f"{path} holds no images. These are read: {', '.join(SUFFIXES)}.")
        notes = passed_over(path, paths)
        for piece in pieces(torch.arange(len(paths)), self.side):
            frame = pd.DataFrame({"path": [str(paths[row]) for row in piece.tolist()]})
            frame.attrs["notes"] = notes
            yield frame

    def encode(self, frame: pd.DataFrame) -> Tensor:
        return self.files([*map(Path, self.originals(frame))])[torch.arange(len(frame))]

    def originals(self, frame: pd.DataFrame) -> list[str]:
        if "path" not in frame:
            raise UserError("This model reads images. Give their files in a column named path.")
        return [*map(str, frame["path"])]

    def files(self, paths: list[Path]) -> ImageFiles:
        return ImageFiles(paths, self.channels, self.side, self.white, self.black)


def load(options: config.Data) -> Dataset:
    if options.path is not None:
        return load_folder(Path(options.path).expanduser(), options)
    dataset = load_folder(Path(_synthetic().name), options)
    note = "The images are synthetic. Give data.path to train on your own."
    return replace(dataset, notes=[note, *dataset.notes])


@cache
def _synthetic() -> TemporaryDirectory[str]:
    """Generated images, which last as long as the process."""
    folder = TemporaryDirectory()
    atexit.register(folder.cleanup)
    draw_shapes(Path(folder.name))
    return folder


def load_folder(folder: Path, options: config.Data) -> Dataset:
    found = class_folders(folder, "data.path")
    classes = tuple(found)
    if len(classes) < 2:
        raise UserError(f"{folder} has one class, {classes[0]}. Give a folder for each class.")
    paths, labels = labelled(found, classes)
    test, passed = None, passed_over(folder, paths)
    if options.test_path is not None:
        test_folder = Path(options.test_path).expanduser()
        test = labelled(class_folders(test_folder, "data.test_path"), classes)
        passed += passed_over(test_folder, test[0])

    median_side, black, white = survey(paths)
    side = options.size or min(max(median_side, SIDES[0]), SIDES[1])
    store = kept(ImageFiles(paths, 3, side, white, black))
    # This pass also finds a broken image in a streamed set before training does.
    coloured, asymmetries = False, []
    for piece in pieces(torch.arange(len(paths)), side):
        pixels = store[piece]
        coloured |= bool((pixels != pixels[:, :1]).any())
        asymmetries.append(asymmetry(pixels))
    mirror = options.augment and not tells_classes_apart(torch.cat(asymmetries), labels[:, 0])
    encoder = ImageEncoder(3 if coloured else 1, side, white, options.augment, mirror, black)
    if not coloured:
        store = store[:, :1].clone() if isinstance(store, Tensor) else kept(encoder.files(paths))

    notes = [f"{len(paths):,} {'colour' if coloured else 'grey'} images, read at {side}x{side}."]
    if not isinstance(store, Tensor):
        notes.append("They are too many to keep in memory, so every epoch decodes them again.")
    if options.augment and not mirror:
        notes.append("Left and right tell the classes apart, so training mirrors no image.")
    return Dataset(
        encoder,
        (Target("class", classes),),
        Rows(store, labels, originals=[*map(str, paths)]),
        test=test and Rows(kept(encoder.files(test[0])), test[1], originals=[*map(str, test[0])]),
        notes=notes + passed,
    )


def class_folders(folder: Path, key: str) -> dict[str, list[Path]]:
    """Each class's images. A subfolder without images is no class."""
    if not folder.is_dir():
        raise UserError(f"{key}={folder} is not a folder. Give one with a subfolder per class.")
    found = {
        child.name: paths
        for child in sorted(folder.iterdir())
        if child.is_dir() and not is_hidden(child.name) and (paths := find_images(child))
    }
    if not found:
        raise UserError(
            f"{key}={folder} has no subfolder with images. Put each class in its own, as in "
            f"{folder / 'CLASS' / 'image.png'}. These are read: {', '.join(SUFFIXES)}."
        )
    if {name.lower() for name in found} <= SPLITS:
        raise UserError(
            f"{key}={folder} holds splits ({', '.join(found)}), not classes. "
            "Give the training folder as data.path and the test folder as data.test_path."
        )
    return found


def passed_over(folder: Path, images: list[Path]) -> list[str]:
    """A note on the files in `folder` that are not among `images`, if there are any."""
    others = [path.relative_to(folder) for path in sorted(set(find_files(folder)) - set(images))]
    note = f"Passed over other files in {folder} ({len(others):,})"
    return [f"{note}: {listing(others, 5)}."] if others else []


def labelled(
    found: dict[str, list[Path]], classes: tuple[str, ...], key: str = "data.test_path"
) -> tuple[list[Path], Tensor]:
    """All the files, and their classes' indices as (N, 1)."""
    if strangers := [name for name in found if name not in classes]:
        raise UserError(f"{key} has classes that the training images lack: {', '.join(strangers)}.")
    indices = torch.tensor([classes.index(name) for name in found], dtype=torch.float64)
    counts = torch.tensor([len(paths) for paths in found.values()])
    paths = [path for paths in found.values() for path in paths]
    return paths, indices.repeat_interleave(counts)[:, None]


def kept(files: ImageFiles) -> Store:
    """The files decoded once if they fit in memory, or else the files themselves."""
    fits = len(files) * files.channels * files.side**2 <= MEMORY
    return files[torch.arange(len(files))] if fits else files


def pieces(rows: Tensor, side: int) -> tuple[Tensor, ...]:
    return rows.split(PIECE // side**2)


def exposure(pixels: Tensor) -> Tensor:
    """Each channel's mean and standard deviation: (B, C, H, W) -> (B, 2, C)."""
    x = pixels.float()
    return torch.stack([x.mean(dim=(2, 3)), x.std(dim=(2, 3))], dim=1)


def asymmetry(pixels: Tensor) -> Tensor:
    """What mirroring changes in brightness, edges and slant, on a grid: (B, C, H, W) -> (B, D)."""

    def describe(x: Tensor) -> Tensor:
        down, across = torch.gradient(x, dim=(2, 3))
        maps = torch.cat([x, down.abs(), across.abs(), down * across], dim=1)
        return torch.cat([F.adaptive_avg_pool2d(maps, cells).flatten(1) for cells in (1, 4)], dim=1)

    grey = pixels.float().mean(dim=1, keepdim=True)
    return describe(grey) - describe(grey.flip(3))


def tells_classes_apart(asymmetries: Tensor, labels: Tensor) -> bool:
    """Whether some class leans one way, as letters and arrows do: (N, D), (N,)."""
    for label in labels.unique():
        members = asymmetries[labels == label]
        spread, lean = torch.std_mean(members, dim=0, correction=0)
        # Half a standard deviation, beyond four standard errors of chance and rounding.
        if (lean.abs() > (0.5 + 4 / len(members) ** 0.5) * spread + 0.01).any():
            return True
    return False
