"""`nnfit predict` and `nnfit export`. Neither imports Lightning or Hydra."""

from pathlib import Path

from nnfit.cli.arguments import options
from nnfit.errors import UserError
from nnfit.reports.text import count, printable
from nnfit.runs.folder import LAUNCH, METRICS, MODEL, RECORD

# Names under which a spreadsheet, pandas or nnfit itself would not read CSV as CSV.
NOT_CSV = (".xlsx", ".xlsm", ".xls", ".ods", ".parquet", ".tsv", ".json", ".gz", ".bz2", ".zst")


def predict(arguments: list[str]) -> None:
    given = options(arguments, ("run", "input", "output"), ("top", "model.source"))
    run, rows, output = (Path(given[key]).expanduser() for key in ("run", "input", "output"))
    _check_output(output, run, rows)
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


def export(arguments: list[str]) -> None:
    given = options(arguments, ("run", "output"), ("format", "model.source"))
    run, output = (Path(given[key]).expanduser() for key in ("run", "output"))
    _check_output(output, run)

    from nnfit.inference import export as exporting
    from nnfit.inference.model import Model

    model = Model.load(run, given.get("model.source"))
    kind = given.get("format", "pt2" if output.suffix == ".pt2" else "onnx")
    print(*map(printable, exporting.export(model, kind, output).splitlines()), sep="\n")
    print(f"Wrote {output}.")


def _check_output(output: Path, run: Path, *inputs: Path) -> None:
    if output.is_dir():
        raise UserError(f"output={output} is a folder. Give a file's name.")
    own = [run, *(run / name for name in (LAUNCH, METRICS, MODEL, RECORD)), *inputs]
    if output.exists() and any(path.exists() and output.samefile(path) for path in own):
        raise UserError(f"output={output} would overwrite one of this command's own inputs.")
