"""Pretrained networks without their classifiers: timm's for images, and transformers' for text.

Each is built by its library's own class, from a config and safetensors. No code or pickle that
comes with a model is ever run.
"""

import json
import re
from collections.abc import Iterator
from contextlib import contextmanager
from functools import lru_cache
from importlib import import_module
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

from nnfit.errors import UserError
from nnfit.spec import Backbone

WEIGHTS = "model.safetensors"
TOKENS_AT_ONCE = 1024  # of texts that are not training, to stay in the cache
# Keys of a transformers config that name code, or have other code loaded.
_CODE_KEYS = re.compile(r"_.*|auto_map|quantization_config|.*implementation|transformers_weights")


class PointwiseLinear(nn.Linear):
    """The same layer, computed in float32 on a CPU as a 1x1 convolution. That goes to oneDNN, which
    is quicker than MKL only where MKL leaves AVX-512 unused, on AMD's processors."""

    @staticmethod
    def pays() -> bool:
        processor = torch.cpu.get_capabilities().get("cpu_name", "")
        return "AMD" in processor and torch.backends.cpu.get_cpu_capability() == "AVX512"

    def forward(self, x: Tensor) -> Tensor:
        is_plain = x.is_cpu and x.dtype == torch.float32 and not torch.is_autocast_enabled("cpu")
        if not is_plain or torch.compiler.is_exporting():
            return super().forward(x)
        maps = x.reshape(1, -1, 1, self.in_features).permute(0, 3, 1, 2)  # channels last
        outputs = nn.functional.conv2d(maps, self.weight[:, :, None, None], self.bias)
        return outputs.permute(0, 2, 3, 1).reshape(*x.shape[:-1], self.out_features)


class ImageBackbone(nn.Module):
    """Pixels from 0 to 255 -> features: (B, C, side, side) -> (B, D)."""

    mean: Tensor
    std: Tensor

    def __init__(self, backbone: Backbone) -> None:
        super().__init__()
        timm, config = library("timm"), json.loads(backbone.config)
        trained = config["pretrained_cfg"]
        if not timm.is_model(name := config["architecture"]):
            raise UserError(f"timm {timm.__version__} has no {name}. Upgrade timm.")
        arguments = config.get("model_args", {}) | {"num_classes": 0}
        if trained.get("fixed_input_size") and backbone.side != trained["input_size"][-1]:
            arguments["img_size"] = backbone.side
        layout = {key: trained.get(key) for key in ("first_conv", "classifier", "num_classes")}
        self.model = timm.models.model_entrypoint(timm.models.get_arch_name(name))(
            pretrained=bool(backbone.folder),
            pretrained_cfg=layout | {"file": str(Path(backbone.folder, WEIGHTS))},
            **arguments,
        )
        for key in ("mean", "std"):
            self.register_buffer(key, 255 * torch.tensor(trained[key])[:, None, None], False)
        self.example = torch.zeros(1, len(self.mean), backbone.side, backbone.side)

    def forward(self, pixels: Tensor) -> Tensor:
        return self.model((pixels - self.mean) / self.std)


class TextBackbone(nn.Module):
    """Token ids, padded on the right with 0 -> features: (B, T) -> (B, D)."""

    def __init__(self, backbone: Backbone) -> None:
        super().__init__()
        transformers, self.backbone = library("transformers"), backbone
        config = text_config(backbone.config)
        kind = transformers.AutoModel
        if type(config) in transformers.MODEL_FOR_TEXT_ENCODING_MAPPING:
            kind = transformers.AutoModelForTextEncoding  # which leaves out T5's decoder
        safely = {"trust_remote_code": False, "dtype": torch.float32}
        if backbone.folder:
            model, loading = kind.from_pretrained(
                backbone.folder,
                config=config,
                use_safetensors=True,
                output_loading_info=True,
                **safely,
            )
            if missing := sorted(key for key in loading["missing_keys"] if "pooler" not in key):
                raise UserError(f"The weights of {backbone.name} lack {missing[0]}.")
        else:
            model = kind.from_config(config, **safely)
        if getattr(model, "pooler", None):  # a layer for the task that it was pretrained on
            model.pooler = None
        self.model = model.get_encoder() if hasattr(model, "decoder") else model
        self.example = torch.ones(1, 4, dtype=torch.long)

    def forward(self, ids: Tensor) -> Tensor:
        if torch.compiler.is_exporting():
            return self._pooled(ids)
        lengths = ids.count_nonzero(dim=1).clamp(min=1)
        if self.training:
            return self._pooled(ids[:, : int(lengths.max())])
        # Texts of like length go together, so that little of the work is on padding.
        lengths, order = lengths.sort(stable=True)
        counts = (lengths.cumsum(dim=0) // TOKENS_AT_ONCE).unique_consecutive(return_counts=True)[1]
        groups = zip(order.split(counts.tolist()), lengths.split(counts.tolist()), strict=True)
        features = torch.cat([self._pooled(ids[rows, : int(own[-1])]) for rows, own in groups])
        return features[order.argsort()]

    def _pooled(self, ids: Tensor) -> Tensor:
        is_token = ids != 0
        ids = swap_padding(ids, self.backbone.padding)
        states = self.model(input_ids=ids, attention_mask=is_token).last_hidden_state  # (B, T, D)
        if self.backbone.pools_first:
            return states[:, 0]
        shares = is_token / is_token.sum(dim=1, keepdim=True).clamp(min=1)
        return (states * shares[:, :, None]).sum(dim=1)


def swap_padding(ids: Tensor, padding: int) -> Tensor:
    """Between a tokenizer's ids and nnfit's, in which padding is always 0."""
    if not padding:
        return ids
    return torch.where((ids == 0) | (ids == padding), padding - ids, ids)


@lru_cache(maxsize=2)
def load(backbone: Backbone) -> tuple[nn.Module, int]:
    """The network, which is shared and must stay as it is, and how many features it gives. Its
    weights are random if the backbone has no folder."""
    with torch.device("cpu"), torch.random.fork_rng(devices=[]), blaming(backbone.name):
        network = (ImageBackbone if backbone.side else TextBackbone)(backbone)
        for layer in network.eval().requires_grad_(False).modules():
            if type(layer) is nn.Linear and PointwiseLinear.pays():
                layer.__class__ = PointwiseLinear
        return network, network(network.example).shape[1]


def text_config(text: str) -> Any:
    transformers, saved = library("transformers"), json.loads(text)
    if (kind := saved.get("model_type")) not in transformers.CONFIG_MAPPING:
        raise UserError(
            f"transformers {transformers.__version__} has no model of the type {kind}, and nnfit "
            "runs no code that comes with a model. Upgrade transformers, or choose another."
        )
    plain = {key: value for key, value in saved.items() if not _CODE_KEYS.fullmatch(key)}
    return transformers.AutoConfig.for_model(**plain)


def library(name: str) -> Any:
    """One of the extra's libraries."""
    try:
        module = import_module(name)
    except ModuleNotFoundError:
        raise UserError(
            'model=pretrained needs an extra. In a clone, run: pip install ".[pretrained]"'
        ) from None
    if name == "transformers":  # it would list the classifier's weights, which are left on purpose
        module.logging.set_verbosity_error()
        module.logging.disable_progress_bar()
    return module


@contextmanager
def blaming(name: str) -> Iterator[None]:
    """Any error of a library on a model's files, as one line."""
    try:
        yield
    except UserError:
        raise
    except Exception as error:
        cause = f"{type(error).__name__}: {str(error).strip().partition(chr(10))[0]}"
        raise UserError(f"The backbone {name} could not be loaded. {cause}") from None
