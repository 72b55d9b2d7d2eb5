"""A backbone's own preprocessing: its crop of an image, or its tokenizer."""

import json
import math
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import lru_cache
from hashlib import file_digest, sha256
from pathlib import Path
from typing import Any, Self

import numpy as np
import torch
from msgspec import Struct, structs
from pandas import DataFrame
from PIL import Image
from torch import Tensor

from nnfit import config
from nnfit.data.dataset import Scaler, Store
from nnfit.data.images.loading import ImageEncoder, ImageScaler
from nnfit.data.images.pixels import ImageFiles, in_threads
from nnfit.data.sources import Signature
from nnfit.data.text.loading import TextEncoder
from nnfit.errors import UserError
from nnfit.networks.backbones import blaming, library, swap_padding, text_config
from nnfit.spec import Backbone, Images, TunedImages, TunedTokens, Tuning

# A model that was trained on larger images, as DINOv2 on 518, is by default run at the usual size.
LARGEST_SIDE, USUAL_SIDE = 384, 224
TEXTS_AT_ONCE = 4096


class PixelScaler(ImageScaler):
    """It augments, and flags odd images. The backbone standardises them itself."""

    def fit(self, inputs: Store, rows: Tensor) -> None:
        super().fit(inputs, rows)
        self.mean.zero_()
        self.std.fill_(1)


class SubwordScaler(Scaler):
    def __init__(self, special: tuple[int, ...]) -> None:
        super().__init__()
        self.special = special

    def unfamiliar(self, x: Tensor) -> Tensor:
        """Texts with no token but markers and unknown ones."""
        is_special = (x[:, :, None] == torch.tensor(self.special)).any(dim=2)
        return is_special.all(dim=1)


class Cropping(Struct, frozen=True, tag=True):
    """Image files -> uint8 pixels, as timm prepares them for evaluation."""

    reader: ImageEncoder  # as for a network from scratch
    channels: int
    side: int
    interpolation: str
    share: float  # of the resized image's side that is kept
    mode: str  # center keeps the shorter edge, border the longer one, and squash both

    @classmethod
    def of(
        cls, backbone: Backbone, reader: ImageEncoder, options: config.Data
    ) -> tuple[Self, dict[str, Any]]:
        """With the fields of the backbone that it settles."""
        if not (trained := json.loads(backbone.config).get("pretrained_cfg")):
            raise UserError(
                f"model.backbone={backbone.name} is no timm model, which images need. "
                "Leave it out, or give one such as timm/resnet18.a1_in1k."
            )
        with blaming(backbone.name):
            channels, _, own = trained["input_size"]
        side = options.size or (own if own <= LARGEST_SIDE else USUAL_SIDE)
        resizing = trained.get("interpolation", "bicubic"), trained.get("crop_pct") or 0.875
        mode = trained.get("crop_mode", "center")
        return cls(reader, channels, side, *resizing, mode), {"side": side}

    def __call__(self, files: Sequence[str]) -> ImageFiles:
        read = self.reader.store([*map(Path, files)])
        return replace(read, channels=self.channels, side=self.side, resize=self.resize)

    def resize(self, image: Image.Image) -> Image.Image:
        whole, resample = math.floor(self.side / self.share), self.interpolation.upper()
        edge = (max if self.mode == "border" else min)(image.size)
        sizes = [whole if self.mode == "squash" else int(whole * n / edge) or 1 for n in image.size]
        # Only the part that is kept is resized, since a thin image would become a huge one.
        kept = [min(size, self.side) for size in sizes]
        starts = [round((size - own) / 2) for size, own in zip(sizes, kept, strict=True)]
        left, top = (
            start * n / size for start, n, size in zip(starts, image.size, sizes, strict=True)
        )
        wide, high = (own * n / size for own, n, size in zip(kept, image.size, sizes, strict=True))
        box = left, top, min(left + wide, image.width), min(top + high, image.height)
        part = image.resize((kept[0], kept[1]), Image.Resampling[resample], box)
        canvas = Image.new("RGB", (self.side, self.side), "grey")
        canvas.paste(part, ((self.side - kept[0]) // 2, (self.side - kept[1]) // 2))
        return canvas

    @property
    def facts(self) -> tuple[Any, ...]:
        """All that an image's pixels depend on, beside its file and the backbone."""
        return self.side, self.reader.white, self.reader.black

    @property
    def at_once(self) -> int:
        return max(2**19 // self.side**2, 1)

    def digests(self, files: Sequence[str]) -> list[bytes]:
        def digest(path: Path) -> bytes:
            with path.open("rb") as file:
                return file_digest(file, "sha256").digest()

        return list(in_threads(digest, [*map(Path, files)]))

    def inputs(self, backbone: Backbone, tuning: Tuning) -> TunedImages:
        return TunedImages(self.channels, self.side, self.side, backbone, tuning)

    def scaler(self) -> Scaler:
        shift = self.side // 16 if self.reader.augment else 0
        return PixelScaler(Images(self.channels, self.side, self.side), shift, self.reader.mirror)

    def signature(self) -> Signature:
        shape = self.channels, self.side, self.side
        text = (
            f"uint8 (batch, {', '.join(map(str, shape))}): pixels, after a {self.interpolation} "
            f"resize to {math.floor(self.side / self.share)} and a {self.mode} crop"
        )
        return Signature(torch.zeros(3, *shape, dtype=torch.uint8), text)

    def read(self, path: Path, layout: config.Layout | None) -> Iterator[DataFrame]:
        return self.reader.read(path, layout)

    def notes(self, files: Sequence[str]) -> list[str]:
        return []

    def __str__(self) -> str:
        return f"images at {self.side}x{self.side}"


class Tokenizing(Struct, frozen=True, tag=True):
    """Texts -> (N, T) ids of the backbone's own tokens, padded on the right with 0."""

    reader: TextEncoder  # as for a network from scratch
    tokenizer: str  # as the tokenizers library saves one
    length: int  # the most tokens of a text
    padding: int  # the tokenizer's id for it, which changes places with 0
    special: tuple[int, ...]  # ids of markers, padding and the unknown token, after that change

    at_once = 256

    @classmethod
    def of(
        cls, backbone: Backbone, reader: TextEncoder, options: config.Data
    ) -> tuple[Self, dict[str, Any]]:
        """With the fields of the backbone that it settles."""
        if "pretrained_cfg" in json.loads(backbone.config):
            raise UserError(f"model.backbone={backbone.name} is for images, and the data is text.")
        with blaming(backbone.name):
            settings, transformers = text_config(backbone.config), library("transformers")
            made = transformers.AutoTokenizer.from_pretrained(
                backbone.folder, config=settings, trust_remote_code=False
            )
            if len(made) <= len(made.all_special_ids):  # as it is made of a config alone
                raise UserError(f"model.backbone={backbone.name} has no tokenizer files.")
            # RoBERTa counts its positions from 2.
            places = getattr(settings, "max_position_embeddings", math.inf) - 2
            length = int(min(options.length, made.model_max_length, places))
            padding = made.all_special_ids[0] if made.pad_token_id is None else made.pad_token_id
            special = swap_padding(torch.tensor(made.all_special_ids), padding).unique().tolist()
            tokenizing = cls(
                reader, made.backend_tokenizer.to_str(), length, padding, tuple(special)
            )
            pooling = Path(backbone.folder, "1_Pooling", "config.json")  # sentence-transformers'
            said = json.loads(pooling.read_bytes()) if pooling.exists() else {}
        first = bool(said.get("pooling_mode_cls_token") or said.get("pooling_mode") == "cls")
        return tokenizing, {"padding": padding, "pools_first": first}

    def __call__(self, texts: Sequence[str]) -> Tensor:
        rows = [np.array(ids, np.int32) for ids in self._ids(texts, self.length)]
        ids = np.full((len(rows), max([1, *map(len, rows)])), self.padding)
        for padded, row in zip(ids, rows, strict=True):
            padded[: len(row)] = row
        return swap_padding(torch.from_numpy(ids), self.padding)

    @property
    def facts(self) -> tuple[Any, ...]:
        """All that a text's ids depend on."""
        return self.tokenizer, self.length

    def digests(self, texts: Sequence[str]) -> list[bytes]:
        return [sha256(text.encode()).digest() for text in texts]

    def inputs(self, backbone: Backbone, tuning: Tuning) -> TunedTokens:
        vocabulary = _tokenizer(self.tokenizer, self.length).get_vocab_size()
        return TunedTokens(vocabulary, backbone, tuning)

    def scaler(self) -> Scaler:
        return SubwordScaler(self.special)

    def signature(self) -> Signature:
        text = f"int64 (batch, up to {self.length}): the backbone's token ids, right-padded with 0"
        text += f", which changes places with id {self.padding}" * bool(self.padding)
        example = torch.ones(3, min(self.length, 7), dtype=torch.int64)
        return Signature(example, text, ("batch", "length"), longest=self.length)

    def read(self, path: Path, layout: config.Layout | None) -> Iterator[DataFrame]:
        cut = 0
        for piece in structs.replace(self.reader, length=2**30).read(path, layout):
            cut += self._too_long(self.reader.originals(piece))
            piece.attrs["notes"] = [*piece.attrs.get("notes", []), *self._note_on(cut)]
            yield piece

    def notes(self, texts: Sequence[str]) -> list[str]:
        return self._note_on(self._too_long(texts))

    def _too_long(self, texts: Sequence[str]) -> int:
        long = [text for text in texts if len(text.encode()) > self.length - 3]  # 3 for markers
        return sum(len(ids) > self.length for ids in self._ids(long, self.length + 1))

    def _note_on(self, cut: int) -> list[str]:
        note = f"The backbone reads only the first {self.length:,} tokens of {cut:,} texts."
        return [note] if cut else []

    def _ids(self, texts: Sequence[str], length: int) -> Iterator[list[int]]:
        tokenizer = _tokenizer(self.tokenizer, length)
        for start in range(0, len(texts), TEXTS_AT_ONCE):
            encoded = tokenizer.encode_batch_fast(texts[start : start + TEXTS_AT_ONCE])
            yield from (each.ids for each in encoded)

    def __str__(self) -> str:
        return "texts in its own tokens"


@lru_cache(maxsize=4)
def _tokenizer(saved: str, length: int) -> Any:
    tokenizer = library("tokenizers").Tokenizer.from_str(saved)
    tokenizer.no_padding()
    tokenizer.enable_truncation(length)
    return tokenizer
