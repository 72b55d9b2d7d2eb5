"""Plain nn.Modules, sized by the data's spec."""

from nnfit.networks.dense import MLP, Linear, Residual
from nnfit.networks.torchvision_ops import declare_missing_operators

declare_missing_operators()  # before nnfit imports Lightning or timm

__all__ = ["MLP", "Linear", "Residual"]
