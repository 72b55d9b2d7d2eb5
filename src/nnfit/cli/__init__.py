"""The `nnfit` command. Each subcommand is a module, whose docstring is its help."""

import atexit
import gc
import io
import os
import sys
from importlib import import_module
from types import ModuleType
from typing import NoReturn

from nnfit.errors import RunFailed, UserError
from nnfit.reports.text import printable
from nnfit.runs import interrupts

EXPECTED = (UserError, RunFailed, OSError, KeyboardInterrupt)  # any other exception is a bug

COMMANDS = ("train", "predict", "evaluate", "explain", "export", "inspect", "report", "lesson")
USAGE = """\
nnfit fits neural networks to data and tells the truth about the fit.

  nnfit train [-m] [KEY=VALUE ...]                  train, or with -m sweep
  nnfit predict run=DIR input=FILE output=FILE.csv  predict new rows
  nnfit evaluate run=DIR input=FILE output=FOLDER   check a model on new labelled rows
  nnfit explain run=DIR input=FILE output=FOLDER    show which columns matter, and how
  nnfit export run=DIR output=FILE                  write ONNX, pt2, C, NumPy or a workbook
  nnfit inspect [run=DIR | KEY=VALUE ...]           list a network's layers
  nnfit report run=DIR                              draw a run's or a sweep's report
  nnfit lesson NAME                                 compute and draw one idea

nnfit COMMAND --help describes each."""


def main(arguments: list[str] | None = None) -> NoReturn:
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):  # a console may not be able to print every name
            stream.reconfigure(errors="backslashreplace")
    # Importing torch and Lightning makes millions of objects and no garbage. Scanning them, while
    # they load and again at exit, would take a quarter of a short run.
    gc.set_threshold(200_000, 20, 50)
    atexit.register(_close_stderr)  # first, so that it runs last
    arguments = sys.argv[1:] if arguments is None else arguments
    interrupts.install(held=arguments[:1] == ["train"])
    code = run(arguments)
    interrupts.ignore()
    gc.freeze()
    sys.exit(code)


def _close_stderr() -> None:
    """Triton, which torch imports, would list the objects that were never collected as leaks."""
    sys.stderr.flush()
    os.dup2(os.open(os.devnull, os.O_WRONLY), 2)


def run(arguments: list[str]) -> int:
    """The exit code: 0, 1 for a run that did not end well, 2 for bad input, 130 if interrupted."""
    name, *rest = arguments or ["--help"]
    if name in ("-sc", "--shell-completion"):  # as Hydra's completion script calls the program
        name, rest = "train", arguments
    if name == "help":
        name, *rest = [*rest[:1], "--help"]
    if name in ("-h", "--help") or (name != "train" and {"-h", "--help"} & set(rest)):
        print(_module(name).__doc__ if name in COMMANDS else USAGE)
        return 0
    if name == "--version":
        print("nnfit", import_module("importlib.metadata").version("nnfit"))
        return 0
    try:
        if name not in COMMANDS:
            raise UserError(f"{name} is not a command. Choose from: {', '.join(COMMANDS)}.")
        return getattr(_module(name), name)(rest) or 0
    except EXPECTED as error:
        return complain(error)


def complain(error: BaseException) -> int:
    """Print what the user has not yet been told, and return the exit code."""
    if isinstance(error, UserError | OSError):
        lines = map(printable, f"Error: {error}".split("\n"))  # they quote cells and names
        print(*lines, sep="\n", file=sys.stderr)
    return 130 if isinstance(error, KeyboardInterrupt) else 2 if isinstance(error, UserError) else 1


def _module(command: str) -> ModuleType:
    return import_module(f"nnfit.cli.{command}")
