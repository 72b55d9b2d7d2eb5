"""An evaluation in words and tables, for the terminal and the page."""

from pathlib import Path

from nnfit.evaluation.results import Breakdown, Checkup
from nnfit.record import Scores, scores_of
from nnfit.reports.scales import rounded
from nnfit.reports.text import MISSING, clipped, count, paragraph, printable, table
from nnfit.runs.folder import REPORT
from nnfit.spec import Target

Table = list[list[str]]  # a header, then rows that each start with their name
Row = tuple[str, Scores, list[str]]  # a name, its scores, and any last cells

QUANTITY = {"rmse": "RMSE", "mae": "MAE", "bias": "bias", "coverage": "coverage"}
CLASSES = {
    "log_loss": "log loss",
    "accuracy": "accuracy",
    "majority_rate": "majority rate",
    "auc": "AUC",
    "average_precision": "average precision",
    "precision": "precision",
    "recall": "recall",
}
HOLDS = {True: "holds", False: "has drifted", None: "unclear"}
MAX_CULPRITS = 5


def verdict(checkup: Checkup) -> str:
    evaluation = checkup.evaluation
    key, name = next(iter(measures(checkup.target).items()))
    name += f" for {checkup.target.name}" if checkup.spec.targets[1:] else ""
    error = rounded(checkup.of_target(evaluation.test)[key], 4)
    figures = f"its {name} is {error} on {count(evaluation.rows, 'row')}"
    if not evaluation.claimed:
        return f"The model has no held-out error to be checked against; {figures}."
    figures += f", against a claimed {rounded(checkup.of_target(evaluation.claimed)[key], 4)}"
    if evaluation.holds and evaluation.wild_rows:
        wild = count(len(evaluation.wild_rows), "wild error")
        return f"The model still holds, but for {wild}. With all rows, {figures}."
    if evaluation.holds:
        return f"The model still holds: {figures}."
    if evaluation.holds is None:
        return f"More rows are needed to tell: {figures}, and chance could give that gap."
    if evaluation.holds_in_range:
        return f"The model holds only in its training range. Recalibrate it beyond that: {figures}."
    since = f" since {evaluation.since}" if evaluation.since else ""
    # The latest rows, or the intervals, can fail before the overall error shows it.
    is_larger = (
        checkup.of_target(evaluation.test)[key] > 1.1 * checkup.of_target(evaluation.claimed)[key]
    )
    joint = ":" if is_larger else ", although overall"
    return f"The model has drifted{since}, and needs recalibrating{joint} {figures}."


def details(checkup: Checkup) -> list[str]:
    """What else there is to say of the first run."""
    evaluation, said = checkup.evaluation, []
    scores = checkup.of_target(evaluation.test)
    if wild := evaluation.wild_rows:
        rows = ", ".join(map(str, wild[:MAX_CULPRITS])) + (", ..." if wild[MAX_CULPRITS:] else "")
        said.append(f"Check for a slip in row{'s' if wild[1:] else ''} {rows}: the error is huge.")
    if abs(bias := scores.get("bias", 0)) > scores.get("rmse", 0) / 4:
        said.append(
            f"It reads {rounded(abs(bias))} too {'high' if bias > 0 else 'low'} on average."
        )
    if "coverage" in scores:
        level = f"{100 * checkup.level:g}%"
        said.append(f"Its {level} intervals hold {scores['coverage']:.0%} of the true values.")
    if share := evaluation.test["out_of_range"]:
        culprits = list(evaluation.out_of_range.items())[:MAX_CULPRITS]
        by = ", ".join(f"{clipped(name, 40)} ({flagged:,})" for name, flagged in culprits)
        said.append(f"{100 * share:.3g}% of the rows are out of range{f', by {by}' if by else ''}.")
    for breakdown in evaluation.breakdowns:
        if worse := [clipped(each.name, 30) for each in breakdown.slices if each.worse]:
            names = (
                "throughout" if len(worse) == len(breakdown.slices) else f"in {', '.join(worse)}"
            )
            said.append(
                f"By {clipped(breakdown.column, 40)}, its error is above the claim {names}."
            )
    return said


def comparison(checkup: Checkup) -> str | None:
    if not checkup.evaluation.runs:
        return None
    best, *others = sorted(checkup.evaluation.runs, key=lambda rival: rival.test["loss"])
    said = [f"{best.run} has the lowest error on these rows."]
    for is_real, words in ((True, "is real"), (False, "may be chance")):
        if names := [rival.run for rival in others if rival.clearly_behind == is_real]:
            said.append(f"Its lead over {', '.join(names)} {words}.")
    return " ".join(said)


def measures(target: Target) -> dict[str, str]:
    """The scores to show, by their keys. The first is the error."""
    return CLASSES if target.classes else QUANTITY


def overall_tables(checkup: Checkup) -> list[Table]:
    evaluation, tables = checkup.evaluation, []
    rows: list[Row] = [("these rows", evaluation.test, [])]
    rows += [("claimed", evaluation.claimed, [])] if evaluation.claimed else []
    rivals = [(rival.run, rival.test, [HOLDS[rival.holds]]) for rival in evaluation.runs]
    for target in checkup.spec.targets:
        tables.append(_table(checkup, target, [target.name], rows))
        tables += [_table(checkup, target, ["run", "verdict"], rivals)] if rivals else []
    return tables


def breakdown_table(checkup: Checkup, breakdown: Breakdown) -> Table:
    rows = [
        (each.name, each.scores, [f"{each.rows:,}", "above the claim" if each.worse else ""])
        for each in breakdown.slices
    ]
    return _table(checkup, checkup.target, [breakdown.column, "rows", ""], rows)


def evaluation_summary(checkup: Checkup, folder: Path) -> str:
    evaluation = checkup.evaluation
    tables = [breakdown_table(checkup, each) for each in [evaluation.over_time] if each]
    blocks = [
        "\n".join(paragraph(note, "Note: ") for note in evaluation.notes),
        *(table(each, "<" + ">" * len(each[0][1:])) for each in tables + overall_tables(checkup)),
        "\n".join([printable(evaluation.verdict), *map(paragraph, details(checkup))]),
        printable(evaluation.comparison or ""),
        printable(f"Report: {folder / REPORT}"),
    ]
    return "\n\n".join(filter(None, blocks))


def _table(checkup: Checkup, target: Target, heads: list[str], rows: list[Row]) -> Table:
    """`heads` name the first column and the last ones."""
    own = [scores_of(scores, checkup.spec, target) for _, scores, _ in rows]
    shown = {key: name for key, name in measures(target).items() if any(key in s for s in own)}
    body = [
        [
            clipped(name, 40),
            *(rounded(each[key], 4) if key in each else MISSING for key in shown),
            *last,
        ]
        for (name, _, last), each in zip(rows, own, strict=True)
    ]
    return [[clipped(heads[0], 40), *shown.values(), *heads[1:]], *body]
