"""`model=pretrained`: encoding a run's images or texts again, for its backbone.

Rows are first read as for a network from scratch. Copies and groups are found among those, and the
baseline is fitted to them, so the scores of the two kinds of run can be compared.
"""

import dataclasses
from collections.abc import Callable
from functools import partial
from pathlib import Path

import torch
from msgspec.structs import replace

from nnfit.config import Config
from nnfit.data.dataset import Dataset, Rows
from nnfit.data.images.loading import ImageEncoder, kept
from nnfit.data.images.pixels import ImageFiles
from nnfit.data.pretrained import hub
from nnfit.data.pretrained.cache import cached
from nnfit.data.pretrained.encoder import BackboneEncoder, Extractor
from nnfit.data.pretrained.preparation import Cropping, Tokenizing
from nnfit.data.pretrained.source import BackboneSource
from nnfit.data.text.loading import TextEncoder
from nnfit.engines.ensemble import Hardware
from nnfit.errors import UserError
from nnfit.inference.model import Model
from nnfit.networks import backbones
from nnfit.networks.pretrained import layer_starts
from nnfit.runs.files import cache_folder
from nnfit.spec import Backbone, Tuning

FOR_IMAGES = "timm/vit_small_patch14_dinov2.lvd142m"
FOR_TEXT = "sentence-transformers/all-MiniLM-L6-v2"
MANY_ROWS = 1_000
IMAGE_RATE, TEXT_RATE = 0.005, 0.05  # the backbone's learning rate, over the head's


def for_backbone(
    config: Config, hardware: Hardware, earlier: Model | None, dataset: Dataset
) -> Dataset:
    """`dataset`, with the inputs that the run's head or tuned backbone takes."""
    device = hardware.accelerator
    if earlier:
        encoder = _continued(config, earlier, dataset)
        adapt_ = partial(BackboneSource().inherit_, earlier.scaler)
        dataset = dataclasses.replace(dataset, adapt_scaler_=adapt_)
    else:
        encoder = _new_encoder(config, dataset)
    rows, notes = _encoded(encoder, dataset.rows, device, hardware.bf16)
    # Test rows are scored exactly as `nnfit predict` will see them.
    test = dataset.test and _encoded(encoder, dataset.test, device, False)[0]
    if not encoder.tuning:
        encoder = replace(encoder, width=rows.inputs[torch.arange(1)].shape[1])
    originals = [*(rows.originals or ()), *((test and test.originals) or ())]
    notes = [_described(encoder, len(rows)), *notes, *encoder.preparation.notes(originals)]
    return dataclasses.replace(dataset, encoder=encoder, rows=rows, test=test, encoding_notes=notes)


def _new_encoder(config: Config, dataset: Dataset) -> BackboneEncoder:
    reader = dataset.encoder
    if not isinstance(reader, ImageEncoder | TextEncoder) or dataset.rows.originals is None:
        raise UserError("model=pretrained is for data=images and data=text. Leave it out.")
    has_images = isinstance(reader, ImageEncoder)
    name = config.model.backbone or (FOR_IMAGES if has_images else FOR_TEXT)
    folder = hub.fetch(name, has_images)
    name = folder.name if Path(name).expanduser().is_dir() else name
    with backbones.blaming(name):
        settings = (folder / hub.CONFIG).read_text(encoding="utf-8")
        backbone = Backbone(name, hub.checksum(folder), settings, str(folder))
        preparation, settled = (
            Cropping.of(backbone, reader, config.data)
            if isinstance(reader, ImageEncoder)
            else Tokenizing.of(backbone, reader, config.data)
        )
    # A frozen text encoder misses what a task turns on, and tuning one is cheap. Image features
    # carry over well, and an epoch of tuning costs three times as much as all of them.
    backbone = replace(backbone, **settled)
    usual = partial(_usual_tuning, backbone, len(dataset.rows))
    return BackboneEncoder(preparation, backbone, _tuning(config, usual, by_default=not has_images))


def _usual_tuning(backbone: Backbone, rows: int) -> Tuning:
    """Few rows have little to teach the early layers, and few steps in which to move the rest."""
    count = len(layer_starts(backbones.load(backbone)[0]))
    rate = IMAGE_RATE if backbone.side else TEXT_RATE
    return Tuning(count, rate) if rows >= MANY_ROWS else Tuning(max(count // 2, 1), 2 * rate)


def _tuning(config: Config, usual: Callable[[], Tuning], by_default: bool) -> Tuning | None:
    asked, rate = config.model.finetune, config.model.backbone_rate
    if asked == 0 and rate:
        raise UserError("model.backbone_rate has no use with model.finetune=0. Leave it out.")
    if asked == 0 or (asked is None and not by_default and not rate):
        return None
    return Tuning(None if asked == "all" else asked or usual().layers, rate or usual().rate)


def _continued(config: Config, earlier: Model, dataset: Dataset) -> BackboneEncoder:
    """The encoder of the model in `model.start_from`, for this run's rows."""
    old = earlier.encoder
    assert isinstance(old, BackboneEncoder)
    if config.model.backbone:
        raise UserError(f"model.start_from has the backbone {old.backbone.name}. Give no other.")
    tuning = _tuning(config, lambda: old.tuning or Tuning(None, 1.0), by_default=bool(old.tuning))
    if bool(tuning) != bool(old.tuning):
        raise UserError(
            f"model.start_from {'tuned' if old.tuning else 'froze'} its backbone, and its head "
            "fits no other. Leave out model.finetune, or start anew with model=pretrained."
        )
    return replace(old, preparation=replace(old.preparation, reader=dataset.encoder), tuning=tuning)


def _encoded(
    encoder: BackboneEncoder, rows: Rows, device: str, bf16: bool
) -> tuple[Rows, list[str]]:
    originals = rows.originals or ()
    if encoder.tuning:
        store = encoder.preparation(originals)
        inputs = kept(store) if isinstance(store, ImageFiles) else store
        return dataclasses.replace(rows, inputs=inputs), []
    extract = Extractor(encoder, device, bf16)
    features, computed = cached(
        cache_folder() / "features" / extract.name,
        encoder.preparation.digests(originals),
        lambda picked: extract([originals[row] for row in picked]),
    )
    note = f"Features of {len(rows) - computed:,} of the {len(rows):,} rows were already computed."
    return dataclasses.replace(rows, inputs=features), [note] * (computed < len(rows))


def _described(encoder: BackboneEncoder, rows: int) -> str:
    start = f"The backbone {encoder.backbone.name} reads {rows:,} {encoder.preparation}."
    if not (tuning := encoder.tuning):
        return f"{start} It is frozen, and a head learns from its {encoder.width:,} features."
    count = len(layer_starts(backbones.load(encoder.backbone)[0]))
    part = "All of it is"
    if tuning.layers is not None:
        part = f"The last {min(tuning.layers, count)} of its {count} layers are"
    return f"{start} {part} fine-tuned, at {tuning.rate:g} times the head's learning rate."
