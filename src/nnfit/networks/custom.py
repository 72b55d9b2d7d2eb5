"""The user's own `nn.Module`, named by `model.source`."""

import inspect
import pkgutil
import sys
import traceback
from collections import OrderedDict
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import torch
from msgspec.structs import asdict
from torch import Tensor, nn

from nnfit.errors import UserError
from nnfit.networks.dense import flattening
from nnfit.networks.summary import example
from nnfit.recipe import Architecture
from nnfit.spec import Images, Spec, Tabular


def build(spec: Spec, design: Architecture) -> nn.Module:
    """Call the class with whichever of the data's sizes and the `model.*` values it asks for."""
    kind = _find(design.source)
    offered = asdict(design) | asdict(spec.inputs) | {"out_features": spec.out_features}
    offered |= {"spec": spec, "width": design.width}  # an image is as wide as it is high
    if isinstance(spec.inputs, Images):
        offered |= {"in_channels": spec.inputs.channels, "in_features": flattening(spec.inputs)[1]}
    # Never on the meta device, where a constructor could not read a tensor or load a file.
    with torch.device("cpu"):
        front: OrderedDict[str, nn.Module] = OrderedDict()
        if isinstance(spec.inputs, Tabular):
            front, offered["in_features"] = flattening(spec.inputs)
        signature = inspect.signature(kind)
        arguments = {name: offered[name] for name in signature.parameters if name in offered}
        try:
            signature.bind(**arguments)
        except TypeError as error:
            raise UserError(
                f"model.source={design.source} is {error}. It can be given: {', '.join(offered)}."
            ) from None
        with _blaming(design.source, "could not be built"):
            network = kind(**arguments)
        if isinstance(spec.inputs, Images):
            network.register_forward_pre_hook(_in_plain_layout)
        network = nn.Sequential(OrderedDict(front, network=network)) if front else network
        _try_out(network, spec, design.source)
    return network


def _find(source: str | None) -> type[nn.Module]:
    if source is None:
        raise UserError("model=custom needs model.source=MODULE.CLASS.")
    if (here := str(Path.cwd())) not in sys.path:
        sys.path.append(here)  # a console command does not look in the current folder
    with _blaming(source, "could not be imported"):
        found = pkgutil.resolve_name(source)
    if not (isinstance(found, type) and issubclass(found, nn.Module)):
        raise UserError(f"model.source={source} is not a subclass of torch.nn.Module.")
    return found


def _in_plain_layout(_network: nn.Module, inputs: tuple[Tensor]) -> Tensor:
    """Images arrive with their channels last, on which the usual `x.view(len(x), -1)` fails."""
    return inputs[0].clone(memory_format=torch.contiguous_format)


@torch.no_grad()
def _try_out(network: nn.Module, spec: Spec, source: str | None) -> None:
    """Find a mistake before training does. This also gives lazy layers their sizes."""
    if next(network.parameters(), None) is None:
        raise UserError(f"model.source={source} has no parameters to train.")
    network.float().eval()
    for x in (example(spec.inputs), example(spec.inputs)[:1]):
        with _blaming(source, f"failed on a batch of shape {tuple(x.shape)}"):
            output = network(x)
        gave = tuple(output.shape) if isinstance(output, Tensor) else f"a {type(output).__name__}"
        if gave != (needed := (len(x), spec.out_features)):
            raise UserError(
                f"model.source={source} returned {gave} for a batch of {len(x)}. It must return a "
                f"tensor of shape {needed}: one value for each quantity, a logit for each class."
            )
    network.train()


@contextmanager
def _blaming(source: str | None, what: str) -> Iterator[None]:
    """Report any error of the user's code, with the last line of theirs that it passed."""
    try:
        yield
    except Exception as error:
        others = (sys.prefix, sys.base_prefix, __file__, "<")
        frames = traceback.extract_tb(error.__traceback__)
        own = [frame for frame in frames if not frame.filename.startswith(others)]
        place = f" ({Path(own[-1].filename).name}, line {own[-1].lineno})" if own else ""
        raise UserError(
            f"model.source={source} {what}{place}: {type(error).__name__}: {error}"
        ) from None
