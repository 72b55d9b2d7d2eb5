"""nnfit predict run=DIR input=FILE output=FILE.csv

Writes the input's rows with a prediction, an interval or class probabilities, and a flag.

  run=           a run's folder, or its model.pt
  input=         a table with the training columns, or an image or a folder of images
  output=        the CSV file to write
  level=0.9      the share of true values that the intervals should hold
  top=N          for ratings, list each user's N best items instead
  model.source=  the class of your own network, if the run used one
"""

from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import TYPE_CHECKING

from nnfit.cli.arguments import options
from nnfit.cli.outputs import checked_output
from nnfit.errors import UserError
from nnfit.reports.text import count

if TYPE_CHECKING:
    from pandas import DataFrame


def predict(arguments: list[str]) -> None:
    given = options(arguments, ("run", "input", "output"), ("level", "top", "model.source"))
    run, rows, output = (Path(given[key]).expanduser() for key in ("run", "input", "output"))
    output = checked_output(output, "predict", run, rows)
    if "top" in given and not (given["top"].isdecimal() and int(given["top"])):
        raise UserError(f"top={given['top']} is not allowed. Give a whole number, at least 1.")

    from nnfit.evaluation.intervals import LEVEL, checked_level
    from nnfit.inference.model import Model
    from nnfit.inference.predict import predictions
    from nnfit.inference.recommend import recommend
    from nnfit.reports.spreadsheet import write_csv

    level = checked_level(given.get("level", LEVEL))
    model = Model.load(run, given.get("model.source"))
    if "top" in given:
        frames = recommend(model, run, rows, int(given["top"]), level)
    else:
        frames = predictions(model, rows, level)
    tally = _Tally()
    write_csv(tally.counting(frames), output)
    print(
        f"Wrote {count(tally.rows, 'row')} to {output}; {tally.flagged:,} flagged as out_of_range."
    )


class _Tally:
    """What the terminal says of rows that pass by, a piece at a time."""

    def __init__(self) -> None:
        self.rows = self.flagged = 0

    def counting(self, frames: Iterable["DataFrame"]) -> Iterator["DataFrame"]:
        for frame in frames:
            self.rows += len(frame)
            self.flagged += int(frame["out_of_range"].sum())
            yield frame
