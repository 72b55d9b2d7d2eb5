"""Which jobs can stack, which of them can share a stack, and what a stack will cost."""

import math
from collections import defaultdict
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass
from itertools import pairwise

import torch
from msgspec.structs import replace
from torch import Tensor, nn

from nnfit.choices import is_code
from nnfit.engines.job import Job
from nnfit.networks.layers import activation

MOST_PARAMETERS = 2_000_000
STACK_BYTES = 2**28
STACK_JOBS = 256  # results are written stack by stack, so this also bounds what a kill can lose
GPU_ROOM = 8  # times both limits: a GPU runs stacks one by one, and a narrow one leaves it idle
# Estimated seconds of uncompiled training. Compiling saves about half, and first takes 10 s.
COMPILE_FROM = 15.0
STEP_SECONDS = 7e-5  # of a step, however few its members
SET_UP_SECONDS = 0.2  # of a stack: tracing it, and looking at it as it trains
SLIVER = 0.15  # of a worker's share. A smaller piece of a group would not repay its set-up


@dataclass(frozen=True)
class Stack:
    jobs: Sequence[Job]
    compile: bool = False


def obstacle(job: Job) -> str | None:
    """Why the job cannot run on the stacked engine."""
    design, optimizer = job.recipe.architecture, job.recipe.optimizer
    reasons = {
        "only networks for tables stack": not job.spec.inputs.is_light,
        "a custom network may do what vmap cannot follow": bool(design.source),
        "L-BFGS searches along its own line at every step": optimizer.is_full_batch
        and not optimizer.is_marquardt,
        f"the optimizer {optimizer.name} has no stacked form": is_code(optimizer.name),
        f"the scheduler {job.recipe.schedule} needs a torch optimizer": is_code(
            job.recipe.schedule
        ),
        f"the loss {job.recipe.loss.name} is no plain mean over rows": not job.objective.is_plain,
        "batch norm keeps running statistics": design.norm == "batch",
        "it starts from another run or freezes layers": job.adapt_ is not None,
        "it runs on several devices": job.hardware.ranks > 1,
    }
    found = next((reason for reason, holds in reasons.items() if holds), None)
    if found is None and job.size.parameters > MOST_PARAMETERS:
        return f"it has over {MOST_PARAMETERS:,} parameters"
    return found or _impurity(job)


def _impurity(job: Job) -> str | None:
    """Why a trace would miss what the user's activation or loss does."""
    layer, loss = job.recipe.architecture.activation, job.recipe.loss.name
    if is_code(layer) and not is_pure_activation(layer):
        return f"the activation {layer} keeps state, draws at random or branches on values"
    if is_code(loss) and not _is_pure(
        job.objective.function, job.objective, *job.objective.example()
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


def form_stacks(jobs: Sequence[Job], workers: int = 1) -> list[Stack]:
    """Group jobs that can share a step, in stacks small enough for memory and, where the work is
    worth it, numerous enough for `workers`."""
    groups: dict[Hashable, list[Job]] = defaultdict(list)
    for job in jobs:
        groups[_signature(job)].append(job)
    stacks, filled = [], 0.0  # in workers' shares of all the work
    share = sum(map(seconds, groups.values())) / workers
    for group in sorted(groups.values(), key=seconds):
        length = seconds(group) / share
        pieces = _for_memory(group, workers) or _for_balance(group, filled, filled + length)
        compile = _should_compile(group[: math.ceil(len(group) / min(workers, len(pieces)))])
        stacks += [Stack(piece, compile) for piece in pieces]
        filled += length
    return stacks


def seconds(jobs: Sequence[Job]) -> float:
    """A rough time for these jobs as one uncompiled stack."""
    return SET_UP_SECONDS + jobs[0].steps * (STEP_SECONDS + sum(job.step_seconds for job in jobs))


def _for_memory(group: list[Job], workers: int) -> list[list[Job]] | None:
    """Equal stacks, which can share a compiled step. None if one stack holds the whole group."""
    room = GPU_ROOM if group[0].hardware.accelerator == "cuda" else 1
    most = min(max(room * STACK_BYTES // _bytes(group[0]), 1), room * STACK_JOBS)
    if len(group) <= most:
        return None
    size = math.ceil(len(group) / (math.ceil(len(group) / most / workers) * workers))
    return [group[at : at + size] for at in range(0, len(group), size)]


def _for_balance(group: list[Job], start: float, stop: float) -> list[list[Job]]:
    """The groups lie end to end, and are cut at whole numbers, where a worker's share is full."""
    ends = range(math.ceil(start + SLIVER), math.floor(stop - SLIVER) + 1)
    cuts = {round((end - start) / (stop - start) * len(group)) for end in ends}
    return [group[a:b] for a, b in pairwise(sorted({0, *cuts, len(group)}))]


def _should_compile(share: Sequence[Job]) -> bool:
    """By the size of one worker's share alone. Were a warm cache to count, a command could round
    one way today and another tomorrow."""
    job = share[0]
    if job.hardware.accelerator != "cpu" or job.recipe.optimizer.is_marquardt:
        return False
    if job.hardware.compile is not None:
        return job.hardware.compile
    return seconds(share) >= COMPILE_FROM


def _signature(job: Job) -> Hashable:
    """What the members of a stack have in common. All else varies among them."""
    recipe, folds = job.recipe, job.split.folds
    network = replace(recipe.architecture, init="default"), job.spec, recipe.loss
    clock = job.steps, job.steps_per_epoch, job.stride, recipe.schedule
    rows = job.batch_size, max((len(fold.val) for fold in folds), default=0), len(job.members)
    update = (
        recipe.optimizer.name,
        recipe.gradient_clip_val is None,
        recipe.averaging,
        recipe.keeps_folds,
    )
    return network, clock, rows, update, job.hardware, job.record


def _bytes(job: Job) -> int:
    parameters, units, _ = job.size
    rows = max([job.batch_size, *(len(fold.val) for fold in job.split.folds)])
    values = 8 * parameters + 4 * rows * units + len(job.split.kept.train) * 4
    if job.recipe.optimizer.is_marquardt:
        values += 4 * parameters**2 + 2**18
    return len(job.members) * values * job.dtype.itemsize
