"""nnfit predict run=DIR input=FILE output=FILE.csv

Writes the input's rows with a prediction, a 90% interval or class probabilities, and a flag.

  run=           a run's folder, or its model.pt
  input=         a table with the training columns, or an image or a folder of images
  output=        the CSV file to write
  top=N          for ratings, list each user's N best items instead
  model.source=  the class of your own network, if the run used one
"""

from pathlib import Path

from nnfit.cli.arguments import options
from nnfit.cli.outputs import check_output
from nnfit.errors import UserError
from nnfit.reports.text import count

# Names under which a spreadsheet, pandas or nnfit itself would not read CSV as CSV.
NOT_CSV = (".xlsx", ".xlsm", ".xls", ".ods", ".parquet", ".tsv", ".json", ".gz", ".bz2", ".zst")


def predict(arguments: list[str]) -> None:
    given = options(arguments, ("run", "input", "output"), ("top", "model.source"))
    run, rows, output = (Path(given[key]).expanduser() for key in ("run", "input", "output"))
    check_output(output, run, rows)
    if output.suffix.lower() in NOT_CSV:
        raise UserError(f"output={output} would hold CSV. Give a name that ends in .csv.")
    if "top" in given and not (given["top"].isdecimal() and int(given["top"])):
        raise UserError(f"top={given['top']} is not allowed. Give a whole number, at least 1.")

    from nnfit.inference.model import Model
    from nnfit.inference.predict import predictions, write_csv
    from nnfit.inference.recommend import recommend

    model = Model.load(run, given.get("model.source"))
    if "top" in given:
        frames = recommend(model, run, rows, int(given["top"]))
    else:
        frames = predictions(model, rows)
    written, flagged = write_csv(frames, output)
    print(f"Wrote {count(written, 'row')} to {output}; {flagged:,} flagged as out_of_range.")
