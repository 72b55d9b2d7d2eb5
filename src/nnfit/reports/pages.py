"""Filling a template to make one self-contained report.html."""

import shlex
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple

from jinja2 import Environment, FileSystemLoader, StrictUndefined
from markupsafe import Markup

from nnfit.reports.text import number, printable
from nnfit.runs.files import write
from nnfit.runs.folder import REPORT

TEMPLATES = Path(__file__).with_name("templates")


class Panel(NamedTuple):
    title: str
    caption: str
    chart: Markup
    is_wide: bool = False


def write_page(folder: Path, template: str, **context: Any) -> None:
    write(folder / REPORT, render(template, **context))


def render(template: str, **context: Any) -> str:
    return _environment().get_template(template).render(context)


@cache
def _environment() -> Environment:
    environment = Environment(
        loader=FileSystemLoader(TEMPLATES),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        # Compiling the templates is most of what a page costs.
        optimized=False,
        finalize=lambda value: printable(value) if type(value) is str else value,
    )
    environment.filters |= {"number": number, "shell": shlex.join}
    environment.globals["asset"] = lambda name: Markup((TEMPLATES / name).read_text("utf-8"))
    return environment
