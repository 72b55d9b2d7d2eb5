"""The `nnfit` command."""

import gc
import sys
from importlib import import_module
from typing import NoReturn

from nnfit.cli.usage import DETAILS, USAGE
from nnfit.errors import RunFailed, UserError
from nnfit.runs import interrupts

EXPECTED = (UserError, RunFailed, OSError, KeyboardInterrupt)  # any other exception is a bug

COMMANDS = {
    "train": "training",
    "predict": "using",
    "export": "using",
    "inspect": "looking",
    "report": "looking",
    "lesson": "looking",
}


def main(arguments: list[str] | None = None) -> NoReturn:
    # Importing torch and Lightning makes millions of objects and no garbage. Scanning them, while
    # they load and again at exit, would take a quarter of a short run.
    gc.set_threshold(200_000, 20, 50)
    arguments = sys.argv[1:] if arguments is None else arguments
    interrupts.install(held=arguments[:1] == ["train"])
    code = run(arguments)
    interrupts.ignore()
    gc.freeze()
    sys.exit(code)


def run(arguments: list[str]) -> int:
    """The exit code: 0, 1 for a run that did not end well, 2 for bad input, 130 if interrupted."""
    name, *rest = arguments or ["--help"]
    if name == "help":
        name, *rest = [*rest[:1], "--help"]
    if name in ("-h", "--help") or (name != "train" and {"-h", "--help"} & set(rest)):
        print(DETAILS.get(name, USAGE))
        return 0
    if name == "--version":
        print("nnfit", import_module("importlib.metadata").version("nnfit"))
        return 0
    try:
        if name not in COMMANDS:
            raise UserError(f"{name} is not a command. Choose from: {', '.join(COMMANDS)}.")
        return getattr(import_module(f"nnfit.cli.{COMMANDS[name]}"), name)(rest) or 0
    except EXPECTED as error:
        return complain(error)


def complain(error: BaseException) -> int:
    """Print what the user has not yet been told, and return the exit code."""
    if isinstance(error, UserError | OSError):
        print(f"Error: {error}", file=sys.stderr)
    return 130 if isinstance(error, KeyboardInterrupt) else 2 if isinstance(error, UserError) else 1
