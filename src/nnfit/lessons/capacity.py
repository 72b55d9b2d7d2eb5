"""What more units buy, and what they cost."""

from pathlib import Path
from tempfile import TemporaryDirectory

from matplotlib.figure import Figure

from nnfit.record import Record
from nnfit.reports.palette import BLUE, ORANGE
from nnfit.reports.pictures import draw_curve
from nnfit.reports.text import number, paragraph, table

WIDTHS = 1, 13, 64


def overfitting(figure: Figure) -> list[str]:
    records = [_train(width) for width in WIDTHS]
    names = [f"width {width}" for width in WIDTHS]
    train = [record.metrics.train["mse"] for record in records]
    held_out = [(record.metrics.val or {})["mse"] for record in records]
    line = {split: scores["mse"] for split, scores in records[0].metrics.baseline.items()}

    top, bottom = figure.subfigures(2, 1, squeeze=False).flat
    fits = top.subplots(1, len(WIDTHS), sharey=True)
    for axes, name, record in zip(fits, names, records, strict=True):
        assert record.curve is not None
        draw_curve(axes, record.curve, record.spec.targets[0].name, record.baseline_name)
        axes.set_title(name.capitalize())
        axes.label_outer()
    top.legend(*axes.get_legend_handles_labels(), loc="outside lower center", ncols=3)
    errors = bottom.subplots(1, 2, sharey=True)
    panels = ("train", "Training MSE", train), ("val", "Leave-one-out MSE", held_out)
    for axes, (split, title, values) in zip(errors, panels, strict=True):
        axes.bar_label(axes.bar("straight line", line[split], 0.6, color=ORANGE), fmt="%.2f")
        axes.bar_label(axes.bar(names, values, 0.6, color=BLUE), fmt="%.2f")
        axes.set(title=title, ymargin=0.1)
        axes.grid(False, axis="x")

    rows = [
        [name, str(record.metrics.parameters), *map(number, pair)]
        for name, record, *pair in zip(names, records, train, held_out, strict=True)
    ]
    return [
        paragraph(
            "Each network is trained on the thermometer's eleven readings, and eleven more times "
            "with one reading left out, to see how it predicts a reading that it never saw."
        ),
        table(
            [
                ["model", "parameters", "training MSE", "held-out MSE"],
                ["straight line", "2", number(line["train"]), number(line["val"])],
                *rows,
            ],
            "<>>>",
        ),
        paragraph(
            f"The closest fit has a training error of {min(train):.2f}, against the line's "
            f"{line['train']:.2f}. On unseen readings the best network has {min(held_out):.2f}, "
            f"against {line['val']:.2f}. The thermometer is linear, so every bend follows noise."
        ),
    ]


def _train(width: int) -> Record:
    # Imported here, because Lightning takes seconds to load and no other lesson needs it.
    from nnfit.config.composing import compose
    from nnfit.pipeline.single import train_one

    # Each width would be compiled anew, which takes longer than training it.
    composed, _ = compose([f"model.width={width}", "trainer.compile=false", "trainer.record=false"])
    with TemporaryDirectory() as folder:
        return train_one(composed, Path(folder), quiet=True).record
