"""nnfit export run=DIR format=onnx output=FILE

Writes one file that predicts in your own units without nnfit.

  run=           a run's folder, or its model.pt
  output=        the file to write
  format=        onnx or pt2; by default pt2 if the output ends in .pt2, and otherwise onnx
  model.source=  the class of your own network, if the run used one
"""

from pathlib import Path

from nnfit.cli.arguments import options
from nnfit.cli.outputs import check_output
from nnfit.reports.text import printable


def export(arguments: list[str]) -> None:
    given = options(arguments, ("run", "output"), ("format", "model.source"))
    run, output = (Path(given[key]).expanduser() for key in ("run", "output"))
    check_output(output, run)

    from nnfit.inference import export as exporting
    from nnfit.inference.model import Model

    model = Model.load(run, given.get("model.source"))
    kind = given.get("format", "pt2" if output.suffix == ".pt2" else "onnx")
    print(*map(printable, exporting.export(model, kind, output).splitlines()), sep="\n")
    print(f"Wrote {output}.")
