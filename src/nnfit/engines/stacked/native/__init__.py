"""Compiling one member's traced step into machine code, with LLVM.

A small network's weights and activations fit a core's cache, so a member takes a whole block of
steps there before the next begins. The code knows nothing of the stack: it serves any number of
members, and gives each the result that it would have alone.

    lowering     the traced graph, operator by operator, as expressions and sums
    program      where each tensor lies, and along which axis its loops are vectorised
    loops        those loops as LLVM's IR
    kernel       the loop over members and steps, compiled and called

Inductor does the same job in general, but takes ten seconds a shape where this takes a fraction of
one, and leaves small matrix products to a library that is slow at them.
"""

from collections.abc import Callable
from contextlib import suppress
from importlib import import_module

import torch
from msgspec.structs import replace

from nnfit.choices import is_code
from nnfit.engines.ensemble import Ensemble
from nnfit.engines.stacked.graphs import Arguments


def compiled(
    step: Callable, arguments: Arguments, ensemble: Ensemble
) -> Callable[[Arguments], None]:
    """A function that takes all steps for all members, of any arguments that are like these.

    `step` takes one member's tensors for one step, and returns its new state and then its results.
    If this raises, whatever the error, the traced step can still run.
    """
    from nnfit.engines.stacked.native.kernel import kernel_for  # which loads LLVM

    example = arguments.part(members=0, steps=0)
    example = example._replace(  # how many rows are shared must not matter, and row 0 is there
        shared=[table[:2] for table in example.shared],
        changing=[torch.zeros_like(each) for each in example.changing],
    )
    return kernel_for(step, example, _name(ensemble))


def warm_up() -> None:
    """Load LLVM now, so that forked workers need not each do so."""
    with suppress(ImportError, OSError):
        import_module("nnfit.engines.stacked.native.kernel")


def _name(ensemble: Ensemble) -> str | None:
    """All that a step's arithmetic follows from, unless the user's code has a part in it."""
    recipe = ensemble.recipe
    if is_code(recipe.architecture.activation) or is_code(recipe.loss.name):
        return None
    update = recipe.optimizer.name, bool(recipe.gradient_clip_val), bool(recipe.averaging)
    return repr((replace(recipe.architecture, init="default"), ensemble.spec, recipe.loss, update))
