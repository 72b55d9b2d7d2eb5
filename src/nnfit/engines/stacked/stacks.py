"""Which ensembles can stack, which of them can share a stack, and what a stack will cost."""

import math
from collections import defaultdict
from collections.abc import Callable, Hashable, Sequence
from itertools import pairwise

import torch
from msgspec.structs import replace
from torch import Tensor, nn

from nnfit.choices import is_code
from nnfit.engines.ensemble import Ensemble
from nnfit.networks.layers import activation

MOST_PARAMETERS = 2_000_000
STACK_BYTES = 2**28
STACK_JOBS = 256  # results are written stack by stack, so this also bounds what a kill can lose
GPU_ROOM = 8  # times both limits: a GPU runs stacks one by one, and a narrow one leaves it idle
REPLAY_SECONDS = 7e-5  # of a step that is not compiled, however few its members
SET_UP_SECONDS = 0.1  # of a stack: preparing its step, and looking at it as it trains
FOLDER_SECONDS = 0.01  # of a job: scoring its model, and writing its files
SLIVER = 0.15  # of a worker's share. A smaller piece of a group would not repay its set-up


def obstacle(ensemble: Ensemble) -> str | None:
    """Why the ensemble cannot run on the stacked engine."""
    recipe = ensemble.recipe
    design, optimizer = recipe.architecture, recipe.optimizer
    reasons = {
        "only networks for tables stack": not ensemble.spec.inputs.is_light,
        "a custom network may do what vmap cannot follow": bool(design.source),
        "L-BFGS searches along its own line at every step": optimizer.is_full_batch
        and not optimizer.is_marquardt,
        f"the optimizer {optimizer.name} has no stacked form": is_code(optimizer.name),
        f"the scheduler {recipe.schedule} needs a torch optimizer": is_code(recipe.schedule),
        f"the loss {recipe.loss.name} is no plain mean over rows": not ensemble.objective.is_plain,
        "batch norm keeps running statistics": design.norm == "batch",
        "it starts from another run or freezes layers": ensemble.adapt_ is not None,
        "it runs on several devices": ensemble.hardware.ranks > 1,
    }
    found = next((reason for reason, holds in reasons.items() if holds), None)
    if found is None and ensemble.size.parameters > MOST_PARAMETERS:
        return f"it has over {MOST_PARAMETERS:,} parameters"
    return found or _impurity(ensemble)


def _impurity(ensemble: Ensemble) -> str | None:
    """Why a trace would miss what the user's activation or loss does."""
    layer, loss = ensemble.recipe.architecture.activation, ensemble.recipe.loss.name
    if is_code(layer) and not is_pure_activation(layer):
        return f"the activation {layer} keeps state, draws at random or branches on values"
    if is_code(loss) and not _is_pure(
        ensemble.objective.function, ensemble.objective, *ensemble.objective.example()
    ):
        return f"the loss {loss} keeps state or cannot be traced"
    return None


def is_pure_activation(choice: str) -> bool:
    layer = activation(choice)
    return _is_pure(layer, layer, torch.linspace(-3, 3, 32).view(8, 4))


def _is_pure(owner: object, function: Callable[..., Tensor], *example: Tensor) -> bool:
    """Whether vmap can follow `function` and its gradient, and its `owner` holds no state."""
    if isinstance(owner, nn.Module) and owner.state_dict():
        return False
    before = repr(vars(owner))
    gradient = torch.func.grad(lambda first, *rest: function(first.clone(), *rest).sum())
    try:
        torch.vmap(gradient)(*(torch.stack([each, each]) for each in example))
    except Exception:  # the plan reports a mistake of the user's that is one without vmap too
        return False
    return repr(vars(owner)) == before


def form_stacks(ensembles: Sequence[Ensemble], workers: int = 1) -> list[list[Ensemble]]:
    """Group ensembles that can share a step, in stacks small enough for memory and, where the
    work is worth it, numerous enough for `workers`."""
    groups: dict[Hashable, list[Ensemble]] = defaultdict(list)
    for ensemble in ensembles:
        groups[_signature(ensemble)].append(ensemble)
    stacks, filled = [], 0.0  # in workers' shares of all the work
    share = sum(map(seconds, groups.values())) / workers
    for group in sorted(groups.values(), key=seconds):
        length = seconds(group) / share
        stacks += _for_memory(group, workers) or _for_balance(group, filled, filled + length)
        filled += length
    return stacks


def seconds(ensembles: Sequence[Ensemble]) -> float:
    """A rough time for these ensembles as one stack."""
    training = ensembles[0].steps * step_seconds(ensembles)
    return SET_UP_SECONDS + training + FOLDER_SECONDS * len(ensembles)


def step_seconds(ensembles: Sequence[Ensemble]) -> float:
    """A rough time for a step of a stack, on one core."""
    if not (first := ensembles[0]).compiles:
        return REPLAY_SECONDS + sum(ensemble.step_seconds for ensemble in ensembles)
    parameters, units, _ = first.size
    each = first.batch_size * (parameters * 4e-11 + units * 5e-10) + parameters * 4e-10
    return len(ensembles) * len(first.members) * each


def _for_memory(group: list[Ensemble], workers: int) -> list[list[Ensemble]] | None:
    """Equal stacks, or None if one stack holds the whole group."""
    room = GPU_ROOM if group[0].hardware.accelerator == "cuda" else 1
    most = min(max(room * STACK_BYTES // _bytes(group[0]), 1), room * STACK_JOBS)
    if len(group) <= most:
        return None
    size = math.ceil(len(group) / (math.ceil(len(group) / most / workers) * workers))
    return [group[at : at + size] for at in range(0, len(group), size)]


def _for_balance(group: list[Ensemble], start: float, stop: float) -> list[list[Ensemble]]:
    """The groups lie end to end, and are cut at whole numbers, where a worker's share is full."""
    ends = range(math.ceil(start + SLIVER), math.floor(stop - SLIVER) + 1)
    cuts = {round((end - start) / (stop - start) * len(group)) for end in ends}
    return [group[a:b] for a, b in pairwise(sorted({0, *cuts, len(group)}))]


def _signature(ensemble: Ensemble) -> Hashable:
    """What the members of a stack have in common. All else varies among them."""
    recipe, folds = ensemble.recipe, ensemble.split.folds
    network = replace(recipe.architecture, init="default"), ensemble.spec, recipe.loss
    clock = ensemble.steps, ensemble.steps_per_epoch, ensemble.stride, recipe.schedule
    rows = (
        ensemble.batch_size,
        max((len(fold.val) for fold in folds), default=0),
        len(ensemble.members),
    )
    update = (
        recipe.optimizer.name,
        recipe.gradient_clip_val is None,
        recipe.averaging,
        recipe.keeps_folds,
    )
    return network, clock, rows, update, ensemble.hardware, ensemble.record


def _bytes(ensemble: Ensemble) -> int:
    parameters, units, _ = ensemble.size
    rows = max([ensemble.batch_size, *(len(fold.val) for fold in ensemble.split.folds)])
    values = 8 * parameters + 4 * rows * units + len(ensemble.split.kept.train) * 4
    if ensemble.recipe.optimizer.is_marquardt:
        values += 4 * parameters**2 + 2**18
    return len(ensemble.members) * values * ensemble.dtype.itemsize
