"""What a data source is, and finding one. Each is imported when it is asked for."""

import random
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, nullcontext
from typing import TYPE_CHECKING, Any, ClassVar, NamedTuple

import msgspec
import numpy as np
import torch
from torch import Tensor, nn

from nnfit import config
from nnfit.choices import SOURCES, as_choice, is_code, parsed
from nnfit.data.dataset import Dataset, Encoder, Store
from nnfit.errors import UserError
from nnfit.instantiate import blaming, built_in, find, instantiate
from nnfit.networks.dense import flattening
from nnfit.recipe import Recipe
from nnfit.spec import Images, Pairs, Tabular, Tokens

if TYPE_CHECKING:
    from nnfit.data.folds import Fold
    from nnfit.data.tables import Column

Features = tuple[Callable[[Tensor], Tensor], int]  # scaled inputs -> (B, count) float64; count

_BY_ENCODER = {
    "ThermometerEncoder": SOURCES["thermometer"],
    "TableEncoder": SOURCES["table"],
    "ImageEncoder": SOURCES["images"],
    "TextEncoder": SOURCES["text"],
    "RatingsEncoder": SOURCES["ratings"],
    "BackboneEncoder": "nnfit.data.pretrained.source.BackboneSource",
    "ArrayEncoder": "nnfit.data.loaders.ArraySource",
}
_BY_INPUTS = {Tabular: "table", Images: "images", Tokens: "text", Pairs: "ratings"}


class Wishes(NamedTuple):
    """What the user's settings leave to a source's default recipes."""

    model: str | None = None
    optimizer: str | None = None
    may_choose: bool = True  # whether validation may pick among several recipes
    second_order: bool = True  # whether those may use Levenberg-Marquardt


class Signature(NamedTuple):
    """What an exported model takes."""

    example: Tensor  # several rows, because `torch.export` takes an axis of length 1 to be fixed
    text: str
    free_axes: tuple[str, ...] = ("batch",)  # the leading ones, which may have any length
    needs_float32: bool = True  # ONNX Runtime has no float64 convolution or recurrent layer
    columns: tuple[Column, ...] = ()  # of a table
    longest: int | None = None  # that the axis "length" may be, if there is a limit


class Translation(NamedTuple):
    """How to put a new run's rows in an earlier run's terms."""

    encoder: Encoder  # reads files in the earlier terms
    recode: Callable[[Any], Store]  # does the same for rows that are already encoded
    notes: list[str]
    unused: tuple[str, ...] = ()  # columns that the earlier run lacks


class Source:
    """A kind of data. A new one needs only `load`; the rest follows from the encoder it returns."""

    encoder: ClassVar[type[Encoder]] = Encoder  # the class by which its stored models read rows
    offers_line: ClassVar[bool] = False  # whether the baseline may take part in the model
    baseline_name: ClassVar[str | None] = None  # by default, that of the linear fit

    def load(self, options: config.Data) -> Dataset:
        raise NotImplementedError

    def recipes(self, dataset: Dataset, wishes: Wishes) -> list[Recipe]:
        """The default recipes, of which the first is the safest alone."""
        return source_of(dataset.encoder).recipes(dataset, wishes)

    def features(self, inputs: Any) -> Features:
        """What the linear baseline is fitted to."""
        layers, count = flattening(inputs)
        return nn.Sequential(layers), count

    def own_baseline(self, fold: Fold) -> Callable[[Tensor], Tensor] | None:
        """A fitted baseline, from scaled inputs to outputs, if a linear fit is not the one."""
        return None

    def signature(self, encoder: Any) -> Signature:
        forms = {"category": " (code)", "date": " (days since 1970)", "time": " (share of a day)"}
        columns = getattr(encoder, "columns", ())
        names = [column.name + forms.get(column.kind, "") for column in columns]
        count = len(names) or encoder.inputs.numbers + len(encoder.inputs.categories)
        text = f"float64 (batch, {count}): {', '.join(names) or 'encoded rows'}"
        return Signature(torch.ones(3, count).double(), text, needs_float32=False, columns=columns)

    def continued(self, options: config.Data, earlier: Any) -> config.Data:
        """How to read rows for fine-tuning a run that had the encoder `earlier`."""
        return options

    def translation(self, dataset: Dataset, new: Any, old: Any) -> Translation:
        if new != old:
            raise UserError(f"model.start_from read its data as {old}, and this run as {new}.")
        return Translation(new, lambda inputs: inputs, [])

    def inherit_(self, earlier: Any, scaler: Any) -> None:
        """Make a fitted scaler scale as `earlier` did, and know whatever either has met."""


def chosen_source(options: config.Data) -> Source:
    """The source that a config names: a built-in one, the user's own, or their DataModule."""
    if not is_code(options.name):
        return built_in(SOURCES[options.name])()
    path, own = parsed(options.name)
    shared = {key: own.pop(key) for key in config.Data.__struct_fields__ if key in own}
    with _users_code(path):
        made = instantiate(as_choice(path, own), **shared)
    if isinstance(made, Source):
        return made
    if not hasattr(made, "train_dataloader"):
        raise UserError(f"{path} is neither a LightningDataModule nor a nnfit.data.sources.Source.")
    return built_in("nnfit.data.loaders.LoaderSource")(made)


def source_of(encoder: Encoder) -> Source:
    """The built-in source that has this encoder, or else the one with this kind of input."""
    path = _BY_ENCODER.get(type(encoder).__name__) or SOURCES[_BY_INPUTS[type(encoder.inputs)]]
    return built_in(path)()


def load(options: config.Data, source: Source | None = None) -> Dataset:
    source = source or chosen_source(options)
    with _users_code(options.name) if is_code(options.name) else nullcontext():
        dataset = source.load(options)
    honoured = {"group": dataset.groups, "time": dataset.times, "weight": dataset.rows.weights}
    for key, values in honoured.items():
        if getattr(options, key) is not None and values is None and not is_code(options.name):
            raise UserError(
                f"data.{key} names a column of a table, and data={options.name} has none. Leave it "
                "out."
                + " To hold out rows of your choice, give data.val_path."
                * bool(options.path and key != "weight")
            )
    if options.val_path is not None and dataset.held_out is None:
        raise UserError("This source gives no validation rows for data.val_path. Leave it out.")
    return dataset


def decode_encoder(saved: dict[str, Any], named: str | None = None) -> Encoder:
    """A file can name only a built-in encoder, or that of a source which the user has `named`."""
    kind = saved["type"]
    paths = [_BY_ENCODER[kind]] if kind in _BY_ENCODER else filter(None, (named or "").split(","))
    for source in map(built_in if kind in _BY_ENCODER else find, paths):
        if getattr(source, "encoder", Encoder).__name__ == kind:
            return msgspec.convert(saved, source.encoder)
    raise UserError(
        f"This model reads its rows by {kind}, which is not nnfit's. If you trust that code, add "
        "data._target_= with the class of its source, or source= in nnfit.load."
    )


@contextmanager
def _users_code(choice: str) -> Iterator[None]:
    """A random split must come out the same for every job, and when a run resumes."""
    with ExitStack() as stack:
        stack.enter_context(blaming(choice, "could not load its rows"))
        stack.enter_context(torch.random.fork_rng(devices=[]))
        stack.callback(random.setstate, random.getstate())
        stack.callback(np.random.set_state, np.random.get_state())
        for seed in (torch.default_generator.manual_seed, random.seed, np.random.seed):
            seed(0)
        yield
