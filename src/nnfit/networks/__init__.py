"""Plain nn.Modules, sized by the data's spec."""

from nnfit.networks.dense import MLP, Linear, Residual

__all__ = ["MLP", "Linear", "Residual"]
