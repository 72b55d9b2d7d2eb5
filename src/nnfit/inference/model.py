"""A fitted model: everything between a user's rows and predictions in their own units."""

import math
from collections.abc import Iterable, Iterator, Sequence
from functools import cached_property
from itertools import starmap
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple, Self, cast

import msgspec
import torch
from msgspec import Struct
from torch import Tensor, nn

from nnfit.data.dataset import Encoder, Scaler, Store, in_batches
from nnfit.data.sources import decode_encoder, source_of
from nnfit.errors import UserError
from nnfit.evaluation.decisions import Threshold, choose
from nnfit.evaluation.drift import Claim
from nnfit.evaluation.intervals import LEVEL, Interval, checked_level
from nnfit.evaluation.temperature import softened
from nnfit.networks.build import build_network
from nnfit.objectives.scores import Answers, decode, score
from nnfit.recipe import Architecture
from nnfit.record import Scores
from nnfit.runs.files import damaged, load_tensors, save_tensors
from nnfit.runs.folder import LEADERBOARD, MODEL, SWEEP, read_record
from nnfit.runs.trust import require_named
from nnfit.spec import Spec, Target

if TYPE_CHECKING:
    from pandas import DataFrame

    from nnfit.data.tables import Column


class Part(NamedTuple):
    """One network, and its share in the model's prediction."""

    architecture: Architecture
    share: float
    weights: dict[str, Tensor]
    scaling: int = 0  # 0 for the model's own, or else a position in its `fold_scalings`, from 1


class _Description(Struct):
    encoder: dict[str, Any]
    targets: tuple[Target, ...]
    architectures: list[Architecture]
    shares: list[float]
    frozen: list[str]
    thresholds: list[Threshold | None] = []
    scalings: list[int] = []
    signs: list[int] = []
    has_firm_signs: bool = False
    claim: Claim | None = None
    names_culprits: bool = False
    temperature: float = 1.0
    half_widths: list[float | None] = []  # format 1's intervals


class _Scaling(nn.Module):
    """What one fold learned of the inputs and the targets, for the networks that it trained."""

    center: Tensor
    scale: Tensor

    def __init__(self, scaler: Scaler, center: Tensor, scale: Tensor) -> None:
        super().__init__()
        self.scaler = scaler
        self.register_buffer("center", center)
        self.register_buffer("scale", scale)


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
        frozen: Sequence[str] = (),  # parameters that were not trained
        fold_scalings: Sequence[tuple[Scaler, tuple[Tensor, Tensor]]] = (),
    ) -> None:
        super().__init__()
        self.encoder, self.spec, self.scaler = encoder, Spec(encoder.inputs, targets), scaler
        self.parts, self.frozen = parts, list(frozen)
        # These four come from held-out rows. An interval is found by its target's position.
        self.intervals = nn.ModuleDict()
        self.thresholds: list[Threshold | None] = [None] * len(targets)
        self.claim: Claim | None = None
        self.temperature = 1.0  # that divides the logits
        self.names_culprits = True  # in a column of its predictions, which format 1's lacked
        self.register_buffer("center", target_scaling[0])
        self.register_buffer("scale", target_scaling[1])
        self.fold_scalings = nn.ModuleList(_Scaling(own, *pair) for own, pair in fold_scalings)
        self.signs = [0] * self.spec.out_features  # that each output keeps; 0 for either
        self.has_firm_signs = False  # whether they hold for rows out of range too
        self.networks = nn.ModuleList()
        for part in parts:
            with torch.random.fork_rng(devices=[]):
                self.networks.append(build_network(part.architecture, self.spec))
            self.networks[-1].load_state_dict(part.weights, assign=True)  # keeps their dtype
            # float32 would round a prediction by a millionth of its spread, and differently in
            # each batch. A user's own network may not take another type.
            if self.spec.inputs.is_light and not part.architecture.source:
                self.networks[-1].double()
        self.dtypes = [next(network.parameters()).dtype for network in self.networks]
        self.eval().requires_grad_(False)

    @cached_property
    def columns(self) -> tuple[Column, ...]:
        """The input columns, if the inputs are a table's."""
        return source_of(self.encoder).signature(self.encoder).columns

    def forward(self, rows: Tensor) -> Tensor:
        scalings: list[Any] = [self, *self.fold_scalings]
        scaled = {n: scalings[n].scaler(rows) for n in {part.scaling for part in self.parts}}
        shares = []
        for network, dtype, part in zip(self.networks, self.dtypes, self.parts, strict=True):
            x, scaling = scaled[part.scaling], scalings[part.scaling]
            outputs = network(x.to(dtype) if x.is_floating_point() else x)
            shares.append(decode(outputs, scaling.center, scaling.scale, self.spec) * part.share)
        prediction = softened(sum(shares[1:], shares[0]), self.temperature, self.spec)
        if not any(self.signs):
            return prediction
        if self.has_firm_signs:
            return self.signed(prediction)
        return prediction.where(self.scaler.unfamiliar(rows)[:, None], self.signed(prediction))

    def keep_signs_(self, targets: Tensor) -> None:
        """From now on, give a quantity no sign that it never has in `targets`.

        Beyond its training range a calibration may well cross zero. Values that pile up against
        zero, as prices and counts do, show that they cannot.
        """
        self.has_firm_signs = True
        for target, at, actual in zip(self.spec.targets, self.spec.slices, targets.T, strict=True):
            if not target.classes:
                self.signs[at.start] = int(actual.min() >= 0) - int(actual.max() <= 0)
            if self.signs[at.start] and 3 * actual.abs().median() > actual.abs().max():
                self.has_firm_signs = False

    def signed(self, prediction: Tensor) -> Tensor:
        """`prediction`, with 0 where it has the wrong sign."""
        return prediction.masked_fill(prediction * torch.tensor(self.signs).double() < 0, 0)

    def apply_to(self, inputs: Store, rows: Tensor | None = None) -> Tensor:
        """Predictions for `inputs[rows]`, however many they are."""
        batches, order = self._batches(inputs, rows)
        return torch.cat([*map(self, batches)])[order]

    def answers(self, rows: Tensor, level: float = LEVEL) -> Answers:
        """All that `nnfit predict` says of encoded rows. Exports trace this very method."""
        prediction = self(rows)
        lowers, uppers = [], []
        for index, at in enumerate(self.spec.slices):
            lower = upper = torch.full_like(prediction[:, at], math.nan)
            if str(index) in self.intervals:
                bounds = self.intervals[str(index)](prediction[:, at.start], rows, level)
                lower, upper = bounds[0][:, None], bounds[1][:, None]
            lowers.append(lower)
            uppers.append(upper)
        lower, upper = torch.cat(lowers, dim=1), torch.cat(uppers, dim=1)
        flags = self.scaler.unfamiliar(rows)
        return Answers(prediction, lower, upper, self.choices(prediction), flags)

    def answers_for(
        self, inputs: Store, rows: Tensor | None = None, level: float = LEVEL
    ) -> Answers:
        """`answers` for `inputs[rows]`, however many they are."""
        batches, order = self._batches(inputs, rows)
        pieces = [self.answers(batch, level) for batch in batches]
        return Answers(*map(torch.cat, zip(*pieces, strict=True))).at(order)

    def choices(self, prediction: Tensor) -> Tensor:
        """(B, out_features) -> (B, len(targets)): the class to predict, or 0 for a quantity."""
        pairs = zip(self.spec.slices, self.thresholds, strict=True)
        return torch.stack([choose(prediction[:, at], threshold) for at, threshold in pairs], dim=1)

    def score(self, answers: Answers, targets: Tensor, weights: Tensor | None = None) -> Scores:
        positives = [threshold.label if threshold else None for threshold in self.thresholds]
        return score(answers, targets, self.spec, weights, positives)

    def _batches(self, inputs: Store, rows: Tensor | None) -> tuple[Iterator[Tensor], Tensor]:
        rows = torch.arange(len(inputs)) if rows is None else rows
        return in_batches(inputs, rows, self.spec.inputs)

    def predict(self, frame: DataFrame, level: float = LEVEL) -> DataFrame:
        """`frame` with the columns that `nnfit predict` adds."""
        from nnfit.inference.predict import with_predictions

        return with_predictions(self, frame, self.encoder.encode(frame), checked_level(level))

    def save(self, folder: Path) -> None:
        self.encoder.save_files(folder)
        description = _Description(
            msgspec.to_builtins(self.encoder.with_files_in(None)),
            self.spec.targets,
            [part.architecture for part in self.parts],
            [part.share for part in self.parts],
            self.frozen,
            self.thresholds,
            [part.scaling for part in self.parts],
            self.signs,
            self.has_firm_signs,
            self.claim,
            self.names_culprits,
            self.temperature,
        )
        content = {
            "description": msgspec.json.encode(description).decode(),
            "scaler": dict(self.scaler.state_dict()),
            "target_scaling": (self.center, self.scale),
            "networks": [part.weights for part in self.parts],
            "fold_scalings": [
                (dict(each.scaler.state_dict()), (each.center, each.scale))
                for each in cast(Iterable[_Scaling], self.fold_scalings)
            ],
            "intervals": {key: dict(each.state_dict()) for key, each in self.intervals.items()},
        }
        save_tensors(folder / MODEL, content)

    @classmethod
    def load(cls, run: Path, source: str | None = None) -> Self:
        """Open a run's folder or its model file. A user's class is imported only if `source`
        names it; several are joined by commas."""
        path = run if run.is_file() else run / MODEL
        if not path.exists() or path.suffix in (".onnx", ".pt2"):
            raise UserError(_why_no_model(run))
        content = load_tensors(path)
        try:
            saved = msgspec.json.decode(content["description"], type=_Description)
            require_named(run, saved.architectures, source)
            encoder = decode_encoder(saved.encoder, source).with_files_in(path.parent)
            scalings = saved.scalings or [0] * len(saved.shares)
            columns = saved.architectures, saved.shares, content["networks"], scalings
            if len({len(each) for each in columns}) > 1:
                raise damaged(path)
            parts = zip(*columns, strict=True)
            model = cls(
                encoder,
                saved.targets,
                _scaler(encoder, content["scaler"]),
                content["target_scaling"],
                list(starmap(Part, parts)),
                saved.frozen,
                [(_scaler(encoder, own), pair) for own, pair in content.get("fold_scalings", ())],
            )
            model.signs = saved.signs or model.signs
            model.has_firm_signs, model.temperature = saved.has_firm_signs, saved.temperature
            for index, half_width in enumerate(saved.half_widths):
                if half_width is not None:
                    model.intervals[str(index)] = Interval.of_half_width(half_width)
            for key, state in content.get("intervals", {}).items():
                model.intervals[key] = Interval.of_state(state)
            model.thresholds = saved.thresholds or model.thresholds
            model.claim, model.names_culprits = saved.claim, saved.names_culprits
        except (msgspec.DecodeError, LookupError, RuntimeError) as error:
            raise damaged(path) from error
        return model


def _scaler(encoder: Encoder, state: dict[str, Tensor]) -> Scaler:
    scaler = encoder.scaler()
    scaler.load_state_dict(state)
    return scaler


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
