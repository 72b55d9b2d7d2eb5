"""nnfit predict run=DIR input=FILE output=FILE.csv

Writes the input's rows with a prediction, an interval or class probabilities, and a flag.

  run=           a run's folder, or its model.pt
  input=         a table with the training columns, an image, or a folder or a table of images
  output=        the CSV file to write
  level=0.9      the share of true values that the intervals should hold
  top=N          for ratings, list each user's N best items instead
  data.KEY=      how the file is written: sheet, header, separator, decimal, dayfirst, encoding,
                 missing
  model.source=  the class of your own network, if the run used one
"""

from collections import Counter
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import TYPE_CHECKING

from nnfit.cli.arguments import options
from nnfit.cli.outputs import checked_output
from nnfit.config.data import LAYOUT_KEYS, Layout
from nnfit.errors import UserError
from nnfit.reports.text import clipped, count, paragraph, printable

if TYPE_CHECKING:
    from pandas import DataFrame

MAX_CULPRITS = 5


def predict(arguments: list[str]) -> None:
    optional = ("level", "top", *LAYOUT_KEYS, "model.source")
    given = options(arguments, ("run", "input", "output"), optional)
    run, rows, output = (Path(given[key]).expanduser() for key in ("run", "input", "output"))
    output = checked_output(output, "predict", run, rows)
    layout = Layout.typed(given)
    if "top" in given and not (given["top"].isdecimal() and int(given["top"])):
        raise UserError(f"top={given['top']} is not allowed. Give a whole number, at least 1.")

    from nnfit.cores import sharing_cores
    from nnfit.evaluation.intervals import LEVEL, checked_level
    from nnfit.inference.model import Model
    from nnfit.inference.predict import CULPRITS, predictions
    from nnfit.inference.recommend import recommend
    from nnfit.reports.spreadsheet import write_csv

    level = checked_level(given.get("level", LEVEL))
    model = Model.load(run, given.get("model.source"))
    if "top" in given:
        frames = recommend(model, run, rows, layout, int(given["top"]), level)
    else:
        frames = predictions(model, rows, layout, level)
    tally = _Tally(CULPRITS if model.names_culprits and model.columns[1:] else None)
    with sharing_cores():
        write_csv(tally.counting(frames), output)
    for note in tally.notes:
        print(paragraph(note, "Note: "))
    written = count(tally.rows, "row")
    print(printable(f"Wrote {written} to {output}; {tally.flagged:,} flagged as out_of_range."))
    if culprits := tally.culprits.most_common(MAX_CULPRITS):
        named = ", ".join(f"{clipped(names, 60)} ({rows:,})" for names, rows in culprits)
        print(paragraph(named + (", ..." if len(tally.culprits) > MAX_CULPRITS else ""), "By: "))


class _Tally:
    """What the terminal says of rows that pass by, a piece at a time."""

    def __init__(self, column: str | None) -> None:
        self.rows = self.flagged = 0
        self.column, self.culprits = column, Counter[str]()
        self.notes: list[str] = []

    def counting(self, frames: Iterable[DataFrame]) -> Iterator[DataFrame]:
        for frame in frames:
            self.rows += len(frame)
            self.flagged += int(frame["out_of_range"].sum())
            self.notes = frame.attrs.get("notes", [])  # the last piece has them all
            if self.column:
                self.culprits.update(
                    frame[self.column][frame["out_of_range"]].value_counts().to_dict()
                )
            yield frame
