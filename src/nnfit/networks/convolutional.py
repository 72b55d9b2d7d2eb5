"""Networks for images: (B, C, H, W) -> (B, out_features)."""

import math
from collections import OrderedDict

import torch
from msgspec.structs import replace
from torch import Tensor, nn

from nnfit.errors import UserError
from nnfit.networks.layers import activation, dense_layers
from nnfit.recipe import Architecture, Norm, Pool
from nnfit.spec import Images, Spec

Layers = OrderedDict[str, nn.Module]


class CNN(nn.Sequential):
    """Blocks of one convolution and a pool, then a dense head on the flattened maps."""

    def __init__(self, spec: Spec, design: Architecture) -> None:
        layers, maps = pooled_blocks(images_of(spec), design, ("conv",))
        layers["flatten"] = nn.Flatten()
        features = maps.channels * maps.height * maps.width
        super().__init__(layers | dense_head(features, 4 * maps.channels, spec, design))


class DeepCNN(nn.Sequential):
    """Blocks of two convolutions and a pool, then a dense head on each map's mean."""

    def __init__(self, spec: Spec, design: Architecture) -> None:
        layers, maps = pooled_blocks(images_of(spec), design, ("conv1", "conv2"))
        layers |= global_pool(design)
        hidden = math.ceil(maps.channels / 2)
        super().__init__(layers | dense_head(maps.channels, hidden, spec, design))


class ResNet(nn.Sequential):
    """A pooled stem, then residual blocks. Each block after the first halves the maps."""

    def __init__(self, spec: Spec, design: Architecture) -> None:
        images = images_of(spec)
        widths = block_widths(images, design, halvings_before=1)
        channels = widths[0]
        layers = conv_layers("stem", images.channels, channels, design)
        layers["stem_pool"] = halving_pool(design.pool, images)
        for number, width in enumerate(widths, start=1):
            layers[f"block{number}"] = ResidualBlock(channels, width, min(number, 2), design)
            channels = width
        layers |= global_pool(design)
        layers["output_linear"] = nn.Linear(channels, spec.out_features)
        super().__init__(layers)


class Inception(nn.Sequential):
    """Blocks of parallel 3x3 and 5x5 paths, with a pool between blocks."""

    def __init__(self, spec: Spec, design: Architecture) -> None:
        maps = images_of(spec)
        layers = Layers()
        for number, width in enumerate(block_widths(maps, design), start=1):
            if number > 1:
                layers[f"pool{number - 1}"] = halving_pool(design.pool, maps)
                maps = halved(maps)
            layers[f"block{number}"] = InceptionBlock(maps.channels, width, design)
            maps = replace(maps, channels=2 * width)
        layers |= global_pool(design)
        layers["output_linear"] = nn.Linear(maps.channels, spec.out_features)
        super().__init__(layers)


class ResidualBlock(nn.Module):
    """(B, in_channels, H, W) -> (B, out_channels, H / stride, W / stride)."""

    def __init__(
        self, in_channels: int, out_channels: int, stride: int, design: Architecture
    ) -> None:
        super().__init__()
        self.conv1 = nn.Conv2d(in_channels, out_channels, 3, stride, padding=1, bias=False)
        self.conv1_norm = map_norm(design.norm, out_channels)
        self.conv1_activation = activation(design.activation)
        self.conv2 = nn.Conv2d(out_channels, out_channels, 3, padding=1, bias=False)
        self.conv2_norm = map_norm(design.norm, out_channels)
        self.shortcut = nn.Sequential()
        if stride != 1 or in_channels != out_channels:
            self.shortcut.conv = nn.Conv2d(in_channels, out_channels, 1, stride, bias=False)
            self.shortcut.norm = map_norm(design.norm, out_channels)
        self.sum_activation = activation(design.activation)

    def forward(self, x: Tensor) -> Tensor:
        change = self.conv1_activation(self.conv1_norm(self.conv1(x)))
        change = self.conv2_norm(self.conv2(change))
        return self.sum_activation(self.shortcut(x) + change)


class InceptionBlock(nn.Module):
    """(B, in_channels, H, W) -> (B, 2 * path_channels, H, W)."""

    def __init__(self, in_channels: int, path_channels: int, design: Architecture) -> None:
        super().__init__()
        self.conv3x3 = nn.Conv2d(in_channels, path_channels, 3, padding=1)
        self.conv5x5 = nn.Conv2d(in_channels, path_channels, 5, padding=2)
        self.norm = map_norm(design.norm, 2 * path_channels)
        self.activation = activation(design.activation)

    def forward(self, x: Tensor) -> Tensor:
        return self.activation(self.norm(torch.cat([self.conv3x3(x), self.conv5x5(x)], dim=1)))


def images_of(spec: Spec) -> Images:
    assert isinstance(spec.inputs, Images)
    return spec.inputs


def block_widths(images: Images, design: Architecture, halvings_before: int = 0) -> list[int]:
    """Channels of each block: those listed, or one width doubled per block up to eightfold."""
    widths = list(design.widths)
    # A norm needs more than one value per map, so the last block must still see 2x2.
    most = min(images.height, images.width).bit_length() - 1 - halvings_before
    if len(widths) > most:
        raise UserError(
            f"model={design.name} halves the image in each block, so {images.height}x"
            f"{images.width} pixels allow {most} blocks, not {len(widths)}. "
            "Lower model.depth or raise data.size."
        )
    if isinstance(design.width, tuple):
        return widths
    return [width * min(2**block, 8) for block, width in enumerate(widths)]


def pooled_blocks(
    maps: Images, design: Architecture, convolutions: tuple[str, ...]
) -> tuple[Layers, Images]:
    """Blocks of the named convolutions and a pool, and the shape of the maps that they give."""
    layers = Layers()
    for number, width in enumerate(block_widths(maps, design), start=1):
        block = Layers()
        for name in convolutions:
            block |= conv_layers(name, maps.channels, width, design)
            maps = replace(maps, channels=width)
        block["pool"] = halving_pool(design.pool, maps)
        maps = halved(maps)
        layers[f"block{number}"] = nn.Sequential(block)
    return layers, maps


def conv_layers(name: str, in_channels: int, out_channels: int, design: Architecture) -> Layers:
    """A 3x3 convolution, norm and activation, named NAME, NAME_norm and NAME_activation."""
    layers = Layers()
    layers[name] = nn.Conv2d(in_channels, out_channels, 3, padding=1)
    layers[f"{name}_norm"] = map_norm(design.norm, out_channels)
    layers[f"{name}_activation"] = activation(design.activation)
    return layers


def map_norm(norm: Norm, channels: int) -> nn.Module:
    match norm:
        case "none":
            return nn.Identity()
        case "batch":
            return nn.BatchNorm2d(channels)
    # Layer and instance norm are group norm's two extremes (Wu and He 2018).
    groups = {"layer": 1, "group": math.gcd(8, channels), "instance": channels}
    return nn.GroupNorm(groups[norm], channels)


def halved(maps: Images) -> Images:
    return replace(maps, height=maps.height // 2, width=maps.width // 2)


def halving_pool(pool: Pool, maps: Images) -> nn.Module:
    if pool == "adaptive":
        # The windows of adaptive pooling to half the size, which MPS lacks for an odd side.
        return nn.AvgPool2d((2 + maps.height % 2, 2 + maps.width % 2), stride=2)
    return nn.MaxPool2d(2) if pool == "max" else nn.AvgPool2d(2)


def global_pool(design: Architecture) -> Layers:
    """Each map's mean, then dropout: (B, C, H, W) -> (B, C)."""
    layers = Layers(global_pool=nn.AdaptiveAvgPool2d(1), flatten=nn.Flatten())
    if design.dropout:
        layers["global_dropout"] = nn.Dropout(design.dropout)
    return layers


def dense_head(in_features: int, hidden: int, spec: Spec, design: Architecture) -> Layers:
    layers = dense_layers("hidden", in_features, hidden, replace(design, norm="none"))
    layers["output_linear"] = nn.Linear(hidden, spec.out_features)
    return layers
