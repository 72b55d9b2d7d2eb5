"""How a model with a pretrained backbone reads a user's images or texts."""

import dataclasses
from collections.abc import Iterator, Sequence
from copy import deepcopy
from functools import cached_property
from hashlib import sha256
from pathlib import Path
from typing import Self

import torch
from msgspec.structs import replace
from pandas import DataFrame
from torch import Tensor, nn

from nnfit import config
from nnfit.data.dataset import Encoder, Rows, Scaler, Store
from nnfit.data.pretrained import hub
from nnfit.data.pretrained.preparation import Cropping, Tokenizing
from nnfit.errors import UserError
from nnfit.networks import backbones
from nnfit.runs.folder import BACKBONE
from nnfit.spec import Backbone, Features, Inputs, Tuning

FAR = 1.5  # times the distance of the farthest training row, from which a row is out of range


class FeatureScaler(Scaler):
    """Centres the features and scales them all alike, which keeps the backbone's geometry."""

    mean: Tensor
    scale: Tensor
    reach: Tensor

    def __init__(self, width: int) -> None:
        super().__init__()
        self.register_buffer("mean", torch.zeros(width))
        self.register_buffer("scale", torch.ones(()))
        self.register_buffer("reach", torch.zeros(()))

    def fit(self, inputs: Store, rows: Tensor) -> None:
        self.mean.copy_(inputs[rows].mean(dim=0))
        distances = self._distances(inputs[rows])
        self.scale.fill_(float(distances.square().mean().sqrt()) or 1.0)
        self.reach.copy_(FAR * distances.max())

    def forward(self, x: Tensor) -> Tensor:
        return (x - self.mean) / self.scale

    def unfamiliar(self, x: Tensor) -> Tensor:
        return self._distances(x) > self.reach

    def _distances(self, x: Tensor) -> Tensor:
        return (x - self.mean).square().mean(dim=1).sqrt()


class BackboneEncoder(Encoder, frozen=True):
    """Encoded rows are a frozen backbone's features, or else what a tuned backbone takes."""

    preparation: Cropping | Tokenizing
    backbone: Backbone
    tuning: Tuning | None  # None: the backbone is frozen
    width: int = 0  # of a frozen backbone's features

    @property
    def plain(self) -> Encoder:
        return self.preparation.reader

    @property
    def inputs(self) -> Inputs:
        if self.tuning is None:
            return Features(self.width)
        return self.preparation.inputs(self.backbone, self.tuning)

    def scaler(self) -> Scaler:
        return self.preparation.scaler() if self.tuning else FeatureScaler(self.width)

    def read(self, path: Path, layout: config.Layout | None = None) -> Iterator[DataFrame]:
        return self.preparation.read(path, layout)

    def originals(self, frame: DataFrame) -> list[str]:
        return self.preparation.reader.originals(frame)

    def picture(self, original: str) -> bytes | None:
        return self.plain.picture(original)

    def encode(self, frame: DataFrame) -> Tensor:
        return self._encoded(self.originals(frame))[torch.arange(len(frame))]

    def from_plain(self, rows: Rows) -> Rows:
        return dataclasses.replace(rows, inputs=self._encoded(rows.originals or ()))

    def _encoded(self, originals: Sequence[str]) -> Store:
        return self.preparation(originals) if self.tuning else Extractor(self)(originals)

    def front(self) -> nn.Module:
        return super().front() if self.tuning else backbones.load(self.backbone)[0]

    def save_files(self, run: Path) -> None:
        if self.tuning is None:  # a tuned backbone's weights are the network's
            hub.store(Path(self.backbone.folder), run / BACKBONE, self.backbone.checksum)

    def with_files_in(self, run: Path | None) -> Self:
        if run is None or self.tuning:
            return replace(self, backbone=replace(self.backbone, folder=""))
        folder = (run / BACKBONE).absolute()
        if not (folder / hub.CONFIG).exists() or hub.checksum(folder) != self.backbone.checksum:
            raise UserError(
                f"{folder} is missing or damaged. It holds the model's backbone, "
                f"{self.backbone.name}, and has to be copied along with the model."
            )
        return replace(self, backbone=replace(self.backbone, folder=str(folder)))


@dataclasses.dataclass(frozen=True)
class Extractor:
    """Runs a frozen backbone: N files or texts -> (N, D) float32 features, on the CPU."""

    encoder: BackboneEncoder
    device: str = "cpu"
    bf16: bool = False

    @property
    def name(self) -> str:
        """The same for extractors that give the same features."""
        backbone = self.encoder.backbone
        facts = backbone.checksum, backbone.pools_first, *self.encoder.preparation.facts, self.bf16
        return sha256(repr(facts).encode()).hexdigest()[:32]

    @cached_property
    def network(self) -> nn.Module:
        shared = backbones.load(self.encoder.backbone)[0]
        return shared if self.device == "cpu" else deepcopy(shared).to(self.device)

    @torch.no_grad()
    def __call__(self, originals: Sequence[str]) -> Tensor:
        prepare, features = self.encoder.preparation, []
        with torch.autocast(self.device, torch.bfloat16, enabled=self.bf16):
            for start in range(0, len(originals), prepare.at_once):
                batch = originals[start : start + prepare.at_once]
                x = prepare(batch)[torch.arange(len(batch))]
                features.append(self.network(x.to(self.device)).to("cpu", torch.float32))
        return torch.cat(features) if features else torch.empty(0, self.encoder.width)
