"""New rows in an earlier run's terms, so that each of its weights keeps the meaning it had."""

from dataclasses import replace
from functools import partial

from nnfit.data.dataset import Dataset, Encoder, Rows, Scaler
from nnfit.data.sources import Source, source_of
from nnfit.errors import UserError


def aligned(dataset: Dataset, encoder: Encoder, scaler: Scaler) -> Dataset:
    """`dataset` as the network of a run with this encoder and scaler expects it."""
    if type(dataset.encoder) is not type(encoder):
        raise UserError("model.start_from was trained on another kind of data. Check data=.")
    source = source_of(encoder)
    source = source if type(encoder) is source.encoder else Source()
    translation = source.translation(dataset, dataset.encoder, encoder)
    unused = dict.fromkeys(translation.unused, "left out: the earlier run lacks it")

    def recoded(rows: Rows) -> Rows:
        return replace(rows, inputs=translation.recode(rows.inputs))

    return replace(
        dataset,
        encoder=translation.encoder,
        rows=recoded(dataset.rows),
        test=recoded(dataset.test) if dataset.test else None,
        adapt_scaler_=partial(source.inherit_, scaler),
        columns=[(name, unused.get(name, taken)) for name, taken in dataset.columns],
        notes=dataset.notes + translation.notes,
    )
