"""What a command may write over."""

from pathlib import Path

from nnfit.errors import UserError
from nnfit.runs.folder import LAUNCH, METRICS, MODEL, RECORD


def check_output(output: Path, run: Path, *inputs: Path) -> None:
    if output.is_dir():
        raise UserError(f"output={output} is a folder. Give a file's name.")
    own = [run, *(run / name for name in (LAUNCH, METRICS, MODEL, RECORD)), *inputs]
    if output.exists() and any(path.exists() and output.samefile(path) for path in own):
        raise UserError(f"output={output} would overwrite one of this command's own inputs.")
