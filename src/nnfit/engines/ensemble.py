"""What an engine is asked to train."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property, lru_cache
from typing import NamedTuple

import torch
from torch import Tensor, nn

from nnfit.data.batches import mix, steps_per_epoch
from nnfit.data.folds import Fold, Split, spread
from nnfit.data.samples import row_weights, sample_of
from nnfit.networks.build import build_network
from nnfit.objectives.losses import Objective
from nnfit.objectives.scores import mean
from nnfit.recipe import Architecture, Recipe
from nnfit.spec import Spec

FEWEST_LOOKS = 20  # at a run, beside those at its first few steps
# A compiled network has one core. One with more rows times parameters than this does better on all
# of them, unless there are enough like it to fill several.
COMPILED_UP_TO, SEVERAL = 2**27, 4


@dataclass(frozen=True)
class Hardware:
    accelerator: str = "cpu"  # cpu, cuda or mps
    dtype: torch.dtype = torch.float32
    bf16: bool = False  # mixed precision
    compile: bool | None = None  # None: where it pays
    devices: int = 1
    num_nodes: int = 1

    @property
    def ranks(self) -> int:
        return self.devices * self.num_nodes

    @property
    def is_one_cpu(self) -> bool:
        return self.accelerator == "cpu" and self.ranks == 1


class Member(NamedTuple):
    """One network to train."""

    fold: Fold
    seed: int


class Size(NamedTuple):
    parameters: int
    units: int  # values that the linear layers put out for one row
    largest: int  # elements of the largest parameter


@dataclass(frozen=True, eq=False)
class Ensemble:
    """One recipe on one split: a network for every fold, and those that are kept."""

    recipe: Recipe
    split: Split
    seed: int
    hardware: Hardware = Hardware()
    record: bool = True  # whether hooks watch the last member
    adapt_: Callable[[nn.Module], None] | None = None  # applied to each new network
    rival: Tensor | None = None  # held-out predictions that it must come near to be of use

    @cached_property
    def spec(self) -> Spec:
        return self.split.kept.dataset.spec

    @cached_property
    def objective(self) -> Objective:
        return Objective(self.recipe.loss, self.spec)

    @cached_property
    def members(self) -> list[Member]:
        """Fold after fold, each with all its replicas. The kept fold is last."""
        seeds = [self.seed, *(mix(self.seed, n) for n in range(1, self.recipe.replicas))]
        folds = dict.fromkeys([*self.split.folds, self.split.kept])
        differ = self.recipe.keeps_folds  # networks that are averaged should not start alike
        return [
            Member(fold, mix(seed, -n) if differ and fold is not self.split.kept else seed)
            for n, fold in enumerate(folds, start=1)
            for seed in seeds
        ]

    @property
    def dtype(self) -> torch.dtype:
        return torch.float64 if self.recipe.optimizer.is_marquardt else self.hardware.dtype

    @property
    def size(self) -> Size:
        return _size(self.recipe.architecture, self.spec)

    @cached_property
    def steps_per_epoch(self) -> int:
        """The same for every member: a fold with fewer rows takes smaller batches."""
        return steps_per_epoch(len(self.split.kept.train), self.recipe.batch_size)

    @property
    def batch_size(self) -> int:
        return math.ceil(len(self.split.kept.train) / self.steps_per_epoch)

    @property
    def steps(self) -> int:
        return self.recipe.max_epochs * self.steps_per_epoch

    @property
    def compiles(self) -> bool:
        """Whether the stacked engine compiles its step. Nothing but the job itself has a say, so
        it rounds alike alone and in any sweep."""
        hardware = self.hardware
        if hardware.accelerator != "cpu" or hardware.bf16 or self.recipe.optimizer.is_marquardt:
            return False
        if hardware.compile is not None:
            return hardware.compile
        is_small = self.batch_size * self.size.parameters <= COMPILED_UP_TO
        return is_small or len(self.members) >= SEVERAL

    @cached_property
    def step_seconds(self) -> float:
        """A rough time for one uncompiled step of all members of a dense ensemble, on one core."""
        rows, (parameters, units, _) = self.batch_size, self.size
        if self.recipe.optimizer.is_marquardt:
            jacobian = rows * self.spec.out_features * parameters
            each = jacobian * (parameters / 3e10 + 2e-9) + parameters**3 / 3e10
        else:
            each = rows * (parameters * 4e-11 + units * 2e-9) + parameters * 4e-9
        return len(self.members) * each

    @cached_property
    def stride(self) -> int:
        """Steps from one look at the run to the next."""
        points = min(max(self.recipe.max_epochs // 4, FEWEST_LOOKS), self.spec.inputs.most_looks)
        # Scoring a large holdout that often would take longer than a short run's training.
        scored = len(self.split.kept.val) - self.spec.inputs.rows_to_score
        stride = max(math.ceil(self.steps / points), scored // self.batch_size)
        if self.recipe.patience:
            stride = min(stride, math.ceil(self.recipe.patience / 4) * self.steps_per_epoch)
        return stride

    def next_point(self, step: int) -> int:
        """The first look after `step`. Steps 1, 4, 16, ... come before the regular ones, because
        vanishing and exploding gradients show at the very start."""
        point = (step // self.stride + 1) * self.stride
        early = 1
        while early <= step:
            early *= 4
        return min(early if early < self.stride else point, self.steps)

    def wants_histograms(self, step: int) -> bool:
        every = self.stride * math.ceil(self.steps / self.stride / 12)
        return step in (1, self.steps) or step % every == 0

    def sample(self) -> Tensor:
        """The training rows on which loss/train is measured: all, or an even spread of them."""
        return spread(self.split.kept.train, self.spec.inputs.rows_to_watch)

    @cached_property
    def mean_weight(self) -> float:
        """Of the held-out rows."""
        return float(row_weights(self.split.kept.dataset.rows)[self.split.held_out].mean())

    @cached_property
    def rival_loss(self) -> float:
        """The rival's held-out loss, as the ensemble measures its own."""
        if self.rival is None:
            return math.inf
        kept, rows = self.split.kept, self.split.held_out
        columns = zip(self.spec.targets, self.spec.slices, *kept.target_scaling, strict=True)
        outputs = [
            self.rival[:, at].clamp(min=1e-15).log() if t.classes else (self.rival[:, at] - c) / s
            for t, at, c, s in columns
        ]
        losses = self.objective(torch.cat(outputs, dim=1), kept.targets(rows, torch.float64))
        return float(mean(losses, row_weights(kept.dataset.rows)[rows]))

    def averaging_rate(self, step: int) -> float:
        """How far the average of the weights moves to those after `step`, which counts from 1."""
        return 1 / max(self.recipe.averaging * step, 1)

    def frozen(self) -> list[str]:
        may_freeze = self.adapt_ or self.spec.inputs.is_costly
        parameters = self.network(self.seed).named_parameters() if may_freeze else ()
        return [name for name, parameter in parameters if not parameter.requires_grad]

    def network(self, seed: int, fold: Fold | None = None) -> nn.Module:
        """What `build` gives after `torch.manual_seed(seed)`, by default for the kept fold."""
        with torch.random.fork_rng(devices=[]):
            torch.default_generator.manual_seed(seed)
            return self.build(fold or self.split.kept)

    def build(self, fold: Fold) -> nn.Module:
        """A new network for this fold, with weights drawn from torch's global generator."""
        network = build_network(self.recipe.architecture, self.spec)
        if fit_ := getattr(network, "fit_", None):
            network.to(self.dtype)
            with torch.no_grad():
                fit_(sample_of(fold, self.dtype))
        if self.adapt_:
            self.adapt_(network)
        return network.to(self.dtype)


@lru_cache(maxsize=256)
def _size(design: Architecture, spec: Spec) -> Size:
    with torch.random.fork_rng(devices=[]), torch.device("meta"):
        network = build_network(design, spec)
    counts = [parameter.numel() for parameter in network.parameters()]
    units = sum(layer.out_features for layer in network.modules() if isinstance(layer, nn.Linear))
    return Size(sum(counts), units, max(counts, default=0))
