"""nnfit explain run=DIR input=FILE output=FOLDER

Measures how much a table's model relies on each column, and how the leading ones move its
prediction. It writes importance.csv, effects.csv and report.html.

  run=           a run's folder, or its model.pt
  input=         a table with the training columns and the target; best, rows not trained on
  output=        the folder to write
  data.weight=   a column of row weights
  data.KEY=      how the file is written: sheet, header, separator, decimal, dayfirst, encoding,
                 missing
  model.source=  the class of your own network, if the run used one
"""

from pathlib import Path

from nnfit.cli.arguments import options
from nnfit.cli.outputs import checked_output
from nnfit.config.data import LAYOUT_KEYS
from nnfit.errors import UserError
from nnfit.runs.folder import REPORT

IMPORTANCE, EFFECTS = "importance.csv", "effects.csv"


def explain(arguments: list[str]) -> None:
    optional = ("data.weight", *LAYOUT_KEYS, "model.source")
    given = options(arguments, ("run", "input", "output"), optional)
    run, source, folder = (Path(given[key]).expanduser() for key in ("run", "input", "output"))
    folder = checked_output(folder, "explain", run, source, files=(REPORT, IMPORTANCE, EFFECTS))

    from nnfit.cli.labelled import read_for
    from nnfit.inference.explain import explain
    from nnfit.inference.model import Model
    from nnfit.reports import explanation as shown
    from nnfit.reports.spreadsheet import write_csv

    model = Model.load(run, given.get("model.source"))
    if not model.columns:
        raise UserError(f"explain takes a model of a table's columns, and {run} is not one.")
    data = read_for(model, run, source, given)
    explanation = explain(model, data.rows)
    folder.mkdir(parents=True, exist_ok=True)
    # The page comes first, since it marks the folder as ours.
    shown.write_explanation_report(explanation, model.spec, source, data.notes, folder)
    write_csv([shown.importance_frame(explanation)], folder / IMPORTANCE)
    write_csv([shown.effects_frame(explanation)], folder / EFFECTS)
    print(shown.explanation_summary(explanation, data.notes, folder))
