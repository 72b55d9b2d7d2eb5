"""nnfit export run=DIR format=onnx output=FILE

Writes one file that predicts in your own units without nnfit.

  run=           a run's folder, or its model.pt
  output=        the file to write
  format=        onnx or pt2; by default pt2 if the output ends in .pt2, and otherwise onnx
  model.source=  the class of your own network, if the run used one
"""

from pathlib import Path

from nnfit.cli.arguments import options
from nnfit.cli.outputs import checked_output
from nnfit.errors import UserError
from nnfit.reports.text import printable

FORMATS = ("onnx", "pt2")


def export(arguments: list[str]) -> None:
    given = options(arguments, ("run", "output"), ("format", "model.source"))
    run, output = (Path(given[key]).expanduser() for key in ("run", "output"))
    kind = given.get("format", "pt2" if output.suffix == ".pt2" else "onnx")
    if kind not in FORMATS:
        raise UserError(f"format={kind} is not known. Choose from: {', '.join(FORMATS)}.")
    output = checked_output(output, kind, run)

    from nnfit.inference import export as exporting
    from nnfit.inference.model import Model

    model = Model.load(run, given.get("model.source"))
    print(*map(printable, exporting.export(model, kind, output).splitlines()), sep="\n")
    print(f"Wrote {output}.")
