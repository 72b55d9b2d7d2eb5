"""torch.optim's optimizers, made from a recipe's settings. The stacked rules must match them."""

import inspect
from collections.abc import Iterable

from msgspec.structs import asdict
from torch import Tensor, optim

from nnfit.choices import OPTIMIZERS, as_choice, is_code, parsed
from nnfit.errors import UserError
from nnfit.instantiate import built_in, find, instantiate, named_by
from nnfit.recipe import Choice, Optimizer

EPS = 1e-8
DEFAULTS = {
    "sgd": Optimizer("sgd", lr=0.01, momentum=0.9),
    "adam": Optimizer("adam", lr=0.003),
    "adamw": Optimizer("adamw", lr=0.003, weight_decay=0.01),
    "rmsprop": Optimizer("rmsprop", lr=0.001, momentum=0.0, beta2=0.99),
    "lbfgs": Optimizer("lbfgs", lr=1.0),
    "lm": Optimizer("lm", lr=1.0),
}

Params = Iterable[Tensor]


def sgd(params: Params, lr: float, weight_decay: float, momentum: float) -> optim.SGD:
    return optim.SGD(params, lr, momentum, weight_decay=weight_decay)


def adam(
    params: Params, lr: float, weight_decay: float, momentum: float, beta2: float
) -> optim.Adam:
    return optim.Adam(params, lr, (momentum, beta2), EPS, weight_decay, fused=True)


def adamw(
    params: Params, lr: float, weight_decay: float, momentum: float, beta2: float
) -> optim.AdamW:
    return optim.AdamW(params, lr, (momentum, beta2), EPS, weight_decay, fused=True)


def rmsprop(
    params: Params, lr: float, weight_decay: float, momentum: float, beta2: float
) -> optim.RMSprop:
    return optim.RMSprop(params, lr, beta2, EPS, weight_decay, momentum)


def lbfgs(params: Params, lr: float) -> optim.LBFGS:
    return optim.LBFGS(params, lr, history_size=10, line_search_fn="strong_wolfe")


def defaults_of(name: Choice) -> Optimizer:
    """An optimizer's settings where no preset has any. The user's class keeps its own rate."""
    if not is_code(name):
        return DEFAULTS[name]
    parameter = callable(kind := find(name)) and inspect.signature(kind).parameters.get("lr")
    lr = getattr(parameter, "default", None)
    return Optimizer(name, lr if isinstance(lr, int | float) else 0.001)


def torch_optimizer(params: Params, settings: Optimizer) -> optim.Optimizer:
    if not is_code(settings.name):
        make = built_in(OPTIMIZERS[settings.name])
        return make(params, **named_by(make, asdict(settings)))
    path, own = parsed(settings.name)
    optimizer = instantiate(as_choice(path, own | {"lr": settings.lr}), params)
    if not isinstance(optimizer, optim.Optimizer):
        raise UserError(f"{path} is not a subclass of torch.optim.Optimizer.")
    return optimizer
