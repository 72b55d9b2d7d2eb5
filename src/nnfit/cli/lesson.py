"""nnfit lesson NAME [output=DIR]

Computes one idea, prints the numbers, and draws NAME.png in DIR, by default outputs/lessons.
With no name, it lists the lessons.
"""

from pathlib import Path

from nnfit.cli.arguments import options
from nnfit.errors import UserError


def lesson(arguments: list[str]) -> None:
    from nnfit.lessons import LESSONS, teach

    if not arguments:
        print("\n".join(f"nnfit lesson {name:12} {each.title}" for name, each in LESSONS.items()))
    elif "=" in arguments[0]:
        raise UserError(f"Name a lesson first. Choose from: {', '.join(LESSONS)}.")
    else:
        folder = options(arguments[1:], (), ("output",)).get("output", "outputs/lessons")
        print(teach(arguments[0], Path(folder).expanduser()))
