"""The panels that show the rows which a model got most wrong."""

from base64 import b64encode
from collections.abc import Iterator, Sequence
from pathlib import PurePath

from markupsafe import Markup

from nnfit.record import Mistake
from nnfit.reports.pages import Panel, render
from nnfit.reports.text import clipped, number
from nnfit.spec import Spec, Target


def mistake_panels(spec: Spec, mistakes: Sequence[Mistake], rows: str) -> Iterator[Panel]:
    """`rows` says which they are, as in "held-out rows"."""
    for target in spec.targets:
        if own := [each for each in mistakes if each.target == target.name]:
            title = "Most confidently wrong" if target.classes else "Largest errors"
            prefix = f"{clipped(target.name, 60)}: " if spec.targets[1:] else ""
            caption = f"Among {rows}, the worst first. A slip in the data tends to show here."
            has_pictures = any(each.picture for each in own)
            examples = [_shown(each, target, has_pictures) for each in own]
            chart = Markup(render("mistakes.html", examples=examples, has_pictures=has_pictures))
            yield Panel(prefix + title, caption, chart, is_wide=True)


def _shown(mistake: Mistake, target: Target, is_file: bool) -> dict[str, str]:
    def spelled(value: float) -> str:
        return clipped(target.classes[int(value)], 48) if target.classes else number(value, 4)

    return {
        "place": mistake.place,
        "text": " ".join(mistake.text.split()),
        "file": clipped("/".join(PurePath(mistake.text).parts[-2:]), 48) if is_file else "",
        "picture": b64encode(mistake.picture or b"").decode(),
        "actual": spelled(mistake.actual),
        "predicted": spelled(mistake.predicted),
        "chance": "" if mistake.probability is None else f"{mistake.probability:.0%}",
    }
