"""A fitted model: everything between a user's rows and predictions in their own units."""

from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple, Self

import msgspec
import torch
from msgspec import Struct
from torch import Tensor, nn

from nnfit.data.dataset import Encoder, Scaler, Store
from nnfit.data.sources import decode_encoder
from nnfit.errors import UserError
from nnfit.networks.build import build_network
from nnfit.objectives.scores import decode
from nnfit.recipe import Architecture
from nnfit.runs.files import damaged, load_tensors, save_tensors
from nnfit.runs.folder import LEADERBOARD, MODEL, SWEEP, read_record
from nnfit.spec import Spec, Target, rows_at_once

if TYPE_CHECKING:
    from pandas import DataFrame


class Part(NamedTuple):
    """One network, and its share in the model's prediction."""

    architecture: Architecture
    share: float
    weights: dict[str, Tensor]


class _Description(Struct):
    encoder: dict[str, Any]
    targets: tuple[Target, ...]
    architectures: list[Architecture]
    shares: list[float]
    half_widths: list[float | None]
    frozen: list[str]


class Model(nn.Module):
    """Encoded rows -> (B, out_features) float64: values, and class probabilities."""

    center: Tensor
    scale: Tensor

    def __init__(
        self,
        encoder: Encoder,
        targets: tuple[Target, ...],
        scaler: Scaler,
        target_scaling: tuple[Tensor, Tensor],
        parts: Sequence[Part],
        half_widths: list[float | None],  # of each target's 90% interval
        frozen: Sequence[str] = (),  # parameters that were not trained
    ) -> None:
        super().__init__()
        self.encoder, self.spec, self.scaler = encoder, Spec(encoder.inputs, targets), scaler
        self.parts, self.half_widths, self.frozen = parts, half_widths, list(frozen)
        self.register_buffer("center", target_scaling[0])
        self.register_buffer("scale", target_scaling[1])
        self.networks = nn.ModuleList()
        for part in parts:
            with torch.random.fork_rng(devices=[]):
                self.networks.append(build_network(part.architecture, self.spec))
            self.networks[-1].load_state_dict(part.weights, assign=True)  # keeps their dtype
        self.dtypes = [next(network.parameters()).dtype for network in self.networks]
        self.eval().requires_grad_(False)

    def forward(self, rows: Tensor) -> Tensor:
        x = self.scaler(rows)
        shares = []
        for network, dtype, part in zip(self.networks, self.dtypes, self.parts, strict=True):
            outputs = network(x.to(dtype) if x.is_floating_point() else x)
            shares.append(decode(outputs, self.center, self.scale, self.spec) * part.share)
        return sum(shares[1:], shares[0])

    def apply_to(self, inputs: Store, rows: Tensor | None = None) -> Tensor:
        """Predictions for `inputs[rows]`, however many they are."""
        rows = torch.arange(len(inputs)) if rows is None else rows
        return torch.cat(
            [self(inputs[part]) for part in rows.split(rows_at_once(self.spec.inputs))]
        )

    def predict(self, frame: "DataFrame") -> "DataFrame":
        """`frame` with the columns that `nnfit predict` adds."""
        from nnfit.inference.predict import with_predictions

        return with_predictions(self, frame, self.encoder.encode(frame))

    def save(self, folder: Path) -> None:
        description = _Description(
            msgspec.to_builtins(self.encoder),
            self.spec.targets,
            [part.architecture for part in self.parts],
            [part.share for part in self.parts],
            self.half_widths,
            self.frozen,
        )
        content = {
            "description": msgspec.json.encode(description).decode(),
            "scaler": dict(self.scaler.state_dict()),
            "target_scaling": (self.center, self.scale),
            "networks": [part.weights for part in self.parts],
        }
        save_tensors(folder / MODEL, content)

    @classmethod
    def load(cls, run: Path, source: str | None = None) -> Self:
        """Open a run's folder or its model file. A custom network's class is imported only if
        `source` names it."""
        path = run if run.is_file() else run / MODEL
        if not path.exists() or path.suffix in (".onnx", ".pt2"):
            raise UserError(_why_no_model(run))
        content = load_tensors(path)
        try:
            saved = msgspec.json.decode(content["description"], type=_Description)
            for design in saved.architectures:
                if design.name == "custom" and design.source != source:
                    raise UserError(
                        f"{run} uses the network {design.source}, and opening it runs that code. "
                        f"If you trust it, add model.source={design.source}, or source= in "
                        "nnfit.load."
                    )
            encoder = decode_encoder(saved.encoder)
            scaler = encoder.scaler()
            scaler.load_state_dict(content["scaler"])
            parts = list(map(Part, saved.architectures, saved.shares, content["networks"]))
            scaling = content["target_scaling"]
            return cls(
                encoder, saved.targets, scaler, scaling, parts, saved.half_widths, saved.frozen
            )
        except (msgspec.DecodeError, LookupError, RuntimeError) as error:
            raise damaged(path) from error


def _why_no_model(run: Path) -> str:
    if not run.exists():
        return f"{run} does not exist. Give a run's folder, which training prints after Files:."
    if run.is_file():
        return f"{run} is an export, for use outside nnfit. Give the run's folder or its {MODEL}."
    if (run / SWEEP).exists():
        return (
            f"{run} is a sweep. Give the folder of one of its jobs, such as {run / '0'}; "
            f"its {LEADERBOARD} lists the best first."
        )
    return f"{run} has no model: its status is {read_record(run).metrics.status}."
