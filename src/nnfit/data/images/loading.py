"""The `images` source: image files as pixels of one size."""

from dataclasses import replace
from pathlib import Path

import torch
from torch import Tensor

from nnfit import config
from nnfit.data.dataset import Dataset, Scaler, Store
from nnfit.data.images.files import FileEncoder, list_images, paths_of
from nnfit.data.images.pixels import ImageFiles, survey, with_channels
from nnfit.data.images.symmetry import asymmetry, safe_augmentation
from nnfit.spec import Images

SIDES = (8, 64)  # the least and the most that is chosen without data.size
MEMORY = 2**30  # bytes of decoded pixels to keep; a larger set is streamed
PIECE = 2**22  # pixels handled at once in a pass over a whole set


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


class ImageEncoder(FileEncoder, frozen=True):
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

    @property
    def rows_per_piece(self) -> int:
        return min(PIECE // self.side**2, 4096)

    def store(self, paths: list[Path]) -> ImageFiles:
        return ImageFiles(paths, self.channels, self.side, self.white, self.black)


def load(options: config.Data) -> Dataset:
    """The user's own validation images, like the test images, have no say in the encoder."""
    dataset = list_images(options)
    assert isinstance(dataset.encoder, FileEncoder)
    paths, rows = paths_of(dataset.rows), torch.arange(len(dataset.rows))
    training = rows if dataset.held_out is None else rows[~dataset.held_out]
    median_side, black, white = survey([paths[row] for row in training.tolist()])
    side = options.size or min(max(median_side, SIDES[0]), SIDES[1])
    store = kept(ImageFiles(paths, 3, side, white, black))
    # This pass also finds a broken image in a streamed set before training does.
    colours, asymmetries = [], []
    for piece in pieces(rows, side):
        pixels = store[piece]
        colours.append((pixels != pixels[:, :1]).flatten(1).any(dim=1))
        asymmetries.append(asymmetry(pixels))
    coloured = bool(torch.cat(colours)[training].any())
    augment, mirror, reason = options.augment, options.augment, list[str]()
    if augment:
        leanings, answers = torch.cat(asymmetries)[training], dataset.rows.targets[training]
        augment, mirror, reason = safe_augmentation(leanings, dataset.targets, answers)
    settings = side, white, augment, mirror, black
    encoder = ImageEncoder(3 if coloured else 1, *settings, column=dataset.encoder.column)
    if not coloured:
        store = (
            kept(encoder.store(paths)) if isinstance(store, ImageFiles) else with_channels(store, 1)
        )

    notes = [f"{len(paths):,} {'colour' if coloured else 'grey'} images, read at {side}x{side}."]
    if not isinstance(store, Tensor):
        notes.append("They are too many to keep in memory, so every epoch decodes them again.")
    test = dataset.test
    return replace(
        dataset,
        encoder=encoder,
        rows=replace(dataset.rows, inputs=store),
        test=test and replace(test, inputs=kept(encoder.store(paths_of(test)))),
        encoding_notes=notes + reason,
    )


def kept(files: ImageFiles) -> ImageFiles | Tensor:
    """The files decoded once if they fit in memory, or else the files themselves."""
    fits = len(files) * files.channels * files.side**2 <= MEMORY
    return files[torch.arange(len(files))] if fits else files


def pieces(rows: Tensor, side: int) -> tuple[Tensor, ...]:
    return rows.split(PIECE // side**2)


def exposure(pixels: Tensor) -> Tensor:
    """Each channel's mean and standard deviation: (B, C, H, W) -> (B, 2, C)."""
    x = pixels.float()
    return torch.stack([x.mean(dim=(2, 3)), x.std(dim=(2, 3))], dim=1)
