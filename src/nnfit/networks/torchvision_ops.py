"""Lets PyPI's torchvision be imported beside a CPU-only torch.

timm needs torchvision, and Lightning imports it wherever it is installed. PyPI's build needs CUDA's
libraries for its compiled operators. Without them the import fails, where it describes two
operators for object detection that nothing here calls.
"""

from importlib.util import find_spec
from pathlib import Path

import torch


def declare_missing_operators() -> None:
    """Do nothing, unless torchvision is built for CUDA and torch is not."""
    found = None if torch.backends.cuda.is_built() else find_spec("torchvision")
    if found and found.origin and "+cu" in Path(found.origin).with_name("version.py").read_text():
        for name in ("nms", "qnms"):
            if not hasattr(torch.ops.torchvision, name):
                schema = "(Tensor dets, Tensor scores, float iou_threshold) -> Tensor"
                torch.library.define(f"torchvision::{name}", schema)
