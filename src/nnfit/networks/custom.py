"""The user's own `nn.Module`, named by `model.source`."""

import inspect
import pkgutil
import sys
from collections import OrderedDict
from pathlib import Path

from msgspec.structs import asdict
from torch import nn

from nnfit.errors import UserError
from nnfit.networks.dense import flattening
from nnfit.recipe import Architecture
from nnfit.spec import Spec, Tabular


def build(spec: Spec, design: Architecture) -> nn.Module:
    """Call the class with whichever of the data's sizes and the `model.*` values it asks for."""
    network = _find(design.source)
    offered = asdict(design) | asdict(spec.inputs) | {"out_features": spec.out_features}
    offered |= {"spec": spec, "width": design.width}  # an image's width is in `spec`
    front: OrderedDict[str, nn.Module] = OrderedDict()
    if isinstance(spec.inputs, Tabular):
        front, offered["in_features"] = flattening(spec.inputs)
    signature = inspect.signature(network)
    arguments = {name: offered[name] for name in signature.parameters if name in offered}
    try:
        signature.bind(**arguments)
    except TypeError as error:
        raise UserError(
            f"model.source={design.source} is {error}. It can be given: {', '.join(offered)}."
        ) from None
    built = network(**arguments)
    return nn.Sequential(OrderedDict(front, network=built)) if front else built


def _find(source: str | None) -> type[nn.Module]:
    if source is None:
        raise UserError("model=custom needs model.source=MODULE.CLASS.")
    if (here := str(Path.cwd())) not in sys.path:
        sys.path.append(here)  # a console command does not look in the current folder
    try:
        found = pkgutil.resolve_name(source)
    except (ImportError, AttributeError, ValueError) as error:
        raise UserError(f"model.source={source} could not be imported: {error}.") from None
    if not (isinstance(found, type) and issubclass(found, nn.Module)):
        raise UserError(f"model.source={source} is not a subclass of torch.nn.Module.")
    return found
