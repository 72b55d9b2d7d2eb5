"""nnfit export run=DIR output=FILE [format=onnx]

Writes one file that predicts in your own units without nnfit.

  run=           a run's folder, or its model.pt
  output=        the file to write
  format=        onnx, pt2 or, for a table, c, numpy or xlsx; by default the one that the
                 output's suffix names (.onnx, .pt2, .h, .py, .xlsx), or else onnx
  level=         the share of new values that the interval holds; by default 0.9
  details=true   onnx and pt2 also give the interval, the class and the range check
  precision=     for c: double or float; by default double
  name=          for c: what its identifiers begin with; by default nnfit
  rows=          for xlsx: how many rows get formulas
  model.source=  the class of your own network, if the run used one
"""

import re
from pathlib import Path

from nnfit.cli.arguments import options
from nnfit.cli.outputs import KINDS, checked_output
from nnfit.errors import UserError
from nnfit.reports.text import printable

FORMATS = ("onnx", "pt2", "c", "numpy", "xlsx")
# For each option: the formats that take it, a pattern of its values, and that pattern in words.
OPTIONS = {
    "details": (FORMATS, "true|false", "true or false"),
    "precision": (("c",), "double|float", "double or float"),
    "name": (("c",), "[A-Za-z][A-Za-z0-9_]*", "a letter, then letters, digits or _"),
    "rows": (("xlsx",), "[1-9][0-9]{0,8}", "a whole number, at least 1"),
}


def export(arguments: list[str]) -> None:
    given = options(arguments, ("run", "output"), ("format", "level", *OPTIONS, "model.source"))
    run, output = (Path(given[key]).expanduser() for key in ("run", "output"))
    named = (kind for kind in FORMATS if output.suffix.lower() in KINDS[kind].suffixes)
    kind = given.get("format") or next(named, "onnx")
    _check(given, kind)
    path = checked_output(output, kind, run)

    from nnfit.evaluation.intervals import LEVEL, checked_level
    from nnfit.inference import export as exporting
    from nnfit.inference.model import Model

    chosen = exporting.Options(
        level=checked_level(given.get("level", LEVEL)),
        details=given.get("details") == "true" or "level" in given,
        rows=int(given.get("rows", 0)) or None,
        **{key: given[key] for key in ("precision", "name") if key in given},
    )
    lines = exporting.export(Model.load(run, given.get("model.source")), kind, path, chosen)
    print(*map(printable, lines), f"Wrote {output}.", sep="\n")


def _check(given: dict[str, str], kind: str) -> None:
    if kind not in FORMATS:
        raise UserError(f"format={kind} is not known. Choose from: {', '.join(FORMATS)}.")
    for key, (formats, pattern, allowed) in OPTIONS.items():
        if key in given and kind not in formats:
            raise UserError(f"{key}= is for format={formats[0]}, not format={kind}. Leave it out.")
        if key in given and not re.fullmatch(pattern, given[key]):
            raise UserError(f"{key}={given[key]} is not allowed. Give {allowed}.")
