"""Which jobs can stack, which of them can share a stack, and what a stack will cost."""

import math
from collections import defaultdict
from collections.abc import Hashable, Sequence
from dataclasses import dataclass

from msgspec.structs import replace

from nnfit.spec import Tabular
from nnfit.training.job import Job

MOST_PARAMETERS = 2_000_000
STACK_BYTES = 2**28
STACK_JOBS = 256  # results are written stack by stack, so this also bounds what a kill can lose
GPU_ROOM = 8  # times both limits: a GPU runs stacks one by one, and a narrow one leaves it idle
# Estimated seconds of uncompiled training. Compiling saves about half, and first takes 10 s.
COMPILE_FROM = 15.0


@dataclass(frozen=True)
class Stack:
    jobs: Sequence[Job]
    compile: bool = False


def obstacle(job: Job) -> str | None:
    """Why the job cannot run on the stacked engine."""
    design = job.recipe.architecture
    reasons = {
        "only networks for tables stack": not isinstance(job.spec.inputs, Tabular),
        "a custom network may do what vmap cannot follow": design.name == "custom",
        "L-BFGS searches along its own line at every step": job.recipe.optimizer.name == "lbfgs",
        "batch norm keeps running statistics": design.norm == "batch",
        "it starts from another run or freezes layers": job.adapt_ is not None,
        "it runs on several devices": job.hardware.ranks > 1,
    }
    found = next((reason for reason, holds in reasons.items() if holds), None)
    if found is None and job.size.parameters > MOST_PARAMETERS:
        return f"it has over {MOST_PARAMETERS:,} parameters"
    return found


def form_stacks(jobs: Sequence[Job], workers: int = 1) -> list[Stack]:
    """Group jobs that can share a step, in stacks small enough for memory and, where the work is
    worth it, numerous enough for `workers`."""
    groups: dict[Hashable, list[Job]] = defaultdict(list)
    for job in jobs:
        groups[_signature(job)].append(job)
    stacks = []
    for group in groups.values():
        first = group[0]
        room = GPU_ROOM if first.hardware.accelerator == "cuda" else 1
        most = min(max(room * STACK_BYTES // _bytes(first), 1), room * STACK_JOBS)
        count = math.ceil(len(group) / most)
        if len(groups) < workers or count > 1:
            count = min(math.ceil(count / workers) * workers, len(group))
        size = math.ceil(len(group) / count)
        compile = _should_compile(first, len(group), min(workers, count))
        stacks += [Stack(group[at : at + size], compile) for at in range(0, len(group), size)]
    return stacks


def _should_compile(job: Job, jobs: int, workers: int) -> bool:
    """By the size of the work alone. Were a warm cache to count, a command could round one way
    today and another tomorrow."""
    if job.hardware.accelerator != "cpu" or job.recipe.optimizer.name == "lm":
        return False
    if job.hardware.compile is not None:
        return job.hardware.compile
    return job.steps * (7e-5 + jobs * job.step_seconds / workers) >= COMPILE_FROM


def _signature(job: Job) -> Hashable:
    """What the members of a stack have in common. All else varies among them."""
    recipe, folds = job.recipe, job.split.folds
    network = replace(recipe.architecture, init="default"), job.spec, recipe.loss
    clock = job.steps, job.steps_per_epoch, job.stride, recipe.schedule
    rows = job.batch_size, max((len(fold.val) for fold in folds), default=0), len(job.members)
    update = recipe.optimizer.name, recipe.gradient_clip_val is None
    return network, clock, rows, update, job.hardware, job.record


def _bytes(job: Job) -> int:
    parameters, units, _ = job.size
    rows = max([job.batch_size, *(len(fold.val) for fold in job.split.folds)])
    values = 8 * parameters + 4 * rows * units + len(job.split.kept.train) * 4
    if job.recipe.optimizer.name == "lm":
        values += 4 * parameters**2 + 2**18
    return len(job.members) * values * job.dtype.itemsize
